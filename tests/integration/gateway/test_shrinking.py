"""Shrinking of oversized prompts, and the resulting `context_report`."""

from tests.support.annual_report import FACT, QUESTION, build_annual_report
from tests.support.gateway_harness import (
    PREVIEW_PATH,
    SHRINK_POLICY,
    count_message_tokens,
    make_user_messages,
    parse_sse_events,
)
from tests.support.isolation_checks import check_body_backpressure


def test_oversized_prompt_is_shrunk_and_reported(harness):
    large = harness.start_engine(8192)
    harness.configure_gateway(
        {"small": [harness.start_engine(2048)], "large": [large]}, {"app": SHRINK_POLICY}
    )
    text = build_annual_report(300_000) + QUESTION
    response = harness.post_chat(make_user_messages(text), stream=True, max_tokens=200)
    first, *_, done = parse_sse_events(response)
    report, sent_messages = first["context_report"], large.requests[0]["messages"]

    assert done == "[DONE]"
    assert FACT in sent_messages[0]["content"]
    assert sent_messages[0]["content"].endswith(QUESTION)
    assert report["original_tokens"] == count_message_tokens(make_user_messages(text))
    assert report["input_tokens"] == large.records[0].prompt_tokens <= report["limit"]
    assert report["limit"] == int((8192 - 200) * 0.95)
    assert report["over_by"] == report["original_tokens"] - report["limit"]
    assert (report["pool"], report["exact"]) == ("large", True)
    assert not any(FACT in text[span["start"] : span["end"]] for span in report["removed"])
    assert response.headers["x-context-original-tokens"] == str(report["original_tokens"])

    preview = harness.post_json(
        PREVIEW_PATH, {"messages": make_user_messages(text), "max_tokens": 200}
    ).json()
    assert preview == {"messages": sent_messages, "context_report": report}
    assert len(large.requests) == 1


def test_request_context_budget_tightens_policy(harness):
    harness.configure_gateway({"only": [harness.start_engine(8192)]}, {"app": SHRINK_POLICY})
    messages = make_user_messages(build_annual_report(3000) + QUESTION)
    limited_response = harness.post_chat(messages, context_budget={"max_input_tokens": 1000})
    assert int(limited_response.headers["x-context-input-tokens"]) <= 950
    unshrunk_response = harness.post_chat(
        messages, context_budget={"max_input_tokens": 1000, "shrink": False}
    )
    assert unshrunk_response.json()["error"]["code"] == "context_length_exceeded"


def test_overestimate_does_not_shrink_or_reject_prompt_within_window(harness):
    engine = harness.start_engine(8192)
    harness.configure_gateway({"only": [engine]}, {"app": SHRINK_POLICY})
    # Token-dense text at the estimator's sample offsets, and whitespace elsewhere.
    response = harness.post_chat(make_user_messages(("鬱" * 20 + " " * 5980) * 48), max_tokens=10)
    assert "context_report" not in response.json()
    assert "estimated" in harness.wait_for_log_entry(response)["decisions"]["count"][0]


def test_overflow_error_names_protected_text(harness):
    harness.configure_gateway({"only": [harness.start_engine()]}, {"app": SHRINK_POLICY})
    response = harness.post_chat(
        [{"role": "system", "content": "Obey. " * 2000}, *make_user_messages("Hi")]
    )
    error = response.json()["error"]
    assert error["code"] == "context_length_exceeded"
    assert "system" in error["message"].lower()


def test_strategies_run_in_configured_order(harness):
    pools = {"small": [harness.start_engine(2048)], "large": [harness.start_engine(8192)]}
    order = ["drop_oldest_turns", "route_to_larger_model", "reject"]
    harness.configure_gateway(pools, {"app": {"truncate_policy": {"order": order}}})
    turns = [{"role": role, "content": "Words. " * 50} for role in ("user", "assistant") * 15]
    report = harness.post_chat([*turns, *make_user_messages("And?")]).json()["context_report"]
    assert (report["pool"], report["strategies"]) == ("small", ["drop_oldest_turns"])
    one_turn = harness.post_chat(make_user_messages("Words. " * 1500))
    assert one_turn.headers["x-context-pool"] == "large"
    assert "context_report" not in one_turn.json()


def test_shrunk_completion_prompt_keeps_its_suffix(harness):
    engine = harness.start_engine()
    harness.configure_gateway({"only": [engine]}, {"app": SHRINK_POLICY})
    prompt = "".join(f"Sentence {i} of the story. " for i in range(2000)) + "At last the"
    assert harness.post_json("/v1/completions", {"prompt": prompt}).json()["context_report"][
        "removed"
    ]
    assert engine.requests[0]["prompt"].endswith("At last the")
    batch = harness.post_json("/v1/completions", {"prompt": [prompt, "a"]})
    assert "never shrunk" in batch.json()["error"]["message"]


def test_body_beyond_app_share_is_not_read(harness):
    check_body_backpressure(harness)
