"""Reads request bodies, and bounds the bytes that one Ingress holds, in total and for each app."""

import asyncio

from starlette.requests import Request
from starlette.types import Receive

from serve_app.common.fair_semaphore import MAX_SMALL_BYTES, FairSemaphore, Permit, QueueFullError
from serve_app.common.memory import HeapTrimmer
from serve_app.config.gateway import GatewayConfig
from serve_app.gateway.http.content_encoding import GzipReceiver, is_gzip_encoded
from serve_app.protocol.errors import (
    ApiError,
    BodyTooLargeError,
    ClientDisconnectedError,
    ServiceUnavailableError,
)
from serve_app.protocol.internal.request_record import RequestRecord

# The HTTP server buffers this much of each body regardless, so a smaller one needs no permit.
_UNMETERED_BYTES = 64 * 1024
_MIN_UPLOAD_BYTES_PER_S = 8 * 1024


class UploadTimeoutError(ApiError):
    status = 408
    type = "invalid_request_error"
    code = "upload_timeout"


class BodyReader:
    def __init__(self) -> None:
        self._semaphore = FairSemaphore(0, HeapTrimmer().schedule_trim)
        # A body stays in memory until its request ends, so it keeps its permit until then.
        self._permits: dict[str, Permit] = {}

    async def read_body(
        self, request: Request, record: RequestRecord, config: GatewayConfig, max_bytes: int
    ) -> bytes:
        """The caller must call `release_body` when the request ends, even if this raises."""
        declared_bytes = int(request.headers.get("content-length", 0))
        if declared_bytes > max_bytes:
            raise BodyTooLargeError(max_bytes)
        receive = request.receive
        if is_gzip_encoded(request.headers):
            receive, declared_bytes = GzipReceiver(receive, max_bytes).receive, 0
        upload = _Upload(receive, max_bytes, config.timeouts.idle)
        if declared_bytes <= _UNMETERED_BYTES:
            await upload.receive_chunks(_UNMETERED_BYTES)
        # A body of unknown size is presumed small, and reserves the maximum once it is not.
        for size_bytes in [declared_bytes] if declared_bytes else [MAX_SMALL_BYTES, max_bytes]:
            if upload.is_complete:
                break
            # Bodies that held one permit while they waited for another could deadlock each other.
            self.release_body(record)
            permit = await self._acquire_permit(record, config, size_bytes)
            self._permits[record.id] = permit
            await upload.receive_chunks(max_bytes if declared_bytes else size_bytes)
            self._semaphore.release(permit, keep_bytes=upload.byte_count)
        return b"".join(upload.chunks)

    def release_body(self, record: RequestRecord) -> None:
        if permit := self._permits.pop(record.id, None):
            self._semaphore.release(permit)

    async def _acquire_permit(
        self, record: RequestRecord, config: GatewayConfig, size_bytes: int
    ) -> Permit:
        self._semaphore.capacity_bytes = config.max_inflight_body_bytes
        try:
            async with asyncio.timeout(config.timeouts.body_queue):
                return await self._semaphore.acquire(
                    record.department or "", record.app or "", size_bytes, config.max_queued_per_app
                )
        except TimeoutError:
            raise ServiceUnavailableError(
                f"The body waited {config.timeouts.body_queue:g} s to be read, because earlier "
                "requests hold the memory that this app may use. Send fewer at a time."
            ) from None
        except QueueFullError:
            raise ServiceUnavailableError(
                f"This app has {config.max_queued_per_app} bodies waiting to be read. "
                "Send fewer at a time."
            ) from None


class _Upload:
    def __init__(self, receive: Receive, max_bytes: int, idle_timeout_s: float) -> None:
        self.chunks: list[bytes] = []
        self.byte_count, self.is_complete = 0, False
        self._receive, self._max_bytes, self._idle_timeout_s = receive, max_bytes, idle_timeout_s

    async def receive_chunks(self, limit_bytes: int) -> None:
        """Returns once the body is complete or exceeds `limit_bytes`."""
        loop = asyncio.get_running_loop()
        expires_at = loop.time() + self._idle_timeout_s
        while not self.is_complete and self.byte_count <= limit_bytes:
            try:
                async with asyncio.timeout_at(expires_at):
                    message = await self._receive()
            except TimeoutError:
                raise UploadTimeoutError(
                    f"The body's upload fell {self._idle_timeout_s:g} s behind the minimum rate of "
                    f"{_MIN_UPLOAD_BYTES_PER_S} bytes a second, after {self.byte_count} bytes."
                ) from None
            if message["type"] == "http.disconnect":
                raise ClientDisconnectedError("The client disconnected while sending the body.")
            chunk = message.get("body", b"")
            self.byte_count += len(chunk)
            if self.byte_count > self._max_bytes:
                raise BodyTooLargeError(self._max_bytes)
            self.chunks.append(chunk)
            self.is_complete = not message.get("more_body")
            expires_at = min(
                expires_at + len(chunk) / _MIN_UPLOAD_BYTES_PER_S,
                loop.time() + self._idle_timeout_s,
            )
