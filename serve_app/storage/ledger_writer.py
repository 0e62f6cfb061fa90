"""Commits the Router's ledger changes in a background task, retrying during database outages."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from serve_app.common.logging import log_error, log_info, log_warning
from serve_app.common.tasks import start_background_loop
from serve_app.config.gateway import GatewayConfig, serialize_config
from serve_app.storage.database import describe_database_error
from serve_app.storage.ledger_entries import LedgerChanges, LedgerEntry
from serve_app.storage.ledger_store import FencedError, LedgerStore

_COMMIT_INTERVAL_S = 0.1
_RETRY_INTERVAL_S = 0.5
_AGGREGATION_INTERVAL_S = 2
_ROLLUP_INTERVAL_S = 60


class LedgerWriter:
    def __init__(
        self,
        store: LedgerStore,
        drain_changes: Callable[[], LedgerChanges],
        on_takeover: Callable[[LedgerChanges], Awaitable[None]],
    ) -> None:
        self.store = store
        # The last committed settlement number of each client.
        self.committed_settlements: dict[str, int] = {}
        self.uncommitted_changes = LedgerChanges()
        self.epoch_acquired = asyncio.Event()
        self.is_fenced = False
        # The cause of the last write cycle's failure.
        self.last_error: str | None = None
        # Drained, but not yet merged: a commit may be reading `uncommitted_changes`.
        self._queued_changes = LedgerChanges()
        self._drain_changes = drain_changes
        self._on_takeover = on_takeover
        self._is_epoch_requested = self._is_closing = False
        self._config: GatewayConfig | None = None
        self._saved_config: GatewayConfig | None = None
        self._next_aggregation_at = self._next_rollup_at = 0.0
        self._task = start_background_loop("ledger", self._run_write_loop)

    @property
    def is_failing(self) -> bool:
        return self.last_error is not None

    def collect_unsaved_entries(self) -> list[LedgerEntry]:
        if self.epoch_acquired.is_set():
            self._queued_changes.merge_changes(self._drain_changes())
        return list((self.uncommitted_changes.entries | self._queued_changes.entries).values())

    def apply_config(self, config: GatewayConfig) -> None:
        self._config = config

    def request_epoch(self) -> None:
        self._is_epoch_requested = True

    async def close(self) -> None:
        self._is_closing = True
        await self._task

    async def _run_write_loop(self) -> None:
        is_last_cycle = False
        while not is_last_cycle and not self.is_fenced:
            await asyncio.sleep(_RETRY_INTERVAL_S if self.is_failing else _COMMIT_INTERVAL_S)
            is_last_cycle = self._is_closing
            try:
                await self._run_write_cycle()
            except FencedError:
                log_warning("router_fenced", epoch=self.store.epoch)
                self.is_fenced = True
            except Exception as error:
                if not self.is_failing:
                    log_error("ledger_down", why=describe_database_error(error))
                self.last_error = describe_database_error(error)
            else:
                if self.is_failing:
                    log_info("ledger_up")
                self.last_error = None

    async def _run_write_cycle(self) -> None:
        config = self._config
        if config and config is not self._saved_config:
            await asyncio.to_thread(self.store.save_config, serialize_config(config))
            self._saved_config = config
        if self._is_epoch_requested and not self.epoch_acquired.is_set():
            state = await asyncio.to_thread(self.store.acquire_epoch)
            self.committed_settlements = dict(state.last_settlements)
            await self._on_takeover(state)
            self.epoch_acquired.set()
        if config and self.epoch_acquired.is_set():
            new_changes = self._queued_changes.merge_changes(self._drain_changes())
            self._queued_changes = LedgerChanges()
            if self.uncommitted_changes.merge_changes(new_changes):
                await asyncio.to_thread(self.store.commit_changes, self.uncommitted_changes)
                self.committed_settlements |= self.uncommitted_changes.last_settlements
                self.uncommitted_changes = LedgerChanges()
            else:
                # An idle Router must also detect that it is fenced, before it admits more requests.
                await asyncio.to_thread(self.store.check_epoch)
            await self._run_due_maintenance(config)

    async def _run_due_maintenance(self, config: GatewayConfig) -> None:
        if time.monotonic() >= self._next_aggregation_at:
            has_more = await asyncio.to_thread(
                self.store.aggregate_batch, ZoneInfo(config.time_zone)
            )
            self._next_aggregation_at = time.monotonic() + (
                0 if has_more else _AGGREGATION_INTERVAL_S
            )
        if time.monotonic() >= self._next_rollup_at:
            cutoff = datetime.now(UTC) - timedelta(seconds=config.ledger_retention)
            has_more = await asyncio.to_thread(
                self.store.roll_up_batch, cutoff, ZoneInfo(config.time_zone)
            )
            self._next_rollup_at = time.monotonic() + (0 if has_more else _ROLLUP_INTERVAL_S)
