"""ASGI middleware that authenticates all paths of a managed vLLM, as its `--api-key` does not.

vLLM may run in another environment, so this module must import only the standard library.
"""

import hmac
import os
from collections.abc import Awaitable, Callable
from typing import Any

API_KEY_ENV_VAR = "WEIGHBRIDGE_ENGINE_KEY"

Send = Callable[[dict[str, Any]], Awaitable[None]]


class ApiKeyMiddleware:
    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self._app = app
        self._expected_header = f"Bearer {os.environ[API_KEY_ENV_VAR]}".encode()

    async def __call__(self, scope: dict[str, Any], receive: object, send: Send) -> None:
        actual_header = dict(scope.get("headers", ())).get(b"authorization", b"")
        if scope["type"] == "lifespan" or hmac.compare_digest(actual_header, self._expected_header):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send({"type": "http.response.start", "status": 401, "headers": []})
            await send({"type": "http.response.body", "body": b""})
