"""Consistency of the alert rules, the dashboard and the docs with the exported metrics."""

import re

import yaml

from serve_app.common.cache import CacheStats
from tests.support.prometheus import (
    CONFIGS_DIRECTORY,
    RULES_PATH,
    list_panel_queries,
    load_alert_rules,
    load_dashboard,
)
from tests.unit.router.metrics.harness import MetricsHarness, parse_samples

RULE_TESTS_PATH = RULES_PATH.with_name("rules_test.yaml")


def test_every_alert_has_an_action_and_firing_and_inactive_cases():
    tests = yaml.safe_load(RULE_TESTS_PATH.read_text())["tests"]
    cases = {
        (case["alertname"], bool(case["exp_alerts"]))
        for test in tests
        for case in test["alert_rule_test"]
    }
    assert cases == {
        (alert["alert"], is_firing) for alert in load_alert_rules() for is_firing in (True, False)
    }
    assert all(alert["annotations"].keys() == {"summary", "action"} for alert in load_alert_rules())


async def scrape_all_metrics():
    """Returns an exposition in which every metric has a series."""
    rollout = {"name": "canary", "app": "app", "truncate_policy": {"order": ["head_tail"]}}
    harness = MetricsHarness(rollouts=[rollout])
    harness.simulate_traffic(15, output_tokens=1, chunk_calls=2, strategies="head_tail")
    caches = {"tokens": CacheStats(1, 1, 1)}
    harness.exporter.counters.add_cache_lookups({}, caches)
    return await harness.scrape_metrics(caches=[caches])


async def test_rules_and_dashboard_reference_only_exported_metrics():
    labels_by_metric = {
        sample.name: sample.labels.keys() for sample in parse_samples(await scrape_all_metrics())
    }
    queries = [alert["expr"] for alert in load_alert_rules()] + [
        query for _, query in list_panel_queries()
    ]
    queries += [variable["query"] for variable in load_dashboard()["templating"]["list"]]
    tests = yaml.safe_load(RULE_TESTS_PATH.read_text())["tests"]
    queries += [series["series"] for test in tests for series in test["input_series"]]
    for name, matchers in re.findall(r"(weighbridge_\w+)({.*?})?", "\n".join(queries)):
        assert name in labels_by_metric
        assert set(re.findall(r"(\w+)[=!]", matchers)) - {"instance"} <= labels_by_metric[name], (
            name
        )


async def test_docs_list_every_metric_and_alert():
    documentation = (CONFIGS_DIRECTORY.parent / "docs" / "monitoring.md").read_text(
        encoding="utf-8"
    )
    names = re.findall(r"# TYPE weighbridge_(\w+)", await scrape_all_metrics())
    names += [alert["alert"].removeprefix("Weighbridge") for alert in load_alert_rules()]
    assert [name for name in names if not re.search(f"`{name}[`{{]", documentation)] == []
