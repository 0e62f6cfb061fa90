"""Relays an embeddings or rerank response, which can have tens of megabytes of numbers."""

import asyncio
import re
from typing import Annotated, Any, override

import aiohttp
import msgspec

from serve_app.gateway.pipeline.response_parser import EngineResponseError
from serve_app.gateway.pipeline.response_relay import ResponseRelay
from serve_app.protocol.adapters.pooling import PoolingAdapter
from serve_app.protocol.errors import BadRequestError

_MAX_RESPONSE_BYTES = 512 * 2**20
# Far more than the fields before or after the results.
_MIN_BLOCK_BYTES = 256 * 1024


class _Usage(msgspec.Struct):
    prompt_tokens: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] | None = None


class PoolingRelay(ResponseRelay):
    """Decodes only the fields around the results array, so the Ingress never scans the vectors."""

    timeout_advice = "Send fewer inputs in each request."

    @override
    async def read_response(
        self, response: aiohttp.ClientResponse, deadline: asyncio.Timeout
    ) -> None:
        request, parser = self.routed.request, self.parser
        assert isinstance(request.adapter, PoolingAdapter)
        results_field = request.adapter.results_field
        blocks = await self._read_blocks(response)
        envelope = _extract_envelope(blocks, results_field)
        try:
            usage = msgspec.convert(envelope.get("usage") or {}, _Usage)
        except msgspec.ValidationError:
            usage = _Usage()
        parser.prompt_tokens = usage.prompt_tokens
        token_count = parser.charged_prompt_tokens
        envelope["model"] = request.options.model
        envelope["usage"] = {"prompt_tokens": token_count, "total_tokens": token_count}
        prefix = b'%b,"%b":[' % (msgspec.json.encode(envelope)[:-1], results_field.encode())
        parts = [prefix, *blocks, b"]}"]
        # `bytes.join` releases the GIL while it copies a large result.
        is_large = len(blocks) > 1
        self._body = await asyncio.to_thread(b"".join, parts) if is_large else b"".join(parts)
        parser.is_done = parser.has_content = True

    async def _read_blocks(self, response: aiohttp.ClientResponse) -> list[bytes]:
        """Return the body as one block, or as several of at least `_MIN_BLOCK_BYTES`."""
        blocks, buffer, total_bytes = list[bytes](), bytearray(), 0
        async for data in response.content.iter_any():
            if (total_bytes := total_bytes + len(data)) > _MAX_RESPONSE_BYTES:
                self.record_usage()
                raise BadRequestError(
                    f"The response exceeded {_MAX_RESPONSE_BYTES} bytes. {self.timeout_advice}"
                )
            buffer += data
            if len(buffer) >= _MIN_BLOCK_BYTES:
                blocks.append(bytes(buffer))
                buffer.clear()
        return [*blocks[:-1], b"".join([*blocks[-1:], buffer])]


def _extract_envelope(blocks: list[bytes], results_field: str) -> dict[str, Any]:
    """Trim `blocks` to the items of `results_field`, the only array. Return the other fields."""
    if start := re.search(rb'"%b"\s*:\s*\[' % results_field.encode(), blocks[0]):
        head, blocks[0] = blocks[0][: start.end()], blocks[0][start.end() :]
        blocks[-1], bracket, tail = blocks[-1].rpartition(b"]")
        try:
            envelope = msgspec.json.decode(head + bracket + tail, type=dict[str, Any])
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            envelope = {}
        if envelope.pop(results_field, None) == [] and blocks[-1].rstrip().endswith(b"}"):
            return envelope
    raise EngineResponseError("it sent a malformed response")
