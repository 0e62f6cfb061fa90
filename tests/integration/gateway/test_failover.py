"""Retries, fallbacks and timeouts when engine replicas fail."""

import signal

import openai
import pytest

from tests.support.engine_process import SimulatedEngineProcess
from tests.support.gateway_harness import (
    SHRINK_POLICY,
    make_prompt,
    make_user_messages,
    parse_sse_events,
)
from tests.support.traffic import TrafficGenerator, get_response_usage
from tests.support.waiting import wait_until


def test_engine_crash_fails_only_streams_already_started(harness):
    flags = ("--first-token-delay", "0.5", "--token-delay", "0.01")
    killed_engine, surviving_engine = (
        harness.enter_context(SimulatedEngineProcess(*flags)),
        harness.start_engine(),
    )
    surviving_engine.first_token_delay = 0.5
    harness.configure_gateway({"only": [killed_engine, surviving_engine]})
    with TrafficGenerator(harness, client_count=16) as traffic:
        wait_until(
            lambda: sum(r["outcome"] == "running" for r in killed_engine.fetch_records()) >= 6
        )
        killed_engine.kill()
        traffic.wait_for_responses()
    assert {response.status_code for response in traffic.responses} == {200}
    rows = {row.request_id: row for row in harness.wait_for_closed_rows(len(traffic.responses))}
    assert any("relay" in row.decisions and row.status == 200 for row in rows.values())
    for response in traffic.responses:
        row = rows[response.headers["x-request-id"]]
        if usage := get_response_usage(response):
            assert row.charged_tokens == usage["total_tokens"]
        else:
            assert (
                parse_sse_events(response)[-1]["error"]["code"] == row.error == "stream_interrupted"
            )
    assert harness.get_usage()["window"]["spent"] == sum(
        row.charged_tokens for row in rows.values()
    )


def test_context_window_is_rechecked_for_each_failover_target(harness):
    small, large = harness.start_engine(2048), harness.start_engine(8192)
    harness.configure_gateway({"small": [small], "large": [large]})
    large.error_status = 500
    assert harness.post_chat(make_prompt(3000), max_tokens=10).status_code == 503
    assert small.requests == []
    report = harness.post_chat(make_prompt(1500), max_tokens=1000).json()["context_report"]
    assert (report["pool"], report["max_tokens_lowered_to"]) == ("small", 548)


def test_fallbacks_are_tried_in_order_before_unavailable_message(harness):
    main, first, second = (
        harness.start_engine(8192),
        harness.start_engine(2048),
        harness.start_engine(8192),
    )
    model = {
        "pools": ["main"],
        "fallbacks": [{"pool": "first", "max_output_tokens": 4}, {"pool": "second"}],
        "unavailable_message": "模型维护中，请稍后再试。",
    }
    pools = {"main": [main], "first": [first], "second": [second]}
    harness.configure_gateway(pools, {"app": {}, "shrinks": SHRINK_POLICY}, model=model)
    long_messages = make_user_messages(
        "".join(f"Clause {i} binds the seller.\n\n" for i in range(400)) + "Who is bound?"
    )
    assert harness.post_chat(make_prompt(9000)).json()["error"]["code"] == "context_length_exceeded"
    assert harness.post_chat(model="first").status_code == 404

    main.stop()
    response = harness.post_chat(max_tokens=100).json()
    assert (response["context_report"]["pool"], response["usage"]["completion_tokens"]) == (
        "first",
        4,
    )
    assert response["context_report"]["max_tokens_lowered_to"] == 4
    assert harness.post_chat(long_messages).headers["x-context-pool"] == "second"
    report = harness.post_chat(long_messages, app="shrinks").json()["context_report"]
    assert (report["pool"], report["strategies"]) == ("first", ["paragraph_rank"])

    first.error_status = second.error_status = 503
    response = harness.post_chat()
    assert (response.status_code, response.headers["retry-after"]) == (503, "5")
    assert response.json()["error"]["message"] == model["unavailable_message"]


@pytest.mark.parametrize("fault", ["error_after_tokens", "disconnect_after_tokens", "stall_after"])
def test_interrupted_stream_ends_with_error_event(harness, fault):
    engine = harness.start_engine()
    harness.configure_gateway({"only": [engine]}, timeouts={"idle": "500ms"})
    engine.token_delay = 0.05
    setattr(engine, fault, 2)
    events = parse_sse_events(harness.post_chat(stream=True))
    assert events[-1]["error"]["code"] == "stream_interrupted"
    assert "[DONE]" not in events
    with pytest.raises(openai.APIError, match="stopped before the response was complete"):
        list(
            harness.create_openai_client().chat.completions.create(
                model="chat", messages=make_user_messages("Hi"), stream=True
            )
        )


def test_first_token_timeout_fails_over_to_another_replica(harness):
    slow, large = harness.start_engine(2048), harness.start_engine(8192)
    harness.configure_gateway({"small": [slow], "large": [large]}, timeouts={"first_token": "1s"})
    slow.pause_generation()
    response = harness.post_chat(stream=True, max_tokens=8)
    assert (response.headers["x-context-pool"], parse_sse_events(response)[-1]) == (
        "large",
        "[DONE]",
    )
    wait_until(lambda: slow.records[0].outcome == "aborted")


def test_unresponsive_replica_is_ejected_until_it_recovers(harness):
    suspended_engine = harness.enter_context(SimulatedEngineProcess())
    harness.configure_gateway({"small": [suspended_engine], "large": [harness.start_engine(8192)]})
    suspended_engine.send_signal(signal.SIGSTOP)
    assert harness.post_chat(max_tokens=8).headers["x-context-pool"] == "large"
    harness.wait_for_replicas({"small": 0, "large": 1})
    suspended_engine.send_signal(signal.SIGCONT)
    harness.wait_for_replicas({"small": 1, "large": 1})
    assert harness.post_chat(max_tokens=8).headers["x-context-pool"] == "small"


def test_failing_request_is_attempted_on_at_most_three_replicas(harness):
    engines = [harness.start_engine() for _ in range(5)]
    harness.configure_gateway({"only": engines})
    for engine in engines:
        engine.error_status = 500
    assert harness.post_chat().status_code == 503
    assert sum(len(engine.requests) for engine in engines) == 3


def test_response_timeout_is_not_retried(harness):
    engines = [harness.start_engine(), harness.start_engine()]
    harness.configure_gateway({"only": engines}, timeouts={"response": "500ms"})
    for engine in engines:
        engine.pause_generation()
    assert harness.post_chat(make_prompt(100)).status_code == 504
    assert sum(len(engine.requests) for engine in engines) == 1
    assert harness.wait_for_closed_rows(1)[0].charged_tokens == 100


def test_disconnect_after_done_event_is_recorded_as_success(harness, engine):
    for _ in range(10):
        with harness.stream_chat() as response:
            assert "data: [DONE]" in response.iter_lines()
    assert {row.status for row in harness.wait_for_closed_rows(10)} == {200}


def test_replica_with_out_of_range_window_is_excluded(harness):
    pools = {"invalid": [harness.start_engine(10**30)], "valid": [harness.start_engine()]}
    harness.apply_config(harness.build_config(pools), healthy_counts={"invalid": 0})
    assert harness.post_chat().headers["x-context-pool"] == "valid"


def test_non_streaming_request_fails_over_after_partial_output(harness):
    failing, large = harness.start_engine(2048), harness.start_engine(8192)
    harness.configure_gateway({"small": [failing], "large": [large]})
    failing.disconnect_after_tokens = 5
    response = harness.post_chat(make_prompt(100), max_tokens=8)
    assert response.json()["choices"][0]["message"]["content"] == " the" * 8
    assert (len(failing.requests), harness.wait_for_closed_rows(1)[0].charged_tokens) == (1, 108)
