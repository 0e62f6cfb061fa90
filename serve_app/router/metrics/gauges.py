"""Gauges, computed from the Router's state at each scrape."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import get_args

from prometheus_client import Metric

from serve_app.common.cache import CacheStats
from serve_app.protocol.internal.budgets import BudgetBalance
from serve_app.protocol.internal.control import AppStatus, RolloutState, RolloutStatus
from serve_app.protocol.internal.signals import FINISH_CATEGORIES
from serve_app.router.fleet.state import ReplicaLoad
from serve_app.router.metrics.exposition import Samples, build_gauge
from serve_app.router.scheduling.lease_manager import LeaseManager


def collect_budget_gauges(apps: list[AppStatus], reported_departments: set[str]) -> list[Metric]:
    windows = {app.app: app.usage.window for app in apps}
    months = {
        app.department: app.usage.month
        for app in apps
        if app.department not in reported_departments
    }
    reported_departments.update(months)
    return [
        build_gauge(
            "budget_window_tokens",
            "Sliding window budget.",
            "app kind",
            _build_balance_samples(windows),
        ),
        build_gauge(
            "budget_month_tokens",
            "Monthly budget.",
            "department kind",
            _build_balance_samples(months),
        ),
    ]


def _build_balance_samples(balances: Mapping[str, BudgetBalance]) -> Samples:
    return (
        (owner, kind, tokens)
        for owner, balance in balances.items()
        for kind, tokens in (
            ("limit", balance.limit),
            ("spent", balance.spent),
            ("reserved", balance.reserved),
        )
    )


def collect_health_gauges(apps: list[AppStatus]) -> list[Metric]:
    return [
        build_gauge(
            "token_efficiency",
            "Output over input tokens in health.window.",
            "app",
            ((app.app, app.signals.efficiency) for app in apps),
        ),
        build_gauge(
            "fragmentation",
            "Summary calls per document in health.window.",
            "app",
            ((app.app, app.signals.fragmentation) for app in apps),
        ),
        build_gauge(
            "finish_share",
            "Share of responses in health.window.",
            "app finish",
            (
                (app.app, finish, app.signals.finishes.get(finish, 0) / app.signals.answers)
                for app in apps
                if app.signals.answers
                for finish in FINISH_CATEGORIES
            ),
        ),
        build_gauge(
            "breaker_tripped",
            "1 for each active trip.",
            "app action acting",
            (
                (app.app, trip.action, str(trip.acting).lower(), 1)
                for app in apps
                for trip in app.tripped
            ),
        ),
    ]


def collect_rollout_gauges(statuses: list[RolloutStatus]) -> list[Metric]:
    rollouts = {(status.name, status.app or "", status.model or ""): status for status in statuses}
    return [
        build_gauge(
            "rollout_share",
            "The share of users that a rollout reaches.",
            "rollout app model",
            ((*labels, status.share) for labels, status in rollouts.items()),
        ),
        build_gauge(
            "rollout_state",
            "1 for the current state.",
            "rollout app model state",
            (
                (*labels, state, state == status.state)
                for labels, status in rollouts.items()
                for state in get_args(RolloutState)
            ),
        ),
        build_gauge(
            "rollout_since_seconds",
            "Start of the stage or state, as a Unix timestamp.",
            "rollout app model",
            ((*labels, status.since) for labels, status in rollouts.items()),
        ),
    ]


def collect_pool_gauges(lease_manager: LeaseManager) -> list[Metric]:
    pools, queues = lease_manager.registry.pools, lease_manager.scheduler.queues
    healthy_replicas = {
        name: [replica for replica in pool.replicas.values() if replica.healthy]
        for name, pool in pools.items()
    }
    return [
        build_gauge(
            "queue_depth",
            "Requests waiting for a pool.",
            "pool",
            ((name, len(queues[name])) for name in pools),
        ),
        build_gauge(
            "engine_queue_depth",
            "Requests queued in engines.",
            "pool",
            (
                (name, sum(replica.engine_queue_depth for replica in replicas))
                for name, replicas in healthy_replicas.items()
            ),
        ),
        build_gauge(
            "replicas",
            "A pool's replicas.",
            "pool state",
            (
                (name, state, count)
                for name, replicas in healthy_replicas.items()
                for state, count in (
                    ("healthy", len(replicas)),
                    ("unhealthy", len(pools[name].replicas) - len(replicas)),
                )
            ),
        ),
        build_gauge(
            "pool_tokens",
            "Load and capacity of healthy replicas.",
            "pool kind",
            (
                (name, kind, tokens)
                for name, replicas in healthy_replicas.items()
                for kind, tokens in (
                    ("load", sum(replica.load for replica in replicas)),
                    ("capacity", _sum_capacity(replicas)),
                )
            ),
        ),
        build_gauge(
            "pool_waking",
            "1 while at zero replicas and able to scale up.",
            "pool",
            ((name, pool.waking) for name, pool in pools.items()),
        ),
        build_gauge(
            "pool_exact",
            "0 while token counts differ from the engines'.",
            "pool",
            ((name, pool.exact) for name, pool in pools.items()),
        ),
    ]


def _sum_capacity(replicas: list[ReplicaLoad]) -> int | None:
    """Returns None if `replicas` is empty, or any capacity is unknown."""
    capacities = [replica.capacity or 0 for replica in replicas]
    return sum(capacities) if capacities and all(capacities) else None


def collect_cache_gauges(reports: Iterable[Mapping[str, CacheStats]]) -> list[Metric]:
    sizes: Counter[str] = Counter()
    for report in reports:
        sizes.update({cache: stats.size_bytes for cache, stats in report.items()})
    return [
        build_gauge(
            "cache_bytes", "Shrinking cache size, over all replicas.", "cache", sizes.items()
        )
    ]
