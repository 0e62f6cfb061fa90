"""Wraps Serve handles as the plain async calls that `serve_app` expects."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

from ray import serve
from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from deployments.resources import has_cluster_gpu
from serve_app import ray_internals
from serve_app.common.serialization import decode_message, encode_message
from serve_app.engines.deployment_specs import DeploymentSpec, parse_deployment_specs
from serve_app.protocol.errors import ApiError, ServiceUnavailableError
from serve_app.protocol.internal.replies import CallReply, decode_reply
from serve_app.router.rpc import RouterAddress, RouterTransport
from serve_app.text.tokenization.files import TokenizerError

# Exceeds the timeout of a text job, for which a policy trial waits.
_CONSOLE_TIMEOUT_S = 960
_CONTROL_TIMEOUT_S = 30

get_deployment_handle = cache(ray_internals.get_unchecked_handle)


async def call_deployment(handle: DeploymentHandle[Any], *args: object) -> Any:
    response: Any = handle.remote(*args)
    try:
        return await response
    except asyncio.CancelledError:
        response.cancel()
        raise


async def encode_reply(job: Awaitable[object]) -> bytes:
    """Returns errors as values: Serve logs a raised one, and its message may quote a prompt."""
    try:
        return encode_message(CallReply(await job))
    except ApiError as error:
        return encode_message(CallReply.from_error(error))
    except TokenizerError:
        message = "This model's tokenizer failed to load. Tell the gateway's operator."
        return encode_message(CallReply.from_error(ServiceUnavailableError(message)))


@asynccontextmanager
async def _translate_call_errors(component_name: str, timeout_s: float) -> AsyncIterator[None]:
    """Turns the failure of a call that is not idempotent into a 503."""
    try:
        async with asyncio.timeout(timeout_s):
            yield
        return
    except RayActorError:
        cause = "died during the call, and is restarting"
    except BackPressureError:
        cause = "has a full queue"
    except DeploymentUnavailableError:
        cause = "failed to start"
    except TimeoutError:
        cause = f"did not respond within {timeout_s} s"
    raise ServiceUnavailableError(f"The gateway's {component_name} {cause}. Retry shortly.")


async def stream_console_response(
    console: DeploymentHandle[Any], request: object
) -> AsyncGenerator[Any]:
    batches: Any = console.options(stream=True).remote(encode_message(request))
    try:
        while True:
            async with _translate_call_errors("console", _CONSOLE_TIMEOUT_S):
                batch = await anext(batches, None)
            if batch is None:
                return
            yield batch
    finally:
        batches.cancel()


class ServeDeploymentClient:
    """Lists the deployed model servers, and scales one up from zero."""

    async def list_deployments(self) -> dict[str, DeploymentSpec]:
        has_gpu = await asyncio.to_thread(has_cluster_gpu)
        configs = await ray_internals.get_application_configs()
        return parse_deployment_specs(configs, serve.get_replica_context().app_name, has_gpu)

    async def start_replica(self, spec: DeploymentSpec) -> None:
        handle = get_deployment_handle(spec.deployment, spec.application)
        await call_deployment(handle.options(method_name="start_replica"))


class RouterHandleClient(RouterTransport):
    """Adds the Router's infrequent calls, which use its Serve handle, to the HTTP transport."""

    def __init__(self, router: DeploymentHandle[Any]) -> None:
        super().__init__(self._fetch_address)
        self._router = router

    async def get_metrics(self) -> bytes:
        return bytes(await self._call_method("get_metrics"))

    async def get_status(self, app: str | None) -> bytes:
        return bytes(decode_reply(await self._call_control_method("get_status", app), bytes))

    async def apply_command(self, command: bytes) -> None:
        decode_reply(await self._call_control_method("apply_command", command), None)

    async def get_database_url(self) -> str:
        return str(await self._call_control_method("get_database_url"))

    async def _fetch_address(self) -> Any:
        return decode_message(await self._call_method("get_rpc_address"), RouterAddress)

    async def _call_control_method(self, method: str, *args: object) -> Any:
        async with _translate_call_errors("router", _CONTROL_TIMEOUT_S):
            return await self._call_method(method, *args)

    async def _call_method(self, method: str, *args: object) -> Any:
        return await call_deployment(self._router.options(method_name=method), *args)
