"""Moves a Router through `LeaderState`: acquires the ledger's epoch, and times the recovery."""

import asyncio
import contextlib
import time

from serve_app.protocol.errors import ROUTER_DOWN_MESSAGE, ServiceUnavailableError
from serve_app.protocol.internal.routing import LeaderState
from serve_app.router.scheduling.scheduler import Scheduler
from serve_app.storage.ledger_writer import LedgerWriter

_EPOCH_TIMEOUT_S = 2
# Time for the previous leader to detect that it is fenced.
_FENCING_DELAY_S = 0.3
# Measured from the first sync request. A client that has not resynced by then is presumed dead.
_CLIENT_RESYNC_TIMEOUT_S = 4
# An idle client stays connected to the previous leader until its long poll ends.
_LONG_POLL_GRACE_S = 1.5


class LeadershipManager:
    def __init__(self, writer: LedgerWriter, scheduler: Scheduler) -> None:
        self._writer, self._scheduler = writer, scheduler
        self._first_sync_at = self._leader_since = 0.0

    def get_state(self) -> LeaderState:
        if self._writer.is_fenced:
            return LeaderState.FENCED
        if not self._writer.epoch_acquired.is_set():
            return LeaderState.STANDBY
        return LeaderState.RECOVERING if self._scheduler.paused else LeaderState.ACTIVE

    def is_leader(self) -> bool:
        return self.get_state().is_leader

    async def authorize_sync(self, has_work: bool) -> bool:
        """Returns whether this Router may handle a sync request.

        Only a request with work acquires the epoch, so an unused Router fences no other.
        """
        self._first_sync_at = self._first_sync_at or time.monotonic()
        return await self._acquire_leadership() if has_work else not self._writer.is_fenced

    async def require_leadership(self) -> None:
        if not await self._acquire_leadership():
            raise ServiceUnavailableError(ROUTER_DOWN_MESSAGE)

    def begin_recovery(self) -> None:
        """Pauses admissions, unless this is the ledger's first epoch."""
        self._leader_since = time.monotonic()
        self._scheduler.paused = self._writer.store.epoch > 1

    def update_recovery(self, has_unsynced_clients: bool) -> None:
        """Resumes admissions once the previous leader is fenced and the clients have resynced."""
        deadline = self._leader_since + _FENCING_DELAY_S
        if has_unsynced_clients:
            deadline = max(
                self._first_sync_at + _CLIENT_RESYNC_TIMEOUT_S,
                self._leader_since + _LONG_POLL_GRACE_S,
            )
        self._scheduler.paused &= time.monotonic() < deadline

    async def _acquire_leadership(self) -> bool:
        if not self._writer.epoch_acquired.is_set():
            self._writer.request_epoch()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._writer.epoch_acquired.wait(), _EPOCH_TIMEOUT_S)
        return self.is_leader()
