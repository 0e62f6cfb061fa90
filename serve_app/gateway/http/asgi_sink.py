"""Writes HTTP responses over ASGI. Ray Serve adds `x-request-id` to each."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import override

from starlette.types import Send

from serve_app.gateway.http.keep_alive import KeepAliveTimer
from serve_app.gateway.pipeline.context import RequestContext
from serve_app.gateway.pipeline.sinks import ResponseSink
from serve_app.protocol.adapters.base import ProtocolAdapter, StreamEvent
from serve_app.protocol.errors import ApiError

NDJSON_CONTENT_TYPE = "application/x-ndjson"
_SSE_CONTENT_TYPE = "text/event-stream; charset=utf-8"
_STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}


class AsgiSink(ResponseSink):
    """The response to one client, encoded by `adapter` and sent with `context.headers`."""

    def __init__(self, send: Send, context: RequestContext, adapter: ProtocolAdapter) -> None:
        self.send, self.context, self.adapter = send, context, adapter
        # Empty until the headers are sent. A ping sends them without setting `has_started`.
        self._content_type = ""
        self._keep_alive: KeepAliveTimer | None = None

    @contextmanager
    def send_pings(self, is_streaming: bool | None) -> Iterator[None]:
        """Within the block, an idle stream sends the adapter's pings."""
        if is_streaming and self.adapter.sends_pings:
            self._keep_alive = KeepAliveTimer(self._send_ping)
        try:
            yield
        finally:
            if self._keep_alive:
                self._keep_alive.close()

    @override
    async def send_body(
        self, body: bytes, status: int = 200, content_type: str = "application/json"
    ) -> None:
        self.has_started = True
        await self._start_response(status, content_type, {"content-length": str(len(body))})
        await self.send({"type": "http.response.body", "body": body})

    @override
    async def send_events(self, events: list[StreamEvent], is_final: bool) -> None:
        self.has_started = True
        if keep_alive := self._keep_alive:
            await keep_alive.suspend_pings()
        if not self._content_type:
            await self.start_stream(_SSE_CONTENT_TYPE)
        body = self.adapter.encode_events(events, is_final)
        if body or is_final:
            await self.send({"type": "http.response.body", "body": body, "more_body": not is_final})
        if keep_alive and not is_final:
            keep_alive.resume_pings(has_written=bool(body))

    async def start_stream(self, content_type: str) -> None:
        self.has_started = True
        await self._start_response(200, content_type, _STREAM_HEADERS)

    async def send_chunk(self, body: bytes, is_final: bool = False) -> None:
        await self.send({"type": "http.response.body", "body": body, "more_body": not is_final})

    async def send_error(self, error: ApiError) -> None:
        """Send `error` as the response, or as the last item of a stream that has started."""
        error = self.adapter.translate_error(error)
        if not (self.has_started or self._content_type):
            self.context.headers |= error.get_headers()
            await self.send_body(self.adapter.encode_error(error), error.status)
        elif self._content_type == _SSE_CONTENT_TYPE:
            await self.send_chunk(self.adapter.encode_error_event(error), is_final=True)
        else:
            await self.send_chunk(self.adapter.encode_error(error) + b"\n", is_final=True)

    async def _send_ping(self) -> None:
        if not self._content_type:
            await self._start_response(200, _SSE_CONTENT_TYPE, _STREAM_HEADERS)
        await self.send_chunk(self.adapter.encode_ping())

    async def _start_response(
        self, status: int, content_type: str, extra_headers: dict[str, str]
    ) -> None:
        self._content_type = content_type
        headers = {**self.context.headers, "content-type": content_type, **extra_headers}
        if self.adapter.request_id_header and self.context.record.request_id:
            headers[self.adapter.request_id_header] = self.context.record.request_id
        raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self.send({"type": "http.response.start", "status": status, "headers": raw_headers})
