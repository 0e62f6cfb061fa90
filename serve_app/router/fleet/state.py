"""Pools and replicas as plain values, for routing to read."""

import math
from dataclasses import dataclass, field

from serve_app.router.fleet.prefill_backlog import PrefillBacklog

_MAX_TRACKED_PREFIXES = 4096


@dataclass(slots=True)
class ReplicaLoad:
    url: str
    healthy: bool = False
    # Passes health checks but recently failed a request, so routing ranks it last.
    suspect: bool = False
    capacity: int | None = None
    # Load from requests that bypassed the gateway.
    external_tokens: int = 0
    # The engine's queue depth and our leased sequence count, at the last probe.
    reported_waiting: int = 0
    sequences_at_report: int = 0

    leased_tokens: int = 0
    sequence_count: int = 0
    # Monotonic totals, from which a probe derives the load assigned while it ran.
    cumulative_tokens: int = 0
    cumulative_sequences: int = 0
    leases: dict[str, tuple[int, int]] = field(default_factory=dict)
    backlog: PrefillBacklog = field(default_factory=PrefillBacklog)
    prefixes: dict[int, None] = field(default_factory=dict)

    @property
    def load(self) -> int:
        return self.leased_tokens + self.external_tokens

    @property
    def engine_queue_depth(self) -> int:
        finished_count = max(0, self.sequences_at_report - self.sequence_count)
        return max(0, self.reported_waiting - finished_count)

    def has_capacity(self, tokens: int) -> bool:
        if self.capacity is None or self.load + tokens <= self.capacity:
            return True
        # A nearly idle replica accepts any size, or a request above `capacity` would starve.
        return not self.leased_tokens and 2 * self.external_tokens < self.capacity

    def add_lease(
        self, lease_id: str, tokens: int, sequence_count: int, prompt_tokens: int = 0
    ) -> None:
        self.remove_lease(lease_id)
        self.backlog.add_prompt(lease_id, prompt_tokens)
        self.leases[lease_id] = (tokens, sequence_count)
        self.leased_tokens += tokens
        self.sequence_count += sequence_count
        self.cumulative_tokens += tokens
        self.cumulative_sequences += sequence_count

    def remove_lease(self, lease_id: str) -> None:
        tokens, sequence_count = self.leases.pop(lease_id, (0, 0))
        self.backlog.remove_prompt(lease_id)
        self.leased_tokens -= tokens
        self.sequence_count -= sequence_count

    def record_prefix(self, prefix_hash: int) -> None:
        self.prefixes.pop(prefix_hash, None)
        self.prefixes[prefix_hash] = None
        if len(self.prefixes) > _MAX_TRACKED_PREFIXES:
            del self.prefixes[next(iter(self.prefixes))]


@dataclass(slots=True)
class PoolState:
    name: str
    # The context window. None until an engine or the config provides it.
    window: int | None = None
    replicas: dict[str, ReplicaLoad] = field(default_factory=dict)
    # False while the engines' reported usage disagrees with our count.
    exact: bool = True
    # Has no replica, and scales from zero when a request waits for it.
    waking: bool = False
    # EWMA of the time from assignment to settlement.
    mean_duration_s: float = 0

    def get_utilization(self) -> float:
        """Mean load over capacity. Without `capacity`, a replica is 1 if it has a queue, else 0."""
        utilizations = [
            1
            if replica.engine_queue_depth
            else min(1, replica.load / (replica.capacity or math.inf))
            for replica in self.replicas.values()
            if replica.healthy
        ]
        return sum(utilizations) / len(utilizations) if utilizations else 1

    def estimate_wait(self, tokens: int) -> float:
        """Estimates the seconds to complete `tokens` of the pool's load, by Little's law."""
        in_flight_tokens = sum(
            replica.load for replica in self.replicas.values() if replica.healthy
        )
        return self.mean_duration_s * tokens / in_flight_tokens if in_flight_tokens else 0
