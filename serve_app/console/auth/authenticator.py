"""Authenticates requests by bearer key or session cookie, and creates and deletes sessions."""

from fastapi import Request, Response

from serve_app.config.api_keys import hash_api_key
from serve_app.console.auth.browser_security import is_behind_tls
from serve_app.console.auth.principal import Principal
from serve_app.console.auth.session_store import SessionStore
from serve_app.console.backend import ConsoleBackend
from serve_app.console.context import ConsoleContext
from serve_app.console.input_parsing import sanitize_line
from serve_app.console.urls import get_base_path
from serve_app.gateway.pipeline.config_snapshot import hash_bearer_token
from serve_app.protocol.errors import AuthenticationError

SESSION_COOKIE = "weighbridge_console"
_MAX_NAME_LENGTH = 60


async def authenticate_request(request: Request) -> ConsoleContext:
    backend: ConsoleBackend = request.app.state.backend
    config = (await backend.pipeline.wait_for_snapshot()).config
    authorization = request.headers.get("authorization", "")
    # Any other authorization scheme is addressed to a proxy in front of the gateway.
    if authorization.lower().startswith("bearer") or SESSION_COOKIE not in request.cookies:
        principal = Principal.from_key_hash(config, hash_bearer_token(authorization))
    else:
        token = request.cookies[SESSION_COOKIE]
        session = await backend.lookup_executor.run_query(
            token, lambda engine: SessionStore(engine).find_session(token)
        )
        if session is None:
            raise AuthenticationError("The session has expired or was deleted. Sign in again.")
        principal = Principal.from_key_hash(config, *session)
    return ConsoleContext(principal, backend)


async def sign_in(request: Request, key: str, name: str, response: Response) -> None:
    backend: ConsoleBackend = request.app.state.backend
    display_name = sanitize_line(name, "name", _MAX_NAME_LENGTH)
    principal = Principal.from_key_hash(
        (await backend.pipeline.wait_for_snapshot()).config,
        hash_api_key(key.strip()),
        display_name,
    )
    await _delete_session(request)
    token = await backend.lookup_executor.run_query(
        principal.key_sha256,
        lambda engine: SessionStore(engine).create_session(principal.key_sha256, display_name),
    )
    response.set_cookie(
        SESSION_COOKIE,
        token,
        path=get_base_path(request),
        secure=is_behind_tls(request.scope["scheme"], request.headers),
        httponly=True,
        samesite="lax",
    )


async def sign_out(request: Request, response: Response) -> None:
    await _delete_session(request)
    response.delete_cookie(SESSION_COOKIE, path=get_base_path(request), httponly=True)


async def _delete_session(request: Request) -> None:
    if token := request.cookies.get(SESSION_COOKIE):
        await request.app.state.backend.lookup_executor.run_query(
            token, lambda engine: SessionStore(engine).delete_session(token)
        )
