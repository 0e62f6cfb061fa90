"""Decompresses a request body as it arrives, so that the size limit bounds the decoded bytes."""

import asyncio
import zlib

from starlette.datastructures import Headers
from starlette.types import Message, Receive

from serve_app.protocol.errors import ApiError, BadRequestError, BodyTooLargeError

_GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS
# One step decompresses this much, in about a millisecond.
_MAX_CHUNK_BYTES = 128 * 1024
# Each member costs a step however small it is, so the size limit does not bound their cost.
_MAX_MEMBER_COUNT = 4096
# Other values are ignored, because some clients put a character set in this header.
_COMPRESSED_ENCODINGS = ("gzip", "x-gzip", "br", "compress", "deflate", "zstd")


class UnsupportedEncodingError(ApiError):
    status = 415
    type = "invalid_request_error"
    code = "unsupported_encoding"
    _headers = (("accept-encoding", "gzip"),)


def is_gzip_encoded(headers: Headers) -> bool:
    """Raise a 415 if the body is compressed in any other way."""
    names = [name.strip() for name in headers.get("content-encoding", "").lower().split(",")]
    encodings = [name for name in names if name in _COMPRESSED_ENCODINGS]
    if encodings not in ([], ["gzip"], ["x-gzip"]):
        raise UnsupportedEncodingError(
            f"Content-Encoding '{', '.join(encodings):.40}' is not supported. Use gzip, or none."
        )
    return bool(encodings)


class GzipReceiver:
    """Wraps an ASGI `receive`. `max_bytes` limits the compressed size."""

    def __init__(self, receive: Receive, max_bytes: int) -> None:
        self._receive, self._max_bytes = receive, max_bytes
        self._decompressor = zlib.decompressobj(_GZIP_WINDOW_BITS)
        self._pending, self._byte_count, self._has_more_input = b"", 0, True
        self._member_count = 1

    async def receive(self) -> Message:
        if self._pending or not self._has_more_input:
            # A highly compressed body would otherwise hold the event loop.
            await asyncio.sleep(0)
        else:
            message = await self._receive()
            if message["type"] != "http.request":
                return message
            self._pending = message.get("body", b"")
            self._has_more_input = message.get("more_body", False)
            self._byte_count += len(self._pending)
            if self._byte_count > self._max_bytes:
                raise BodyTooLargeError(self._max_bytes)
        chunk = self._decompress_chunk()
        is_input_consumed = not (self._pending or self._has_more_input)
        if is_input_consumed and not (chunk or self._decompressor.eof):
            raise BadRequestError("The body is not valid gzip: it is truncated.")
        is_complete = is_input_consumed and self._decompressor.eof
        return {"type": "http.request", "body": chunk, "more_body": not is_complete}

    def _decompress_chunk(self) -> bytes:
        if self._decompressor.eof:
            if not self._pending:
                return b""
            self._member_count += 1
            if self._member_count > _MAX_MEMBER_COUNT:
                raise BadRequestError(
                    f"The body has more than {_MAX_MEMBER_COUNT} gzip members. Compress it as one."
                )
            self._decompressor = zlib.decompressobj(_GZIP_WINDOW_BITS)
        decompressor = self._decompressor
        try:
            chunk = decompressor.decompress(self._pending, _MAX_CHUNK_BYTES)
        except zlib.error as error:
            raise BadRequestError(f"The body is not valid gzip: {error}.") from None
        self._pending = decompressor.unused_data or decompressor.unconsumed_tail
        return chunk
