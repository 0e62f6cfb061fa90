"""The `anthropic` SDK, through the in-process gateway, on real vLLM."""

import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

from tests.support.gateway_harness import make_prompt, make_user_messages
from tests.support.messages_client import count_input_tokens, create_anthropic_client, fetch_message
from tests.vllm.messages_corpus import generate_messages_requests

REQUESTS = generate_messages_requests(seed=1, count=200)
WEATHER_TOOL = {
    "name": "get_weather",
    # Without it, vLLM constrains only the envelope of a forced call.
    "strict": True,
    "input_schema": {
        "type": "object",
        "properties": {"city": {"enum": ["Paris", "Oslo"]}},
        "required": ["city"],
        "additionalProperties": False,
    },
}


@pytest.fixture
def client(harness, model_server):
    harness.configure_gateway({"only": [model_server]})
    return create_anthropic_client(harness)


@pytest.mark.parametrize("server_name", ["qwen", "parts"])
def test_counts_equal_vllm_usage(harness, vllm_servers, server_name, monkeypatch):
    server = vllm_servers[server_name].wait_until_healthy()
    monkeypatch.setenv("TEST_ENGINE_KEY", server.api_key)
    pool = {"tokenizer": server.tokenizer, "api_key_env": "TEST_ENGINE_KEY"}
    harness.configure_gateway({"only": [server]}, pool=pool)
    messages = create_anthropic_client(harness).beta.messages

    def fetch_counts(body):
        response = messages.with_raw_response.create(model="chat", max_tokens=1, **body)
        return (
            count_input_tokens(response.parse().usage),
            int(response.headers["x-context-input-tokens"]),
            messages.count_tokens(model="chat", **body).input_tokens,
        )

    with ThreadPoolExecutor(8) as executor:
        results = zip(executor.map(fetch_counts, REQUESTS), REQUESTS, strict=True)
        mismatches = [(counts, body) for counts, body in results if len(set(counts)) > 1]
    assert not mismatches, f"{len(mismatches)} of {len(REQUESTS)} differ, such as {mismatches[0]}"


@pytest.mark.parametrize("is_streaming", [False, True])
def test_sdk_finishes_run_of_tool_calls(client, is_streaming):
    messages = make_user_messages("Weather in Paris?")
    fields = {"tools": [WEATHER_TOOL], "extra_body": {"temperature": 0}}
    for _ in range(2):
        tool_choice = {"type": "tool", "name": "get_weather"}
        message = fetch_message(
            client,
            is_streaming,
            messages=messages,
            tool_choice=tool_choice,
            max_tokens=100,
            **fields,
        )
        [call] = message.content
        assert (message.stop_reason, call.name) == ("tool_use", "get_weather")
        assert call.input["city"] in ("Paris", "Oslo")
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "Sun"}
        messages += [{"role": "assistant", "content": [call]}, *make_user_messages([result])]
    message = fetch_message(
        client,
        is_streaming,
        messages=messages,
        tool_choice={"type": "none"},
        # Without a format, this model's answer to a tool result is empty.
        output_config={"format": {"type": "json_schema", "schema": WEATHER_TOOL["input_schema"]}},
        max_tokens=40,
        **fields,
    )
    assert message.stop_reason == "end_turn"
    assert json.loads(message.content[0].text)["city"] in ("Paris", "Oslo")


def test_prefill_stop_sequence_and_overflow(client):
    messages = [*make_user_messages("Count to ten."), {"role": "assistant", "content": "1, 2, 3,"}]
    for is_streaming in (False, True):
        message = fetch_message(
            client,
            is_streaming,
            messages=messages,
            max_tokens=16,
            stop_sequences=["6"],
            # This server has no reasoning parser, and rejects a thinking budget.
            thinking={"type": "enabled", "budget_tokens": 1024},
            extra_body={"temperature": 0},
        )
        assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", "6")
        assert message.content[0].text.strip() == "4, 5,"
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long: 3000 tokens > "):
        fetch_message(client, False, messages=make_prompt(3000))
