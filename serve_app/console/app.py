"""The console's FastAPI application, with its security headers and error responses."""

from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import MutableHeaders, QueryParams
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from serve_app.common.logging import log_exception
from serve_app.console import api, assets
from serve_app.console.auth import browser_security
from serve_app.console.backend import ConsoleBackend
from serve_app.console.msgspec_router import build_json_response
from serve_app.console.pages import operations, policy, sign_in, usage
from serve_app.console.urls import ROOT_PATH, get_relative_path
from serve_app.protocol.errors import (
    ApiError,
    BadRequestError,
    MethodNotAllowedError,
    NotFoundError,
)

API_ROUTERS = (api.public_router, api.router)
PAGE_ROUTERS = (usage.router, policy.router, operations.router)
_ROUTERS = (*API_ROUTERS, *PAGE_ROUTERS, sign_in.router, assets.router)


def create_console_app(backend: ConsoleBackend) -> ASGIApp:
    app = FastAPI(
        title="Weighbridge console API",
        # `api.get_openapi_schema` serves the schema behind authentication. This also disables
        # Swagger UI and ReDoc, which load scripts from a CDN.
        openapi_url=None,
        # The redirect would use the proxy's scheme and host instead of the browser's.
        redirect_slashes=False,
        # FastAPI would otherwise export to any OpenTelemetry provider set in the Ray worker.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        middleware=[Middleware(_ConsoleMiddleware)],
        exception_handlers={
            HTTPException: _translate_http_exception,
            RequestValidationError: _translate_validation_error,
        },
    )
    for router in _ROUTERS:
        app.include_router(router, prefix=ROOT_PATH, include_in_schema=router in API_ROUTERS)
    app.state.backend = backend
    return app


class _ConsoleMiddleware:
    """Rejects cross-site requests, renders every error, and adds the security headers."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in browser_security.SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(_normalize_scope(scope))
        try:
            browser_security.reject_cross_site_request(request.method, request.headers)
            await self._app(request.scope, receive, send_with_headers)
        except Exception as error:
            await _build_error_response(request, error)(scope, receive, send_with_headers)


def _normalize_scope(scope: Scope) -> Scope:
    """Drops blank query parameters, which forms send for unset fields, and routes HEAD as GET.

    The FastAPI release that vLLM pins answers HEAD on a GET route with 405.
    """
    query = {name: value for name, value in QueryParams(scope["query_string"]).items() if value}
    method = "GET" if scope["method"] == "HEAD" else scope["method"]
    return {**scope, "method": method, "query_string": urlencode(query).encode()}


async def _translate_http_exception(request: Request, error: HTTPException) -> Response:
    if error.status_code == NotFoundError.status:
        raise NotFoundError("The console has no route for this path.")
    if error.status_code == MethodNotAllowedError.status:
        raise MethodNotAllowedError("This path", _format_allow_header(get_relative_path(request)))
    raise BadRequestError(error.detail)


async def _translate_validation_error(request: Request, error: RequestValidationError) -> Response:
    detail = error.errors()[0]
    raise BadRequestError(f"Invalid query parameter '{detail['loc'][-1]}': {detail['msg']}.")


def _format_allow_header(path: str) -> str:
    """Lists the methods of every route for `path`. FastAPI reports only the first route's."""
    methods = {
        method
        for router in _ROUTERS
        for route in router.routes
        if isinstance(route, Route) and route.path_regex.match(path)
        for method in route.methods or ()
    }
    return ", ".join(sorted(methods | {"HEAD"} if "GET" in methods else methods))


def _build_error_response(request: Request, error: Exception) -> Response:
    if not isinstance(error, ApiError):
        log_exception("console", error)
        error = ApiError("Internal error in the console. Report it to the gateway's operator.")
    if get_relative_path(request).startswith(f"{api.API_PREFIX}/"):
        return build_json_response({"error": error.to_dict()}, error.status, error.get_headers())
    return sign_in.render_error_page(request, error)
