"""The in-process gateway in front of external vLLM servers."""

import json

from tests.support.gateway_harness import (
    CHAT_PATH,
    get_router_deployment,
    make_user_messages,
)
from tests.support.window_boundaries import check_window_boundaries
from tests.vllm.client import fetch_processed_tokens


def test_example_config_routes_at_window_boundaries_and_shrinks_long_contract(
    model_server, filler_server, harness, monkeypatch
):
    monkeypatch.setenv("TEST_ENGINE_KEY", filler_server.api_key)
    small_pool, large_pool = get_router_deployment(harness.document)["user_config"]["pools"]
    small_pool |= {"urls": [model_server.url]}
    large_pool |= {"urls": [filler_server.url], "api_key_env": "TEST_ENGINE_KEY"}
    research_app = get_router_deployment(harness.document)["user_config"]["apps"][1]
    # The real model would take minutes to summarize the contract.
    research_app["truncate_policy"]["summarize_first"]["summary_model"] = "large"
    harness.cluster.deploy_config(harness.document)
    harness.wait_for_replicas({"small": 1, "large": 1})

    def post_chat(messages, key="example-helpdesk-key", **fields):
        body = {"model": "chat", "messages": messages} | fields
        return harness.http.post(CHAT_PATH, json=body, headers={"authorization": f"Bearer {key}"})

    assert all(check_window_boundaries(post_chat).values())
    contract = "".join(f"{i}. The Supplier shall deliver lot {i}.\n\n" for i in range(4000))
    messages = make_user_messages(contract + "Who delivers lot 77?")
    body = post_chat(messages, "example-research-key", max_tokens=8).json()
    assert body["choices"][0]["message"]["content"]
    assert body["usage"]["prompt_tokens"] == body["context_report"]["input_tokens"]
    assert post_chat(messages).json()["error"]["code"] == "context_length_exceeded"


def test_real_model_classifies_diff_and_analyzes_within_budget(model_server, harness):
    rule = {"name": "brief", "use": [{"max_tokens": 16, "timeout": "5m"}]}
    harness.configure_gateway({"only": [model_server]}, rules=[rule])
    initial_tokens = fetch_processed_tokens(model_server.url)

    def fetch_result_lines(path, **body):
        response = harness.post_json(path, body | {"budget_tokens": 2000})
        return [json.loads(line) for line in response.raise_for_status().iter_lines()]

    old_text = "1. The Buyer shall pay the price within 30 days of the invoice."
    difference, diff_summary = fetch_result_lines(
        "/v1/diff?debug=true", contract_a=old_text, contract_b=old_text.replace("30", "60")
    )
    assert (difference["diff_type"], difference["judged_by"]) == ("substantive", "model")
    span, analysis_summary = fetch_result_lines(
        "/v1/analyze", text=old_text, instruction="Who pays?"
    )
    assert (span["type"], span["status"]) == ("payment", "answered")

    used_tokens = [summary["total_tokens_used"] for summary in (diff_summary, analysis_summary)]
    assert 0 < min(used_tokens) <= max(used_tokens) <= 2000
    assert sum(used_tokens) == sum(row.charged_tokens for row in harness.wait_for_closed_rows(4))
    assert sum(used_tokens) == fetch_processed_tokens(model_server.url) - initial_tokens
