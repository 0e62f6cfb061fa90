import json

import pytest

from tests.support.contract_samples import CONTRACT, REVISED_CONTRACT

DIFF_BODY = {"model": "chat", "contract_a": CONTRACT, "contract_b": REVISED_CONTRACT}
FORMAL_RESPONSE = json.dumps({"diff_type": "formal", "summary": "Only reworded."})
RESULT_KEYS = {"clause_id", "diff_type", "summary", "location_in_a", "location_in_b", "judged_by"}


def index_classifications(lines):
    """Index each clause's classification by a keyword that is unique to the clause."""

    def find_keyword(line):
        text = REVISED_CONTRACT[slice(*line["location_in_b"])]
        return next(word for word in ("5%", "timely", "inspect") if word in text)

    return {find_keyword(line): (line["diff_type"], line["judged_by"]) for line in lines}


RULE_CLASSIFICATIONS = {
    "5%": ("substantive", "rules"),
    "timely": ("substantive", "rules"),
    "inspect": ("missing", "rules"),
}


async def test_model_is_not_called_when_budget_is_zero(harness):
    lines, summary = await harness.fetch_result_lines("diff", **DIFF_BODY, budget_tokens=0)
    assert index_classifications(lines) == RULE_CLASSIFICATIONS
    assert all(line.keys() == RESULT_KEYS for line in lines)
    assert summary == {"status": "completed", "total_tokens_used": 0}
    assert harness.main_engine.requests == []


async def test_model_can_reclassify_rewording_but_not_numeric_change(harness):
    harness.main_engine.answer_text = FORMAL_RESPONSE
    lines, _ = await harness.fetch_result_lines("diff", **DIFF_BODY, budget_tokens=5000)
    assert index_classifications(lines) == RULE_CLASSIFICATIONS | {"timely": ("formal", "model")}
    assert "10%" in next(line["summary"] for line in lines if "5%" in line["summary"])
    schema = harness.main_engine.requests[0]["response_format"]["json_schema"]["schema"]
    assert schema["required"] == ["diff_type", "summary"]
    assert schema["title"] == "Verdict"


async def test_model_summary_is_prefixed_with_numeric_change(harness):
    harness.main_engine.answer_text = json.dumps(
        {"diff_type": "substantive", "summary": "No change."}
    )
    lines, _ = await harness.fetch_result_lines("diff", **DIFF_BODY)
    assert {"10% → 5% | No change.", "No change."} < {line["summary"] for line in lines}


@pytest.mark.parametrize("fault", ["prose", "wrong type", "error", "broken", "dead"])
async def test_rule_classification_is_used_when_model_fails(harness, fault):
    harness.main_engine.answer_text = (
        FORMAL_RESPONSE.replace("formal", "minor") if fault == "wrong type" else None
    )
    harness.main_engine.error_status = 500 if fault == "error" else None
    harness.main_engine.error_after_tokens = 3 if fault == "broken" else None
    if fault == "dead":
        harness.main_engine.stop()
    lines, summary = await harness.fetch_result_lines("diff", **DIFF_BODY)
    assert (index_classifications(lines), summary["status"]) == (RULE_CLASSIFICATIONS, "completed")
    assert summary["total_tokens_used"] == sum(
        row.charged_tokens for row in await harness.read_settled_rows()
    )


@pytest.mark.parametrize(("budget", "call_count"), [(1, 0), (200, 0), (420, 1), (700, 2)])
async def test_token_usage_is_within_budget_and_matches_ledger(harness, budget, call_count):
    harness.main_engine.answer_text, harness.main_engine.answer_tokens = FORMAL_RESPONSE, 1000
    lines, summary = await harness.fetch_result_lines(
        "diff?debug=true", **DIFF_BODY, budget_tokens=budget
    )
    spent_tokens = sum(
        record.prompt_tokens + record.completion_tokens for record in harness.main_engine.records
    )
    assert (len(lines), len(harness.main_engine.records)) == (3, call_count)
    assert summary["total_tokens_used"] == spent_tokens <= budget
    assert spent_tokens == sum(row.charged_tokens for row in await harness.read_settled_rows())
    assert spent_tokens == sum(line["debug"]["tokens"] for line in lines)
    assert [step["step"] for step in summary["debug"]["steps"]] == ["align", "judge"]
    # A small budget goes first to differences whose type the model can still change.
    assert index_classifications(lines)["timely"][1] == ("model" if call_count else "rules")


async def test_app_window_budget_limits_model_calls(harness):
    window = {"window": "1h", "window_total_tokens": 100, "on_window_exceed": "reject"}
    harness.config["apps"][1]["context_budget"] = window
    await harness.update_config()
    lines, summary = await harness.fetch_result_lines("diff", **DIFF_BODY)
    assert (index_classifications(lines), summary["total_tokens_used"]) == (RULE_CLASSIFICATIONS, 0)


@pytest.mark.parametrize(
    ("path", "body", "status", "expected_message"),
    [
        ("diff", DIFF_BODY | {"key": "wrong"}, 401, "key"),
        ("diff", DIFF_BODY | {"model": "none"}, 404, "none"),
        ("diff", DIFF_BODY | {"budget_token": 0}, 400, "budget_token"),
        ("diff", DIFF_BODY | {"budget_tokens": -1}, 400, "budget_tokens"),
        ("diff", {"contract_a": "x"}, 400, "contract_b"),
        ("diff?debug=perhaps", DIFF_BODY, 400, "debug"),
        ("spans", {"text": "x" * 4_000_001}, 400, "4,000,000 characters"),
        ("analyze", {"text": "x", "instruction": " "}, 400, "instruction"),
    ],
)
async def test_invalid_request_returns_error_that_names_the_cause(
    harness, path, body, status, expected_message
):
    response = await harness.post_json(path, **body)
    assert (response.status_code, expected_message in response.json()["error"]["message"]) == (
        status,
        True,
    )


async def test_diff_and_console_comparison_return_503_when_settlement_backlog_is_full(
    harness, monkeypatch
):
    monkeypatch.setattr("serve_app.gateway.router_client._MAX_UNCOMMITTED_SETTLEMENTS", 0)
    responses = [
        await harness.post_json("diff", **DIFF_BODY),
        await harness.create_client("theirs-owner").post("/api/compare", json=DIFF_BODY),
    ]
    assert [response.status_code for response in responses] == [503, 503]
    assert all("database" in response.json()["error"]["message"] for response in responses)
