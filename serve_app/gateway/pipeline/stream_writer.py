"""Writes a stream's events to its sink without blocking the reader of the engine's response.

vLLM keeps generating when its response is not read, so backpressure would leave tokens unmetered.
"""

import asyncio
from collections import deque

import msgspec

from serve_app.gateway.pipeline.sinks import ResponseSink
from serve_app.protocol.adapters.base import StreamEvent
from serve_app.protocol.errors import ClientDisconnectedError

_MAX_BACKLOG_BYTES = 16 * 2**20


class StreamWriter:
    def __init__(self, sink: ResponseSink, timeout_s: float) -> None:
        """`timeout_s` limits one blocked write."""
        self._sink, self._timeout_s = sink, timeout_s
        self._loop = asyncio.get_running_loop()
        # Encoded batches, which take several times less memory than their events.
        self._backlog: deque[tuple[bytes, bool]] = deque()
        self._backlog_bytes = 0
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def has_backlog(self) -> bool:
        return bool(self._backlog)

    def write_events(self, events: list[StreamEvent], is_final: bool) -> None:
        if self._tasks and self._tasks[-1].done():
            self._tasks.pop().result()
            self._tasks.clear()
        if self._tasks:
            if self._backlog_bytes > _MAX_BACKLOG_BYTES:
                raise ClientDisconnectedError("The client reads the stream too slowly.")
            batch = msgspec.json.encode(events)
            self._backlog.append((batch, is_final))
            self._backlog_bytes += len(batch)
            return
        # An eager task that does not block completes here, without a turn of the event loop.
        write = asyncio.Task(
            self._sink.send_events(events, is_final), loop=self._loop, eager_start=True
        )
        if write.done():
            write.result()
        else:
            self._tasks = [write, self._loop.create_task(self._drain_backlog(write))]

    async def flush_backlog(self) -> None:
        if self._tasks:
            await self._tasks[-1]

    def close(self) -> None:
        for task in self._tasks:
            if not task.cancel() and not task.cancelled():
                task.exception()  # The request has already failed for another reason.

    async def _drain_backlog(self, blocked_write: asyncio.Task[None]) -> None:
        try:
            await asyncio.wait_for(blocked_write, self._timeout_s)
            while self._backlog:
                batch, is_final = self._backlog.popleft()
                self._backlog_bytes -= len(batch)
                write = self._sink.send_events(msgspec.json.decode(batch), is_final)
                await asyncio.wait_for(write, self._timeout_s)
        except TimeoutError:
            raise ClientDisconnectedError("The client stopped reading the stream.") from None
