"""Requests whose client disconnects before the response is complete."""

import json
import socket
from contextlib import contextmanager

from tests.support.gateway_harness import CHAT_PATH, make_user_messages


@contextmanager
def open_unread_request(harness, path=CHAT_PATH, app="app", **fields):
    """Sends a request, never reads its response, and disconnects on exit."""
    body = json.dumps({"model": "chat", "messages": make_user_messages("Hello")} | fields).encode()
    head = (
        f"POST {path} HTTP/1.1\r\nHost: gateway\r\nContent-Length: {len(body)}\r\n"
        f"Authorization: Bearer {harness.get_api_key(app)}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", harness.cluster.port), timeout=30) as connection:
        connection.sendall(head.encode() + body)
        yield
