"""One replica's health and load, updated from probes and request failures."""

from dataclasses import dataclass

from serve_app.engines.probe import EngineLoad
from serve_app.protocol.internal.routing import Heartbeat, ReplicaEndpoint
from serve_app.router.fleet.state import ReplicaLoad

# The minimum size assumed for a request that bypassed the gateway.
_MIN_EXTERNAL_REQUEST_TOKENS = 1024
UNRESPONSIVE_FAULT = "health checks time out"
_MIN_BACKOFF_S, _MAX_BACKOFF_S = 2, 60


@dataclass(frozen=True, slots=True)
class LoadCheckpoint:
    """The cumulative load released from a replica when a probe started."""

    released_tokens: int
    released_sequences: int


@dataclass(eq=False, slots=True)
class ReplicaHealth:
    pool: str
    replica: ReplicaLoad
    endpoint: ReplicaEndpoint | None = None
    heartbeat: Heartbeat | None = None
    last_heartbeat_at: float = 0
    sequences_at_heartbeat: int = 0
    # Why the replica is ejected, or None if it is not.
    fault: str | None = "not probed yet"
    kv_capacity: int | None = None
    failure_count: int = 0
    suspect_until: float = 0

    def create_checkpoint(self) -> LoadCheckpoint:
        replica = self.replica
        return LoadCheckpoint(
            replica.cumulative_tokens - replica.leased_tokens,
            replica.cumulative_sequences - replica.sequence_count,
        )

    def update_load(self, load: EngineLoad, checkpoint: LoadCheckpoint) -> None:
        """Counts reported load beyond the leases that overlapped the probe as external load."""
        replica = self.replica
        leased_tokens = replica.cumulative_tokens - checkpoint.released_tokens
        leased_sequences = replica.cumulative_sequences - checkpoint.released_sequences
        external_sequences = max(
            0, load.running_requests + load.waiting_requests - leased_sequences
        )
        mean_request_tokens = max(
            _MIN_EXTERNAL_REQUEST_TOKENS,
            replica.cumulative_tokens // (replica.cumulative_sequences or 1),
        )
        replica.external_tokens = max(
            load.kv_used_tokens - leased_tokens, external_sequences * mean_request_tokens
        )
        replica.reported_waiting = load.waiting_requests
        replica.sequences_at_report = leased_sequences
        replica.backlog.update_from_load(load, leased_sequences)
        self.kv_capacity = load.kv_capacity_tokens or self.kv_capacity

    def mark_suspect(self, now: float) -> None:
        """Ranks the replica last, with exponential backoff on repeated failures."""
        if now >= self.suspect_until:
            self.suspect_until = now + min(
                _MAX_BACKOFF_S, _MIN_BACKOFF_S << min(self.failure_count, 8)
            )
            self.failure_count += 1
        self.replica.suspect = True
