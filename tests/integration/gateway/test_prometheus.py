"""A real Prometheus scrapes the gateway."""

import json
from collections import Counter

from serve_app.config.api_keys import hash_api_key
from tests.support.gateway_harness import (
    SHRINK_POLICY,
    make_prompt,
    make_user_messages,
    parse_sse_events,
)
from tests.support.prometheus import PrometheusServer, list_panel_queries, load_alert_rules
from tests.support.waiting import wait_until

SPECIAL_CHARS_APP = '财务 "Q3" \\n {a="b"},\\'
REPORT = "\n\n".join(f"Plant {n} made {n * 37} valves in the year." for n in range(600))
# This traffic has no summaries and trips no breaker.
EMPTY_PANELS = {"Highest fragmentation, in calls a document", "Active breaker trips"}


def configure_gateway(harness, engine):
    budget = {"window": "1h", "window_total_tokens": 1000, "on_window_exceed": "reject"}
    config = harness.build_config(
        {harness.qualify_name("pool"): [engine]},
        {"app": SHRINK_POLICY, SPECIAL_CHARS_APP: {"context_budget": budget}},
        departments={"department": {"monthly_tokens": 10**7}},
        metrics_key_sha256=[hash_api_key(harness.get_api_key("metrics"))],
        rollouts=[
            {
                "name": harness.qualify_name("same"),
                "app": harness.qualify_name("app"),
                **SHRINK_POLICY,
            }
        ],
    )
    # The default key contains the app's name, which is not a valid header value.
    config["apps"][1]["key_sha256"] = [hash_api_key(harness.get_api_key("odd"))]
    harness.apply_config(config)


def send_traffic(harness, engine):
    responses = [harness.submit_chat(stream=n % 2 == 0) for n in range(20)]
    assert {response.result().status_code for response in responses} == {200}
    for _ in range(4):
        response = harness.post_chat(
            make_user_messages(f"{REPORT}\n\nHow many valves did plant 7 make?"), max_tokens=50
        )
        assert response.json()["context_report"]["strategies"] == ["paragraph_rank"]
    token_counts = (600, 600, 3000)
    statuses = [
        harness.post_chat(make_prompt(token_count), "odd", max_tokens=10).status_code
        for token_count in token_counts
    ]
    assert statuses == [200, 429, 400]

    engine.answer_tokens, engine.stall_after = 50, 5
    with harness.stream_chat() as aborted_stream:
        next(line for line in aborted_stream.iter_lines() if '"content":" ' in line)
    wait_until(lambda: engine.records[-1].outcome == "aborted")
    engine.reset()
    engine.prompt_token_drift = 3
    assert parse_sse_events(harness.post_chat(stream=True))[-1] == "[DONE]"
    return {
        "app": harness.wait_for_closed_rows(26),
        SPECIAL_CHARS_APP: harness.wait_for_closed_rows(3, SPECIAL_CHARS_APP),
    }


def assert_totals(prometheus, name, rows):
    app = f"{{app={json.dumps(name, ensure_ascii=False)}}}"
    statuses = Counter(str(row.status) for row in rows)
    wait_until(
        lambda: (
            prometheus.query_sum_by_label("status", f"weighbridge_requests_total{app}") == statuses
        )
    )
    tokens_by_kind = {
        "prompt": sum(row.prompt_tokens for row in rows),
        "output": sum(row.output_tokens for row in rows),
    }
    assert prometheus.query_sum_by_label("kind", f"weighbridge_tokens_total{app}") == tokens_by_kind
    window = prometheus.query_sum_by_label("kind", f"weighbridge_budget_window_tokens{app}")
    assert (
        window["spent"] == sum(tokens_by_kind.values()) == sum(row.charged_tokens for row in rows)
    )
    assert "reserved" not in window
    shrunk_rows = [row for row in rows if row.strategies]
    saved_tokens = sum(row.original_tokens - row.input_tokens for row in shrunk_rows)
    assert prometheus.query_sum(f"weighbridge_saved_tokens_total{app}") == saved_tokens
    strategies = Counter(row.strategies for row in shrunk_rows)
    assert (
        prometheus.query_sum_by_label("strategy", f"weighbridge_shrinks_total{app}") == strategies
    )
    finish_reasons = Counter(row.finish_reason for row in rows if row.status == 200)
    assert (
        prometheus.query_sum_by_label("finish", f"weighbridge_answers_total{app}") == finish_reasons
    )


def assert_panels_have_data(prometheus, target):
    variables = {"$gateway": target, "$app": ".*", "$pool": ".*", "$__rate_interval": "5m"}
    for title, query in list_panel_queries():
        for variable, value in variables.items():
            query = query.replace(variable, value)
        assert prometheus.query_series(query) or title in EMPTY_PANELS, query


def test_prometheus_totals_match_ledger_and_dashboard_queries_evaluate(harness, tmp_path):
    engine, target = harness.start_engine(), f"127.0.0.1:{harness.cluster.port}"
    configure_gateway(harness, engine)
    with PrometheusServer(tmp_path, target, harness.get_api_key("metrics")) as prometheus:
        hits_query = 'weighbridge_cache_lookups_total{result="hit"}'
        initial_hits = prometheus.query_sum(hits_query)
        ledger = send_traffic(harness, engine)
        assert len({row.holder for row in ledger["app"]}) == 2
        assert Counter(row.status for row in ledger["app"]) == {200: 25, 499: 1}
        for app, rows in ledger.items():
            assert_totals(prometheus, harness.qualify_name(app), rows)

        rows = [*ledger["app"], *ledger[SPECIAL_CHARS_APP]]
        month = (
            f'weighbridge_budget_month_tokens{{department="{harness.qualify_name("department")}"}}'
        )
        spent_tokens = sum(row.charged_tokens for row in rows)
        assert prometheus.query_sum_by_label("kind", month) == {
            "limit": 10**7,
            "spent": spent_tokens,
        }
        pool = f'{{pool="{harness.qualify_name("pool")}"}}'
        wait_until(
            lambda: prometheus.query_sum(f"weighbridge_first_token_seconds_count{pool}") == 12
        )
        assert prometheus.query_sum(f"weighbridge_count_gap_tokens_sum{pool}") == 3
        assert prometheus.query_sum_by_label("state", f"weighbridge_replicas{pool}") == {
            "healthy": 1
        }
        wait_until(lambda: prometheus.query_sum(hits_query) > initial_hits)
        assert harness.qualify_name(SPECIAL_CHARS_APP) in prometheus.call_api("label/app/values")
        # The series is initialized to 0, so a single 429 registers as an increase.
        rejections = prometheus.query_sum_by_label(
            "app", 'increase(weighbridge_requests_total{status="429"}[5m])'
        )
        assert harness.qualify_name(SPECIAL_CHARS_APP) in rejections

        assert_panels_have_data(prometheus, target)
        for alert in load_alert_rules():
            prometheus.query_series(alert["expr"])
        assert "WeighbridgeCountDisagrees" in wait_until(
            lambda: prometheus.query_sum_by_label("alertname", f"ALERTS{pool}")
        )
