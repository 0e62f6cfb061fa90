"""Token counts equal vLLM's, for three tokenizers with different chat templates."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from serve_app.protocol.prompt import parse_prompt
from serve_app.text.tokenization.counter import TokenizationSpec, get_token_counter
from serve_app.text.tokenization.prompt_counting import CountJob, count_prompt
from tests.support.simulated_engine import SimulatedEngine
from tests.vllm.client import EngineClient
from tests.vllm.corpus import generate_requests

REQUESTS = generate_requests(seed=1, chat_count=300, completion_count=60)


@pytest.fixture(scope="module", params=["qwen", "parts", "smol"])
def server(request, vllm_servers):
    return vllm_servers[request.param].wait_until_healthy()


@pytest.fixture(scope="module")
def tokenizer(server):
    return server.tokenizer


@pytest.fixture(scope="module")
def vllm_responses(server):
    return fetch_responses(EngineClient(server, server.api_key))


def fetch_responses(client):
    def fetch_response(kind, fields):
        return client.fetch_response(kind, **fields, max_tokens=1, return_prompt_text=True)

    with ThreadPoolExecutor(8) as executor:
        return list(executor.map(fetch_response, *zip(*REQUESTS, strict=True)))


def test_token_count_equals_vllm_usage(tokenizer, vllm_responses):
    mismatches = []
    for (kind, fields), response in zip(REQUESTS, vllm_responses, strict=True):
        [count] = count_prompt(
            CountJob(kind, json.dumps(fields).encode(), [TokenizationSpec(tokenizer)])
        ).counts
        if (count.total_tokens, count.is_exact) != (response["usage"]["prompt_tokens"], True):
            mismatches.append((count, response["usage"]["prompt_tokens"], fields))
    assert not mismatches, f"{len(mismatches)} of {len(REQUESTS)} differ, such as {mismatches[0]}"


def test_rendered_prompt_equals_vllm_prompt_text(tokenizer, vllm_responses):
    # Equal counts can hide a difference, such as key order, that changes the count of other text.
    for (kind, fields), response in zip(REQUESTS, vllm_responses, strict=True):
        if kind == "chat":
            prompt = parse_prompt(kind, json.dumps(fields).encode())
            [rendered_text] = get_token_counter(tokenizer).render_prompt(
                prompt, TokenizationSpec(tokenizer)
            )
            assert rendered_text == response["prompt_text"], fields


def test_simulated_engine_usage_equals_vllm_usage(server, tokenizer, vllm_responses):
    def extract_usage(responses):
        return [(r["usage"]["prompt_tokens"], r["usage"]["completion_tokens"]) for r in responses]

    with SimulatedEngine(server.window, tokenizer) as engine:
        assert extract_usage(fetch_responses(EngineClient(engine, None))) == extract_usage(
            vllm_responses
        )
