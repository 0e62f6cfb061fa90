"""Invalid requests get a 4xx response and reach no engine."""

import json
import socket

from tests.support.gateway_harness import CHAT_PATH, make_user_messages


def build_body(**fields):
    return json.dumps({"model": "chat", "messages": make_user_messages("Hi")} | fields).encode()


def build_nested_body(depth):
    return build_body(extra=0).replace(b'"extra": 0', b'"extra": ' + b"[" * depth + b"]" * depth)


PADDING = "x " * 50_000
INVALID_BODIES = {
    "malformed JSON": (b'{"model": "chat", ', 400, "not valid JSON"),
    "not an object": (b"[]", 400, "Expected `object`"),
    "deep nesting": (build_nested_body(100_000), 400, "nested more than 64"),
    "nesting within the parser's limit": (build_nested_body(100), 400, "nested more than 64"),
    "a lone surrogate": (build_body(messages=make_user_messages("a\ud83d")), 400, "lone surrogate"),
    "a lone surrogate in a large body": (
        build_body(messages=make_user_messages(PADDING + "\udc00")),
        400,
        "lone surrogate",
    ),
    "not UTF-8": (build_body().replace(b"Hi", "你好".encode("gbk")), 400, "UTF-8"),
    "empty messages": (build_body(messages=[]), 400, "at least one message"),
    "no role in a large body": (build_body(messages=[{"content": PADDING}]), 400, "needs a 'role'"),
    "no model": (b'{"messages": []}', 400, "`model`"),
    "zero max_tokens": (build_body(max_tokens=0), 400, "max_tokens"),
    "a custom chat_template": (
        build_body(chat_template="{{ 1 }}"),
        400,
        "'chat_template' would bypass",
    ),
    "40 MiB": (
        build_body(messages=make_user_messages("x" * 40 * 2**20)),
        413,
        "larger than 33554432 bytes",
    ),
}


def test_invalid_bodies_return_4xx_and_reach_no_engine(harness, engine):
    for name, (content, status, expected_message) in INVALID_BODIES.items():
        response = harness.http.post(CHAT_PATH, content=content, headers=harness.get_auth_headers())
        assert response.status_code == status, name
        assert expected_message in response.json()["error"]["message"], name
        assert response.headers["x-request-id"], name
    assert engine.requests == []
    assert harness.post_chat().status_code == 200


def test_invalid_or_missing_api_key_returns_401(harness, engine):
    for headers in (
        {},
        {"authorization": "Bearer wrong"},
        {"authorization": harness.get_api_key()},
    ):
        response = harness.http.post(CHAT_PATH, content=build_body(), headers=headers)
        assert (response.status_code, response.json()["error"]["code"]) == (401, "invalid_api_key")
    assert harness.http.get("/v1/models").status_code == 401
    assert engine.requests == []


def test_oversized_body_is_rejected_before_it_is_read(harness, engine):
    request_head = (
        f"POST {CHAT_PATH} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {harness.get_api_key()}\r\n"
    )
    with socket.create_connection(("127.0.0.1", harness.cluster.port), timeout=30) as connection:
        connection.sendall(f"{request_head}Content-Length: {40 * 2**20}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_chunked_body_is_limited_by_max_body_bytes(harness):
    harness.configure_gateway({"only": [harness.start_engine()]}, max_body_bytes=2048)
    response = harness.http.post(
        CHAT_PATH, content=iter([b" " * 4096, build_body()]), headers=harness.get_auth_headers()
    )
    assert response.status_code == 413


def test_undocumented_paths_and_methods_are_rejected(harness, engine):
    for path in ("/invocations", "/tokenize", "/docs", "/v1/responses/compact"):
        assert harness.post_json(path, {}).json()["error"]["code"] == "not_found"
    assert harness.http.get(CHAT_PATH, headers=harness.get_auth_headers()).status_code == 405


def test_engine_rejection_is_returned_in_openai_error_format(harness, engine):
    engine.error_status = 400
    response = harness.post_chat(stream=True)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "engine_refused")


def test_client_error_in_first_stream_event_is_a_400_and_is_not_retried(harness, engine):
    engine.error_after_tokens, engine.error_event_code = 0, 400
    for stream in (False, True):
        response = harness.post_chat(stream=stream)
        assert (response.status_code, response.json()["error"]["code"]) == (400, "engine_refused")
    rows = harness.wait_for_closed_rows(2)
    assert [(row.charged_tokens, "relay" in row.decisions) for row in rows] == [(0, False)] * 2
