"""Applies routing decisions: assigns leases to replicas, and queues those that must wait."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from itertools import islice

from msgspec.structs import replace

from serve_app.common.fair_queue import FairQueue
from serve_app.config.gateway import GatewayConfig
from serve_app.protocol.internal.decisions import (
    Assigned,
    NoHealthyReplica,
    Queued,
    QueueRejected,
    RoutingDecision,
    ShrinkRequired,
)
from serve_app.protocol.internal.routing import AdmissionOutcome, AdmissionRequest
from serve_app.router.budgets.limiter import BudgetLimiter
from serve_app.router.fleet.demand import DemandTracker
from serve_app.router.fleet.registry import ReplicaRegistry
from serve_app.router.scheduling.lease import Lease
from serve_app.router.scheduling.routing import RoutingContext, route_request

# How many apps' queue heads one pass examines, so those behind a blocked one can spill over.
_MAX_LOOKAHEAD_APPS = 16
_PROBE_WAIT_S = 1


class Scheduler:
    def __init__(
        self,
        config: GatewayConfig,
        registry: ReplicaRegistry,
        budget_limiter: BudgetLimiter,
        clock: Callable[[], float],
        send_response: Callable[[Lease, AdmissionOutcome], None],
    ) -> None:
        self.config = config
        self.queues: defaultdict[str, FairQueue[Lease]] = defaultdict(FairQueue)
        self.rng = random.Random()
        self.demand = DemandTracker(registry, self.queues)
        self._registry = registry
        self._budget_limiter = budget_limiter
        self._clock = clock
        # While set, admission requests are stored but not routed.
        self.paused = False
        self._send_response = send_response
        self._pending_requests: dict[Lease, AdmissionRequest] = {}
        self._pending_count_by_app: Counter[str] = Counter()

    def add_request(self, lease: Lease, request: AdmissionRequest) -> None:
        lease.requested_at, lease.outage_deadline = self._clock(), None
        self._pending_requests[lease] = request
        self._pending_count_by_app[lease.app] += 1
        if self.paused:
            return
        self._apply_decision(lease, self._route_lease(lease, self._get_backlogged_pools()))
        max_queued = self.config.max_queued_per_app
        if self._pending_count_by_app[lease.app] > max_queued and lease in self._pending_requests:
            self._finish_request(
                lease,
                QueueRejected(reasons=[f"this app already has {max_queued} requests waiting"]),
            )

    def remove_request(self, lease: Lease) -> None:
        if self._pending_requests.pop(lease, None):
            self._pending_count_by_app[lease.app] -= 1
            self._dequeue_lease(lease, served=False)
            self._budget_limiter.remove_waiter(lease)
            lease.previous_wait_s = lease.get_wait_time(self._clock())

    def schedule_requests(self) -> None:
        """Assigns queued requests to free capacity."""
        reserved_targets: set[str] = set()
        # Largest window first: its waiters have no alternative, unlike those that spill into it.
        for pool_name in sorted(
            self._get_backlogged_pools(), key=self._get_context_window, reverse=True
        ):
            skipped_leases: set[Lease] = set()
            while self._schedule_next_request(pool_name, reserved_targets, skipped_leases):
                pass
            # Prevent requests from smaller pools from spilling into a pool that has a queue.
            if self.queues[pool_name]:
                reserved_targets.add(pool_name)

    def process_timers(self) -> None:
        """Expires timed-out requests, and reroutes those whose decision depends on time."""
        if self.paused:
            return
        now, timeouts = self._clock(), self.config.timeouts
        for lease, request in list(self._pending_requests.items()):
            waited_s = lease.get_wait_time(now)
            downgrade_after_s = request.requirements.downgrade_after
            if self._budget_limiter.is_blocked_in_queue(lease) and waited_s < timeouts.throttle:
                continue
            if lease.queued_pool is None or (downgrade_after_s and waited_s >= downgrade_after_s):
                self._apply_decision(lease, self._route_lease(lease, self._get_backlogged_pools()))
            if lease.queued_pool and self._has_queue_timed_out(lease.queued_pool, waited_s):
                self._finish_request(
                    lease,
                    QueueRejected(reasons=[f"no replica had capacity within {waited_s:.0f}s"]),
                )
        self.schedule_requests()

    def get_pool_utilization(self) -> dict[str, float]:
        return {
            pool_name: 1
            if self.queues[pool_name]
            else self._registry.pools[pool_name].get_utilization()
            for pool_name in self.config.load_condition_pools
        }

    def _has_queue_timed_out(self, pool_name: str, waited_s: float) -> bool:
        timeouts = self.config.timeouts
        if self._is_scaling_from_zero(pool_name):
            return waited_s >= timeouts.wake
        uptime_s = self._clock() - self._registry.available_since.get(pool_name, -math.inf)
        return min(waited_s, uptime_s) >= timeouts.queue

    def _schedule_next_request(
        self, pool_name: str, reserved_targets: set[str], skipped_leases: set[Lease]
    ) -> bool:
        for lease in list(islice(self.queues[pool_name].iter_heads(), _MAX_LOOKAHEAD_APPS)):
            if lease in skipped_leases:
                continue
            decision = self._route_lease(lease, reserved_targets)
            self._apply_decision(lease, decision)
            if lease.queued_pool != pool_name:
                return True
            skipped_leases.add(lease)
            # Reserve the replica, or smaller requests would take freed capacity and starve it.
            if isinstance(decision, Queued) and decision.replica:
                reserved_targets.add(decision.replica)
                lease.has_reserved_replica = True
        return False

    def _route_lease(self, lease: Lease, reserved_targets: Collection[str]) -> RoutingDecision:
        requirements = self._pending_requests[lease].requirements
        # Ignore pools that were removed from the config after the prompt was counted.
        candidates = [
            candidate
            for candidate in requirements.candidates
            if candidate.pool in self._registry.pools
        ]
        if 0 < len(candidates) < len(requirements.candidates):
            requirements = replace(requirements, candidates=candidates)
        tokens_ahead = 0
        if requirements.downgrade_after and lease.queued_pool is None:
            tokens_ahead = sum(
                self.queues[candidate.pool].get_queued_tokens(lease.department, lease.app)
                for candidate in requirements.candidates
            )
        context = RoutingContext(
            lease.get_wait_time(self._clock()),
            tokens_ahead,
            reserved_targets,
            self.rng.getrandbits(30),
        )
        return route_request(requirements, self._registry.pools, context)

    def _apply_decision(self, lease: Lease, decision: RoutingDecision) -> None:
        request, now = self._pending_requests[lease], self._clock()
        requirements = request.requirements
        if isinstance(decision, ShrinkRequired) and requirements.summary_tokens:
            decision = self._budget_limiter.add_summary_budget(lease, requirements, decision)
        if isinstance(decision, (Assigned, Queued, ShrinkRequired)):
            reserve_result = self._budget_limiter.try_reserve_tokens(
                lease, requirements, decision, self.config, lease.get_wait_time(now)
            )
            if reserve_result is not True:
                self._dequeue_lease(lease, served=False)
                if reserve_result:
                    self._finish_request(lease, reserve_result)
                return
            if not requirements.preview:
                self.demand.request_scale_up(decision.preferred_pool or decision.pool)
        if isinstance(decision, Queued):
            lease.outage_deadline = None
            if request.has_alternative and self._is_scaling_from_zero(decision.pool):
                self._finish_request(
                    lease, QueueRejected(reasons=[f"{decision.pool} is scaling from zero"])
                )
            elif lease.queued_pool != decision.pool:
                self._dequeue_lease(lease, served=False)
                lease.queued_pool = decision.pool
                tokens = requirements.estimate_pool_reservation(decision.pool)
                self.queues[decision.pool].add_waiter(lease.department, lease.app, lease, tokens)
            return
        if isinstance(decision, NoHealthyReplica):
            if lease.outage_deadline is None:
                lease.outage_deadline = now + self._get_outage_timeout(lease, request)
            if now < lease.outage_deadline or self._should_await_replacement(request):
                self._dequeue_lease(lease, served=False)
                return
        if isinstance(decision, Assigned) and decision.replica:
            # Add the load synchronously with the choice, so a burst spreads across replicas.
            replica_health = self._registry.health_by_replica[decision.pool, decision.replica]
            if decision.preferred_pool:
                self.demand.preferred_pool_by_lease[lease] = decision.preferred_pool
            prompt_tokens = requirements.get_prompt_tokens(decision.pool)
            lease.record = replace(
                lease.record,
                pool=decision.pool,
                input_tokens=prompt_tokens,
                prompt_tokens=prompt_tokens,
            )
            lease.assign_replica(
                replica_health,
                requirements.estimate_pool_reservation(decision.pool),
                requirements.sequence_count,
                now,
            )
            replica_health.replica.record_prefix(requirements.prefix_hash)
            if lease.queued_pool:
                wait_reason = (
                    f"waited {lease.get_wait_time(now):.2f}s in the queue for {lease.queued_pool}"
                )
                decision = replace(decision, reasons=[wait_reason, *decision.reasons])
            self._dequeue_lease(lease, served=True)
        self._finish_request(lease, decision)

    def _get_outage_timeout(self, lease: Lease, request: AdmissionRequest) -> float:
        if request.wait_during_outage or self._registry.is_in_startup_grace:
            return self.config.timeouts.outage
        # One lost connection ejects a replica until its next probe: do not fail a queue for that.
        return _PROBE_WAIT_S if lease.queued_pool else 0

    def _should_await_replacement(self, request: AdmissionRequest) -> bool:
        if request.has_alternative or not (
            request.wait_during_outage or request.requirements.excluded_replicas
        ):
            return False
        return any(
            self._registry.is_being_replaced(candidate.pool, self.config.timeouts.wake)
            for candidate in request.requirements.candidates
        )

    def _finish_request(self, lease: Lease, outcome: AdmissionOutcome) -> None:
        self.remove_request(lease)
        self._send_response(lease, outcome)

    def _dequeue_lease(self, lease: Lease, *, served: bool) -> None:
        if lease.queued_pool is not None:
            self.queues[lease.queued_pool].remove_waiter(
                lease.department, lease.app, lease, served=served or lease.has_reserved_replica
            )
            lease.queued_pool, lease.has_reserved_replica = None, False

    def _is_scaling_from_zero(self, pool_name: str) -> bool:
        return pool_name in self._registry.pools and self._registry.pools[pool_name].waking

    def _get_backlogged_pools(self) -> list[str]:
        return [pool_name for pool_name, queue in self.queues.items() if queue]

    def _get_context_window(self, pool_name: str) -> int:
        pool = self._registry.pools.get(pool_name)
        return (pool.window or 0) if pool else 0
