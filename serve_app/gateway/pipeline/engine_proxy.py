"""Sends a request to its replica, and decides whether a failure can be retried on another."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Annotated

import aiohttp
import msgspec

from serve_app.common.http_client import build_auth_headers, create_engine_session
from serve_app.common.logging import log_exception
from serve_app.config.gateway import TimeoutConfig
from serve_app.engines.backends import ENGINE_BACKENDS
from serve_app.gateway.pipeline.response_parser import (
    CLIENT_ERROR_STATUSES,
    EngineResponseError,
    parse_engine_error,
)
from serve_app.gateway.pipeline.response_relay import ResponseRelay, read_body
from serve_app.gateway.pipeline.routed_request import RoutedRequest
from serve_app.protocol.errors import (
    ApiError,
    ClientDisconnectedError,
    EngineRejectedError,
    GatewayTimeoutError,
    StreamInterruptedError,
)
from serve_app.protocol.internal.routing import FailureKind, ReplicaEndpoint, ReplicaFailure

_ENGINE_ERRORS = (EngineResponseError, aiohttp.ClientError, TimeoutError)
_TOKENIZE_TIMEOUT_S = 30


class _TokenizeResponse(msgspec.Struct):
    count: Annotated[int, msgspec.Meta(ge=1, lt=2**32)]


class EngineProxy:
    def __init__(self) -> None:
        self._session = create_engine_session()
        self._unresponsive_urls: Collection[str] = ()
        self._deadlines: dict[ResponseRelay, asyncio.Timeout] = {}

    def abort_unresponsive_requests(self, urls: Collection[str]) -> None:
        """Time out the requests to `urls` that have no response yet, so that they fail over."""
        self._unresponsive_urls = urls
        for relay, deadline in self._deadlines.items() if urls else ():
            if relay.endpoint.url in urls and not (relay.sink.has_started or deadline.expired()):
                deadline.reschedule(0)

    async def close(self) -> None:
        await self._session.close()

    async def fetch_prompt_tokens(
        self, routed: RoutedRequest, timeouts: TimeoutConfig
    ) -> int | None:
        """Return the engine's own count of the prompt, or None if it does not give one.

        Raises `ApiError` if the engine rejects the prompt.
        """
        endpoint = routed.endpoint
        assert endpoint
        if path := ENGINE_BACKENDS[endpoint.backend].tokenize_path:
            body = routed.build_tokenize_body(endpoint)
            # The inference request that follows reports the cause of any other failure.
            with suppress(*_ENGINE_ERRORS, msgspec.DecodeError):
                async with (
                    asyncio.timeout(_TOKENIZE_TIMEOUT_S),
                    self._post_json(endpoint, path, body, timeouts) as response,
                ):
                    await _raise_if_rejected(response, routed)
                    body = await read_body(response)
                    return msgspec.json.decode(body, type=_TokenizeResponse).count
        return None

    async def proxy_request(self, relay: ResponseRelay) -> ReplicaFailure | None:
        """Return the replica's failure if the sink has received nothing, so another can retry."""
        if relay.routed.is_metered:
            return await self._run_relay(relay)
        # Only the complete response has the usage, so it is awaited even if the client leaves.
        task, deadline = asyncio.create_task(self._run_relay(relay)), relay.context.deadline
        try:
            # `asyncio.shield` would log the message of a late error, which may quote the prompt.
            await asyncio.wait([task])
        except asyncio.CancelledError:
            relay.is_abandoned = True
            if deadline and deadline.expired():
                task.cancel()
            try:
                await task
            except ApiError, ClientDisconnectedError:
                pass
            except Exception as error:
                log_exception("relay", error)
            raise
        return task.result()

    async def _run_relay(self, relay: ResponseRelay) -> ReplicaFailure | None:
        try:
            try:
                await self._send_request(relay)
            except _ENGINE_ERRORS as error:
                # An error after the final event does not fail a complete response.
                if not relay.parser.is_done:
                    if relay.sink.has_started:
                        await relay.flush_stream()
                    return self._handle_failure(error, relay)
            relay.record_usage()
            await relay.finish_response()
        except asyncio.CancelledError:
            # `_send_request` has closed the connection, which aborts the request in the engine.
            relay.record_usage()
            if not relay.is_delivered:
                raise
        except ClientDisconnectedError:
            relay.record_usage()
            raise
        except ApiError:
            # A batch can be refused after some of its prompts have started.
            if relay.parser.output_tokens:
                relay.record_usage()
                await relay.flush_stream()
            raise
        finally:
            relay.close()
        return None

    def _handle_failure(self, error: Exception, relay: ResponseRelay) -> ReplicaFailure:
        """Return a failure that another replica can retry, or raise the request's final error."""
        url, context = relay.endpoint.url, relay.context
        # A responsive replica was still generating, and another one would take as long.
        is_response_timeout = (
            type(error) is TimeoutError
            and not relay.has_token_timeouts
            and url not in self._unresponsive_urls
        )
        if is_response_timeout or relay.sink.has_started:
            relay.record_usage()
        if is_response_timeout:
            raise GatewayTimeoutError(
                f"The response took more than {relay.timeouts.response:g} s. {relay.timeout_advice}"
            ) from None
        kind, reason = _classify_failure(error)
        context.add_decision("relay", f"{url} failed: {reason}")
        failure = ReplicaFailure(relay.routed.report.pool, url, kind)
        if not relay.sink.has_started:
            return failure
        context.failure = failure
        raise StreamInterruptedError(
            f"The model server stopped before the response was complete: {reason}. Retry."
        ) from None

    @asynccontextmanager
    async def _track_deadline(self, relay: ResponseRelay) -> AsyncIterator[asyncio.Timeout]:
        timeouts = relay.timeouts
        timeout_s = timeouts.first_token if relay.has_token_timeouts else timeouts.response
        async with asyncio.timeout(timeout_s) as deadline:
            self._deadlines[relay] = deadline
            try:
                yield deadline
            finally:
                del self._deadlines[relay]

    def _post_json(
        self, endpoint: ReplicaEndpoint, path: str, body: bytes, timeouts: TimeoutConfig
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self._session.post(
            endpoint.url + path,
            data=body,
            headers={"content-type": "application/json", **build_auth_headers(endpoint.key)},
            timeout=aiohttp.ClientTimeout(sock_connect=timeouts.connect),
            allow_redirects=False,
        )

    async def _send_request(self, relay: ResponseRelay) -> None:
        try:
            await self._post_and_relay(relay)
        except EngineRejectedError as error:
            if relay.parser.output_tokens or relay.sink.has_started:
                raise
            if not relay.routed.request.remove_optional_field(error.message):
                raise
            await self._post_and_relay(relay)

    async def _post_and_relay(self, relay: ResponseRelay) -> None:
        routed, endpoint = relay.routed, relay.endpoint
        path = routed.request.adapter.engine_path
        async with (
            self._track_deadline(relay) as deadline,
            self._post_json(
                endpoint, path, routed.build_engine_body(endpoint), relay.timeouts
            ) as response,
        ):
            await _raise_if_rejected(response, routed)
            if response.status != 200:
                raise EngineResponseError(f"it returned HTTP {response.status}")
            await relay.read_response(response, deadline)


async def _raise_if_rejected(response: aiohttp.ClientResponse, routed: RoutedRequest) -> None:
    assert routed.endpoint
    if response.status in CLIENT_ERROR_STATUSES:
        body = await read_body(response)
        raise parse_engine_error(response.status, body, routed.report, routed.endpoint.window)


def _classify_failure(error: Exception) -> tuple[FailureKind, str]:
    if isinstance(error, EngineResponseError):
        return "error", str(error)
    if isinstance(error, (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)):
        return "unreachable", "it could not be reached"
    return "lost", "it timed out" if isinstance(error, TimeoutError) else "the connection was lost"
