"""One request's budget reservation and replica assignment, from admission to settlement."""

from dataclasses import dataclass

from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.routing import AdmissionResponse, LeaseSnapshot
from serve_app.router.fleet.replica_health import ReplicaHealth


@dataclass(eq=False, slots=True)
class Lease:
    client_id: str
    # The usage to charge if the client's session expires.
    record: RequestRecord
    attempt: int = 0
    response: AdmissionResponse | None = None

    reserved_tokens: int = 0
    # The reservation that the last `LeaseUpdate` requested.
    requested_tokens: int = 0
    # Charged earlier, when the client was presumed dead.
    charged_tokens: int = 0
    replica_health: ReplicaHealth | None = None
    assigned_at: float = 0

    # None if it is not queued, or is waiting for budget or for an outage to end.
    queued_pool: str | None = None
    # If set, its fair share is charged even if it leaves the queue without being assigned.
    has_reserved_replica: bool = False
    requested_at: float = 0
    previous_wait_s: float = 0
    # When it stops waiting for the current outage to end.
    outage_deadline: float | None = None

    @property
    def app(self) -> str:
        return self.record.app or ""

    @property
    def department(self) -> str:
        return self.record.department or ""

    def get_wait_time(self, now: float) -> float:
        return self.previous_wait_s + now - self.requested_at

    def assign_replica(
        self, replica_health: ReplicaHealth, load_tokens: int, sequence_count: int, now: float
    ) -> None:
        self.replica_health, self.assigned_at = replica_health, now
        replica_health.replica.add_lease(
            self.record.id, load_tokens, sequence_count, self.record.prompt_tokens
        )

    def release_replica(self) -> None:
        if self.replica_health:
            self.replica_health.replica.remove_lease(self.record.id)
            self.replica_health = None

    def to_snapshot(self) -> LeaseSnapshot:
        if self.replica_health is None:
            return LeaseSnapshot(self.attempt, self.record, self.reserved_tokens)
        replica = self.replica_health.replica
        return LeaseSnapshot(
            self.attempt,
            self.record,
            self.reserved_tokens,
            replica.url,
            *replica.leases[self.record.id],
        )
