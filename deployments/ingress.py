from functools import partial
from typing import Any

from ray import serve
from ray.serve.handle import DeploymentHandle

from deployments.clients import RouterHandleClient, stream_console_response
from deployments.haproxy import HaproxyPatcher
from deployments.workers import create_worker_client
from serve_app.common.serialization import encode_message
from serve_app.gateway.http.application import GatewayApplication
from serve_app.gateway.http.handlers import HttpHandlers
from serve_app.ray_internals import enable_body_backpressure


@serve.ingress()
class Ingress:
    """The HTTP entry point: authenticates requests and runs them through the pipeline."""

    async def __init__(  # type: ignore[misc]
        self,
        router: DeploymentHandle[Any],
        estimator: DeploymentHandle[Any],
        truncation: DeploymentHandle[Any],
        console: DeploymentHandle[Any],
    ) -> None:
        enable_body_backpressure()
        workers = create_worker_client(estimator, truncation)
        self._handlers = HttpHandlers(
            RouterHandleClient(router), workers, partial(stream_console_response, console)
        )
        self._haproxy_patcher = HaproxyPatcher()
        await self._haproxy_patcher.start()

    def __serve_build_asgi_app__(self) -> GatewayApplication:
        return GatewayApplication(self._handlers)

    async def drain_requests(self, timeout_s: float) -> bytes:
        return encode_message(self._handlers.drain_requests(timeout_s))

    async def __del__(self) -> None:
        await self._handlers.pipeline.close()
