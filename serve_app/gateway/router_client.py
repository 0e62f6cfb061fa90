"""The client of the Router: admission requests, lease updates, settlements and config snapshots.

One sync call is in flight at a time, and batches everything queued during the previous one. Leases
and settlements are kept until the Router commits them, so they can be replayed to a new Router.
"""

import asyncio
import contextlib
import uuid
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, Protocol

import msgspec

from serve_app.common.cache import CacheStats
from serve_app.common.logging import log_error, log_exception, log_warning
from serve_app.common.tasks import start_background_loop
from serve_app.gateway.budget_cache import BudgetCache
from serve_app.gateway.lease_meter import LeaseMeter
from serve_app.protocol.errors import ROUTER_DOWN_MESSAGE, ServiceUnavailableError
from serve_app.protocol.internal.budgets import BudgetUsage, LeaseGrant, LeaseUpdate
from serve_app.protocol.internal.embedding import EmbedderStatus
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.routing import (
    AdmissionRequest,
    AdmissionResponse,
    LeaseSnapshot,
    ReplicaFailure,
    RouterSnapshot,
    Settlement,
    SyncRequest,
    SyncResponse,
)
from serve_app.protocol.internal.shutdown import Charges, build_charges

_RPC_TIMEOUT_S = 3
_RETRY_DELAY_S = 0.1
_ROUTER_OUTAGE_TIMEOUT_S = 30
# How long a settlement waits to be batched with an admission request.
_SETTLEMENT_LINGER_S = 0.005
# The minimum interval between updates of all leases, which bound the usage that a crash loses.
_USAGE_REPORT_INTERVAL_S = 0.5
_MAX_SETTLEMENTS_PER_SYNC = 2000
_MAX_UNCOMMITTED_SETTLEMENTS = 200_000

_decode_sync_response = msgspec.msgpack.Decoder(SyncResponse).decode


class RouterInterface(Protocol):
    async def exchange_message(self, message: bytes) -> bytes: ...

    async def wait_for_update(self, client_id: str) -> None: ...

    async def get_metrics(self) -> bytes: ...


class RouterClient:
    def __init__(
        self,
        router: RouterInterface,
        on_snapshot: Callable[[RouterSnapshot], None],
        get_cache_stats: Callable[[], dict[str, CacheStats]] = dict,
        get_embedder_status: Callable[[], EmbedderStatus] = lambda: "disabled",
    ) -> None:
        self.client_id = uuid.uuid4().hex[:16]
        self.pool_utilization: dict[str, float] = {}
        # The worst status among the Truncation replicas.
        self.embedder_status: EmbedderStatus = "disabled"
        self._router = router
        self._on_snapshot = on_snapshot
        self._get_cache_stats = get_cache_stats
        self._get_embedder_status = get_embedder_status
        self._loop = asyncio.get_running_loop()
        self.budget_cache = BudgetCache(self._loop.time)

        self._pending_requests: dict[
            str, tuple[AdmissionRequest, asyncio.Future[AdmissionResponse]]
        ] = {}
        self._lease_snapshots: dict[str, LeaseSnapshot] = {}
        self._meters: dict[str, LeaseMeter] = {}
        self._updated_lease_ids: set[str] = set()
        self._usage_reported_at = self._loop.time()
        self._settlements: deque[Settlement] = deque()
        self._unsent_requests: dict[str, AdmissionRequest] = {}
        self._unsent_settlements: list[Settlement] = []
        self._usage_queries: dict[str, tuple[str, list[asyncio.Future[BudgetUsage]]]] = {}
        self._sync_numbers, self._settlement_numbers = count(1), count(1)

        # None until a Router has accepted this client's full state.
        self._router_id: str | None = None
        self._snapshot_version = 0
        self._last_response_at = self._loop.time()
        self._sync_needed = asyncio.Event()
        self._tasks = [
            start_background_loop("router_sync", self._run_sync_loop),
            start_background_loop("router_poll", self._run_poll_loop),
        ]

    @property
    def is_connected(self) -> bool:
        """Whether the Router is responding. An idle client syncs every second."""
        return self._loop.time() - self._last_response_at < _RPC_TIMEOUT_S

    @property
    def is_settlement_backlog_full(self) -> bool:
        """Whether the uncommitted settlements have reached the limit that bounds their memory."""
        return len(self._settlements) >= _MAX_UNCOMMITTED_SETTLEMENTS

    async def get_usage(self, app: str, department: str) -> BudgetUsage:
        # Wait for other Ingress replicas to flush their batched settlements.
        await asyncio.sleep(2 * _SETTLEMENT_LINGER_S)
        future: asyncio.Future[BudgetUsage] = self._loop.create_future()
        self._usage_queries.setdefault(app, (department, []))[1].append(future)
        self._sync_needed.set()
        return await future

    async def request_admission(self, request: AdmissionRequest) -> AdmissionResponse:
        future: asyncio.Future[AdmissionResponse] = self._loop.create_future()
        self._pending_requests[request.record.id] = (request, future)
        self._unsent_requests[request.record.id] = request
        self._meters.pop(request.record.id, None)
        self._sync_needed.set()
        return await future

    def create_meter(self, lease_id: str) -> LeaseMeter:
        """Meter a lease that has been assigned a replica, until its next attempt or settlement."""
        lease = self._lease_snapshots[lease_id]
        meter = LeaseMeter(lease, self.budget_cache, partial(self._schedule_update, lease_id))
        if lease.record.is_billable:
            self._meters[lease_id] = meter
        return meter

    def settle_lease(
        self, record: RequestRecord, failure: ReplicaFailure | None, token_drift: int | None
    ) -> None:
        for lease_table in (self._pending_requests, self._unsent_requests, self._lease_snapshots):
            lease_table.pop(record.id, None)
        self._meters.pop(record.id, None)
        settlement = Settlement(next(self._settlement_numbers), record, failure, token_drift)
        self._settlements.append(settlement)
        self._unsent_settlements.append(settlement)
        if len(self._unsent_settlements) == 1:
            self._loop.call_later(_SETTLEMENT_LINGER_S, self._flush_settlements)

    def get_unsaved_charges(self) -> Charges:
        return build_charges(settlement.record for settlement in self._settlements)

    async def close(self) -> None:
        # An upgrade also replaces the Router, so wait for the new one to commit the settlements.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ROUTER_OUTAGE_TIMEOUT_S):
                while self._settlements:
                    self._sync_needed.set()
                    await asyncio.sleep(_RETRY_DELAY_S)
        if charges := self.get_unsaved_charges():
            log_error("usage_unsaved", charges=charges)
        for task in self._tasks:
            task.cancel()

    def _schedule_update(self, lease_id: str) -> None:
        if lease_id in self._meters:
            self._updated_lease_ids.add(lease_id)
            self._sync_needed.set()

    def _drain_lease_updates(self) -> list[LeaseUpdate]:
        lease_ids, self._updated_lease_ids = self._updated_lease_ids, set()
        now = self._loop.time()
        if self._router_id is None or now - self._usage_reported_at >= _USAGE_REPORT_INTERVAL_S:
            lease_ids, self._usage_reported_at = set(self._meters), now
        return [self._meters[i].build_update() for i in lease_ids if i in self._meters]

    def _apply_grant(self, grant: LeaseGrant) -> None:
        lease = self._lease_snapshots.get(grant.lease_id)
        if lease and lease.attempt == grant.attempt and (meter := self._meters.get(grant.lease_id)):
            self._lease_snapshots[grant.lease_id] = msgspec.structs.replace(
                lease, reserved_tokens=grant.reserved_tokens
            )
            self.budget_cache.record_usage(lease.record, grant.usage)
            meter.apply_grant(grant.reserved_tokens, grant.requested_tokens)

    def _flush_settlements(self) -> None:
        if self._unsent_settlements:
            self._sync_needed.set()

    async def _run_poll_loop(self) -> None:
        while True:
            try:
                async with asyncio.timeout(_RPC_TIMEOUT_S):
                    await self._router.wait_for_update(self.client_id)
            except Exception:
                self._handle_disconnect()
            self._sync_needed.set()
            if self._router_id is None:
                await asyncio.sleep(_RETRY_DELAY_S)

    async def _run_sync_loop(self) -> None:
        # A restart of this loop may have lost a request, so it resyncs.
        self._router_id = None
        while True:
            self._sync_needed.clear()
            sync_request = self._build_sync_request()
            try:
                async with asyncio.timeout(_RPC_TIMEOUT_S):
                    sync_response = _decode_sync_response(
                        await self._router.exchange_message(msgspec.msgpack.encode(sync_request))
                    )
            except Exception:
                sync_response = None
            if sync_response and sync_response.accepted:
                self._apply_sync_response(sync_response)
                await self._sync_needed.wait()
            else:
                self._handle_disconnect()
                await asyncio.sleep(_RETRY_DELAY_S)

    def _build_sync_request(self) -> SyncRequest:
        lease_snapshots = None
        if self._router_id is None:
            lease_snapshots = list(self._lease_snapshots.values())
            self._unsent_requests = {
                lease_id: request for lease_id, (request, _) in self._pending_requests.items()
            }
            self._unsent_settlements = list(self._settlements)
        settlements = self._unsent_settlements[:_MAX_SETTLEMENTS_PER_SYNC]
        del self._unsent_settlements[:_MAX_SETTLEMENTS_PER_SYNC]
        admission_requests: list[AdmissionRequest] = []
        if has_more := bool(self._unsent_settlements):
            # Hold admission requests until the Router has received every settlement.
            self._sync_needed.set()
        else:
            admission_requests, self._unsent_requests = list(self._unsent_requests.values()), {}
        return SyncRequest(
            client_id=self.client_id,
            sequence_number=next(self._sync_numbers),
            router_id=self._router_id,
            snapshot_version=self._snapshot_version,
            admission_requests=admission_requests,
            settlements=settlements,
            lease_snapshots=lease_snapshots,
            has_more=has_more,
            usage_queries={app: department for app, (department, _) in self._usage_queries.items()},
            cache_stats=self._get_cache_stats(),
            lease_updates=self._drain_lease_updates(),
            embedder_status=self._get_embedder_status(),
        )

    def _apply_sync_response(self, sync_response: SyncResponse) -> None:
        self._router_id, self._last_response_at = sync_response.router_id, self._loop.time()
        self.pool_utilization = sync_response.pool_utilization
        self.embedder_status = sync_response.embedder_status
        if sync_response.snapshot:
            self._snapshot_version = sync_response.snapshot.version
            try:
                self._on_snapshot(sync_response.snapshot)
            except Exception as error:
                # For example a newer Router's config in an upgrade. The previous snapshot stays.
                log_exception("snapshot", error)
        while (
            self._settlements
            and self._settlements[0].sequence_number <= sync_response.last_committed_settlement
        ):
            self._settlements.popleft()
        for admission in sync_response.admission_responses:
            lease_id = admission.lease_snapshot.record.id
            if (
                lease_id in self._pending_requests
                and self._pending_requests[lease_id][0].attempt == admission.lease_snapshot.attempt
            ):
                _, future = self._pending_requests.pop(lease_id)
                self._lease_snapshots[lease_id] = admission.lease_snapshot
                self.budget_cache.record_usage(admission.lease_snapshot.record, admission.usage)
                if not future.done():
                    future.set_result(admission)
        for grant in sync_response.lease_grants:
            self._apply_grant(grant)
        self.budget_cache.set_exhausted_budgets(sync_response.exhausted_budgets)
        for app, usage in sync_response.usage.items():
            for usage_future in self._usage_queries.pop(app)[1]:
                if not usage_future.done():
                    usage_future.set_result(usage)

    def _handle_disconnect(self) -> None:
        if self._router_id:
            log_warning("router_lost", holder=self.client_id)
        self._router_id = None
        if self._loop.time() - self._last_response_at >= _ROUTER_OUTAGE_TIMEOUT_S:
            pending_futures: list[asyncio.Future[Any]] = [
                future for _, future in self._pending_requests.values()
            ]
            for _, usage_futures in self._usage_queries.values():
                pending_futures += usage_futures
                usage_futures.clear()
            for future in pending_futures:
                if not future.done():
                    future.set_exception(ServiceUnavailableError(ROUTER_DOWN_MESSAGE))
