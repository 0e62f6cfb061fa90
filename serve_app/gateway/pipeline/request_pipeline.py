"""The request path: count, admit, shrink, proxy and settle. Start at `handle_request`."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count

from msgspec.structs import asdict

from serve_app.common.cache import CacheStats
from serve_app.common.logging import log_info
from serve_app.config.gateway import AppConfig
from serve_app.config.rollout import RolloutConfig
from serve_app.gateway.pipeline.admission import AdmissionState
from serve_app.gateway.pipeline.budget_gate import BudgetGate
from serve_app.gateway.pipeline.config_snapshot import ConfigSnapshot, PoolTier
from serve_app.gateway.pipeline.context import RequestContext
from serve_app.gateway.pipeline.engine_proxy import EngineProxy
from serve_app.gateway.pipeline.file_extractor import FileExtractor
from serve_app.gateway.pipeline.limits import RequestLimits
from serve_app.gateway.pipeline.pooling_relay import PoolingRelay
from serve_app.gateway.pipeline.rate_limits import build_budget_error, build_rate_limit_headers
from serve_app.gateway.pipeline.reservations import reserve_image_tokens, reserve_unmetered_output
from serve_app.gateway.pipeline.response_parser import ResponseParser
from serve_app.gateway.pipeline.response_relay import ResponseRelay
from serve_app.gateway.pipeline.routed_request import RoutedRequest
from serve_app.gateway.pipeline.sinks import ResponseSink
from serve_app.gateway.pipeline.token_counts import PoolTokenCounts
from serve_app.gateway.pipeline.worker_client import WorkerClient
from serve_app.gateway.router_client import RouterClient, RouterInterface
from serve_app.protocol.adapters import ADAPTERS_BY_ENDPOINT
from serve_app.protocol.errors import (
    ApiError,
    ClientDisconnectedError,
    GatewayTimeoutError,
    ServiceUnavailableError,
)
from serve_app.protocol.internal.decisions import (
    Assigned,
    BudgetRejected,
    ContextOverflow,
    NoHealthyReplica,
    QueueRejected,
    RecountRequired,
    ShrinkRequired,
)
from serve_app.protocol.internal.embedding import EmbedderStatus
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.routing import RouterSnapshot
from serve_app.protocol.request import InferenceRequest
from serve_app.text.tokenization.counter import get_token_counter

_FIRST_SNAPSHOT_TIMEOUT_S = 30
_MAX_UNGATED_BODY_BYTES = 24 * 1024


class RequestPipeline:
    """Runs every model call, whether from a client, the console or the gateway itself.

    An entry point calls `create_context`, `accept_request`, `resolve_request` and `handle_request`.
    """

    def __init__(
        self,
        router: RouterInterface,
        workers: WorkerClient,
        get_cache_stats: Callable[[], dict[str, CacheStats]] = dict,
        get_embedder_status: Callable[[], EmbedderStatus] = lambda: "disabled",
        on_snapshot: Callable[[ConfigSnapshot], None] = lambda snapshot: None,
    ) -> None:
        self.router_client = RouterClient(
            router, self._apply_snapshot, get_cache_stats, get_embedder_status
        )
        self.workers = workers
        self.file_extractor = FileExtractor(workers)
        self.latest_snapshot: ConfigSnapshot | None = None
        self._on_snapshot = on_snapshot
        self._proxy = EngineProxy()
        self._budget_gate = BudgetGate()
        self._snapshot_received = asyncio.Event()
        self._request_numbers = count()

    async def handle_request(
        self, state: AdmissionState, sink: ResponseSink | None
    ) -> RoutedRequest:
        """Send the engine's response to `sink`. With no sink, stop after admission: a preview."""
        with self.settle_on_exit(state.context):
            while state.tiers:
                if not state.is_counted:
                    await self._count_tokens(state, state.tier, allow_estimate=True)
                while admission := await self._admit_request(state, is_preview=sink is None):
                    if isinstance(admission, ShrinkRequired):
                        await self._shrink_prompt(state, admission)
                    elif sink is None or await self._proxy_response(state, admission, sink):
                        return admission
                state.advance_tier(self.get_snapshot())
            raise state.build_unavailable_error()

    def create_context(
        self, endpoint: str, request_id: str, needs_log_line: bool = True
    ) -> RequestContext:
        lease_id = f"{self.router_client.client_id}-{next(self._request_numbers):x}"
        record = RequestRecord(lease_id, request_id, time.time(), endpoint)
        return RequestContext(record, needs_log_line)

    def accept_request(
        self, context: RequestContext, app: AppConfig, is_internal: bool = False
    ) -> None:
        """Charge the request to `app`, or raise a 503 if the ledger's backlog is full.

        An internal call skips the check, because its parent request has passed it.
        """
        context.record_app(app)
        if self.router_client.is_settlement_backlog_full and not is_internal:
            raise ServiceUnavailableError(
                "The gateway's database has been down for too long. Retry later."
            )
        context.needs_settlement = True

    async def require_budget(
        self, context: RequestContext, app: AppConfig, body_bytes: int | None
    ) -> None:
        """Call before reading the body. Throttles or refuses `app` if it has no budget left.

        A small inference request is cheap to count and may still fit, so admission decides it.
        """
        is_small = body_bytes is not None and body_bytes <= _MAX_UNGATED_BODY_BYTES
        if is_small and context.record.endpoint in ADAPTERS_BY_ENDPOINT:
            return
        await self._budget_gate.require_budget(
            self.router_client.budget_cache, context, app, self.get_snapshot().config
        )

    def resolve_request(
        self,
        request: InferenceRequest,
        app: AppConfig,
        context: RequestContext,
        rollouts: Sequence[RolloutConfig] = (),
    ) -> AdmissionState:
        """Look up the request's model, limits and pool tiers, with `rollouts` applied."""
        if (user := request.user) is not None:
            context.record.user = user
        app, model, tiers = self.get_snapshot().resolve_model(
            app, request.options.model, rollouts, request.adapter.task
        )
        context.record.model = request.options.model
        context.record_rollouts(rollouts)
        return AdmissionState(RequestLimits(request, app, model), tiers, context)

    @contextmanager
    def settle_on_exit(self, context: RequestContext) -> Iterator[RequestContext]:
        """Record the outcome, release the lease and log the request, however the block exits.

        An entry point also wraps whatever can fail outside `handle_request`, such as parsing.
        Only the first exit settles.
        """
        try:
            yield context
        except asyncio.CancelledError, GeneratorExit, ClientDisconnectedError:
            is_timeout = context.deadline and context.deadline.expired()
            context.record_error(GatewayTimeoutError if is_timeout else ClientDisconnectedError)
            raise
        except Exception as error:
            context.record_error(error if isinstance(error, ApiError) else ApiError)
            raise
        finally:
            record = context.record
            self.file_extractor.release_text(record)
            if context.needs_log_line:
                context.record_elapsed_time("total")
            if context.needs_settlement:
                self.router_client.settle_lease(record, context.failure, context.count_drift)
            if context.needs_log_line:
                log_info("request", **asdict(record))
            context.needs_settlement = context.needs_log_line = False

    async def count_max_prompt_tokens(self, state: AdmissionState) -> int:
        """Return the largest exact token count of the prompt over all of the request's pools."""
        totals: list[int] = []
        # Count the first tier last, so that `handle_request` reuses its counts.
        for tier in reversed(state.tiers):
            await self._count_tokens(state, tier, allow_estimate=False)
            totals += [token_count.total_tokens for token_count in state.counts.counts.values()]
        # If no pool has reported its tokenizer yet, one token per byte is an upper bound.
        return max(totals, default=len(state.limits.request.body))

    async def count_input_tokens(self, state: AdmissionState) -> int:
        """Return the unshrunk prompt's token count on the first pool with a known tokenizer."""
        for tier in state.tiers:
            await self._count_tokens(state, tier, allow_estimate=False)
            if counts := list(state.counts.counts.values()):
                return counts[0].total_tokens
        raise state.build_unavailable_error()

    def get_snapshot(self) -> ConfigSnapshot:
        if self.latest_snapshot is None:
            raise ServiceUnavailableError("The gateway is starting. Retry shortly.")
        return self.latest_snapshot

    async def wait_for_snapshot(self) -> ConfigSnapshot:
        """Like `get_snapshot`, but wait for the Router's first snapshot after start-up."""
        if self.latest_snapshot is None:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._snapshot_received.wait(), _FIRST_SNAPSHOT_TIMEOUT_S)
        return self.get_snapshot()

    async def close(self) -> None:
        await self.router_client.close()
        await self._proxy.close()

    async def _count_tokens(
        self, state: AdmissionState, tier: PoolTier, allow_estimate: bool
    ) -> None:
        state.counts = await PoolTokenCounts.count_request(
            state.limits, tier, self.get_snapshot(), self.workers, state.context, allow_estimate
        )
        if state.limits.request.source_protocol:
            if not (translation := state.counts.count_result.translation):
                raise ServiceUnavailableError("The gateway is being upgraded. Retry shortly.")
            request = state.limits.request.adapter.apply_translation(translation)
            state.limits = replace(state.limits, request=request)
        if state.counts.count_result.has_files:
            image_hosts = self.get_snapshot().config.image_hosts
            await self.file_extractor.replace_file_parts(state, image_hosts)
            await self._count_tokens(state, tier, allow_estimate)
        state.is_counted = True

    async def _admit_request(
        self, state: AdmissionState, is_preview: bool
    ) -> RoutedRequest | ShrinkRequired | None:
        """Request a replica from the Router. Return None if the current tier cannot provide one."""
        context = state.context
        while state.remaining_attempts:
            request = state.start_attempt(is_preview)
            with context.time_stage("admit"):
                response = await self.router_client.request_admission(request)
            context.headers |= build_rate_limit_headers(response.usage)
            context.add_decision("admit", *response.outcome.reasons)
            match outcome := response.outcome:
                case ShrinkRequired():
                    return outcome
                case NoHealthyReplica() | ContextOverflow() if state.shrunk_prompt:
                    state.shrunk_prompt, state.can_downgrade = None, False
                case NoHealthyReplica() | QueueRejected():
                    break
                # An estimate can trigger shrinking, but never an assignment or a rejection.
                case _ if isinstance(outcome, RecountRequired) or state.counts.is_estimated:
                    await self._count_tokens(state, state.tier, allow_estimate=False)
                case BudgetRejected():
                    raise build_budget_error(outcome.shortfall, state.limits.app)
                case ContextOverflow():
                    state.handle_overflow(outcome)
                case Assigned():
                    return state.build_routed_request(outcome, response.endpoint)
        return None

    async def _shrink_prompt(self, state: AdmissionState, decision: ShrinkRequired) -> None:
        job = state.build_shrink_job(decision, self.get_snapshot().config)
        with state.context.time_stage("shrink"):
            result = await self.workers.run_shrink_job(
                job, decision.summary_tokens, state.context.record
            )
        state.apply_shrink_result(decision, result)

    async def _proxy_response(
        self, state: AdmissionState, routed: RoutedRequest, sink: ResponseSink
    ) -> bool:
        """Return False if `sink` has received nothing, and the request needs another admission."""
        context, timeouts = state.context, self.get_snapshot().config.timeouts
        meter = self.router_client.create_meter(context.record.id)
        with context.time_stage("relay"):
            reserved_request = await reserve_image_tokens(
                state, routed, meter, self._proxy, timeouts
            )
            if reserved_request is None:
                return False
            routed = await reserve_unmetered_output(reserved_request, meter)
            parser = ResponseParser(routed, self._get_chunk_counter(routed))
            is_generation = routed.request.adapter.task == "generate"
            relay_class = ResponseRelay if is_generation else PoolingRelay
            relay = relay_class(routed, parser, meter, timeouts, context, sink)
            failure = await self._proxy.proxy_request(relay)
        if failure:
            state.record_failure(failure)
        return failure is None

    def _get_chunk_counter(self, routed: RoutedRequest) -> Callable[[str], int] | None:
        spec = self.get_snapshot().get_tokenization_spec(routed.report.pool)
        if spec is None or spec.tokenizer not in self.workers.loaded_tokenizers:
            return None
        return lambda text: get_token_counter(spec.tokenizer).count_texts([text])[0]

    def _apply_snapshot(self, snapshot: RouterSnapshot) -> None:
        self.latest_snapshot = ConfigSnapshot.from_router_snapshot(snapshot, self.latest_snapshot)
        self._snapshot_received.set()
        self._on_snapshot(self.latest_snapshot)
        self._proxy.abort_unresponsive_requests(
            {url for pool in snapshot.pools.values() for url in pool.unresponsive_urls}
        )
        self.workers.preload_tokenizers(self.latest_snapshot.list_preloaded_tokenizers())
