"""A semaphore over bytes, which departments and apps acquire in fair order."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from serve_app.common.fair_queue import FairQueue

MAX_SMALL_BYTES = 256 * 1024
# The fraction of the capacity that only small requests may use.
_SMALL_RESERVE_FRACTION = 1 / 8


class Flow(NamedTuple):
    """One app's small requests, or its large ones. Neither queues behind the other."""

    department: str
    name: str

    @classmethod
    def from_request(cls, department: str, app: str, size_bytes: int) -> Self:
        return cls(department, f"{'small' if size_bytes <= MAX_SMALL_BYTES else 'large'} {app}")


@dataclass(eq=False, slots=True)
class Permit:
    flow: Flow
    size_bytes: int
    is_small: bool
    granted: asyncio.Event = field(default_factory=asyncio.Event)


class QueueFullError(Exception):
    """The flow already has `max_waiters` waiters."""


class FairSemaphore:
    """A flow may hold no more bytes than it leaves free, unless it holds a single permit.

    So one flow holds at most half of `capacity_bytes`, and n flows converge on 1/(n + 1) each,
    which leaves capacity for the next flow however long the permits are held.
    """

    def __init__(
        self, capacity_bytes: int, on_idle: Callable[[], None], min_permit_bytes: int = 0
    ) -> None:
        self.capacity_bytes, self.used_bytes, self._used_small_bytes = capacity_bytes, 0, 0
        self._on_idle, self._min_permit_bytes = on_idle, min_permit_bytes
        self._queue = FairQueue[Permit]()
        self._held_bytes, self._waiter_counts = Counter[Flow](), Counter[Flow]()

    async def acquire(self, department: str, app: str, size_bytes: int, max_waiters: int) -> Permit:
        flow = Flow.from_request(department, app, size_bytes)
        if self._waiter_counts[flow] >= max_waiters:
            raise QueueFullError
        permit_bytes = min(max(size_bytes, self._min_permit_bytes), self.capacity_bytes // 2)
        permit = Permit(flow, permit_bytes, is_small=size_bytes <= MAX_SMALL_BYTES)
        self._queue.add_waiter(*flow, permit, permit_bytes)
        self._waiter_counts[flow] += 1
        self._grant_permits()
        try:
            await permit.granted.wait()
        except asyncio.CancelledError:
            if not permit.granted.is_set():
                self._dequeue_permit(permit, served=False)
                permit.size_bytes = 0
            self.release(permit)
            raise
        return permit

    def release(self, permit: Permit, keep_bytes: int = 0) -> None:
        """Reduces `permit` to at most `keep_bytes`."""
        released_bytes = max(0, permit.size_bytes - keep_bytes)
        permit.size_bytes -= released_bytes
        self._add_held_bytes(permit, -released_bytes)
        self._grant_permits()
        if not self.used_bytes:
            self._on_idle()

    def _grant_permits(self) -> None:
        while permit := self._select_permit():
            self._dequeue_permit(permit, served=True)
            self._add_held_bytes(permit, permit.size_bytes)
            permit.granted.set()

    def _add_held_bytes(self, permit: Permit, size_bytes: int) -> None:
        self._held_bytes[permit.flow] += size_bytes
        self.used_bytes += size_bytes
        if permit.is_small:
            self._used_small_bytes += size_bytes

    def _select_permit(self) -> Permit | None:
        # Capacity set aside for blocked flows that hold nothing, so that later ones cannot starve
        # them. A small permit is exempt if it is its flow's first, or fits in the small reserve.
        reserved_bytes = 0
        small_reserve_bytes = int(self.capacity_bytes * _SMALL_RESERVE_FRACTION)
        for permit in self._queue.iter_heads():
            held_bytes = self._held_bytes[permit.flow]
            min_free_bytes = max(
                held_bytes and held_bytes + permit.size_bytes,
                0 if permit.is_small else small_reserve_bytes,
            )
            required_bytes = permit.size_bytes + min_free_bytes
            free_bytes = self.capacity_bytes - self.used_bytes
            is_exempt = permit.is_small and (
                not held_bytes or self._used_small_bytes + permit.size_bytes <= small_reserve_bytes
            )
            if required_bytes + (0 if is_exempt else reserved_bytes) <= free_bytes:
                return permit
            if not held_bytes:
                reserved_bytes += required_bytes
        return None

    def _dequeue_permit(self, permit: Permit, *, served: bool) -> None:
        self._queue.remove_waiter(*permit.flow, permit, served=served)
        self._waiter_counts[permit.flow] -= 1
