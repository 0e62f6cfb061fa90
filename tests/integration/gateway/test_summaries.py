"""Summary model calls, their accounting and fallback, and sanitization."""

import pytest

from tests.support.gateway_harness import PREVIEW_PATH, make_user_messages, sum_tokens
from tests.support.isolation_checks import check_summary_cancellation
from tests.support.waiting import wait_until

CONTRACT = "".join(
    f"Section {i}. The Supplier shall deliver lot {i} to the Buyer at the agreed place. "
    "Each party bears its own costs of inspection and storage.\n\n"
    for i in range(1, 300)
)
SUMMARY_MESSAGES = make_user_messages(CONTRACT + "Summarize this contract.")


def build_summary_app(model, budget=None, **settings):
    policy = {"order": ["summarize_first", "reject"]}
    policy["summarize_first"] = {"summary_model": model, "chunk_tokens": 8000, **settings}
    app = {"truncate_policy": policy}
    if budget:
        app["context_budget"] = {"window": "1h", "window_total_tokens": budget}
    return app


@pytest.fixture
def pools(harness):
    return {"main": [harness.start_engine(4096)], "summary": [harness.start_engine(1024)]}


def configure_gateway(harness, pools, apps):
    harness.configure_gateway(pools, apps, model={"pools": ["main"]})
    return pools["main"][0], pools["summary"][0]


def test_summary_calls_are_charged_once_and_fit_summary_window(harness, pools):
    apps = {"app": build_summary_app("summary"), "other": build_summary_app("summary")}
    chat_engine, summary_engine = configure_gateway(harness, pools, apps)
    report = harness.post_chat(SUMMARY_MESSAGES, max_tokens=8).json()["context_report"]
    assert report["strategies"] == ["summarize_first"]
    assert "extractive" not in " ".join(report["advice"])
    assert len(summary_engine.records) > 8
    assert not any(record.overflowed for record in summary_engine.records)
    summary_tokens = sum_tokens(summary_engine.records)

    harness.post_chat(SUMMARY_MESSAGES, max_tokens=8)
    first_row, cached_row = harness.wait_for_closed_rows(2)
    assert (first_row.summary_tokens, cached_row.summary_tokens) == (summary_tokens, 0)
    assert harness.get_usage()["window"] == {
        "limit": None,
        "spent": summary_tokens + sum_tokens(chat_engine.records),
        "reserved": 0,
    }

    # The summary cache is per app, and a preview is charged for its summary.
    harness.post_json(PREVIEW_PATH, {"messages": SUMMARY_MESSAGES, "max_tokens": 8}, "other")
    assert harness.wait_for_closed_rows(1, "other")[0].charged_tokens == summary_tokens
    wait_until(lambda: harness.get_metric("weighbridge_leases") == 0)


def test_disconnect_cancels_summary_and_charges_its_tokens(harness, pools):
    _, summary_engine = configure_gateway(
        harness, pools, {"app": build_summary_app("summary", budget=10**6)}
    )
    check_summary_cancellation(harness, summary_engine, SUMMARY_MESSAGES)


@pytest.mark.parametrize("fault", ["missing", "stopped", "failing", "slow", "over budget"])
def test_summary_falls_back_to_extractive_when_model_is_unavailable(harness, pools, fault):
    name = "absent" if fault == "missing" else "summary"
    app = build_summary_app(name, budget=8000 if fault == "over budget" else None, deadline="1s")
    config = harness.build_config(pools, {"app": app}, model={"pools": ["main"]})
    harness.apply_config(config, healthy_counts={"absent": 0} if fault == "missing" else None)
    (summary_engine,) = pools["summary"]
    if fault == "stopped":
        summary_engine.stop()
    summary_engine.error_status = 500 if fault == "failing" else None
    summary_engine.stall_after = 1 if fault == "slow" else None
    report = harness.post_chat(SUMMARY_MESSAGES, max_tokens=8).json()["context_report"]
    assert "extractive" in " ".join(report["advice"])
    wait_until(
        lambda: summary_engine.running_count == harness.get_metric("weighbridge_leases") == 0
    )


def test_sanitize_applies_only_to_apps_that_enable_it(harness):
    engine = harness.start_engine()
    harness.configure_gateway(
        {"only": [engine]}, {"app": {"truncate_policy": {"sanitize": True}}, "other": {}}
    )
    raw_text, sanitized_text = "\ufeff收入\x00\x00\x01\t1,234.5 🧑‍🚀\n", "收入\t1,234.5 🧑‍🚀\n"
    report = harness.post_chat(make_user_messages(raw_text)).json()["context_report"]
    assert (report["strategies"], report["exact"]) == (["sanitize"], True)
    assert report["input_tokens"] == engine.records[0].prompt_tokens < report["original_tokens"]
    assert "context_report" not in harness.post_chat(make_user_messages(sanitized_text)).json()
    harness.post_chat(make_user_messages(raw_text), app="other")
    assert [request["messages"] for request in engine.requests] == [
        make_user_messages(sanitized_text),
        make_user_messages(sanitized_text),
        make_user_messages(raw_text),
    ]
