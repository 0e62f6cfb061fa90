"""Messages between the Router and the other deployments. They never contain prompt text."""

from enum import StrEnum, auto
from typing import Literal

from msgspec import Struct, field

from serve_app.common.cache import CacheStats
from serve_app.config.pools import BackendName, PoolTask
from serve_app.protocol.internal.budgets import (
    BudgetUsage,
    ExhaustedBudget,
    LeaseGrant,
    LeaseUpdate,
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
from serve_app.protocol.internal.requirements import RequestRequirements

AdmissionOutcome = (
    Assigned
    | ShrinkRequired
    | ContextOverflow
    | RecountRequired
    | NoHealthyReplica
    | QueueRejected
    | BudgetRejected
)
# "lost": the connection broke or timed out. "error": the engine returned a server error.
FailureKind = Literal["unreachable", "lost", "error"]


class LeaderState(StrEnum):
    """A Router's states, in order. The ledger's first leader skips `RECOVERING`."""

    # Has not acquired the ledger's epoch.
    STANDBY = auto()
    # Has the epoch. Admissions wait until the previous leader is fenced and clients have resynced.
    RECOVERING = auto()
    ACTIVE = auto()
    # Another Router has a newer epoch.
    FENCED = auto()

    @property
    def is_leader(self) -> bool:
        return self in (LeaderState.RECOVERING, LeaderState.ACTIVE)


class ReplicaEndpoint(Struct, frozen=True):
    url: str = field(name="url")
    served_model: str = field(name="served_model")
    window: int = field(name="window")
    backend: BackendName = field(name="backend", default="vllm")
    key: str | None = field(name="key", default=None)


class Heartbeat(Struct, frozen=True):
    pool: str = field(name="pool")
    endpoint: ReplicaEndpoint = field(name="endpoint")
    tokenizer: str = field(name="tokenizer")
    draining: bool = field(name="draining", default=False)
    task: PoolTask = field(name="task", default="generate")
    # The hub name or directory of the weights.
    model: str | None = field(name="model", default=None)


class ReplicaFailure(Struct, frozen=True):
    pool: str = field(name="pool")
    replica: str = field(name="replica")
    kind: FailureKind = field(name="kind")


class AdmissionRequest(Struct, frozen=True):
    """A lease sends another attempt after shrinking, and after each replica failure."""

    attempt: int = field(name="attempt")
    record: RequestRecord = field(name="record")
    requirements: RequestRequirements = field(name="requirements")
    # Whether to wait up to `timeouts.outage`. False if the request has a fallback.
    wait_during_outage: bool = field(name="wait_during_outage", default=True)
    failure: ReplicaFailure | None = field(name="failure", default=None)
    # Whether it has another pool tier to try instead of waiting for a scale from zero.
    has_alternative: bool = field(name="has_alternative", default=False)


class LeaseSnapshot(Struct, frozen=True):
    """A lease's reservations. The client keeps this to restore the lease on a new Router."""

    attempt: int = field(name="attempt")
    record: RequestRecord = field(name="record")
    reserved_tokens: int = field(name="reserved_tokens")
    replica: str | None = field(name="replica", default=None)
    load_tokens: int = field(name="load_tokens", default=0)
    sequence_count: int = field(name="sequence_count", default=0)


class AdmissionResponse(Struct, frozen=True):
    outcome: AdmissionOutcome = field(name="outcome")
    lease_snapshot: LeaseSnapshot = field(name="lease_snapshot")
    usage: BudgetUsage = field(name="usage")
    endpoint: ReplicaEndpoint | None = field(name="endpoint", default=None)


class Settlement(Struct, frozen=True):
    sequence_number: int = field(name="sequence_number")
    record: RequestRecord = field(name="record")
    failure: ReplicaFailure | None = field(name="failure", default=None)
    # The engine's prompt token count minus ours, if both are known and ours should be exact.
    token_drift: int | None = field(name="token_drift", default=None)


class PoolInfo(Struct, frozen=True):
    window: int | None = field(name="window")
    tokenizer: str | None = field(name="tokenizer")
    backend: BackendName = field(name="backend")
    healthy_count: int = field(name="healthy_count")
    # Replicas whose health checks time out, so requests in flight on them should not wait.
    unresponsive_urls: list[str] = field(name="unresponsive_urls", default_factory=list)
    waking: bool = field(name="waking", default=False)
    # The pool was added to a running gateway, and has not had a healthy replica yet.
    joining: bool = field(name="joining", default=False)
    scales_to_zero: bool = field(name="scales_to_zero", default=False)
    # A managed engine's `model`, or an external pool's `served_model`. None if it is unknown.
    model: str | None = field(name="model", default=None)


class RouterSnapshot(Struct, frozen=True):
    version: int = field(name="version")
    config: str = field(name="config")
    pools: dict[str, PoolInfo] = field(name="pools")
    # Why the newest config was rejected, if it was.
    config_problems: list[str] = field(name="config_problems", default_factory=list)
    # The share of users that each of the config's rollouts reaches.
    shares: dict[str, float] = field(name="shares", default_factory=dict)


class SyncRequest(Struct, frozen=True):
    """One client's batch of messages, shared by its concurrent requests."""

    client_id: str = field(name="client_id")
    sequence_number: int = field(name="sequence_number")
    router_id: str | None = field(name="router_id")
    snapshot_version: int = field(name="snapshot_version")
    admission_requests: list[AdmissionRequest] = field(
        name="admission_requests", default_factory=list
    )
    settlements: list[Settlement] = field(name="settlements", default_factory=list)
    # Set on a resync: all of the client's open leases.
    lease_snapshots: list[LeaseSnapshot] | None = field(name="lease_snapshots", default=None)
    # Whether more settlements follow immediately. Admission requests come after the last.
    has_more: bool = field(name="has_more", default=False)
    # Maps app to department.
    usage_queries: dict[str, str] = field(name="usage_queries", default_factory=dict)
    # Cumulative since the client started.
    cache_stats: dict[str, CacheStats] = field(name="cache_stats", default_factory=dict)
    lease_updates: list[LeaseUpdate] = field(name="lease_updates", default_factory=list)
    embedder_status: EmbedderStatus = field(name="embedder_status", default="disabled")

    @property
    def has_work(self) -> bool:
        return bool(
            self.admission_requests
            or self.settlements
            or self.lease_snapshots
            or self.usage_queries
        )


class SyncResponse(Struct, frozen=True):
    router_id: str = field(name="router_id")
    # False if the request was not applied, in which case the client must resync.
    accepted: bool = field(name="accepted", default=True)
    snapshot: RouterSnapshot | None = field(name="snapshot", default=None)
    admission_responses: list[AdmissionResponse] = field(
        name="admission_responses", default_factory=list
    )
    # The client may discard settlements up to this sequence number.
    last_committed_settlement: int = field(name="last_committed_settlement", default=0)
    usage: dict[str, BudgetUsage] = field(name="usage", default_factory=dict)
    # For each pool that a routing rule's load condition refers to.
    pool_utilization: dict[str, float] = field(name="pool_utilization", default_factory=dict)
    lease_grants: list[LeaseGrant] = field(name="lease_grants", default_factory=list)
    # Every app that has no budget left.
    exhausted_budgets: dict[str, ExhaustedBudget] = field(
        name="exhausted_budgets", default_factory=dict
    )
    # The worst status among all clients.
    embedder_status: EmbedderStatus = field(name="embedder_status", default="disabled")
