import asyncio
from itertools import count

import pytest
from starlette.requests import Request

from serve_app.config.gateway import GatewayConfig
from serve_app.gateway.http.body_reader import BodyReader, UploadTimeoutError
from serve_app.protocol.errors import BodyTooLargeError, ServiceUnavailableError
from serve_app.protocol.internal.request_record import RequestRecord
from tests.support.in_process import build_config

MIB, CHUNK_BYTES = 2**20, 2**16
_request_numbers = count()


class Upload:
    """Starts reading a body of `size_bytes`, whose client stalls after `stall_after_bytes`."""

    def __init__(
        self, reader, size_bytes, app="app", is_chunked=False, stall_after_bytes=None, **settings
    ):
        self.received_bytes = 0
        self._size_bytes, self._stall_after_bytes = size_bytes, stall_after_bytes
        self.record = RequestRecord(str(next(_request_numbers)), "", 0, "", app, "legal")
        limits = {"max_body_bytes": 2 * MIB, "max_inflight_body_bytes": 8 * MIB}
        config = GatewayConfig.model_validate(build_config("http://engine") | limits | settings)
        headers = [] if is_chunked else [(b"content-length", b"%d" % size_bytes)]
        request = Request({"type": "http", "headers": headers}, self._receive)
        self.task = asyncio.create_task(reader.read_body(request, self.record, config, 2 * MIB))

    async def _receive(self):
        if self.received_bytes == self._stall_after_bytes:
            await asyncio.Event().wait()
        chunk = bytes(min(CHUNK_BYTES, self._size_bytes - self.received_bytes))
        self.received_bytes += len(chunk)
        has_more = self.received_bytes < self._size_bytes
        return {"type": "http.request", "body": chunk, "more_body": has_more}


@pytest.fixture
def reader():
    return BodyReader()


async def test_body_beyond_app_share_is_unread_until_a_request_ends(reader):
    first, second, third = [Upload(reader, 2 * MIB) for _ in range(3)]
    assert len(await Upload(reader, MIB, app="other").task) == MIB
    assert len(await Upload(reader, 200_000).task) == 200_000
    assert first.task.done()
    assert third.received_bytes == 0
    for upload in (first, second):
        reader.release_body(upload.record)
    assert len(await third.task) == 2 * MIB


async def test_chunked_body_keeps_only_its_size_and_is_limited(reader):
    for _ in range(6):
        assert len(await Upload(reader, 300_000, is_chunked=True).task) == 300_000
    with pytest.raises(BodyTooLargeError):
        await Upload(reader, 3 * MIB, app="other", is_chunked=True).task


async def test_small_chunked_body_is_read_while_large_ones_fill_the_capacity(reader):
    for index in range(3):
        await Upload(reader, 2 * MIB, app=f"flood {index}").task
    upload = Upload(reader, 150_000, is_chunked=True, timeouts={"body_queue": 0.01})
    assert len(await upload.task) == 150_000


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"timeouts": {"body_queue": 0.01}}, "waited 0.01 s"), ({"max_queued_per_app": 1}, "has 1")],
)
async def test_excessive_wait_is_rejected_with_retry_after(reader, settings, expected):
    uploads = [Upload(reader, 2 * MIB, stall_after_bytes=0) for _ in range(3)]
    with pytest.raises(ServiceUnavailableError, match=expected) as error:
        await Upload(reader, 2 * MIB, **settings).task
    assert "retry-after" in error.value.get_headers()
    assert not any(upload.task.done() for upload in uploads)


async def test_stalled_upload_times_out(reader):
    with pytest.raises(UploadTimeoutError, match=f"after {MIB} bytes"):
        await Upload(reader, 2 * MIB, stall_after_bytes=MIB, timeouts={"idle": 0.05}).task
