"""HTTP handlers of the inference, contract, usage, console and health endpoints."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

import msgspec
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from starlette.requests import Request
from starlette.types import Message

from serve_app.config.gateway import AppConfig
from serve_app.gateway.contracts.analyze import analyze_contract
from serve_app.gateway.contracts.diff import diff_contracts
from serve_app.gateway.contracts.model_calls import ModelCallSession, ResultStream
from serve_app.gateway.contracts.schemas import AnalyzeBody, DiffBody, SpansBody, parse_body
from serve_app.gateway.contracts.spans import build_spans_response
from serve_app.gateway.http.asgi_sink import NDJSON_CONTENT_TYPE, AsgiSink
from serve_app.gateway.http.body_reader import BodyReader
from serve_app.gateway.http.content_encoding import is_gzip_encoded
from serve_app.gateway.pipeline.admission import AdmissionState
from serve_app.gateway.pipeline.context import RequestContext
from serve_app.gateway.pipeline.rate_limits import build_rate_limit_headers
from serve_app.gateway.pipeline.request_pipeline import RequestPipeline
from serve_app.gateway.pipeline.worker_client import WorkerClient
from serve_app.gateway.request_drainer import RequestDrainer
from serve_app.gateway.router_client import RouterInterface
from serve_app.protocol.adapters.translating import TranslatingAdapter
from serve_app.protocol.errors import (
    ROUTER_DOWN_MESSAGE,
    BadRequestError,
    ServiceUnavailableError,
)
from serve_app.protocol.internal.shutdown import ShutdownStatus
from serve_app.protocol.internal.web_request import WebRequest

_METRICS_TIMEOUT_S = 5
_MAX_CONSOLE_BODY_BYTES = 8 * 2**20
_MAX_SIGN_IN_BODY_BYTES = 16 * 1024
MODELS_PATH = "/v1/models"
RESULT_COUNT_HEADER = "x-result-count"
_BOOLEAN_VALUES = {"true": True, "1": True, "false": False, "0": False}


class HttpHandlers:
    def __init__(
        self,
        router: RouterInterface,
        workers: WorkerClient,
        console: Callable[[WebRequest], AsyncGenerator[list[Message]]],
    ) -> None:
        self._call_console = console
        self.pipeline = RequestPipeline(router, workers)
        self.drainer = RequestDrainer()
        self.body_reader = BodyReader()
        self._router = router

    def drain_requests(self, timeout_s: float) -> ShutdownStatus:
        self.drainer.start_draining(timeout_s)
        charges = self.pipeline.router_client.get_unsaved_charges()
        return ShutdownStatus(self.drainer.running_request_count, charges)

    async def handle_inference(self, http_request: Request, sink: AsgiSink) -> None:
        state = await self._resolve_request(http_request, sink)
        with sink.send_pings(state.limits.request.options.stream):
            await self.pipeline.handle_request(state, sink)

    async def handle_token_count(self, http_request: Request, sink: AsgiSink) -> None:
        assert isinstance(sink.adapter, TranslatingAdapter)
        state = await self._resolve_request(http_request, sink)
        token_count = await self.pipeline.count_input_tokens(state)
        await sink.send_body(sink.adapter.encode_token_count(token_count))

    async def handle_preview(self, http_request: Request, sink: AsgiSink) -> None:
        state = await self._resolve_request(http_request, sink)
        routed = await self.pipeline.handle_request(state, sink=None)
        body = {sink.adapter.prompt_field: routed.prompt_json, "context_report": routed.report}
        await sink.send_body(msgspec.json.encode(body))

    async def handle_spans(self, http_request: Request, sink: AsgiSink) -> None:
        app, data = await self._read_request(http_request, sink.context)
        body = parse_body(data, SpansBody)
        session = ModelCallSession(self.pipeline, app, sink.context, body, budget_tokens=0)
        await sink.send_body(msgspec.json.encode(await build_spans_response(session, body)))

    async def handle_analyze(self, http_request: Request, sink: AsgiSink) -> None:
        app, data = await self._read_request(http_request, sink.context)
        body = parse_body(data, AnalyzeBody)
        session = ModelCallSession(self.pipeline, app, sink.context, body, body.budget_tokens)
        await _stream_results(await analyze_contract(session, body), sink)

    async def handle_diff(self, http_request: Request, sink: AsgiSink) -> None:
        app, data = await self._read_request(http_request, sink.context)
        debug = _BOOLEAN_VALUES.get(http_request.query_params.get("debug", "false").lower())
        if debug is None:
            raise BadRequestError("'debug' must be true or false.", "debug")
        body = parse_body(data, DiffBody)
        session = ModelCallSession(self.pipeline, app, sink.context, body, body.budget_tokens)
        await _stream_results(await diff_contracts(session, body, debug), sink)

    async def handle_models(self, http_request: Request, sink: AsgiSink) -> None:
        app = await self._authenticate_request(http_request, sink.context)
        snapshot = self.pipeline.get_snapshot()
        data = [
            _describe_model(name, snapshot.config.model_tasks[name], max_prompt_tokens)
            for name, max_prompt_tokens in snapshot.get_prompt_limits(app).items()
        ]
        await sink.send_body(msgspec.json.encode({"object": "list", "data": data}))

    async def handle_model(self, http_request: Request, sink: AsgiSink) -> None:
        app = await self._authenticate_request(http_request, sink.context)
        # A model's name may contain slashes.
        name = http_request.scope["path"].partition(f"{MODELS_PATH}/")[2][:256]
        snapshot = self.pipeline.get_snapshot()
        pool_config = snapshot.config.pools_by_name.get(name)
        task = snapshot.config.model_tasks.get(
            name, pool_config.task if pool_config else "generate"
        )
        _, model, tiers = snapshot.resolve_model(app, name, task=task)
        pools = [pool for tier in tiers if not tier.fallback for pool in tier.pools]
        max_prompt_tokens = snapshot.get_max_prompt_tokens(app, model, pools)
        await sink.send_body(msgspec.json.encode(_describe_model(name, task, max_prompt_tokens)))

    async def handle_usage(self, http_request: Request, sink: AsgiSink) -> None:
        app = await self._authenticate_request(http_request, sink.context)
        usage = await self.pipeline.router_client.get_usage(app.app, app.department)
        sink.context.headers |= build_rate_limit_headers(usage)
        body = {"app": app.app, "window": usage.window, "month": usage.month}
        await sink.send_body(msgspec.json.encode(body))

    async def handle_metrics(self, http_request: Request, sink: AsgiSink) -> None:
        self.pipeline.get_snapshot().require_metrics_key(http_request.headers.get("authorization"))
        try:
            exposition = await asyncio.wait_for(self._router.get_metrics(), _METRICS_TIMEOUT_S)
        except Exception:
            raise ServiceUnavailableError(ROUTER_DOWN_MESSAGE) from None
        await sink.send_body(exposition, content_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def handle_console(self, http_request: Request, sink: AsgiSink) -> None:
        config = (await self.pipeline.wait_for_snapshot()).config
        max_bytes = min(_MAX_CONSOLE_BODY_BYTES, config.max_body_bytes)
        if "cookie" not in http_request.headers and "authorization" not in http_request.headers:
            max_bytes = _MAX_SIGN_IN_BODY_BYTES
        body = await self.body_reader.read_body(
            http_request, sink.context.record, config, max_bytes
        )
        request = WebRequest.from_scope(http_request.scope, body)
        async with aclosing(self._call_console(request)) as batches:
            async for batch in batches:
                sink.has_started = True
                for message in batch:
                    await sink.send(message)

    async def handle_health(self, http_request: Request, sink: AsgiSink) -> None:
        await sink.send_body(b'{"status":"ok"}')

    async def handle_readiness(self, http_request: Request, sink: AsgiSink) -> None:
        snapshot, workers = self.pipeline.latest_snapshot, self.pipeline.workers
        pools = snapshot.pools if snapshot else {}
        replica_counts = {
            name: pool.healthy_count
            if pool.tokenizer in workers.loaded_tokenizers
            or (snapshot and not snapshot.is_tokenizer_preloaded(name))
            else 0
            for name, pool in pools.items()
        }
        # These count as ready, or a load balancer would never send the request that scales them up.
        scaled_to_zero = [name for name, pool in pools.items() if pool.waking and not pool.joining]
        models = {
            name: any(
                replica_counts[pool] or pool in scaled_to_zero for pool in model.all_pool_names
            )
            for name, model in (snapshot.config.models if snapshot else {}).items()
        }
        is_connected = self.pipeline.router_client.is_connected
        is_draining = self.drainer.is_draining
        is_ready = bool(models) and all(models.values()) and is_connected and not is_draining
        body = {
            "ready": is_ready,
            "models": models,
            "healthy_replicas": replica_counts,
            "config": "applied",
        }
        if not is_connected:
            body["router"] = "not responding"
        if is_draining:
            body["draining"] = True
        if (status := self.pipeline.router_client.embedder_status) in ("loading", "failed"):
            body["embedding_model"] = f"{status}; ranking is lexical only"
        if scaled_to_zero:
            body["asleep"] = scaled_to_zero
        if snapshot and (config_errors := snapshot.router_snapshot.config_problems):
            # This endpoint is unauthenticated, so it lists only the paths. The log has the values.
            body |= {
                "config": "rejected as invalid; the last valid config is active",
                "config_errors": [error.partition(": ")[0] for error in config_errors],
            }
        await sink.send_body(msgspec.json.encode(body), 200 if is_ready else 503)

    async def _read_request(
        self, http_request: Request, context: RequestContext
    ) -> tuple[AppConfig, bytes]:
        """Authenticate and accept a request that gets a ledger row. Return its app and body."""
        with context.time_stage("authenticate"):
            app = await self._authenticate_request(http_request, context)
        self.pipeline.accept_request(context, app)
        content_length = http_request.headers.get("content-length", "")
        is_size_known = content_length and not is_gzip_encoded(http_request.headers)
        await self.pipeline.require_budget(
            context, app, int(content_length) if is_size_known else None
        )
        config = self.pipeline.get_snapshot().config
        with context.time_stage("read"):
            body = await self.body_reader.read_body(
                http_request, context.record, config, config.max_body_bytes
            )
        # Earlier requests may have exhausted the budget while this body waited to be read.
        await self.pipeline.require_budget(context, app, len(body))
        return app, body

    async def _authenticate_request(
        self, http_request: Request, context: RequestContext
    ) -> AppConfig:
        snapshot = await self.pipeline.wait_for_snapshot()
        authorization = http_request.headers.get("authorization", "")
        if not authorization.lower().startswith("bearer "):
            authorization = f"Bearer {http_request.headers.get('x-api-key', '')}"
        app = snapshot.authenticate_app(authorization)
        context.record_app(app)
        return app

    async def _resolve_request(self, http_request: Request, sink: AsgiSink) -> AdmissionState:
        app, body = await self._read_request(http_request, sink.context)
        request = sink.adapter.parse_request(body)
        rollouts = self.pipeline.get_snapshot().select_request_rollouts(app, request)
        return self.pipeline.resolve_request(request, app, sink.context, rollouts)


def _describe_model(name: str, task: str, max_prompt_tokens: int | None) -> dict[str, object]:
    return {
        "id": name,
        "object": "model",
        "created": 0,
        "owned_by": "weighbridge",
        "task": task,
        "max_model_len": max_prompt_tokens,
    }


async def _stream_results(stream: ResultStream, sink: AsgiSink) -> None:
    sink.context.headers[RESULT_COUNT_HEADER] = str(stream.count)
    await sink.start_stream(NDJSON_CONTENT_TYPE)
    async with aclosing(stream.lines) as result_lines:
        async for line in result_lines:
            await sink.send_chunk(msgspec.json.encode(line) + b"\n")
    await sink.send_chunk(b"", is_final=True)
