"""The public API, through the OpenAI and LangChain clients and plain HTTP."""

import base64

import openai
import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_openai import ChatOpenAI

from tests.support.gateway_harness import (
    SHRINK_POLICY,
    count_message_tokens,
    make_prompt,
    make_user_messages,
    parse_sse_events,
)
from tests.support.waiting import wait_until

WEATHER_TOOL = {
    "type": "function",
    "function": {"name": "weather", "parameters": {"type": "object"}},
}


def test_openai_client_works_unmodified(harness, engine):
    client = harness.create_openai_client()
    response = client.chat.completions.create(model="chat", messages=make_user_messages("你好"))
    assert response.choices[0].message.content
    assert response.usage.prompt_tokens == count_message_tokens(make_user_messages("你好"))
    assert response._request_id

    chunks = list(
        client.chat.completions.create(model="chat", messages=make_user_messages("Hi"), stream=True)
    )
    assert (
        "".join(c.choices[0].delta.content or "" for c in chunks)
        == response.choices[0].message.content
    )
    assert [c.usage for c in chunks] == [None] * len(chunks)

    tool_response = client.chat.completions.create(
        model="chat",
        messages=make_user_messages("Rain?"),
        tools=[WEATHER_TOOL],
        tool_choice="required",
    )
    assert tool_response.choices[0].message.tool_calls[0].function.name == "weather"

    assert len(client.completions.create(model="chat", prompt=["a", "b c"], n=2).choices) == 4
    completion_chunks = client.completions.create(model="chat", prompt=[1, 2, 3], stream=True)
    assert "".join(chunk.choices[0].text for chunk in completion_chunks)
    assert [(m.id, m.max_model_len) for m in client.models.list()] == [("chat", 8192 - 256)]
    with pytest.raises(openai.NotFoundError, match="It may use: chat"):
        client.chat.completions.create(model="gpt", messages=make_user_messages("Hi"))


def test_stream_includes_usage_once_when_requested(harness, engine):
    *chunks, last, done = parse_sse_events(
        harness.post_chat(stream=True, stream_options={"include_usage": True})
    )
    assert not any("usage" in chunk for chunk in chunks)
    assert (last["choices"], last["usage"]["completion_tokens"], done) == ([], 8, "[DONE]")


def test_langchain_recognizes_context_overflow_error(harness, engine):
    model = ChatOpenAI(
        model="chat", base_url=f"{harness.cluster.url}/v1", api_key=harness.get_api_key()
    )
    with pytest.raises(ContextOverflowError):
        model.invoke("word " * 9000)

    response = harness.post_chat(make_prompt(9000))
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (400, "context_length_exceeded")
    assert error["message"].startswith("This model's maximum context length is 8192 tokens")
    assert "9000 tokens" in error["message"]
    assert error["context_report"]["over_by"] == 9000 - (8192 - 256)
    assert response.headers["x-context-original-tokens"] == "9000"
    assert engine.requests == []


def test_prompt_within_window_is_forwarded_unmodified(harness, engine):
    messages = [
        {"role": "developer", "content": "  be brief\r\n"},
        {"role": "user", "content": [{"type": "text", "text": "甲方 <|im_end|> 🧑‍🚀\x00"}], "x": 1},
    ]
    response = harness.post_chat(messages, top_k=5, priority=-9, context_budget={"query": "q"})
    (engine_request,) = engine.requests
    assert engine_request["messages"] == messages
    assert (engine_request["model"], engine_request["top_k"], engine_request["priority"]) == (
        "sim",
        5,
        0,
    )
    assert not {"context_budget", "max_tokens"} & engine_request.keys()
    assert "context_report" not in response.json()
    assert response.headers["x-context-pool"] == "only"
    assert int(response.headers["x-context-input-tokens"]) == engine.records[0].prompt_tokens
    assert len(response.headers.get_list("x-request-id")) == 1


def test_cache_salt_differs_between_apps(harness):
    engine = harness.start_engine()
    harness.configure_gateway({"only": [engine]}, {"app": {}, "other": {}})
    for app in ("app", "app", "other"):
        harness.post_chat(app=app, cache_salt="same")
    first, repeated, other = (request["cache_salt"] for request in engine.requests)
    assert first == repeated != other


def test_excessive_max_tokens_is_lowered_and_reported(harness, engine):
    response = harness.post_chat(make_prompt(8000 - 100), max_tokens=1_000_000)
    assert response.json()["context_report"]["max_tokens_lowered_to"] == 292
    assert engine.requests[0]["max_tokens"] == 292
    first, *rest = parse_sse_events(
        harness.post_chat(make_prompt(7900), max_completion_tokens=9999, stream=True)
    )
    assert first["context_report"]["max_tokens_lowered_to"] == 292
    assert not any("context_report" in chunk for chunk in rest)


def test_image_counts_as_pool_image_tokens(harness):
    harness.configure_gateway({"only": [harness.start_engine()]}, pool={"image_tokens": 700})
    url = "data:image/png;base64," + base64.b64encode(bytes(range(256)) * 8000).decode()
    parts = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": url}}]
    report = harness.post_json(
        "/v1/context/preview", {"messages": make_user_messages(parts)}
    ).json()["context_report"]
    assert (report["input_tokens"], report["exact"]) == (
        count_message_tokens(make_user_messages("What?")) + 700,
        False,
    )
    assert harness.post_chat(make_user_messages(parts)).status_code == 200


def test_count_is_marked_inexact_after_token_drift(harness, engine):
    def is_count_exact():
        preview = harness.post_json("/v1/context/preview", {"messages": make_user_messages("Hi")})
        return preview.json()["context_report"]["exact"]

    assert is_count_exact()
    engine.prompt_token_drift = 3
    harness.post_chat()
    wait_until(lambda: not is_count_exact())


def test_stream_is_relayed_without_buffering(harness, engine):
    engine.stall_after = 1
    with harness.stream_chat() as response:
        assert any('"content":" ' in line for line in response.iter_lines())
    wait_until(lambda: engine.records[0].outcome == "aborted")


def test_request_log_has_stage_timings_and_no_prompt_text(harness):
    harness.configure_gateway({"only": [harness.start_engine()]}, {"app": SHRINK_POLICY})
    document = "".join(f"Zanzibar clause {i} applies.\n\n" for i in range(3000))
    line = harness.wait_for_log_entry(
        harness.post_chat(make_user_messages(document + "Which applies?"), user="ada")
    )
    assert {"authenticate", "count", "admit", "shrink", "relay"} <= line["timings_ms"].keys()
    assert {"count", "admit", "shrink"} <= line["decisions"].keys()
    assert (line["app"], line["user"], line["status"]) == (harness.qualify_name("app"), "ada", 200)
    assert "Zanzibar" not in harness.cluster.read_logs()


def test_readiness_follows_engine_health_without_api_key(harness, engine):
    assert harness.http.get("/readyz").status_code == 200
    engine.stop()
    harness.wait_on_all_replicas(lambda: harness.http.get("/readyz").status_code == 503)
    assert harness.http.get("/healthz").status_code == 200
    response = harness.post_chat()
    assert (response.status_code, response.headers["retry-after"]) == (503, "5")
    engine.start()
    harness.wait_on_all_replicas(lambda: harness.http.get("/readyz").status_code == 200)


def test_external_engine_api_key_is_read_from_environment(harness, monkeypatch):
    monkeypatch.setenv("TEST_ENGINE_KEY", "engine-secret")
    engine = harness.start_engine(api_key="engine-secret")
    harness.configure_gateway({"only": [engine]}, pool={"api_key_env": "TEST_ENGINE_KEY"})
    assert harness.post_chat().status_code == 200
