"""Bounds the time for which in-flight requests can delay the gateway's shutdown."""

import asyncio
from collections.abc import Awaitable, Callable

from serve_app.gateway.pipeline.context import RequestContext
from serve_app.protocol.errors import GatewayTimeoutError, ServiceUnavailableError


class RequestDrainer:
    def __init__(self) -> None:
        self.is_draining = False
        self._deadlines: set[asyncio.Timeout] = set()

    @property
    def running_request_count(self) -> int:
        return len(self._deadlines)

    async def run_request(
        self, context: RequestContext, handle_request: Callable[[], Awaitable[None]]
    ) -> None:
        if self.is_draining:
            raise ServiceUnavailableError("The gateway is shutting down. Retry shortly.")
        # `context.deadline` distinguishes this cancellation from a client disconnect.
        deadline = context.deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                await handle_request()
        except TimeoutError:
            if not deadline.expired():
                raise
            raise GatewayTimeoutError(
                "The gateway is shutting down, and the request exceeded its drain timeout."
            ) from None
        finally:
            self._deadlines.discard(deadline)

    def start_draining(self, timeout_s: float) -> None:
        """Rejects new requests, and cancels those that are still running after `timeout_s`."""
        self.is_draining = True
        expires_at = asyncio.get_running_loop().time() + timeout_s
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(expires_at)
