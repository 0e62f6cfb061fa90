"""The Responses API through the `openai` SDK and the in-process gateway, on real vLLM."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import openai
import pytest
from pydantic import BaseModel

from tests.support.gateway_harness import make_prompt
from tests.vllm.responses_corpus import generate_responses_requests
from tests.vllm.test_budgets import CALL, TEXT, THINKING, build_prompt

REQUESTS = generate_responses_requests(seed=1, count=200)


class Location(BaseModel):
    city: Literal["Paris", "Oslo"]


def create_client(harness, server, monkeypatch):
    pool = {"tokenizer": server.tokenizer}
    if server.api_key:
        monkeypatch.setenv("TEST_ENGINE_KEY", server.api_key)
        pool["api_key_env"] = "TEST_ENGINE_KEY"
    harness.configure_gateway({"only": [server]}, pool=pool)
    return harness.create_openai_client()


@pytest.mark.parametrize("server_name", ["qwen", "parts"])
def test_counts_equal_vllm_usage(harness, vllm_servers, server_name, monkeypatch):
    server = vllm_servers[server_name].wait_until_healthy()
    responses = create_client(harness, server, monkeypatch).responses

    def fetch_counts(body):
        response = responses.with_raw_response.create(model="chat", max_output_tokens=1, **body)
        return (
            response.parse().usage.input_tokens,
            int(response.headers["x-context-input-tokens"]),
            responses.input_tokens.count(model="chat", **body).input_tokens,
        )

    with ThreadPoolExecutor(8) as executor:
        results = zip(executor.map(fetch_counts, REQUESTS), REQUESTS, strict=True)
        mismatches = [(counts, body) for counts, body in results if len(set(counts)) > 1]
    assert not mismatches, f"{len(mismatches)} of {len(REQUESTS)} differ, such as {mismatches[0]}"


@pytest.mark.parametrize("is_streaming", [False, True])
def test_sdk_finishes_a_run_of_tool_calls(harness, vllm_servers, monkeypatch, is_streaming):
    """The answers are scripted, and pass through vLLM's own reasoning and tool parsers."""
    server = vllm_servers["parts"].wait_until_healthy()
    responses = create_client(harness, server, monkeypatch).responses
    tools = [
        {"type": "function", "name": "weather", "parameters": {"type": "object"}},
        {"type": "custom", "name": "run"},
    ]
    items = [{"role": "user", "content": "Weather?"}]

    def fetch_output(answer):
        instructions = build_prompt(THINKING + answer)
        fields = {"model": "chat", "instructions": instructions, "input": items, "tools": tools}
        if not is_streaming:
            return responses.create(**fields).output
        with responses.stream(**fields) as stream:
            return stream.get_final_response().output

    def run_call(answer):
        reasoning, call = fetch_output(answer)
        assert "about the weather" in reasoning.content[0].text
        result = {"type": f"{call.type}_output", "call_id": call.call_id, "output": "Sunny"}
        items.extend([reasoning, call, result])
        return call

    assert json.loads(run_call(CALL).arguments) == {"city": "北京", "days": 2}
    custom_call = '<tool_call>\n{"name": "run", "arguments": {"input": "date -u"}}\n</tool_call>'
    assert run_call(custom_call).input == "date -u"
    assert fetch_output(TEXT)[-1].content[0].text.strip() == TEXT


def test_sdk_parses_real_output_and_recognizes_overflow(harness, model_server, monkeypatch):
    responses = create_client(harness, model_server, monkeypatch).responses
    response = responses.parse(
        model="chat",
        input='Reply with {"city": "Paris"}',
        text_format=Location,
        temperature=0,
        max_output_tokens=40,
    )
    assert isinstance(response.output_parsed, Location)

    response = responses.create(
        model="chat", input="Hi", temperature=0, max_output_tokens=2, top_logprobs=2
    )
    assert response.incomplete_details.reason == "max_output_tokens"
    assert [len(entry.top_logprobs) for entry in response.output[0].content[0].logprobs] == [2, 2]
    with pytest.raises(openai.BadRequestError) as caught:
        responses.create(model="chat", input=make_prompt(3000))
    assert caught.value.code == "context_length_exceeded"
