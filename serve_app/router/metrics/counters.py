"""Counters and histograms since the Router started.

A series is created at 0 as soon as its app or pool is configured, because PromQL's `rate` misses
the increment that creates a series.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from typing import Any, get_args

from prometheus_client import Metric

from serve_app.common.cache import CacheStats
from serve_app.config.gateway import AppConfig, GatewayConfig
from serve_app.config.policy import get_shrink_strategies
from serve_app.protocol.internal.control import BreakerAction, BreakerTripStatus
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.signals import FINISH_CATEGORIES, classify_finish
from serve_app.router.metrics.exposition import Histogram, Samples, build_counter, build_histogram

REQUEST_STAGES = ("authenticate", "read", "count", "admit", "shrink", "relay", "total")
# The `pool` label of a request that was rejected or cancelled before a pool was assigned.
NO_POOL = ""

_PREREGISTERED_STATUSES = (200, 400, 429, 499, 500, 502, 503, 504)
_KNOWN_STATUSES = frozenset((*map(int, HTTPStatus), 499))
_LATENCY_BUCKETS_S = (
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 600,
)  # fmt: skip
_TOKEN_DRIFT_BUCKETS = (0, 1, 4, 16, 64, 256, 1024)


class _AppCounters:
    def __init__(self) -> None:
        self.requests = defaultdict(int, dict.fromkeys(_PREREGISTERED_STATUSES, 0))
        self.prompt_tokens = self.output_tokens = self.summary_tokens = self.saved_tokens = 0
        self.finish_counts = dict.fromkeys(FINISH_CATEGORIES, 0)
        self.shrinks: defaultdict[str, int] = defaultdict(int)
        self.trips: dict[BreakerAction, int] = dict.fromkeys(get_args(BreakerAction), 0)
        self.last_trip_times: dict[BreakerAction, float] = {}

    def register_strategies(self, app: AppConfig) -> None:
        policy = app.truncate_policy
        for step in (
            *get_shrink_strategies(policy.order),
            *(["sanitize"] if policy.sanitize else []),
        ):
            self.shrinks.setdefault(step, 0)

    def add_record(self, record: RequestRecord) -> None:
        status = record.status
        # An engine's error status is passed through, so bound the label's cardinality.
        self.requests[status if status in _KNOWN_STATUSES else 400 if status < 500 else 500] += 1
        self.prompt_tokens += record.prompt_tokens
        self.output_tokens += record.output_tokens
        self.summary_tokens += record.summary_tokens
        if finish := classify_finish(record):
            self.finish_counts[finish] += 1
        # Previews, and requests that reached no engine, save no tokens.
        if record.strategies and record.prompt_tokens:
            self.saved_tokens += max(0, (record.original_tokens or 0) - (record.input_tokens or 0))
            for step in record.strategies.split(","):
                self.shrinks[step] += 1


class _PoolHistograms:
    def __init__(self) -> None:
        self.queue_wait = Histogram(_LATENCY_BUCKETS_S)
        self.ttft = Histogram(_LATENCY_BUCKETS_S)
        self.token_drift = Histogram(_TOKEN_DRIFT_BUCKETS)


class MetricCounters:
    def __init__(self, started_at: float) -> None:
        self.started_at = started_at
        self._apps: dict[str, _AppCounters] = {}
        self._pools: dict[str, _PoolHistograms] = {}
        self._stages = {stage: Histogram(_LATENCY_BUCKETS_S) for stage in REQUEST_STAGES}
        self._cache_lookups: defaultdict[tuple[str, str], int] = defaultdict(int)

    def apply_config(self, config: GatewayConfig) -> None:
        """Adds series for new apps and pools, and drops those of removed ones."""
        self._apps = {name: self._apps.get(name) or _AppCounters() for name in config.apps_by_name}
        pools = (NO_POOL, *config.pools_by_name)
        self._pools = {name: self._pools.get(name) or _PoolHistograms() for name in pools}
        for app in config.apps:
            self._apps[app.app].register_strategies(app)

    def add_record(self, record: RequestRecord, token_drift: int | None) -> None:
        if app := self._apps.get(record.app or ""):
            app.add_record(record)
        timings, stages = record.timings_ms, self._stages
        for stage, duration_ms in timings.items():
            if stage in stages:
                stages[stage].observe(duration_ms / 1000)
        if pool := self._pools.get(record.pool or NO_POOL):
            if "admit" in timings:
                pool.queue_wait.observe(timings["admit"] / 1000)
            if "first_token" in timings:
                pool.ttft.observe(timings["first_token"] / 1000)
            if token_drift is not None:
                pool.token_drift.observe(abs(token_drift))

    def add_trips(self, app: str, active_trips: Iterable[BreakerTripStatus]) -> None:
        """Counts each trip once, excluding trips from before this Router started."""
        counts = self._apps[app]
        for trip in active_trips:
            if trip.since > counts.last_trip_times.get(trip.action, self.started_at):
                counts.last_trip_times[trip.action] = trip.since
                counts.trips[trip.action] += 1

    def add_cache_lookups(
        self, previous_stats: Mapping[str, CacheStats], current_stats: Mapping[str, CacheStats]
    ) -> None:
        """Adds the delta between two reports of one client.

        A client's first report is only a baseline: a previous Router may have counted it.
        """
        for cache, stats in current_stats.items():
            baseline = previous_stats.get(cache, stats)
            self._cache_lookups[cache, "hit"] += stats.hits - baseline.hits
            self._cache_lookups[cache, "miss"] += stats.misses - baseline.misses

    def collect_app_metrics(self, app_names: Iterable[str]) -> list[Metric]:
        apps = {name: self._apps[name] for name in app_names if name in self._apps}

        def build_samples(get_counts: Callable[[_AppCounters], Mapping[Any, int]]) -> Samples:
            return ((name, *item) for name, app in apps.items() for item in get_counts(app).items())

        return [
            build_counter(
                "requests",
                "Finished requests.",
                "app status",
                build_samples(lambda app: app.requests),
            ),
            build_counter(
                "tokens",
                "Tokens charged.",
                "app kind",
                build_samples(
                    lambda app: {
                        "prompt": app.prompt_tokens,
                        "output": app.output_tokens,
                        "summary": app.summary_tokens,
                    }
                ),
            ),
            build_counter(
                "saved_tokens",
                "Prompt tokens removed by shrinking.",
                "app",
                ((name, app.saved_tokens) for name, app in apps.items()),
            ),
            build_counter(
                "answers",
                "Completed responses.",
                "app finish",
                build_samples(lambda app: app.finish_counts),
            ),
            build_counter(
                "shrinks",
                "Sent prompts changed by a strategy.",
                "app strategy",
                build_samples(lambda app: app.shrinks),
            ),
            build_counter(
                "breaker_trips",
                "Circuit breaker trips.",
                "app action",
                build_samples(lambda app: app.trips),
            ),
        ]

    def collect_pool_metrics(self, pool_names: Iterable[str]) -> list[Metric]:
        pools = [(name, self._pools[name]) for name in pool_names if name in self._pools]
        return [
            build_histogram(
                "queue_wait_seconds",
                "Time waiting for admission.",
                "pool",
                {name: pool.queue_wait for name, pool in pools},
            ),
            build_histogram(
                "first_token_seconds",
                "Time to first token of streams.",
                "pool",
                {name: pool.ttft for name, pool in pools if name != NO_POOL},
            ),
            build_histogram(
                "count_gap_tokens",
                "Absolute difference from the engine's prompt token count.",
                "pool",
                {name: pool.token_drift for name, pool in pools if name != NO_POOL},
            ),
        ]

    def collect_gateway_metrics(self) -> list[Metric]:
        return [
            build_histogram(
                "stage_seconds", "Time in each stage of a request.", "stage", self._stages
            ),
            build_counter(
                "cache_lookups",
                "Shrinking cache lookups.",
                "cache result",
                ((*labels, count) for labels, count in self._cache_lookups.items()),
            ),
        ]
