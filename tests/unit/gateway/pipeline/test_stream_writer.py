import asyncio
from types import SimpleNamespace

import pytest

from serve_app.gateway.pipeline.stream_writer import StreamWriter
from serve_app.protocol.errors import ClientDisconnectedError


def create_blocked_writer(timeout_s=60):
    client = SimpleNamespace(batches=[], is_reading=asyncio.Event())

    async def send_events(events, is_final):
        await client.is_reading.wait()
        client.batches.append((events, is_final))

    return StreamWriter(SimpleNamespace(send_events=send_events), timeout_s), client


async def test_events_for_a_blocked_client_are_buffered_and_delivered_in_order():
    writer, client = create_blocked_writer()
    batches = [([{"id": index}], index == 3) for index in range(4)]
    for batch in batches[:2]:
        writer.write_events(*batch)
    client.is_reading.set()
    await writer.flush_backlog()
    for batch in batches[2:]:
        writer.write_events(*batch)
    assert client.batches == batches


async def test_blocked_write_times_out_as_a_client_disconnect():
    writer, _ = create_blocked_writer(timeout_s=0)
    writer.write_events([], is_final=True)
    with pytest.raises(ClientDisconnectedError):
        await writer.flush_backlog()


async def test_backlog_is_bounded():
    writer, _ = create_blocked_writer()
    for _ in range(2):
        writer.write_events([{"text": "x" * 17 * 2**20}], is_final=False)
    with pytest.raises(ClientDisconnectedError):
        writer.write_events([], is_final=False)
    writer.close()
