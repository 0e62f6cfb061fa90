from serve_app.common.cache import CacheStats
from tests.unit.router.metrics.harness import MetricsHarness
from tests.unit.router.scheduling.harness import build_config

RANK_APP_CONFIG = {"truncate_policy": {"order": ["paragraph_rank", "reject"]}}


def filter_nonzero(series):
    return {labels: value for labels, value in series.items() if value}


async def test_counters_are_zero_before_first_request():
    harness = MetricsHarness(apps={"app": RANK_APP_CONFIG})
    assert (await harness.get_series("requests_total"))["app", "503"] == 0
    assert (await harness.get_series("answers_total"))["app", "empty"] == 0
    assert (await harness.get_series("breaker_trips_total"))["sanitize", "app"] == 0
    assert await harness.get_series("shrinks_total") == {("app", "paragraph_rank"): 0}


async def test_unknown_engine_values_do_not_become_labels():
    harness = MetricsHarness()
    harness.record_request(status=422)
    harness.record_request(status=477)
    harness.record_request(finish_reason="unknown", timings_ms={"unknown": 1})
    harness.record_request(empty=True)
    requests = filter_nonzero(await harness.get_series("requests_total"))
    assert requests == {("app", "200"): 2, ("app", "400"): 1, ("app", "422"): 1}
    assert filter_nonzero(await harness.get_series("answers_total")) == {
        ("app", "other"): 1,
        ("app", "empty"): 1,
    }
    assert "unknown" not in await harness.scrape_metrics()


async def test_series_of_removed_app_and_pool_are_not_recreated():
    rollouts = [{"name": "canary", "app": "removed", **RANK_APP_CONFIG}]
    harness = MetricsHarness(apps={"app": {}, "removed": {}}, rollouts=rollouts)
    harness.record_request("removed", timings_ms={"admit": 1})
    harness.record_request("app")
    harness.deploy_config(build_config(pools=[{"name": "q"}], models={"chat": {"pools": ["q"]}}))
    harness.record_request("removed", timings_ms={"admit": 1})
    exposition = await harness.scrape_metrics()
    assert '"removed"' not in exposition
    assert 'pool="p"' not in exposition
    assert filter_nonzero(await harness.get_series("requests_total")) == {("app", "200"): 1}


async def test_only_sent_prompts_count_as_shrunk():
    harness = MetricsHarness()
    shrunk_fields = {
        "original_tokens": 5000,
        "input_tokens": 1000,
        "strategies": "sanitize,head_tail",
    }
    harness.record_request(**shrunk_fields)
    harness.record_request(**shrunk_fields, prompt_tokens=0, output_tokens=0, finish_reason=None)
    assert await harness.get_series("saved_tokens_total") == {("app",): 4000}
    assert await harness.get_series("shrinks_total") == {
        ("app", "sanitize"): 1,
        ("app", "head_tail"): 1,
    }


async def test_histograms_use_seconds_and_inclusive_upper_bounds():
    harness = MetricsHarness()
    harness.record_request(timings_ms={"admit": 250, "first_token": 2000}, token_drift=0)
    harness.record_request(token_drift=-3)
    harness.record_request(pool=None, status=503, timings_ms={"admit": 30_000})
    assert await harness.get_series("queue_wait_seconds_sum") == {("p",): 0.25, ("",): 30}
    assert await harness.get_series("first_token_seconds_sum") == {("p",): 2}
    drift_buckets = await harness.get_series("count_gap_tokens_bucket")
    assert [drift_buckets[bound, "p"] for bound in ("0.0", "1.0", "4.0", "+Inf")] == [1, 1, 2, 2]


async def test_health_gauges_cover_only_the_health_window():
    harness = MetricsHarness()
    harness.record_request(chunk_calls=12)
    harness.record_request(empty=True, output_tokens=0)
    assert await harness.get_series("token_efficiency") == {("app",): 0.01}
    assert await harness.get_series("fragmentation") == {("app",): 12}
    shares = filter_nonzero(await harness.get_series("finish_share"))
    assert shares == {("app", "stop"): 0.5, ("app", "empty"): 0.5}
    harness.scheduler_harness.now += 86_401
    assert await harness.get_series("token_efficiency") == {}


async def test_trip_is_counted_once_and_reported_until_reset():
    harness = MetricsHarness()
    harness.simulate_traffic(15, output_tokens=1)
    assert filter_nonzero(await harness.get_series("breaker_trips_total")) == {
        ("low_efficiency", "app"): 1
    }
    harness.restart_metrics()
    assert filter_nonzero(await harness.get_series("breaker_trips_total")) == {}
    assert await harness.get_series("breaker_tripped") == {("false", "low_efficiency", "app"): 1}
    harness.simulate_traffic(15)
    assert await harness.get_series("breaker_tripped") == {}


async def test_rollout_gauges_report_share_and_state():
    harness = MetricsHarness(rollouts=[{"name": "canary", "app": "app", **RANK_APP_CONFIG}])
    assert await harness.get_series("rollout_share") == {("app", "", "canary"): 0.001}
    harness.control_plane.rollouts.end_rollout(
        harness.control_plane.rollouts.runs["canary"], "rolled_back", ""
    )
    assert list(filter_nonzero(await harness.get_series("rollout_state"))) == [
        ("app", "", "canary", "rolled_back")
    ]


async def test_cache_lookups_are_summed_from_each_clients_first_report():
    harness = MetricsHarness()
    old_client, new_client = [{"tokens": CacheStats(90, 9, 5)}, {"tokens": CacheStats(0, 0, 0)}]
    latest = [{"tokens": CacheStats(93, 10, 7)}, {"tokens": CacheStats(1, 1, 2)}]
    for reports in (
        ({}, old_client),
        ({}, new_client),
        (old_client, latest[0]),
        (new_client, latest[1]),
    ):
        harness.exporter.counters.add_cache_lookups(*reports)
    lookups = await harness.get_series("cache_lookups_total")
    assert lookups == {("tokens", "hit"): 4, ("tokens", "miss"): 2}
    assert await harness.get_series("cache_bytes", caches=latest) == {("tokens",): 9}
