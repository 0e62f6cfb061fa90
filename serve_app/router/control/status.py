"""Builds the `RouterStatus` that the console and the metrics read."""

from zoneinfo import ZoneInfo

from serve_app.config.gateway import AppConfig
from serve_app.protocol.internal.control import (
    AppStatus,
    GrantRecord,
    PoolStatus,
    ReplicaStatus,
    RouterStatus,
)
from serve_app.router.control.control_plane import ControlPlane
from serve_app.router.control.policies import CONFIG_FILE_AUTHOR
from serve_app.router.scheduling.lease_manager import LeaseManager


def build_status(
    control_plane: ControlPlane, lease_manager: LeaseManager, app_name: str | None
) -> RouterStatus:
    """Covers all apps and pools if `app_name` is None."""
    config, now = control_plane.file_config, control_plane.pending_changes.clock()
    file_grants = [
        GrantRecord(
            None,
            grant.app,
            grant.department,
            grant.tokens,
            grant.get_expiry_timestamp(ZoneInfo(config.time_zone)),
            CONFIG_FILE_AUTHOR,
        )
        for grant in config.grants
    ]
    grants = [
        grant
        for grant in (*file_grants, *control_plane.grants.grants_by_id.values())
        if grant.expires_at > now
    ]
    runs = list(control_plane.rollouts.runs.values())
    if app_name is None:
        apps = [_build_app_status(app, control_plane, lease_manager) for app in config.apps]
        return RouterStatus(
            apps, _build_pool_statuses(lease_manager), grants, [run.get_status() for run in runs]
        )
    if (app := config.apps_by_name.get(app_name)) is None:
        return RouterStatus([], [], [], [])
    return RouterStatus(
        [_build_app_status(app, control_plane, lease_manager)],
        [],
        [grant for grant in grants if grant.app == app_name or grant.department == app.department],
        [run.get_status() for run in runs if run.rollout.app == app_name],
    )


def _build_app_status(
    app: AppConfig, control_plane: ControlPlane, lease_manager: LeaseManager
) -> AppStatus:
    latest_version = control_plane.policies.latest_versions[app.app]
    return AppStatus(
        app.app,
        app.department,
        lease_manager.budget_tracker.get_usage(app.app, app.department),
        lease_manager.budget_tracker.get_window_seconds(app.app),
        control_plane.breaker.get_signal_counts(app).compute_signals(),
        control_plane.breaker.get_active_trips(app),
        latest_version.policy,
        latest_version.version,
    )


def _build_pool_statuses(lease_manager: LeaseManager) -> list[PoolStatus]:
    registry, queues = lease_manager.registry, lease_manager.scheduler.queues
    return [
        PoolStatus(
            name,
            pool.window,
            pool.waking,
            pool.exact,
            len(queues[name]),
            [
                ReplicaStatus(
                    url,
                    replica.healthy,
                    registry.health_by_replica[name, url].fault,
                    replica.sequence_count,
                    replica.engine_queue_depth,
                    replica.load,
                    replica.capacity,
                )
                for url, replica in pool.replicas.items()
            ],
        )
        for name, pool in registry.pools.items()
    ]
