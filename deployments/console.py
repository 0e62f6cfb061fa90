from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from ray.serve.handle import DeploymentHandle

from deployments.clients import RouterHandleClient
from deployments.workers import create_worker_client
from serve_app.common.serialization import decode_message
from serve_app.console.app import create_console_app
from serve_app.console.backend import ConsoleBackend
from serve_app.protocol.internal.web_request import WebRequest


class Console:
    """Serves pages and admin queries, off the request path."""

    async def __init__(  # type: ignore[misc]
        self,
        router: DeploymentHandle[Any],
        estimator: DeploymentHandle[Any],
        truncation: DeploymentHandle[Any],
    ) -> None:
        self._backend = ConsoleBackend(
            RouterHandleClient(router), create_worker_client(estimator, truncation)
        )
        self._app = create_console_app(self._backend)

    async def __call__(self, message: bytes) -> AsyncIterator[object]:
        request = decode_message(message, WebRequest)
        async with aclosing(request.call_asgi_app(self._app)) as batches:
            async for batch in batches:
                yield batch

    async def __del__(self) -> None:
        await self._backend.close()
