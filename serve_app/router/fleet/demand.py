"""Computes each managed pool's demand, which is the metric for Serve's autoscaler."""

from collections.abc import Mapping, Sized

from serve_app.router.fleet.registry import ReplicaRegistry
from serve_app.router.fleet.replica_health import ReplicaHealth
from serve_app.router.scheduling.lease import Lease


class DemandTracker:
    def __init__(self, registry: ReplicaRegistry, queues: Mapping[str, Sized]) -> None:
        # Pools that are scaled to zero and have been requested.
        self.pools_to_start: set[str] = set()
        self._registry = registry
        self._queues = queues
        # Spillover also counts towards the preferred pool, which would otherwise never scale up.
        self.preferred_pool_by_lease: dict[Lease, str] = {}

    def request_scale_up(self, pool_name: str) -> None:
        if (pool := self._registry.pools.get(pool_name)) and pool.waking:
            self.pools_to_start.add(pool_name)

    def compute_replica_demand(self, replica_health: ReplicaHealth) -> float:
        """Returns the replica's requests, plus its share of the pool's queue and spillover."""
        replica = replica_health.replica
        # Requests that started and ended between two heartbeats still count as use.
        was_used = replica_health.sequences_at_heartbeat != replica.cumulative_sequences
        replica_health.sequences_at_heartbeat = replica.cumulative_sequences
        spillover_count = list(self.preferred_pool_by_lease.values()).count(replica_health.pool)
        unserved_count = len(self._queues[replica_health.pool]) + spillover_count
        healthy_count = sum(
            peer.healthy for peer in self._registry.pools[replica_health.pool].replicas.values()
        )
        # One embeddings request can have thousands of inputs, and still uses only one replica.
        is_generative = self._registry.pool_configs[replica_health.pool].task == "generate"
        request_count = replica.sequence_count if is_generative else len(replica.leases)
        return max(request_count, was_used) + (
            unserved_count / healthy_count if replica.healthy else 0
        )
