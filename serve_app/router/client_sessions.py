"""The Router's side of the sync protocol: one session for each client (`RouterClient`)."""

import asyncio
import contextlib
import uuid
from collections import defaultdict
from dataclasses import dataclass, field

from serve_app.common.cache import CacheStats
from serve_app.common.logging import log_warning
from serve_app.protocol.internal.embedding import EmbedderStatus, get_worst_status
from serve_app.protocol.internal.routing import (
    AdmissionResponse,
    RouterSnapshot,
    SyncRequest,
    SyncResponse,
)
from serve_app.router.metrics.counters import MetricCounters
from serve_app.router.scheduling.lease_manager import LeaseManager
from serve_app.storage.ledger_entries import LedgerChanges
from serve_app.storage.ledger_writer import LedgerWriter

_LONG_POLL_TIMEOUT_S = 1
# In ticks, not seconds, so that a stall of the Router's own event loop expires no client.
_CLIENT_TIMEOUT_TICKS = 50


@dataclass(slots=True)
class ClientSession:
    last_sequence_number: int = 0
    idle_ticks: int = 0
    # The version of the last snapshot sent to the client.
    snapshot_version: int = 0
    # The apps last reported to the client as having no budget left.
    exhausted_apps: frozenset[str] = frozenset()
    # The leases claimed during a resync. None once the resync is complete.
    claimed_lease_ids: set[str] | None = field(default_factory=set)
    pending_responses: list[AdmissionResponse] = field(default_factory=list)
    # The client's last report.
    cache_stats: dict[str, CacheStats] = field(default_factory=dict)
    embedder_status: EmbedderStatus = "disabled"
    update_event: asyncio.Event = field(default_factory=asyncio.Event)

    def enqueue_response(self, response: AdmissionResponse) -> None:
        self.pending_responses.append(response)
        if len(self.pending_responses) == 1:
            # Deferred: most responses go out in the current `SyncResponse`, and need no wake-up.
            asyncio.get_running_loop().call_soon(self._notify_if_pending)

    async def wait_for_update(self) -> None:
        """Long poll. It times out because the sync that follows is the client's heartbeat."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LONG_POLL_TIMEOUT_S):
                await self.update_event.wait()
        self.update_event.clear()

    def _notify_if_pending(self) -> None:
        if self.pending_responses:
            self.update_event.set()


class ClientSessionManager:
    def __init__(
        self, lease_manager: LeaseManager, writer: LedgerWriter, counters: MetricCounters
    ) -> None:
        # A client resyncs when this changes.
        self.router_id = uuid.uuid4().hex
        self.sessions: defaultdict[str, ClientSession] = defaultdict(ClientSession)
        self._lease_manager, self._writer, self._counters = lease_manager, writer, counters

    def has_unsynced_clients(self) -> bool:
        return any(session.claimed_lease_ids is not None for session in self.sessions.values())

    def handle_sync_request(self, request: SyncRequest, snapshot: RouterSnapshot) -> SyncResponse:
        """Applies `request`. The response includes `snapshot` unless the client has it already."""
        client_id, lease_manager = request.client_id, self._lease_manager
        is_known_client = request.router_id == self.router_id and client_id in self.sessions
        # An unknown client must resync, and a call that timed out can arrive after its retry.
        if (not is_known_client and request.lease_snapshots is None) or (
            request.sequence_number <= (session := self.sessions[client_id]).last_sequence_number
        ):
            return SyncResponse(self.router_id, accepted=False)
        session.last_sequence_number, session.idle_ticks = request.sequence_number, 0
        if request.cache_stats:
            self._counters.add_cache_lookups(session.cache_stats, request.cache_stats)
            session.cache_stats = request.cache_stats
        session.embedder_status = request.embedder_status
        self._update_leases(session, request)

        responses, session.pending_responses = session.pending_responses, []
        session.snapshot_version = snapshot.version
        exhausted_budgets = lease_manager.exhaustion_detector.exhausted_budgets
        session.exhausted_apps = frozenset(exhausted_budgets)
        lease_grants = lease_manager.drain_grants(client_id)
        self._notify_clients()
        has_snapshot = is_known_client and request.snapshot_version == snapshot.version
        return SyncResponse(
            self.router_id,
            snapshot=None if has_snapshot else snapshot,
            admission_responses=responses,
            last_committed_settlement=self._writer.committed_settlements.get(client_id, 0),
            usage={
                app: lease_manager.budget_tracker.get_usage(app, department)
                for app, department in request.usage_queries.items()
            },
            pool_utilization=lease_manager.scheduler.get_pool_utilization(),
            lease_grants=lease_grants,
            exhausted_budgets=exhausted_budgets,
            embedder_status=get_worst_status(
                client.embedder_status for client in self.sessions.values()
            ),
        )

    def restore_sessions(self, state: LedgerChanges) -> None:
        """Opens a session for each of the previous Router's clients, so that recovery awaits it."""
        live_clients = state.last_settlements.keys() - state.dead_clients
        lease_owners = {lease.client_id for lease in self._lease_manager.leases.values()}
        for client_id in live_clients | lease_owners | {*self.sessions}:
            self.sessions.setdefault(client_id, ClientSession())
            self._lease_manager.register_client(client_id)

    def process_timers(self) -> None:
        """Call once per tick."""
        self._expire_idle_sessions()
        self._lease_manager.exhaustion_detector.update_apps(self._lease_manager.scheduler.config)
        self._notify_clients()

    def _notify_clients(self) -> None:
        """Wakes the clients that are due a grant, or a new set of exhausted apps."""
        exhausted_apps = self._lease_manager.exhaustion_detector.exhausted_budgets.keys()
        for client_id, session in self.sessions.items():
            has_grants = self._lease_manager.pending_grants.get(client_id)
            if has_grants or exhausted_apps != session.exhausted_apps:
                session.update_event.set()

    def _expire_idle_sessions(self) -> None:
        for client_id, session in list(self.sessions.items()):
            session.idle_ticks += 1
            if session.idle_ticks > _CLIENT_TIMEOUT_TICKS:
                log_warning("holder_gone", holder=client_id)
                self._lease_manager.abandon_leases(client_id)
                del self.sessions[client_id]

    def _update_leases(self, session: ClientSession, request: SyncRequest) -> None:
        client_id, lease_manager = request.client_id, self._lease_manager
        if request.lease_snapshots is not None:
            session.claimed_lease_ids = {lease.record.id for lease in request.lease_snapshots}
            lease_manager.register_client(client_id)
            for lease_snapshot in request.lease_snapshots:
                lease_manager.restore_lease(client_id, lease_snapshot)
        for settlement in request.settlements:
            lease_manager.settle_lease(client_id, settlement)
        if session.claimed_lease_ids is not None and not request.has_more:
            requested_ids = {admission.record.id for admission in request.admission_requests}
            lease_manager.drop_unclaimed_leases(
                client_id, session.claimed_lease_ids | requested_ids
            )
            session.claimed_lease_ids = None
        for update in request.lease_updates:
            lease_manager.update_lease(update)
        lease_manager.grow_reservations()
        for admission_request in request.admission_requests:
            lease_manager.request_admission(client_id, admission_request)
        lease_manager.scheduler.schedule_requests()
