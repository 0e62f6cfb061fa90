from collections import Counter

import pytest

from tests.support.contract_samples import CONTRACT, PAYMENT_CLAUSE

ANALYZE_BODY = {"model": "chat", "text": CONTRACT, "instruction": "What is the risk?"}
SPAN_TYPES = {"payment", "liability", "jurisdiction", "termination"}
PAYMENT_RULE = {"name": "money", "when": {"types": ["payment"]}}


async def analyze_by_span_type(harness, **body):
    lines, summary_line = await harness.fetch_result_lines("analyze", **ANALYZE_BODY | body)
    return {line["type"]: line for line in lines}, summary_line


async def test_spans_are_typed_cached_per_app_and_limited_by_budget_tokens(harness):
    first, repeated, other_app = [
        (await harness.post_json("spans", key, text=CONTRACT)).json()
        for key in ("theirs", "theirs", "mine")
    ]
    assert {span["type"] for span in first["spans"]} == SPAN_TYPES
    assert PAYMENT_CLAUSE in CONTRACT[first["spans"][0]["start"] : first["spans"][0]["end"]]
    assert (repeated["cached"], other_app["cached"], repeated["spans"]) == (
        True,
        False,
        first["spans"],
    )
    limited_spans = (await harness.post_json("spans", text=CONTRACT, budget_tokens=50)).json()[
        "spans"
    ]
    assert 0 < sum(span["tokens"] for span in limited_spans) <= 50


async def test_span_is_routed_by_its_rule_and_rule_is_recorded_in_ledger(harness):
    step = {"model": "cheap", "max_tokens": 5, "template": "[{type}] {instruction} {text}"}
    await harness.update_config(rules=[PAYMENT_RULE | {"use": [step]}])
    lines, summary = await analyze_by_span_type(harness)
    routes = {span_type: (line["rule"], line["model"]) for span_type, line in lines.items()}
    default_routes = dict.fromkeys(SPAN_TYPES, ("default", "chat"))
    assert routes == default_routes | {"payment": ("money", "cheap")}
    (engine_request,) = harness.cheap_engine.requests
    assert engine_request["messages"][0]["content"].startswith("[payment] What is the risk? ")
    assert (engine_request["max_tokens"], lines["payment"]["finish_reason"]) == (5, "length")
    rows = await harness.read_settled_rows()
    assert Counter(row.rule for row in rows) == {"default": 3, "money": 1, None: 1}
    assert len({row.request_id for row in rows}) == 1
    assert summary["total_tokens_used"] == sum(row.charged_tokens for row in rows) > 0


async def test_fallback_steps_run_in_order_until_extract_step(harness):
    steps = [{"model": "cheap"}, {"extract": r"\d+%|\d+ days"}]
    await harness.update_config(
        rules=[PAYMENT_RULE | {"use": [{"timeout": "300ms"}], "fallback": steps}]
    )
    harness.main_engine.stall_after = 2
    text = f"1. Payment. {PAYMENT_CLAUSE}"
    lines, _ = await analyze_by_span_type(harness, text=text)
    assert (lines["payment"]["model"], lines["payment"]["errors"]) == ("cheap", ["timeout"])
    harness.cheap_engine.error_status = 500
    lines, summary = await analyze_by_span_type(harness, text=text)
    assert (lines["payment"]["status"], lines["payment"]["answer"]) == ("extracted", "30 days\n10%")
    assert summary["total_tokens_used"] == lines["payment"]["tokens_used"] > 0
    assert "money/fallback 2" in {row.rule for row in await harness.read_settled_rows()}


@pytest.mark.parametrize(("budget", "answered_count"), [(0, 0), (400, 1), (700, 2), (5000, 4)])
async def test_budget_is_not_exceeded_and_every_span_has_a_result(harness, budget, answered_count):
    harness.main_engine.answer_tokens = 1000
    lines, summary = await analyze_by_span_type(harness, budget_tokens=budget)
    statuses = Counter(line["status"] for line in lines.values())
    assert statuses == +Counter(answered=answered_count, skipped=4 - answered_count)
    assert (
        summary["total_tokens_used"]
        == sum(row.charged_tokens for row in await harness.read_settled_rows())
        <= budget
    )


async def test_rule_cannot_select_model_outside_app_allowlist(harness):
    harness.config["apps"][1]["models"] = ["chat"]
    await harness.update_config(
        rules=[PAYMENT_RULE | {"use": [{"model": "cheap"}], "fallback": [{}]}]
    )
    lines, _ = await analyze_by_span_type(harness)
    assert (lines["payment"]["model"], lines["payment"]["errors"]) == ("chat", ["model_not_found"])


async def test_load_condition_uses_current_pool_utilization(harness):
    rule = {"name": "shed", "when": {"load": {"pool": "only", "above": 0.9}}}
    await harness.update_config(rules=[rule | {"use": [{"model": "cheap"}]}])
    assert (await analyze_by_span_type(harness))[0]["payment"]["rule"] == "default"
    harness.main_engine.stop()
    await harness.wait_for_snapshot(
        lambda _: harness._gateway.pipeline.router_client.pool_utilization == {"only": 1}
    )
    assert (await analyze_by_span_type(harness))[0]["payment"]["rule"] == "shed"


async def test_rule_rollout_applies_only_to_its_cohort(harness):
    await harness.update_config(rollouts=[{"name": "next", "rules": [PAYMENT_RULE]}])
    snapshot = harness._gateway.pipeline.get_snapshot()
    users = (f"user-{number}" for number in range(10**6))
    app = snapshot.config.apps_by_name["theirs"]
    cohort_user = next(
        u for u in users if snapshot.select_rollouts(app, "chat", "/v1/analyze", u.encode)
    )
    assert not snapshot.select_rollouts(app, "chat", "/v1/chat/completions", cohort_user.encode)
    for user, rule in ((cohort_user, "money"), (f"not {cohort_user}", "default")):
        assert (await analyze_by_span_type(harness, user=user))[0]["payment"]["rule"] == rule
    assert {row.user for row in await harness.read_settled_rows() if row.rollouts == "next"} == {
        cohort_user
    }
