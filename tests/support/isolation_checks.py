"""Checks of backpressure and cancellation, for both a Ray and an in-process cluster."""

import json
import select
import socket

from tests.support.gateway_harness import CHAT_PATH, make_user_messages, sum_tokens
from tests.support.waiting import wait_until

# Exceeds the socket buffers on the path to an Ingress.
_BODY_BYTES = 64 * 2**20


def open_chat_request(harness, content_length):
    """Returns a connection on which only the request's headers have been sent."""
    connection = socket.create_connection(("127.0.0.1", harness.cluster.port), timeout=60)
    connection.sendall(
        f"POST {CHAT_PATH} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {harness.get_api_key()}\r\n"
        f"Content-Length: {content_length}\r\n\r\n".encode()
    )
    return harness.enter_context(connection)


def check_summary_cancellation(harness, summary_engine, messages):
    summary_engine.stall_after = 3
    body = json.dumps({"model": "chat", "messages": messages}).encode()
    with open_chat_request(harness, len(body)) as connection:
        connection.sendall(body)
        wait_until(lambda: any(record.completion_tokens for record in summary_engine.records))
        assert harness.get_usage()["window"]["reserved"] > 0
    (row,) = harness.wait_for_closed_rows(1)
    wait_until(lambda: summary_engine.running_count == 0)
    assert row.error == "client_left"
    assert {record.outcome for record in summary_engine.records} == {"aborted"}
    # A call that is cancelled on its way to the engine is charged too.
    assert row.summary_tokens >= 0.9 * sum_tokens(summary_engine.records) > 0


def check_body_backpressure(harness):
    """Each of the two Ingress replicas can hold one body of the app. The rest must stay unread."""
    harness.configure_gateway(
        {"only": [harness.start_engine(100_000)]},
        {"app": {}, "other": {}},
        max_body_bytes=_BODY_BYTES,
        max_inflight_body_bytes=3 * _BODY_BYTES,
        timeouts={"body_queue": "1s"},
    )
    sent_bytes = {open_chat_request(harness, _BODY_BYTES): 0 for _ in range(3)}
    chunk, readable = bytes(2**20), []
    while not readable:
        unfinished = [c for c, size in sent_bytes.items() if size < _BODY_BYTES - 2 * len(chunk)]
        readable, writable, _ = select.select(list(sent_bytes), unfinished, [], 60)
        assert readable or writable
        for connection in set(writable) - set(readable):
            sent_bytes[connection] += connection.send(chunk)
    assert readable[0].recv(100).startswith(b"HTTP/1.1 503")
    assert sent_bytes[readable[0]] < _BODY_BYTES / 2

    messages = make_user_messages("word " * 80_000)
    assert harness.post_chat(messages, app="other").status_code == 200
    # An ordinary client reads the response only after it has sent the whole body.
    response = harness.post_chat(make_user_messages("x" * (_BODY_BYTES - 1000)))
    assert (response.status_code, response.headers["retry-after"]) == (503, "5")
    for connection in sent_bytes:
        connection.close()
