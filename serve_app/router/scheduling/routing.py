"""Routing: a pure function from a request's requirements and the pools' state to a decision."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from serve_app.protocol.internal.decisions import (
    Assigned,
    ContextOverflow,
    NoHealthyReplica,
    Queued,
    RecountRequired,
    RoutingDecision,
    ShrinkRequired,
)
from serve_app.protocol.internal.requirements import PoolCandidate, RequestRequirements
from serve_app.router.fleet.prefill_backlog import PREFILL_STEP_TOKENS
from serve_app.router.fleet.state import PoolState, ReplicaLoad

# A token awaiting prefill delays a new request far more than one that only occupies KV cache.
_PREFILL_BACKLOG_WEIGHT = 8
# A backlog of this size drains before the next probe.
_NEGLIGIBLE_BACKLOG_TOKENS = 2 * PREFILL_STEP_TOKENS
_MIN_REPLICAS_FOR_ISOLATION = 3


@dataclass(frozen=True, slots=True)
class RoutingContext:
    """The request's queue state when it is routed."""

    waited_s: float = 0
    tokens_ahead: int = 0
    # Pool names and replica URLs reserved for requests that are earlier in the queue.
    reserved_targets: Collection[str] = ()
    # A random number, supplied by the caller to keep routing pure.
    tie_breaker: int = 0


@dataclass(slots=True)
class _ResolvedPool:
    pool: PoolState
    window: int
    counts: PoolCandidate
    padded_size: int
    replicas: list[ReplicaLoad]

    @property
    def is_available(self) -> bool:
        return bool(self.replicas) or self.pool.waking


def route_request(
    requirements: RequestRequirements, pools: Mapping[str, PoolState], context: RoutingContext
) -> RoutingDecision:
    candidates: list[_ResolvedPool] = []
    unreported_pools: list[str] = []
    for counts in requirements.candidates:
        pool = pools.get(counts.pool)
        if pool is None or pool.window is None:
            unreported_pools.append(counts.pool)
        elif not counts.is_counted:
            return RecountRequired(
                reasons=[f"{pool.name} has reported its tokenizer since counting"]
            )
        else:
            counts = counts if pool.exact else replace(counts, exact=False)
            replicas = [
                replica
                for replica in pool.replicas.values()
                if replica.healthy and replica.url not in requirements.excluded_replicas
            ]
            candidates.append(
                _ResolvedPool(
                    pool, pool.window, counts, requirements.get_padded_size(counts), replicas
                )
            )
    candidates.sort(key=lambda candidate: candidate.window)

    if fitting_pools := [
        c for c in candidates if c.padded_size <= requirements.get_prompt_limit(c.window)
    ]:
        return _assign_replica(requirements, candidates, fitting_pools, context)
    exceeds_cap = (
        candidates
        and requirements.cap is not None
        and all(c.padded_size > requirements.cap for c in candidates)
    )
    if unreported_pools and not exceeds_cap:
        # Do not shrink or reject a prompt that might fit a pool whose window is still unknown.
        return NoHealthyReplica(
            reasons=[f"{name} has not reported its window" for name in unreported_pools]
        )
    return _handle_overflow(requirements, candidates)


def _assign_replica(
    requirements: RequestRequirements,
    candidates: list[_ResolvedPool],
    fitting_pools: list[_ResolvedPool],
    context: RoutingContext,
) -> RoutingDecision:
    available_pools = [c for c in fitting_pools if c.is_available or requirements.preview]
    reasons = [
        f"{c.pool.name} has no healthy replica" for c in fitting_pools if c not in available_pools
    ]
    if not available_pools:
        return NoHealthyReplica(reasons=reasons)
    best_fit_pools = [
        c for c in available_pools if c.padded_size + requirements.output_tokens <= c.window
    ]
    if not best_fit_pools:
        max_output_tokens = max(c.window - c.padded_size for c in available_pools)
        best_fit_pools = [
            c for c in available_pools if c.window - c.padded_size == max_output_tokens
        ]
        reasons.append(
            f"no pool fits {requirements.output_tokens} output tokens; "
            f"the maximum is {max_output_tokens}"
        )
    preferred = best_fit_pools[0]
    reasons.append(
        f"{preferred.pool.name} is the preferred pool for "
        f"{preferred.padded_size} + {requirements.output_tokens} tokens"
    )
    if requirements.preview:
        return _build_assignment(requirements, preferred, None, reasons)

    downgrade_target = _find_downgrade_target(requirements, candidates, preferred)
    # Queuing inside an engine is the last resort, and is skipped if the request can downgrade.
    for allow_engine_queue in (False, True) if downgrade_target is None else (False,):
        for candidate in (
            sorted(best_fit_pools, key=_get_min_backlog) if allow_engine_queue else best_fit_pools
        ):
            if candidate.pool.name in context.reserved_targets:
                continue
            if replica := _pick_least_loaded(requirements, candidate, allow_engine_queue, context):
                if candidate is not preferred:
                    reasons.append(
                        f"{preferred.pool.name} is busy: spilled to {candidate.pool.name}"
                    )
                reasons.append(_explain_replica_choice(requirements, candidate, replica))
                assignment = _build_assignment(requirements, candidate, replica.url, reasons)
                return (
                    assignment
                    if candidate is preferred
                    else replace(assignment, preferred_pool=preferred.pool.name)
                )

    reasons.append(f"{', '.join(c.pool.name for c in best_fit_pools)}: no replica has capacity")
    if downgrade_target and requirements.downgrade_after:
        wait_s = context.waited_s + min(
            _estimate_queue_wait(requirements, c, context) for c in best_fit_pools
        )
        if wait_s >= requirements.downgrade_after:
            reasons.append(f"a wait of {wait_s:.1f}s reaches downgrade_after")
            return replace(
                _build_shrink_decision(requirements, downgrade_target, reasons, downgrade=True),
                preferred_pool=preferred.pool.name,
            )
    unreserved_replicas = (
        replica
        for replica in _filter_eligible_replicas(requirements, preferred)
        if replica.url not in context.reserved_targets
    )
    least_loaded_replica = min(unreserved_replicas, key=lambda replica: replica.load, default=None)
    return Queued(
        preferred.pool.name,
        least_loaded_replica.url if least_loaded_replica else None,
        reasons=reasons,
    )


def _get_min_backlog(candidate: _ResolvedPool) -> int:
    return min((replica.backlog.tokens for replica in candidate.replicas), default=0)


def _pick_least_loaded(
    requirements: RequestRequirements,
    candidate: _ResolvedPool,
    allow_engine_queue: bool,
    context: RoutingContext,
) -> ReplicaLoad | None:
    reservation_tokens = requirements.estimate_reservation(candidate.counts.total_tokens)

    def compute_cost(replica: ReplicaLoad) -> tuple[bool, int]:
        # The prefix cache bonus is capped at the prompt's size, so bursts use other replicas too.
        cached_tokens = (
            candidate.counts.longest_tokens if requirements.prefix_hash in replica.prefixes else 0
        )
        prefill_steps = max(0, replica.backlog.tokens - cached_tokens) // PREFILL_STEP_TOKENS
        return (
            replica.suspect,
            replica.load
            - cached_tokens
            + _PREFILL_BACKLOG_WEIGHT * prefill_steps * PREFILL_STEP_TOKENS,
        )

    available_replicas = [
        r
        for r in _filter_eligible_replicas(requirements, candidate)
        if r.has_capacity(reservation_tokens)
        and (allow_engine_queue or not r.engine_queue_depth)
        and r.url not in context.reserved_targets
    ]
    offset = context.tie_breaker % len(available_replicas) if available_replicas else 0
    return min(
        available_replicas[offset:] + available_replicas[:offset], key=compute_cost, default=None
    )


def _filter_eligible_replicas(
    requirements: RequestRequirements, candidate: _ResolvedPool
) -> list[ReplicaLoad]:
    """Sends long prompts one at a time to the replica with the smallest prefill backlog.

    Engines prefill in arrival order, so on that replica a short request waits for at most one long
    prompt.
    """
    replicas, prompt_tokens = candidate.replicas, candidate.counts.total_tokens
    if len(replicas) < _MIN_REPLICAS_FOR_ISOLATION or prompt_tokens <= _NEGLIGIBLE_BACKLOG_TOKENS:
        return replicas
    isolated_replica = min(replicas, key=lambda replica: (replica.suspect, replica.backlog.tokens))
    if (
        isolated_replica.capacity is None
        or isolated_replica.backlog.tokens <= _NEGLIGIBLE_BACKLOG_TOKENS
    ):
        return replicas
    mean_request_tokens = sum(r.cumulative_tokens for r in replicas) / max(
        1, sum(r.cumulative_sequences for r in replicas)
    )
    other_replicas = [
        replica for replica in replicas if replica is not isolated_replica and not replica.suspect
    ]
    return (
        other_replicas
        if other_replicas
        and requirements.estimate_reservation(prompt_tokens) > 2 * mean_request_tokens
        else replicas
    )


def _explain_replica_choice(
    requirements: RequestRequirements, candidate: _ResolvedPool, replica: ReplicaLoad
) -> str:
    prefix_note = (
        ", and has cached this prefix" if requirements.prefix_hash in replica.prefixes else ""
    )
    return (
        f"{replica.url}, the best of {len(candidate.replicas)}, has {replica.load} tokens in "
        f"flight, {replica.backlog.tokens} awaiting prefill, "
        f"and {replica.engine_queue_depth} requests waiting{prefix_note}"
    )


def _estimate_queue_wait(
    requirements: RequestRequirements, candidate: _ResolvedPool, context: RoutingContext
) -> float:
    if not candidate.replicas:
        return math.inf
    reservation_tokens = requirements.estimate_reservation(candidate.counts.total_tokens)
    tokens_to_drain = min(
        max(
            r.load + reservation_tokens - (r.capacity or r.load + reservation_tokens),
            r.engine_queue_depth * reservation_tokens,
        )
        for r in candidate.replicas
    )
    return candidate.pool.estimate_wait(context.tokens_ahead + tokens_to_drain)


def _find_downgrade_target(
    requirements: RequestRequirements,
    candidates: list[_ResolvedPool],
    preferred: _ResolvedPool,
) -> _ResolvedPool | None:
    if not (requirements.downgrade_after and requirements.may_shrink):
        return None
    for candidate in reversed(candidates):
        if (
            candidate.window < preferred.window
            and candidate.replicas
            and candidate.padded_size > requirements.get_prompt_limit(candidate.window)
            and candidate.counts.longest_tokens
            <= 4 * requirements.get_shrink_target(candidate.window)
        ):
            return candidate
    return None


def _handle_overflow(
    requirements: RequestRequirements, candidates: list[_ResolvedPool]
) -> RoutingDecision:
    closest_pool = min(
        candidates, key=lambda c: c.padded_size - requirements.get_prompt_limit(c.window)
    )
    limit = requirements.get_prompt_limit(closest_pool.window)
    reasons = [f"{closest_pool.padded_size} tokens exceed every pool's limit: {limit}"]
    if not requirements.may_shrink:
        return ContextOverflow(
            closest_pool.pool.name,
            closest_pool.window,
            limit,
            closest_pool.counts.exact,
            reasons=reasons,
        )
    if available_pools := [c for c in candidates if c.is_available or requirements.preview]:
        target_pool = max(
            available_pools,
            key=lambda c: (
                requirements.get_shrink_target(c.window) / max(1, c.counts.longest_tokens)
            ),
        )
        return _build_shrink_decision(requirements, target_pool, reasons, downgrade=False)
    return NoHealthyReplica(reasons=[*reasons, "no pool has a healthy replica"])


def _build_assignment(
    requirements: RequestRequirements, candidate: _ResolvedPool, url: str | None, reasons: list[str]
) -> Assigned:
    return Assigned(
        pool=candidate.pool.name,
        replica=url,
        limit=requirements.get_prompt_limit(candidate.window),
        max_output_tokens=candidate.window - candidate.padded_size,
        exact=candidate.counts.exact,
        reasons=reasons,
    )


def _build_shrink_decision(
    requirements: RequestRequirements, candidate: _ResolvedPool, reasons: list[str], downgrade: bool
) -> ShrinkRequired:
    target_tokens = requirements.get_shrink_target(candidate.window)
    return ShrinkRequired(
        pool=candidate.pool.name,
        window=candidate.window,
        limit=requirements.get_prompt_limit(candidate.window),
        target_tokens=target_tokens,
        exact=candidate.pool.exact,
        downgrade=downgrade,
        reasons=[*reasons, f"shrink to {target_tokens} tokens for {candidate.pool.name}"],
    )
