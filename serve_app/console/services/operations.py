"""Reads app health, the fleet, grants, rollouts and events; changes grants and rollouts."""

import time
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import astuple

from serve_app.console.context import ConsoleContext
from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.internal.control import (
    BreakerTripStatus,
    ControlEvent,
    CreateGrantCommand,
    GrantRecord,
    PoolStatus,
    RevokeGrantCommand,
    RolloutStatus,
    StopRolloutCommand,
)
from serve_app.protocol.internal.signals import HealthSignals
from serve_app.protocol.request import PositiveInt64


class CreateGrantBody(Struct, frozen=True, forbid_unknown_fields=True):
    tokens: PositiveInt64
    app: str | None = None
    department: str | None = None
    # Exactly one is required. An `expires` with no offset is in the gateway's time zone.
    hours: Annotated[float, Meta(gt=0, le=10**6)] | None = None
    expires: str | None = None


class AppHealthSummary(Struct, frozen=True):
    app: str
    signals: HealthSignals
    # The app's `health` config, including defaults.
    thresholds: dict[str, Any]
    tripped: list[BreakerTripStatus]


class ReplicaRow(Struct, frozen=True):
    pool: str
    queued_for_pool: int
    url: str
    healthy: bool
    fault: str | None
    requests: int
    engine_waiting: int
    tokens: int
    capacity: int | None


async def get_health(context: ConsoleContext, app_name: str | None) -> AppHealthSummary:
    app = context.principal.get_readable_app(app_name)
    app_status = await context.get_app_status(app.app)
    return AppHealthSummary(
        app.app, app_status.signals, app.health.model_dump(), app_status.tripped
    )


async def list_pools(context: ConsoleContext) -> list[PoolStatus]:
    context.principal.require_admin()
    return (await context.backend.get_status()).pools


async def list_replicas(context: ConsoleContext) -> list[ReplicaRow]:
    return [
        ReplicaRow(pool.name, pool.queued, *astuple(replica))
        for pool in await list_pools(context)
        for replica in pool.replicas
    ]


async def list_grants(context: ConsoleContext, app: str | None) -> list[GrantRecord]:
    status = await context.backend.get_status(context.principal.resolve_app_filter(app))
    return sorted(status.grants, key=lambda grant: grant.expires_at)


async def create_grant(context: ConsoleContext, grant: CreateGrantBody) -> None:
    context.principal.require_admin()
    expires_at, author = _compute_grant_expiry(grant, context), context.principal.author
    await context.backend.apply_command(
        CreateGrantCommand(grant.tokens, expires_at, grant.app, grant.department, author=author)
    )


async def revoke_grant(context: ConsoleContext, grant_id: str) -> None:
    context.principal.require_admin()
    await context.backend.apply_command(
        RevokeGrantCommand(grant_id, author=context.principal.author)
    )


async def list_rollouts(context: ConsoleContext, app: str | None) -> list[RolloutStatus]:
    status = await context.backend.get_status(context.principal.resolve_app_filter(app))
    return sorted(status.rollouts, key=lambda rollout: (rollout.state != "running", -rollout.since))


async def stop_rollout(context: ConsoleContext, name: str) -> None:
    context.principal.require_editor()
    await context.backend.apply_command(
        StopRolloutCommand(
            name, context.principal.resolve_app_filter(None), author=context.principal.author
        )
    )


async def list_events(context: ConsoleContext, app: str | None, limit: int) -> list[ControlEvent]:
    app_filter = context.principal.resolve_app_filter(app)
    return await context.query_control_store(lambda store: store.list_events(app_filter, limit))


def _compute_grant_expiry(grant: CreateGrantBody, context: ConsoleContext) -> float:
    if (grant.hours is None) == (grant.expires is None):
        raise BadRequestError("Exactly one of 'hours' and 'expires' is required.", "expires")
    if grant.hours:
        return time.time() + grant.hours * 3600
    try:
        expiry = datetime.fromisoformat(grant.expires or "")
    except ValueError:
        raise BadRequestError(
            "'expires' must be an ISO 8601 time, such as 2030-01-31T18:00.", "expires"
        ) from None
    return (expiry if expiry.tzinfo else expiry.replace(tzinfo=context.time_zone)).timestamp()
