"""Budgets limit what engines generate, and all of it is charged. Two Ingress replicas."""

import pytest

from tests.integration.gateway.test_budgets import build_budgeted_app
from tests.integration.gateway.test_clients import WEATHER_TOOL
from tests.support.abandoned_requests import open_unread_request
from tests.support.gateway_harness import (
    PREVIEW_PATH,
    make_prompt,
    make_user_messages,
    parse_sse_events,
    sum_tokens,
)
from tests.support.waiting import wait_until

IMAGE_MESSAGES = make_user_messages(
    [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
)


def start_budgeted_engine(harness, token_limit, mode="reject", **settings):
    engine = harness.start_engine(32_768)
    harness.configure_gateway({"only": [engine]}, build_budgeted_app(token_limit, mode), **settings)
    return engine


@pytest.mark.parametrize("budget", ["window", "month"])
def test_mixed_long_answers_stay_within_budget(harness, budget):
    limit = 24_000
    engine = start_budgeted_engine(
        harness,
        limit if budget == "window" else 10**9,
        departments={"d": {"monthly_tokens": limit if budget == "month" else 10**9}},
    )
    engine.answer_tokens, engine.token_delay, engine.image_tokens = 10**6, 0.0001, 3000
    engine.pause_generation()
    batch = {"prompt": ["a", "b"], "max_tokens": 16_000}
    with open_unread_request(harness):
        responses = [
            harness.submit_chat(),
            harness.submit_chat(stream=True),
            harness.submit_chat(n=2),
            harness.submit_chat(IMAGE_MESSAGES),
            harness.executor.submit(harness.post_json, "/v1/completions", batch),
        ]
        wait_until(lambda: engine.running_count == 6)
        engine.resume_generation()
        wait_until(lambda: engine.records[0].completion_tokens > 500)
    unstreamed, streamed, multi_choice, image, batched = (future.result() for future in responses)

    for body in (response.json() for response in (unstreamed, multi_choice, image, batched)):
        assert {choice["finish_reason"] for choice in body["choices"]} == {"length"}
        assert "token budget" in body["context_report"]["advice"][0]
        text = "".join(c.get("text") or c["message"]["content"] for c in body["choices"])
        assert text.count(" the") == body["usage"]["completion_tokens"]
    *_, last_chunk, terminator = parse_sse_events(streamed)
    assert (last_chunk["choices"][0]["finish_reason"], terminator) == ("length", "[DONE]")
    assert last_chunk["context_report"]["max_tokens_lowered_to"] >= 2048

    rows = harness.wait_for_closed_rows(6)
    wait_until(lambda: not engine.running_count)
    assert len({row.holder for row in rows}) == 2
    charged_tokens = sum(row.charged_tokens for row in rows)
    assert 0.9 * limit <= charged_tokens <= sum_tokens(engine.records) <= 1.05 * limit
    assert harness.get_usage()[budget] == {"limit": limit, "spent": charged_tokens, "reserved": 0}


def test_long_answer_grows_its_reservation_and_short_answers_keep_theirs(harness):
    engine = start_budgeted_engine(harness, 2000, model={"reserve_output_tokens": 100})
    engine.pause_generation()
    responses = [harness.submit_chat(make_prompt(100)) for _ in range(10)]
    wait_until(lambda: engine.running_count == 10)
    engine.resume_generation()
    assert {future.result().status_code for future in responses} == {200}
    harness.wait_for_closed_rows(10)

    engine.answer_tokens = 700
    body = harness.post_chat(make_prompt(100)).json()
    assert (body["choices"][0]["finish_reason"], "context_report" in body) == ("stop", False)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"n": 3},
        {"stream": True, "include_reasoning": False},
        {"stream": True, "stream_interval": 10_000},
    ],
)
def test_abandoned_request_is_charged_its_output(harness, fields):
    engine = start_budgeted_engine(harness, 100_000)
    engine.answer_tokens = engine.reasoning_tokens = 10_000
    engine.stall_after = 1100
    reserved_tokens = 50 + 2048 * fields.get("n", 1)
    with open_unread_request(harness, messages=make_prompt(50), **fields):
        wait_until(lambda: harness.get_usage()["window"]["reserved"] > reserved_tokens)
    (row,) = harness.wait_for_closed_rows(1)
    wait_until(lambda: engine.records[0].outcome == "aborted")
    assert row.status == 499
    assert row.charged_tokens == pytest.approx(sum_tokens(engine.records), rel=0.05)


def test_hidden_reasoning_does_not_time_out_or_reach_the_client(harness):
    engine = harness.start_engine()
    harness.configure_gateway({"only": [engine]})
    engine.reasoning_tokens = 6
    response = harness.post_chat(stream=True, include_reasoning=False)
    deltas = [chunk["choices"][0]["delta"] for chunk in parse_sse_events(response)[:-1]]
    assert deltas == [{"role": "assistant", "content": ""}, *[{"content": " the"}] * 2]
    assert engine.requests[0]["include_reasoning"] is True
    message = harness.post_chat(include_reasoning=False).json()["choices"][0]["message"]
    assert (message["reasoning"], message["content"]) == (None, " the the")


@pytest.mark.parametrize("has_tokenize_endpoint", [True, False])
def test_images_are_reserved_before_they_are_prefilled(harness, has_tokenize_endpoint):
    engine = start_budgeted_engine(harness, 20_000, "throttle")
    engine.image_tokens, engine.has_tokenize_endpoint = 6500, has_tokenize_endpoint
    responses = [harness.submit_chat(IMAGE_MESSAGES, max_tokens=8) for _ in range(8)]
    statuses = sorted(future.result().status_code for future in responses)
    assert statuses == [200] * 3 + [429] * 5
    assert sum_tokens(engine.records) <= 20_000


def test_invalid_image_is_a_400_even_if_the_context_window_cannot_be_reserved(harness):
    engine = start_budgeted_engine(harness, 20_000)
    engine.pause_generation()
    running = harness.submit_chat()
    wait_until(lambda: engine.running_count)
    engine.image_error = "cannot identify image file"
    response = harness.post_chat(IMAGE_MESSAGES)
    engine.resume_generation()
    assert (response.status_code, running.result().status_code) == (400, 200)
    assert response.json()["error"]["message"].endswith(engine.image_error)


def test_completion_without_max_tokens_reserves_its_default(harness):
    engine = start_budgeted_engine(harness, 17)
    engine.answer_tokens = 100
    body = harness.post_json("/v1/completions", {"prompt": [1]}).json()
    assert (body["usage"]["total_tokens"], "context_report" in body) == (17, False)


def test_unmeterable_request_is_limited_up_front_and_charged_if_abandoned(harness):
    engine = start_budgeted_engine(harness, 500, model={"reserve_output_tokens": 10})
    engine.answer_tokens = 100
    engine.pause_generation()
    with open_unread_request(harness, messages=make_prompt(50), prompt_logprobs=1):
        wait_until(lambda: engine.running_count)
    assert (engine.requests[0].get("stream"), engine.requests[0]["max_tokens"]) == (None, 450)
    engine.resume_generation()
    assert harness.wait_for_closed_rows(1)[0].charged_tokens == 150
    body = harness.post_chat(make_prompt(300), use_beam_search=True).json()
    assert body["context_report"]["max_tokens_lowered_to"] == 50


def test_request_with_a_lowered_output_limit_reserves_no_released_budget(harness):
    engine = start_budgeted_engine(harness, 10_000)
    engine.pause_generation()
    with open_unread_request(harness, messages=make_prompt(52)):
        wait_until(lambda: engine.running_count == 1)
        lowered = harness.submit_chat(make_prompt(100), prompt_logprobs=1)
        wait_until(lambda: engine.running_count == 2)
    wait_until(lambda: harness.get_usage()["window"]["spent"])
    reserved_tokens = harness.get_usage()["window"]["reserved"]
    engine.resume_generation()
    assert lowered.result().json()["context_report"]["max_tokens_lowered_to"] == 7800
    assert reserved_tokens == 7900


def test_response_size_limit_applies_to_the_response_not_to_the_engine_stream(
    harness, engine, monkeypatch
):
    monkeypatch.setattr("serve_app.gateway.pipeline.response_relay._MAX_RESPONSE_BYTES", 1000)
    engine.answer_tokens, engine.token_delay = 100, 0.0001
    assert harness.post_chat().json()["choices"][0]["finish_reason"] == "stop"
    engine.answer_tokens, engine.stall_after = 1000, 300
    assert "exceeded" in harness.post_chat().json()["context_report"]["advice"][0]


@pytest.mark.parametrize(("token_limit", "is_streamed"), [(10**7, False), (50_000, True)])
def test_tool_request_is_streamed_only_if_its_output_limit_exceeds_its_budget_share(
    harness, token_limit, is_streamed
):
    engine = start_budgeted_engine(harness, token_limit)
    body = harness.post_chat(tools=[WEATHER_TOOL], tool_choice="required").json()
    assert engine.requests[0].get("stream", False) is is_streamed
    (call,) = body["choices"][0]["message"]["tool_calls"]
    assert call == {
        "id": "chatcmpl-tool-0",
        "type": "function",
        "function": {"name": "weather", "arguments": '{"text": "%s"}' % (" the" * 8)},
    }


def test_engine_that_ignores_its_output_limit_is_stopped(harness, engine):
    engine.ignores_output_limit, engine.answer_tokens, engine.stall_after = True, 10**6, 100
    body = harness.post_chat(max_tokens=10).json()
    assert body["choices"][0]["finish_reason"] == "length"
    wait_until(lambda: engine.records[0].outcome == "aborted")


def test_exhausted_app_is_refused_before_heavy_work_on_every_ingress(harness):
    start_budgeted_engine(harness, 300)
    assert harness.post_chat(make_prompt(200), max_tokens=8).status_code == 200
    harness.wait_for_closed_rows(1)
    assert harness.post_chat(make_prompt(200), max_tokens=8).status_code == 429
    preview = {"messages": make_prompt(50)}
    harness.wait_on_all_replicas(
        lambda: harness.post_json(PREVIEW_PATH, preview).status_code == 429
    )
    responses = [
        harness.post_json(path, {}) for path in ("/v1/spans", "/v1/analyze", "/v1/diff")
    ] + [harness.post_chat(make_user_messages("word " * 10_000))]
    for response in responses:
        assert response.json()["error"]["code"] == "rate_limit_exceeded"
        assert 3500 < int(response.headers["retry-after"]) < 3700
        assert "read" not in harness.wait_for_log_entry(response)["timings_ms"]
    assert harness.post_chat(make_prompt(50), max_tokens=8).status_code == 200
