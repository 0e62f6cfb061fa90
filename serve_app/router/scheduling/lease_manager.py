"""Owns all open leases, from the first admission request to settlement or abandonment."""

from collections.abc import Callable, Collection

from cachetools import TTLCache
from msgspec.structs import replace

from serve_app.config.gateway import GatewayConfig
from serve_app.protocol.internal.budgets import LeaseGrant, LeaseUpdate
from serve_app.protocol.internal.decisions import BudgetRejected
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.routing import (
    AdmissionOutcome,
    AdmissionRequest,
    AdmissionResponse,
    Heartbeat,
    LeaseSnapshot,
    Settlement,
)
from serve_app.router.budgets.exhaustion import ExhaustionDetector
from serve_app.router.budgets.limiter import BudgetLimiter
from serve_app.router.budgets.tracker import BudgetTracker
from serve_app.router.fleet.registry import ReplicaRegistry
from serve_app.router.fleet.replica_health import ReplicaHealth
from serve_app.router.fleet.state import ReplicaLoad
from serve_app.router.scheduling.lease import Lease
from serve_app.router.scheduling.scheduler import Scheduler
from serve_app.storage.ledger_entries import CLIENT_RETENTION, LedgerChanges, LedgerEntry


class LeaseManager:
    def __init__(
        self,
        config: GatewayConfig,
        clock: Callable[[], float],
        wall_clock: Callable[[], float],
        deliver_response: Callable[[str, AdmissionResponse], None],
        on_lease_closed: Callable[[RequestRecord, int | None], None] = lambda *_: None,
    ) -> None:
        """`clock` times waits, and `wall_clock` times budgets.

        `on_lease_closed` receives each billable record, and its token drift if known.
        """
        self.leases: dict[str, Lease] = {}
        self.last_settlements: dict[str, int] = {}
        self.registry = ReplicaRegistry(clock)
        self.budget_tracker = BudgetTracker(config, wall_clock)
        self._budget_limiter = BudgetLimiter(self.budget_tracker)
        self.exhaustion_detector = ExhaustionDetector(self.budget_tracker)
        self.scheduler = Scheduler(
            config, self.registry, self._budget_limiter, clock, self._send_response
        )
        self._clock = clock
        self._deliver_response, self._on_lease_closed = deliver_response, on_lease_closed
        self._changes = LedgerChanges()
        # The leases that are due a `LeaseGrant`, by client ID.
        self.pending_grants: dict[str, set[Lease]] = {}
        # Tokens already charged, by lease ID, so that a client that returns is not charged twice.
        self._abandoned_charges: TTLCache[str, int] = TTLCache(
            10**6, CLIENT_RETENTION.total_seconds(), clock
        )
        self.apply_config(config)

    def apply_config(self, config: GatewayConfig) -> None:
        self.scheduler.config = config
        self.budget_tracker.apply_config(config)
        self.exhaustion_detector.update_apps(config)
        self.registry.configure_pools(config.pools_by_name)

    def restore_state(self, state: LedgerChanges) -> None:
        """Loads the state that the previous Router committed."""
        self.budget_tracker.load_spend(state.window_spend, state.month_spend)
        self.last_settlements = state.last_settlements
        # Discard clients registered before the takeover: their settlement numbers were unknown.
        self._changes = LedgerChanges()
        for entry in state.entries.values():
            self._abandoned_charges[entry.record.id] = entry.charged_tokens
            if entry.state == "open":
                self._budget_limiter.set_reservation(
                    self._get_or_create_lease(entry.client_id, entry.record), entry.reserved_tokens
                )

    def request_admission(self, client_id: str, request: AdmissionRequest) -> None:
        lease = self._get_or_create_lease(client_id, request.record)
        if request.attempt <= lease.attempt:
            if lease.response:
                self._deliver_response(client_id, lease.response)
            return
        self._release_resources(lease)
        was_assigned = lease.record.prompt_tokens > 0
        lease.record, lease.attempt, lease.response = request.record, request.attempt, None
        if was_assigned:
            if not request.failure:
                # It needs more for its images. Waiters that kept their reservations would deadlock.
                self._budget_limiter.set_reservation(lease, lease.record.summary_tokens)
            # The prompt is not charged until another replica is assigned.
            self._record_open_entry(lease)
        if request.failure:
            self.registry.record_failure(request.failure)
        self.scheduler.add_request(lease, request)

    def restore_lease(self, client_id: str, lease_snapshot: LeaseSnapshot) -> None:
        """Recreates a lease that a previous Router granted, from its client's snapshot."""
        lease = self._get_or_create_lease(client_id, lease_snapshot.record)
        if lease_snapshot.attempt <= lease.attempt:
            return
        self._release_resources(lease)
        lease.record, lease.attempt = lease_snapshot.record, lease_snapshot.attempt
        self._budget_limiter.set_reservation(lease, lease_snapshot.reserved_tokens)
        if lease_snapshot.replica:
            pool = lease_snapshot.record.pool or ""
            # Track the lease even if its pool is no longer configured, so the replica can drain.
            replica_health = self.registry.get_or_create_replica(
                pool, lease_snapshot.replica
            ) or ReplicaHealth(pool, ReplicaLoad(lease_snapshot.replica))
            lease.assign_replica(
                replica_health,
                lease_snapshot.load_tokens,
                lease_snapshot.sequence_count,
                self._clock(),
            )
        self._record_open_entry(lease)

    def update_lease(self, update: LeaseUpdate) -> None:
        """Records an assigned lease's usage. Call `grow_reservations` after a batch of updates."""
        lease = self.leases.get(update.lease_id)
        if lease is None or lease.attempt != update.attempt:
            return
        lease.record = replace(
            lease.record, prompt_tokens=update.prompt_tokens, output_tokens=update.output_tokens
        )
        self._budget_limiter.request_resize(lease, update.requested_tokens)
        self.pending_grants.setdefault(lease.client_id, set()).add(lease)

    def grow_reservations(self) -> None:
        """Call before admitting, so that released budget goes to running responses first."""
        # A paused Router may not know the usage of every lease yet.
        for lease in () if self.scheduler.paused else self._budget_limiter.grow_reservations():
            self.pending_grants.setdefault(lease.client_id, set()).add(lease)
            self._record_open_entry(lease)

    def drain_grants(self, client_id: str) -> list[LeaseGrant]:
        return [
            LeaseGrant(
                lease_id=lease.record.id,
                attempt=lease.attempt,
                requested_tokens=lease.requested_tokens,
                reserved_tokens=lease.reserved_tokens,
                usage=self.budget_tracker.get_usage(lease.app, lease.department),
            )
            for lease in self.pending_grants.pop(client_id, ())
        ]

    def settle_lease(self, client_id: str, settlement: Settlement) -> bool:
        """Returns False if `settlement` is a duplicate."""
        if settlement.sequence_number <= self.last_settlements.get(client_id, 0):
            return False
        self.last_settlements[client_id] = settlement.sequence_number
        self._changes.last_settlements[client_id] = settlement.sequence_number
        if settlement.failure:
            self.registry.record_failure(settlement.failure)
        lease = self._get_or_create_lease(client_id, settlement.record)
        if lease.replica_health and settlement.record.status == 200:
            self.registry.record_success(
                lease.replica_health, self._clock() - lease.assigned_at, settlement.token_drift
            )
        record, prepaid_tokens = settlement.record, lease.charged_tokens
        self._record_entry(
            LedgerEntry(client_id, "settled", record, self._close_lease(lease, record))
        )
        if record.is_billable:
            # `prepaid_tokens` were reported when the lease was abandoned.
            prepaid_output_tokens = max(0, prepaid_tokens - record.prompt_tokens)
            unreported_record = replace(
                record,
                prompt_tokens=max(0, record.prompt_tokens - prepaid_tokens),
                output_tokens=max(0, record.output_tokens - prepaid_output_tokens),
            )
            self._on_lease_closed(unreported_record, settlement.token_drift)
        return True

    def register_client(self, client_id: str) -> None:
        """Records in the ledger that `client_id` is alive."""
        self._changes.last_settlements[client_id] = self.last_settlements.get(client_id, 0)
        self._changes.dead_clients.discard(client_id)

    def drop_unclaimed_leases(self, client_id: str, claimed_lease_ids: Collection[str]) -> None:
        """Closes, without charge, the leases that a fully resynced client did not claim."""
        for lease in self._get_client_leases(client_id):
            if lease.record.id not in claimed_lease_ids:
                record = replace(lease.record, prompt_tokens=0, output_tokens=0, summary_tokens=0)
                self._close_lease(lease, record)

    def abandon_leases(self, client_id: str) -> None:
        """Closes a dead client's leases. Those assigned to a replica pay their reported usage."""
        self.register_client(client_id)
        self._changes.dead_clients.add(client_id)
        for lease in self._get_client_leases(client_id):
            record = replace(lease.record, status=500, error="ingress_lost")
            charged_tokens = self._abandoned_charges[record.id] = self._close_lease(lease, record)
            self._record_entry(LedgerEntry(client_id, "abandoned", record, charged_tokens))
            if record.is_billable and not lease.charged_tokens:
                self._on_lease_closed(record, None)
        self.pending_grants.pop(client_id, None)

    def handle_heartbeat(self, heartbeat: Heartbeat) -> float:
        """Records `heartbeat`, and returns the replica's demand in requests, for autoscaling."""
        replica_health = self.registry.record_heartbeat(heartbeat)
        if not heartbeat.draining:
            return (
                self.scheduler.demand.compute_replica_demand(replica_health)
                if replica_health
                else 0
            )
        # Count leases: the pool may have been removed from the config while streams are open.
        leased_urls = [
            lease.replica_health.replica.url
            for lease in self.leases.values()
            if lease.replica_health
        ]
        # During the startup grace, leases may not be restored yet, so a drain must not finish.
        return max(leased_urls.count(heartbeat.endpoint.url), self.registry.is_in_startup_grace)

    def process_timers(self) -> None:
        self.registry.process_timers()
        self.grow_reservations()
        self.scheduler.process_timers()

    def drain_changes(self) -> LedgerChanges:
        changes, self._changes = self._changes, LedgerChanges()
        changes.window_spend, changes.month_spend = self.budget_tracker.drain_changes()
        return changes

    def _get_client_leases(self, client_id: str) -> list[Lease]:
        return [lease for lease in self.leases.values() if lease.client_id == client_id]

    def _get_or_create_lease(self, client_id: str, record: RequestRecord) -> Lease:
        if record.id not in self.leases:
            charged_tokens = self._abandoned_charges.pop(record.id, 0)
            self.leases[record.id] = Lease(client_id, record, charged_tokens=charged_tokens)
        return self.leases[record.id]

    def _close_lease(self, lease: Lease, record: RequestRecord) -> int:
        del self.leases[record.id]
        self._release_resources(lease)
        self._budget_limiter.set_reservation(lease, 0)
        charged_tokens = max(lease.charged_tokens, record.total_tokens) if record.is_billable else 0
        self.budget_tracker.charge_tokens(
            lease.app, lease.department, charged_tokens - lease.charged_tokens
        )
        return charged_tokens

    def _release_resources(self, lease: Lease) -> None:
        self.scheduler.remove_request(lease)
        self.scheduler.demand.preferred_pool_by_lease.pop(lease, None)
        self._budget_limiter.cancel_resize(lease)
        self.pending_grants.get(lease.client_id, set()).discard(lease)
        lease.release_replica()

    def _record_entry(self, entry: LedgerEntry) -> None:
        if entry.record.is_billable:
            self._changes.entries[entry.record.id] = entry

    def _record_open_entry(self, lease: Lease) -> None:
        self._record_entry(
            LedgerEntry(
                lease.client_id, "open", lease.record, lease.charged_tokens, lease.reserved_tokens
            )
        )

    def _send_response(self, lease: Lease, outcome: AdmissionOutcome) -> None:
        usage = self.budget_tracker.get_usage(lease.app, lease.department)
        if isinstance(outcome, BudgetRejected):
            self.exhaustion_detector.record_rejection(
                lease.app, lease.department, outcome.shortfall
            )
        endpoint = lease.replica_health.endpoint if lease.replica_health else None
        lease.response = AdmissionResponse(outcome, lease.to_snapshot(), usage, endpoint)
        if lease.reserved_tokens:
            self._record_open_entry(lease)
        self._deliver_response(lease.client_id, lease.response)
