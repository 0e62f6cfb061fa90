"""The alert rules, the scrape config and the exposition, as `promtool` checks them."""

import asyncio
import subprocess

from tests.support.prometheus import RULES_PATH, SCRAPE_CONFIG_PATH
from tests.unit.router.metrics.harness import MetricsHarness, parse_samples
from tests.unit.router.scheduling.harness import build_config


def run_promtool(*arguments):
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_alert_rules_pass_promtool_tests():
    run_promtool("test", "rules", RULES_PATH.with_name("rules_test.yaml"))


def test_scrape_config_is_valid():
    run_promtool("check", "config", "--syntax-only", SCRAPE_CONFIG_PATH)


async def test_large_scrape_is_valid_and_tolerates_concurrent_config_change():
    harness = MetricsHarness(apps={f'应用 "{n}" \\': {} for n in range(200)})
    exposition = await harness.scrape_metrics()
    series = [(sample.name, *sample.labels.items()) for sample in parse_samples(exposition)]
    assert len(series) == len(set(series))
    await asyncio.to_thread(
        subprocess.run, ["promtool", "check", "metrics"], input=exposition.encode(), check=True
    )
    scrape = asyncio.create_task(harness.scrape_metrics())
    for _ in range(20):
        await asyncio.sleep(0)
    assert not scrape.done()
    harness.deploy_config(build_config())
    assert parse_samples(await scrape)
