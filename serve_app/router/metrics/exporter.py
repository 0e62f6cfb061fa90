"""Renders Prometheus metrics. The Router holds them, so they cover all Ingress replicas."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import Metric

from serve_app.common.cache import CacheStats
from serve_app.config.gateway import GatewayConfig
from serve_app.router.control.control_plane import ControlPlane
from serve_app.router.control.status import build_status
from serve_app.router.metrics import gauges
from serve_app.router.metrics.counters import NO_POOL, MetricCounters
from serve_app.router.metrics.exposition import build_scalar_gauge, render_exposition
from serve_app.router.scheduling.lease_manager import LeaseManager

# A scrape yields to the event loop after each batch, which takes about a millisecond.
_APPS_PER_BATCH = 5
_POOLS_PER_BATCH = 4
_ROLLOUTS_PER_BATCH = 20


@dataclass(frozen=True, slots=True)
class RouterStats:
    config_valid: bool
    # Only a leader has loaded the ledger.
    is_leader: bool
    ledger_up: bool
    unsaved_rows: int
    # The last report of each live client.
    cache_stats: list[Mapping[str, CacheStats]]


class MetricsExporter:
    def __init__(self, started_at: float) -> None:
        self.counters = MetricCounters(started_at)
        self._scrape_lock = asyncio.Lock()

    def apply_config(self, config: GatewayConfig, control_plane: ControlPlane) -> None:
        """Call on every change of the effective config, including breaker trips."""
        self.counters.apply_config(config)
        for app in config.apps:
            self.counters.add_trips(app.app, control_plane.breaker.get_active_trips(app))

    async def render_metrics(
        self, control_plane: ControlPlane, lease_manager: LeaseManager, stats: RouterStats
    ) -> bytes:
        async with self._scrape_lock:
            return await render_exposition(
                self._iter_metric_batches(control_plane, lease_manager, stats)
            )

    def _iter_metric_batches(
        self, control_plane: ControlPlane, lease_manager: LeaseManager, stats: RouterStats
    ) -> Iterator[list[Metric]]:
        """The config may change between batches, so each batch looks up its names again."""
        yield [
            build_scalar_gauge(
                "config_valid", "0 if the last config was rejected.", stats.config_valid
            ),
            build_scalar_gauge(
                "leases", "Admitted or waiting requests.", len(lease_manager.leases)
            ),
            build_scalar_gauge("ledger_up", "0 while ledger writes fail.", stats.ledger_up),
            build_scalar_gauge("ledger_unsaved_rows", "Uncommitted rows.", stats.unsaved_rows),
            build_scalar_gauge(
                "router_start_seconds", "Start time, as a Unix timestamp.", self.counters.started_at
            ),
            *gauges.collect_pool_gauges(lease_manager),
            *gauges.collect_cache_gauges(stats.cache_stats),
        ]
        yield self.counters.collect_gateway_metrics()
        for pools in _split_into_batches(
            [NO_POOL, *lease_manager.registry.pools], _POOLS_PER_BATCH
        ):
            yield self.counters.collect_pool_metrics(pools)
        reported_departments: set[str] = set()
        for app_names in _split_into_batches(
            list(control_plane.file_config.apps_by_name), _APPS_PER_BATCH
        ):
            apps = [
                app
                for name in app_names
                for app in build_status(control_plane, lease_manager, name).apps
            ]
            yield [
                *self.counters.collect_app_metrics(app_names),
                # A standby has not loaded the ledger, and would report every budget as unspent.
                *gauges.collect_budget_gauges(
                    apps if stats.is_leader else [], reported_departments
                ),
                *gauges.collect_health_gauges(apps),
            ]
        for runs in _split_into_batches(
            list(control_plane.rollouts.runs.values()), _ROLLOUTS_PER_BATCH
        ):
            yield gauges.collect_rollout_gauges(
                [
                    run.get_status()
                    for run in runs
                    if run.rollout.app is None
                    or run.rollout.app in control_plane.file_config.apps_by_name
                ]
            )


def _split_into_batches[T](items: list[T], batch_size: int) -> Iterator[list[T]]:
    """Yields at least one batch, so a metric without series still has HELP and TYPE lines."""
    return (items[start : start + batch_size] for start in range(0, len(items) or 1, batch_size))
