"""Runs the control plane: evaluates controls, saves changes and calls `on_change`."""

import asyncio
import time
from collections.abc import Callable
from itertools import cycle

from serve_app.common.logging import log_error, log_exception
from serve_app.common.tasks import start_background_loop
from serve_app.protocol.errors import ServiceUnavailableError
from serve_app.protocol.internal.control import ControlCommand
from serve_app.router.control.control_plane import ControlPlane
from serve_app.storage.control_store import ControlChangeBatch, ControlStore
from serve_app.storage.database import describe_database_error
from serve_app.storage.ledger_store import LedgerStore

_TICK_INTERVAL_S = 0.2
# Each tick evaluates one shard of the apps, so that a thousand apps do not delay admissions.
_APP_SHARD_COUNT = 10
_DATABASE_DOWN_MESSAGE = (
    "The gateway cannot reach its database, so it rejects changes. Retry shortly."
)


class ControlLoop:
    def __init__(
        self, ledger: LedgerStore, is_leader: Callable[[], bool], on_change: Callable[[], None]
    ) -> None:
        self._store = ControlStore(ledger.engine)
        self._begin_transaction = ledger.begin_fenced_transaction
        self._is_leader, self._on_change = is_leader, on_change
        self.control_plane = ControlPlane(None, self._store.load_state(), time.time)
        self._lock = asyncio.Lock()
        self._is_save_failing = False
        self._task = start_background_loop("control", self._run_loop)

    @property
    def has_unsaved_changes(self) -> bool:
        is_pending = self._is_save_failing or bool(self.control_plane.pending_changes.batch)
        return is_pending and self._is_leader()

    async def reload_state(self) -> None:
        """Reloads the saved state, which the previous leader may have changed since startup."""
        async with self._lock:
            saved_state = await asyncio.to_thread(self._store.load_state)
            self.control_plane = ControlPlane(
                self.control_plane.file_config, saved_state, time.time
            )
            self._on_change()

    async def apply_command(self, command: ControlCommand) -> None:
        async with self._lock:
            if not await self._save_changes():
                raise ServiceUnavailableError(_DATABASE_DOWN_MESSAGE)
            self.control_plane.apply_command(command)
            self._on_change()
            if not await self._save_changes():
                raise ServiceUnavailableError(
                    "The change is applied but not saved, because the database is unreachable. "
                    "It will be saved when the database recovers."
                )

    async def close(self) -> None:
        async with self._lock:
            self._task.cancel()
            await self._save_changes()

    async def _run_loop(self) -> None:
        for shard in cycle(range(_APP_SHARD_COUNT)):
            await asyncio.sleep(_TICK_INTERVAL_S)
            try:
                if self._is_leader():
                    apps = self.control_plane.file_config.apps
                    self.control_plane.evaluate_controls(apps[shard::_APP_SHARD_COUNT])
                if self.control_plane.pending_changes.is_dirty:
                    self._on_change()
                # During an outage a save can block for seconds, which only delays evaluation.
                async with self._lock:
                    await self._save_changes()
            except Exception as error:
                log_exception("control", error)

    async def _save_changes(self) -> bool:
        # A standby, such as one from a failed upgrade, must not write to the history.
        if not self._is_leader():
            return False
        pending_changes = self.control_plane.pending_changes
        batch, pending_changes.batch = pending_changes.batch, ControlChangeBatch()
        try:
            if batch:
                await asyncio.to_thread(self._store.save_changes, batch, self._begin_transaction)
        except Exception as error:
            if not self._is_save_failing:
                log_error("control_unsaved", why=describe_database_error(error))
            pending_changes.batch = batch.merge_changes(pending_changes.batch)
            self._is_save_failing = True
            return False
        self._is_save_failing = False
        return True
