"""Limits each app's concurrent calls to one worker deployment, and reports those that wait."""

import asyncio
import contextvars
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from serve_app.common.fair_semaphore import Flow
from serve_app.common.tasks import start_background_loop

# Sends a caller's ID and its waiting jobs per replica to every replica. Returns the number of
# replicas, or 0 if they did not answer.
BacklogReporter = Callable[[str, float], Awaitable[int]]

_REPORT_INTERVAL_S = 1


@dataclass(slots=True)
class _FlowCalls:
    active_count: int = 0
    condition: asyncio.Condition = field(default_factory=asyncio.Condition)


class CallWindow:
    """Sending a whole backlog would copy it, stall both event loops, and pin it to old replicas."""

    def __init__(self, calls_per_replica: int, report_backlog: BacklogReporter) -> None:
        self._calls_per_replica, self._report_backlog = calls_per_replica, report_backlog
        self._id = uuid.uuid4().hex
        self._flows = defaultdict[Flow, _FlowCalls](_FlowCalls)
        self._replica_count, self._waiting_count = 1, 0
        self._report_task: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def acquire_slot(self, flow: Flow) -> AsyncIterator[None]:
        calls = self._flows[flow]
        async with calls.condition:
            while calls.active_count >= self._calls_per_replica * self._replica_count:
                await self._wait_for_slot(calls.condition)
            calls.active_count += 1
        try:
            yield
        finally:
            calls.active_count -= 1
            async with calls.condition:
                calls.condition.notify()

    async def _wait_for_slot(self, condition: asyncio.Condition) -> None:
        if self._report_task is None or self._report_task.done():
            # An empty `Context` stops Ray Serve from cancelling its calls with this request.
            self._report_task = contextvars.Context().run(
                start_background_loop, "backlog_report", self._run_report_loop
            )
        self._waiting_count += 1
        try:
            await condition.wait()
        finally:
            self._waiting_count -= 1

    async def _run_report_loop(self) -> None:
        while self._waiting_count:
            previous_count = self._replica_count
            count = await self._report_backlog(self._id, self._waiting_count / previous_count)
            self._replica_count = count or previous_count
            if (
                added_slots := (self._replica_count - previous_count) * self._calls_per_replica
            ) > 0:
                for calls in list(self._flows.values()):
                    async with calls.condition:
                        calls.condition.notify(added_slots)
            await asyncio.sleep(_REPORT_INTERVAL_S)
