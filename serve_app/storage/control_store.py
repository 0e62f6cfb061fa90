"""Persists policy versions, events, and the state of grants, breaker trips and rollouts."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

import msgspec
import sqlalchemy as sa

from serve_app.protocol.internal.control import ControlEvent, PolicyVersion
from serve_app.storage import tables
from serve_app.storage.database import ensure_timezone, upsert_rows

TransactionFactory = Callable[[], AbstractContextManager[sa.Connection]]


@dataclass(frozen=True, slots=True)
class SavedControlState:
    latest_versions: list[PolicyVersion] = field(default_factory=list)
    # The stored JSON states, by `controls.kind`.
    controls: dict[str, list[Any]] = field(default_factory=dict)


class ControlStore:
    """Each method is one blocking transaction."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def load_state(self) -> SavedControlState:
        versions = tables.policy_versions
        max_versions = sa.select(versions.c.app, sa.func.max(versions.c.version)).group_by(
            versions.c.app
        )
        latest_query = versions.select().where(
            sa.tuple_(versions.c.app, versions.c.version).in_(max_versions)
        )
        with self._engine.begin() as connection:
            saved_state = SavedControlState(
                [PolicyVersion(**_decode_row(row)) for row in connection.execute(latest_query)]
            )
            for row in connection.execute(tables.controls.select()):
                saved_state.controls.setdefault(row.kind, []).append(row.state)
        return saved_state

    def save_changes(
        self, batch: ControlChangeBatch, begin_transaction: TransactionFactory
    ) -> None:
        """Idempotent, so a batch can be retried after a lost acknowledgement."""
        controls = tables.controls
        state_rows = [
            {"kind": kind, "name": name, "state": msgspec.to_builtins(state)}
            for (kind, name), state in batch.controls.items()
            if state is not None
        ]
        with begin_transaction() as connection:
            upsert_rows(connection, tables.policy_versions, map(_encode_row, batch.versions))
            upsert_rows(connection, tables.events, map(_encode_row, batch.events))
            upsert_rows(connection, controls, state_rows)
            if deleted_keys := [key for key, state in batch.controls.items() if state is None]:
                connection.execute(
                    controls.delete().where(sa.tuple_(*controls.c[0, 1]).in_(deleted_keys))
                )

    def list_policy_versions(
        self, app: str, limit: int, before_version: int | None = None
    ) -> list[PolicyVersion]:
        """Newest first."""
        table = tables.policy_versions
        query = table.select().where(
            table.c.app == app, table.c.version < (before_version or 2**31 - 1)
        )
        with self._engine.begin() as connection:
            rows = connection.execute(query.order_by(table.c.version.desc()).limit(limit))
            return [PolicyVersion(**_decode_row(row)) for row in rows]

    def list_events(self, app: str | None, limit: int) -> list[ControlEvent]:
        """Returns the events of `app`, or of all apps if it is None, newest first."""
        table = tables.events
        query = table.select() if app is None else table.select().where(table.c.app == app)
        with self._engine.begin() as connection:
            rows = connection.execute(query.order_by(table.c.at.desc()).limit(limit))
            return [ControlEvent(**_decode_row(row)) for row in rows]


def _encode_row(item: PolicyVersion | ControlEvent) -> dict[str, Any]:
    return msgspec.structs.asdict(item) | {"at": datetime.fromtimestamp(item.at, UTC)}


def _decode_row(row: Any) -> dict[str, Any]:
    return {**row._mapping, "at": ensure_timezone(row.at).timestamp()}


@dataclass(slots=True)
class ControlChangeBatch:
    versions: list[PolicyVersion] = field(default_factory=list)
    # Keyed by (kind, name). A value of None deletes the row.
    controls: dict[tuple[str, str], msgspec.Struct | None] = field(default_factory=dict)
    events: list[ControlEvent] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.versions or self.controls or self.events)

    def merge_changes(self, newer_changes: Self) -> Self:
        self.versions += newer_changes.versions
        self.controls |= newer_changes.controls
        self.events += newer_changes.events
        return self
