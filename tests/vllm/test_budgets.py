"""Budgets, charges and non-streaming responses, against vLLM's own metrics and responses."""

import pytest

from tests.support.abandoned_requests import open_unread_request
from tests.support.gateway_harness import make_user_messages, parse_sse_events
from tests.support.waiting import wait_until
from tests.vllm.client import PATHS, EngineClient, fetch_processed_tokens

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
TEXT = "It is sunny in 北京, and 21 degrees. 🌞 Take a hat."
# ASCII, because vLLM's streams omit partial characters' tokens from `reasoning_tokens`.
THINKING = "<think>\nThe user asks about the weather.\n</think>\n\n"
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "北京", "days": 2}}\n</tool_call>'
COMPACT_CALL = '<tool_call>{"name":"weather","arguments":{"city":"Oslo"}}</tool_call> Done.'
# On this budget, a worst-case reservation is too large, so a request with tools is streamed.
SMALL_BUDGET = {"window": "1h", "window_total_tokens": 100_000}


def build_prompt(answer):
    return f"answer-hex:{answer.encode().hex()};"


def build_chat(answer, **fields):
    return "chat", {"messages": make_user_messages(build_prompt(answer))} | fields


def build_completion(**fields):
    return "completion", {"prompt": build_prompt(TEXT), "max_tokens": 64} | fields


def build_common_requests(prefix):
    return [
        build_chat(prefix + TEXT),
        build_chat(prefix + " "),
        build_chat(prefix + TEXT * 8),
        build_chat(prefix + TEXT * 8, logprobs=True, top_logprobs=2),
        build_chat(prefix + TEXT, max_tokens=5),
        build_chat(prefix + TEXT, n=3, logprobs=True),
        build_chat(prefix + TEXT, stop=["degrees"], logprobs=True),
        build_chat(prefix + TEXT, return_token_ids=True, return_prompt_text=True),
        build_chat(prefix + TEXT, include_reasoning=False),
        build_chat(prefix + TEXT, include_reasoning=False, max_tokens=5),
        build_chat(prefix + TEXT, include_reasoning=False, logprobs=True),
        build_chat(prefix + TEXT, prompt_logprobs=1),
        build_chat(prefix + TEXT, use_beam_search=True, n=2, max_tokens=3),
        build_chat(prefix + TEXT, tools=TOOLS),
        build_chat(prefix + CALL, tools=TOOLS),
        build_chat(prefix + CALL, tools=TOOLS, tool_choice="none"),
        build_chat(f"{prefix}Checking.\n{CALL}\n{CALL}", tools=TOOLS, n=2, logprobs=True),
        build_chat(prefix + COMPACT_CALL, tools=TOOLS, max_tokens=200),
        build_chat(prefix + CALL, tools=TOOLS, max_tokens=40),
    ]


COMPLETION_REQUESTS = [
    build_completion(),
    build_completion(max_tokens=None),
    build_completion(prompt=[build_prompt(TEXT), build_prompt("No.")], n=2, logprobs=2),
    build_completion(stop=["degrees"], return_token_ids=True),
    build_completion(echo=True),
    build_completion(echo=True, max_tokens=0),
    build_completion(use_beam_search=True, n=2, max_tokens=3),
]


@pytest.fixture
def configure_gateway(harness, monkeypatch):
    def configure_gateway(server, budget, **settings):
        monkeypatch.setenv("TEST_ENGINE_KEY", server.api_key)
        pool = {"api_key_env": "TEST_ENGINE_KEY", "tokenizer": server.tokenizer}
        apps = {"app": {"context_budget": budget}}
        harness.configure_gateway({"only": [server]}, apps, pool=pool, **settings)

    return configure_gateway


def remove_generated_ids(value):
    if isinstance(value, list):
        return list(map(remove_generated_ids, value))
    if not isinstance(value, dict):
        return value
    return {
        name: bool(item) if name in ("id", "created") else remove_generated_ids(item)
        for name, item in value.items()
    }


def wait_for_processed_tokens(server):
    """Returns the server's total of prompt and generated tokens, once it is idle."""
    client = EngineClient(server, server.api_key)
    wait_until(lambda: not client.fetch_metrics()["vllm:num_requests_running"].value)
    return fetch_processed_tokens(server.url, server.api_key)


@pytest.mark.parametrize(
    ("server_name", "requests"),
    [
        ("smol", build_common_requests("") + COMPLETION_REQUESTS),
        ("parts", build_common_requests(THINKING)),
    ],
    ids=["tool_parser", "reasoning_parser"],
)
def test_non_streaming_response_equals_vllm_response(
    vllm_servers, harness, configure_gateway, server_name, requests
):
    server = vllm_servers[server_name].wait_until_healthy()
    configure_gateway(server, SMALL_BUDGET)
    client, mismatches = EngineClient(server, server.api_key), []
    for index, (kind, fields) in enumerate(requests):
        expected = remove_generated_ids(client.fetch_response(kind, **fields)) | {"model": "chat"}
        actual = remove_generated_ids(harness.post_json(PATHS[kind], fields).json())
        if actual != expected:
            mismatches.append((index, actual, expected))
    assert not mismatches


def test_stream_equals_vllm_stream_without_the_metering_fields(
    vllm_servers, harness, configure_gateway
):
    def join_deltas(chunks):
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        assert not any(choice.get("token_ids") or choice.get("logprobs") for choice in choices)
        assert not any(chunk.get("prompt_token_ids") for chunk in chunks)
        deltas = [choice["delta"] for choice in choices]
        calls = [call["function"] for delta in deltas for call in delta.get("tool_calls", ())]
        return [
            "".join(item.get(name) or "" for item in deltas + calls)
            for name in ("content", "reasoning", "name", "arguments")
        ]

    server = vllm_servers["parts"].wait_until_healthy()
    configure_gateway(server, SMALL_BUDGET)
    for fields in ({}, {"include_reasoning": False, "logprobs": True}):
        _, fields = build_chat(f"{THINKING}Checking.\n{CALL}", tools=TOOLS, **fields)
        expected = EngineClient(server, server.api_key).fetch_chunks("chat", **fields)
        *actual, _ = parse_sse_events(harness.post_chat(stream=True, **fields))
        assert join_deltas(actual) == join_deltas(expected)


def test_invalid_sampling_parameter_is_the_same_400_as_from_vllm(
    filler_server, harness, configure_gateway
):
    configure_gateway(filler_server, {})
    _, fields = build_chat(TEXT, logprobs=True, top_logprobs=500)
    expected = EngineClient(filler_server, filler_server.api_key).fetch_error("chat", **fields)
    for stream in (False, True):
        response = harness.post_chat(stream=stream, **fields)
        assert response.status_code == expected["code"] == 400
        assert response.json()["error"]["message"].endswith(expected["message"])


def test_engine_count_of_a_prompt_is_accepted_with_sampling_fields(filler_server):
    client, (_, fields) = EngineClient(filler_server, filler_server.api_key), build_chat(TEXT)
    fields |= {"tools": TOOLS, "tool_choice": "auto", "stream": False, "n": 2, "temperature": 1}
    expected = client.fetch_response("chat", **fields)["usage"]["prompt_tokens"]
    assert client.send_request("/tokenize", fields)[1]["count"] == expected


def test_long_answers_stay_within_budget(filler_server, harness, configure_gateway):
    limit = 8000
    budget = {"window": "1h", "window_total_tokens": limit, "on_window_exceed": "reject"}
    configure_gateway(filler_server, budget, model={"reserve_output_tokens": 256})
    initial_tokens = wait_for_processed_tokens(filler_server)
    batch = {"prompt": ["a", "b"], "max_tokens": 8000}
    responses = [
        *(harness.submit_chat(stream=stream) for stream in (False, True) * 3),
        harness.submit_chat(n=4),
        harness.executor.submit(harness.post_json, PATHS["completion"], batch),
    ]
    assert {future.result().status_code for future in responses} <= {200, 429}
    rows = harness.wait_for_closed_rows(len(responses))
    processed_tokens = wait_for_processed_tokens(filler_server) - initial_tokens
    assert {row.finish_reason for row in rows if row.status == 200} == {"length"}
    assert 0.9 * limit <= processed_tokens <= 1.05 * limit


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"stream": True, "include_reasoning": False, "stream_interval": 1000},
        {"path": "/v1/responses", "messages": None, "input": "Hello", "stream": True},
    ],
)
def test_abandoned_request_is_charged_what_vllm_generated(
    vllm_servers, harness, configure_gateway, fields
):
    server = vllm_servers["parts"].wait_until_healthy()
    configure_gateway(server, {})
    initial_tokens = wait_for_processed_tokens(server)
    with open_unread_request(harness, **fields):
        wait_until(
            lambda: fetch_processed_tokens(server.url, server.api_key) > initial_tokens + 400, 90
        )
    (row,) = harness.wait_for_closed_rows(1)
    processed_tokens = wait_for_processed_tokens(server) - initial_tokens
    assert (row.status, row.charged_tokens) == (499, pytest.approx(processed_tokens, rel=0.05))
