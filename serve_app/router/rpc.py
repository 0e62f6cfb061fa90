"""The sync and long-poll RPCs, over plain HTTP with a bearer key.

A Serve handle call takes several times as long as the rest of an admission, so the handle is used
only to resolve the Router's address: at first, and after any RPC fails.
"""

import hmac
import secrets
from collections.abc import Awaitable, Callable

import aiohttp
from aiohttp import web
from msgspec import Struct, field

from serve_app.common.http_client import build_auth_headers, create_engine_session
from serve_app.protocol.internal.routing import LeaderState

_LEADER_STATE_HEADER = "x-leader-state"


class RouterAddress(Struct, frozen=True):
    url: str = field(name="url")
    key: str = field(name="key")


class RouterRpcServer:
    def __init__(
        self,
        exchange_message: Callable[[bytes], Awaitable[bytes]],
        wait_for_update: Callable[[str], Awaitable[None]],
        get_leader_state: Callable[[], LeaderState],
    ) -> None:
        self._exchange_message, self._wait_for_update = exchange_message, wait_for_update
        self._get_leader_state = get_leader_state
        self._key = secrets.token_urlsafe(32)
        self._expected_authorization = build_auth_headers(self._key)["authorization"].encode()
        self._runner = web.ServerRunner(
            web.Server(self._handle_request, access_log=None), shutdown_timeout=0.1
        )

    async def start(self, host: str) -> RouterAddress:
        await self._runner.setup()
        await web.TCPSite(self._runner, host, 0).start()
        url_host = f"[{host}]" if ":" in host else host
        return RouterAddress(f"http://{url_host}:{self._runner.addresses[0][1]}", self._key)

    async def close(self) -> None:
        await self._runner.cleanup()

    async def _handle_request(self, request: web.BaseRequest) -> web.Response:
        authorization_header = request.headers.get("authorization", "").encode(errors="replace")
        if not hmac.compare_digest(authorization_header, self._expected_authorization):
            return web.Response(status=401)
        if self._get_leader_state() is LeaderState.FENCED:
            return web.Response(status=410)
        body = await request.content.read()
        response_body = await (
            self._wait_for_update(body.decode())
            if request.path == "/wait"
            else self._exchange_message(body)
        )
        return web.Response(
            body=response_body, headers={_LEADER_STATE_HEADER: self._get_leader_state()}
        )


class RouterTransport:
    def __init__(self, resolve_address: Callable[[], Awaitable[RouterAddress]]) -> None:
        self._resolve_address = resolve_address
        self._address: RouterAddress | None = None
        self._session = create_engine_session()

    async def exchange_message(self, message: bytes) -> bytes:
        return await self._post_request("/exchange", message)

    async def wait_for_update(self, client_id: str) -> None:
        await self._post_request("/wait", client_id.encode())

    async def _post_request(self, path: str, data: bytes) -> bytes:
        address = self._address or await self._resolve_address()
        try:
            async with self._session.post(
                address.url + path,
                data=data,
                headers=build_auth_headers(address.key),
                timeout=aiohttp.ClientTimeout(),
                raise_for_status=True,
            ) as response:
                # Do not cache a standby's address: it may be shutting down, and a request with work
                # would make it acquire the epoch.
                if LeaderState(response.headers[_LEADER_STATE_HEADER]).is_leader:
                    self._address = self._address or address
                return await response.read()
        except BaseException:
            # Includes cancellation by the caller's timeout: that Router may be hung.
            if self._address == address:
                self._address = None
            raise
