"""Budget enforcement and ledger accounting across two Ingress replicas."""

import pytest

from tests.support.gateway_harness import (
    CHAT_PATH,
    make_prompt,
    make_user_messages,
    parse_sse_events,
    sum_tokens,
)
from tests.support.waiting import wait_until


def build_budgeted_app(token_limit, mode="reject", duration="1h"):
    budget = {"window": duration, "window_total_tokens": token_limit, "on_window_exceed": mode}
    return {"app": {"context_budget": budget}}


@pytest.mark.parametrize("mode", ["reject", "throttle"])
def test_concurrent_requests_fill_budget_without_exceeding_it(harness, mode):
    engine = harness.start_engine()
    engine.answer_tokens, engine.first_token_delay = 40, 0.5
    harness.configure_gateway({"only": [engine]}, build_budgeted_app(30_000, mode))
    texts = [f"第{i}份年报：" + "公司营业收入稳步增长。" * (5 + i % 30) for i in range(200)]
    responses = [harness.submit_chat(make_user_messages(text), max_tokens=64) for text in texts]
    assert {response.result().status_code for response in responses} == {200, 429}
    spent_tokens = sum_tokens(engine.records)
    assert 0.85 * 30_000 <= spent_tokens <= 30_000
    rows = harness.wait_for_closed_rows(200)
    assert len({row.holder for row in rows}) == 2
    assert sum(row.charged_tokens for row in rows) == spent_tokens
    assert harness.get_usage()["window"] == {"limit": 30_000, "spent": spent_tokens, "reserved": 0}


def test_usage_and_headers_separate_reserved_from_spent_tokens(harness):
    engine = harness.start_engine(8192)
    quota = {"department": {"monthly_tokens": 1_000_000}}
    harness.configure_gateway({"only": [engine]}, departments=quota)
    engine.pause_generation()
    response = harness.submit_chat(make_prompt(100), max_tokens=8000)
    wait_until(lambda: engine.running_count)
    assert harness.get_usage() == {
        "app": harness.qualify_name("app"),
        "window": {"limit": 100_000, "spent": 0, "reserved": 2148},
        "month": {"limit": 1_000_000, "spent": 0, "reserved": 2148},
    }
    engine.resume_generation()
    headers = response.result().headers
    assert headers["x-ratelimit-limit-tokens"] == "100000"
    assert headers["x-ratelimit-remaining-tokens"] == str(100_000 - 2148)
    wait_until(
        lambda: harness.get_usage()["month"] == {"limit": 1_000_000, "spent": 108, "reserved": 0}
    )


def test_budget_errors_differ_in_code_and_retry_headers(harness):
    apps = build_budgeted_app(300) | {"other": build_budgeted_app(10_000)["app"]}
    harness.configure_gateway(
        {"only": [harness.start_engine()]}, apps, departments={"d": {"monthly_tokens": 1000}}
    )
    assert harness.post_chat(make_prompt(200), max_tokens=8).status_code == 200
    harness.wait_for_closed_rows(1)
    rate_limited = harness.post_chat(make_prompt(200), max_tokens=8)
    over_budget = harness.post_chat(make_prompt(400), max_tokens=8)
    over_quota = harness.post_chat(make_prompt(900), app="other", max_tokens=8)
    assert [
        (r.status_code, r.json()["error"]["code"]) for r in (rate_limited, over_budget, over_quota)
    ] == [
        (429, "rate_limit_exceeded"),
        (400, "request_exceeds_budget"),
        (429, "insufficient_quota"),
    ]
    assert 3500 < int(rate_limited.headers["retry-after"]) < 3700
    assert rate_limited.headers["x-ratelimit-remaining-tokens"] == "92"
    assert over_quota.headers["x-should-retry"] == "false"
    assert "retry-after" not in over_quota.headers
    assert [row.error for row in harness.wait_for_closed_rows(3)] == [
        None,
        "rate_limit_exceeded",
        "request_exceeds_budget",
    ]


def test_throttled_request_is_admitted_when_window_has_capacity(harness):
    harness.configure_gateway(
        {"only": [harness.start_engine()]}, build_budgeted_app(300, "throttle", "1s")
    )
    assert [harness.post_chat(make_prompt(200), max_tokens=8).status_code for _ in range(2)] == [
        200,
        200,
    ]


def test_ledger_matches_engine_usage_for_every_request_outcome(harness):
    healthy_engine, failing_engine = harness.start_engine(), harness.start_engine()
    harness.configure_gateway({"only": [healthy_engine, failing_engine]})
    failing_engine.error_status = 500
    responses = [
        harness.submit_chat(make_prompt(50 + i), stream=bool(i % 2), user="ada") for i in range(20)
    ]
    responses.append(harness.submit_chat(n=3))
    assert {response.result().status_code for response in responses} == {200}
    assert failing_engine.records
    completed_tokens = sum_tokens(healthy_engine.records)

    healthy_engine.answer_tokens, healthy_engine.stall_after = 50, 5
    with harness.stream_chat(make_prompt(100)) as aborted_stream:
        lines = (line for line in aborted_stream.iter_lines() if '"content":" ' in line)
        for _ in range(5):
            next(lines)
    wait_until(lambda: healthy_engine.records[-1].outcome == "aborted")
    healthy_engine.stall_after, healthy_engine.error_after_tokens, healthy_engine.token_delay = (
        None,
        3,
        0.1,
    )
    assert (
        parse_sse_events(harness.post_chat(make_prompt(200), stream=True))[-1]["error"]["code"]
        == "stream_interrupted"
    )
    healthy_engine.error_status = 500
    assert harness.post_chat().status_code == 503
    assert harness.post_chat(make_prompt(3000)).status_code == 400

    rows = harness.wait_for_closed_rows(25)
    assert sum(row.charged_tokens for row in rows if row.status == 200) == completed_tokens
    outcomes = [(row.status, row.prompt_tokens, row.output_tokens) for row in rows[21:]]
    assert outcomes == [(499, 100, 5), (502, 200, 3), (503, 0, 0), (400, 0, 0)]
    row = next(row for row in rows if row.user == "ada")
    assert (row.endpoint, row.model, row.pool, row.finish_reason) == (
        CHAT_PATH,
        "chat",
        "only",
        "stop",
    )
    assert row.timings_ms["total"] > 0
    assert row.decisions["admit"]
    assert harness.get_usage()["window"] == {
        "limit": None,
        "spent": completed_tokens + 308,
        "reserved": 0,
    }
    assert harness.get_metric("weighbridge_leases") == 0


def test_fair_queue_admits_other_department_ahead_of_backlog(harness):
    engine = harness.start_engine(kv_tokens=1000)
    apps = {"app": {"department": "a"}, "other": {"department": "b"}}
    harness.configure_gateway({"only": [engine]}, apps, departments={"a": {}, "b": {}})
    engine.pause_generation()
    responses = [harness.submit_chat(make_prompt(900), max_tokens=90) for _ in range(10)]
    wait_until(lambda: harness.get_metric("weighbridge_queue_depth") == 9)
    responses.append(harness.submit_chat(make_prompt(50), app="other", max_tokens=90))
    wait_until(lambda: harness.get_metric("weighbridge_queue_depth") == 10)
    engine.resume_generation()
    assert {response.result().status_code for response in responses} == {200}
    assert [record.prompt_tokens for record in engine.records].index(50) <= 2
