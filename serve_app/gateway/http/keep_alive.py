"""Calls back when a stream has been idle, so that clients and proxies do not time it out."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

# The first ping commits the response to status 200, and clients retry only on an error status. So
# it waits for the default `timeouts.queue` and `timeouts.throttle`.
FIRST_PING_DELAY_S = 95.0
PING_INTERVAL_S = 15.0


class KeepAliveTimer:
    """Costs a timer, and creates a task only when a ping is due."""

    def __init__(self, send_ping: Callable[[], Awaitable[None]]) -> None:
        self._send_ping: Callable[[], Awaitable[None]] | None = send_ping
        self._loop = asyncio.get_running_loop()
        self._due_at = self._loop.time() + FIRST_PING_DELAY_S
        self._timer = self._loop.call_later(PING_INTERVAL_S, self._start_ping_if_due)
        self._is_suspended = False
        self._ping_task: asyncio.Task[None] | None = None

    async def suspend_pings(self) -> None:
        """Call before a write. Waits for a ping in progress, so that writes stay in order."""
        self._is_suspended = True
        if self._ping_task and not self._ping_task.done():
            await asyncio.wait([self._ping_task])

    def resume_pings(self, has_written: bool) -> None:
        self._is_suspended = False
        if has_written:
            self._due_at = self._loop.time() + PING_INTERVAL_S

    def close(self) -> None:
        self._timer.cancel()
        # The callback refers to this timer's owner, so it would complete a reference cycle.
        self._send_ping = None
        if self._ping_task:
            self._ping_task.cancel()

    def _start_ping_if_due(self) -> None:
        delay_s = self._due_at - self._loop.time()
        is_writing = self._is_suspended or (self._ping_task and not self._ping_task.done())
        if delay_s <= 0 and not is_writing:
            self._ping_task = self._loop.create_task(self._run_ping())
        delay_s = delay_s if 0 < delay_s < PING_INTERVAL_S else PING_INTERVAL_S
        self._timer = self._loop.call_later(delay_s, self._start_ping_if_due)

    async def _run_ping(self) -> None:
        assert self._send_ping
        # The server also reports a disconnect by cancelling the request.
        with suppress(OSError):
            await self._send_ping()
