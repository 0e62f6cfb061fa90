"""The Ingress's ASGI application: routes requests, and converts exceptions to error responses."""

from collections.abc import Awaitable, Callable
from functools import partial

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from serve_app.common.api_paths import ANALYZE_PATH, DIFF_PATH, SPANS_PATH
from serve_app.common.logging import log_exception
from serve_app.gateway.http.asgi_sink import AsgiSink
from serve_app.gateway.http.handlers import MODELS_PATH, HttpHandlers
from serve_app.protocol.adapters import (
    ADAPTERS_BY_ENDPOINT,
    COUNT_ADAPTERS_BY_ENDPOINT,
    ChatAdapter,
)
from serve_app.protocol.errors import (
    ApiError,
    ClientDisconnectedError,
    MethodNotAllowedError,
    NotFoundError,
)

EndpointHandler = Callable[[Request, AsgiSink], Awaitable[None]]

_ADAPTERS = ADAPTERS_BY_ENDPOINT | COUNT_ADAPTERS_BY_ENDPOINT
_CONSOLE_PATH = "/console"
_MODEL_PATH = f"{MODELS_PATH}/{{id}}"
_MONITORING_PATHS = ("/healthz", "/readyz", "/metrics")
# Health checks and console pages poll every few seconds, and would flood the log.
_UNLOGGED_PATHS = (*_MONITORING_PATHS, _CONSOLE_PATH)


class GatewayApplication:
    def __init__(self, handlers: HttpHandlers) -> None:
        self._pipeline, self._drainer = handlers.pipeline, handlers.drainer
        self._body_reader = handlers.body_reader
        self._routes: dict[str, tuple[str | None, EndpointHandler]] = {
            **dict.fromkeys(ADAPTERS_BY_ENDPOINT, ("POST", handlers.handle_inference)),
            **dict.fromkeys(COUNT_ADAPTERS_BY_ENDPOINT, ("POST", handlers.handle_token_count)),
            "/v1/context/preview": ("POST", handlers.handle_preview),
            SPANS_PATH: ("POST", handlers.handle_spans),
            ANALYZE_PATH: ("POST", handlers.handle_analyze),
            DIFF_PATH: ("POST", handlers.handle_diff),
            MODELS_PATH: ("GET", handlers.handle_models),
            _MODEL_PATH: ("GET", handlers.handle_model),
            "/v1/usage": ("GET", handlers.handle_usage),
            _CONSOLE_PATH: (None, handlers.handle_console),
            "/metrics": ("GET", handlers.handle_metrics),
            "/healthz": ("GET", handlers.handle_health),
            "/readyz": ("GET", handlers.handle_readiness),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._apply_cors_policy(scope)(scope, receive, send)
        elif scope["type"] == "lifespan":
            for phase in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{phase}.complete"})
        else:
            await send({"type": "websocket.close"})

    def _apply_cors_policy(self, scope: Scope) -> ASGIApp:
        snapshot = self._pipeline.latest_snapshot
        origins = snapshot.config.allowed_origins if snapshot else ()
        # The console authenticates with a cookie, so no other origin may read it.
        if not origins or _get_route_path(scope) == _CONSOLE_PATH:
            return self._handle_http_request
        return CORSMiddleware(
            self._handle_http_request,
            allow_origins=origins,
            allow_methods=("GET", "HEAD", "POST"),
            allow_headers=("*",),
            allow_private_network=True,
            expose_headers=("*",),
        )

    async def _handle_http_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        http_request, path = Request(scope, receive), _get_route_path(scope)
        request_id = http_request.headers.get("x-request-id", "")[:128]
        endpoint = path if path in self._routes else "other"
        context = self._pipeline.create_context(endpoint, request_id, path not in _UNLOGGED_PATHS)
        # The gateway's own endpoints use the chat format for previews and errors.
        sink = AsgiSink(send, context, _ADAPTERS.get(path, ChatAdapter)())
        try:
            with self._pipeline.settle_on_exit(context):
                handler = self._resolve_handler(path, http_request.method)
                if path in _MONITORING_PATHS:
                    await handler(http_request, sink)
                else:
                    await self._drainer.run_request(context, partial(handler, http_request, sink))
        except ClientDisconnectedError:
            pass
        except ApiError as error:
            await sink.send_error(error)
        except Exception as error:
            log_exception(path, error)
            await sink.send_error(
                ApiError("Internal gateway error. Give the operator this response's x-request-id.")
            )
        finally:
            self._body_reader.release_body(context.record)

    def _resolve_handler(self, path: str, method: str) -> EndpointHandler:
        if path not in self._routes:
            raise NotFoundError(f"Unknown path. Use one of {', '.join(self._routes)}.")
        allowed_method, handler = self._routes[path]
        # The HTTP server omits the body of a response to HEAD.
        if allowed_method and allowed_method != ("GET" if method == "HEAD" else method):
            raise MethodNotAllowedError(path, allowed_method)
        return handler


def _get_route_path(scope: Scope) -> str:
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    if path.startswith(f"{_CONSOLE_PATH}/"):
        return _CONSOLE_PATH
    return _MODEL_PATH if path.startswith(f"{MODELS_PATH}/") else path
