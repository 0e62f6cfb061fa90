"""Metric names, types and labels, and alert names."""

import yaml
from prometheus_client.parser import text_string_to_metric_families

from serve_app.text.shrinking.caches import get_cache_stats
from tests.snapshots.snapshot import REPOSITORY_ROOT, assert_snapshot
from tests.support.in_process import RANK_POLICY
from tests.unit.router.metrics.harness import MetricsHarness


async def test_metrics_match_snapshot():
    scraper = MetricsHarness(
        apps={"app": {"truncate_policy": RANK_POLICY}},
        rollouts=[{"name": "canary", "app": "app", "truncate_policy": {"sanitize": True}}],
    )
    scraper.simulate_traffic(10, prompt_tokens=100_000, chunk_calls=50)
    report = get_cache_stats()
    scraper.exporter.counters.add_cache_lookups(report, report)
    lines = []
    for family in text_string_to_metric_families(await scraper.scrape_metrics(caches=[report])):
        assert family.samples, f"{family.name} has no samples, so its labels are unchecked"
        labels = sorted({label for sample in family.samples for label in sample.labels})
        lines.append(f"{family.name} {family.type} {{{','.join(labels)}}}")
        for label in set(labels) - {"app", "department", "pool", "model", "rollout", "le"}:
            values = sorted({sample.labels[label] for sample in family.samples})
            lines.append(f"{family.name} {label}={'|'.join(values)}")
    assert_snapshot("metrics.txt", lines)


def test_alert_names_match_snapshot():
    document = yaml.safe_load((REPOSITORY_ROOT / "configs/prometheus/rules.yaml").read_text())
    rules = [rule for group in document["groups"] for rule in group["rules"]]
    assert_snapshot("alerts.txt", [rule["alert"] for rule in rules if "alert" in rule])
