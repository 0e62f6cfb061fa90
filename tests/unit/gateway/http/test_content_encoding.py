import gzip
import random

import pytest
from starlette.datastructures import Headers

from serve_app.gateway.http.content_encoding import (
    GzipReceiver,
    UnsupportedEncodingError,
    is_gzip_encoded,
)
from serve_app.protocol.errors import BadRequestError, BodyTooLargeError

BODY = random.Random(0).randbytes(50_000) + bytes(2_000_000)


async def receive_chunks(data, chunk_bytes, max_bytes=2**20):
    # A chunked upload ends with an empty message.
    messages = [
        {"type": "http.request", "body": data[start : start + chunk_bytes], "more_body": True}
        for start in range(0, len(data), chunk_bytes)
    ] + [{"type": "http.request"}]

    async def receive():
        return messages.pop(0)

    receiver, chunks = GzipReceiver(receive, max_bytes), []
    while True:
        message = await receiver.receive()
        chunks.append(message["body"])
        if not message["more_body"]:
            return chunks


@pytest.mark.parametrize("chunk_bytes", [7, 4096, 2**20])
@pytest.mark.parametrize("member_count", [1, 3])
async def test_body_is_decompressed_in_bounded_chunks(chunk_bytes, member_count):
    chunks = await receive_chunks(gzip.compress(BODY) * member_count, chunk_bytes)
    assert b"".join(chunks) == BODY * member_count
    assert max(map(len, chunks)) <= 128 * 1024


@pytest.mark.parametrize(
    "data", [b"", b"{}" * 9, gzip.compress(BODY)[:-4], gzip.compress(BODY) + b"trailing"], ids=len
)
async def test_invalid_gzip_is_rejected(data):
    with pytest.raises(BadRequestError, match="not valid gzip"):
        await receive_chunks(data, 4096)


async def test_compressed_size_is_limited_too():
    with pytest.raises(BodyTooLargeError):
        await receive_chunks(gzip.compress(b"") * 1000, 100, max_bytes=1000)


def test_only_gzip_compression_is_accepted():
    def parse_encoding(value):
        return is_gzip_encoded(Headers({"content-encoding": value}))

    assert all(map(parse_encoding, ("gzip", "GZIP", "x-gzip", "identity, gzip")))
    assert not any(map(parse_encoding, ("", "identity", "utf-8")))
    for value in ("br", "zstd", "gzip, gzip"):
        with pytest.raises(UnsupportedEncodingError, match=value):
            parse_encoding(value)


async def test_member_count_is_limited():
    with pytest.raises(BadRequestError, match="more than 4096 gzip members"):
        await receive_chunks(gzip.compress(b"") * 4097, 4096)
