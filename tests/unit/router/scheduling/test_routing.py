"""The pure routing function."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from serve_app.engines.probe import EngineLoad
from serve_app.protocol.internal.decisions import (
    Assigned,
    ContextOverflow,
    NoHealthyReplica,
    Queued,
    RecountRequired,
    ShrinkRequired,
)
from serve_app.protocol.internal.requirements import PoolCandidate, RequestRequirements
from serve_app.router.fleet.prefill_backlog import PrefillBacklog
from serve_app.router.fleet.state import PoolState, ReplicaLoad
from serve_app.router.scheduling.routing import RoutingContext, route_request


def build_pool(name, window, *replicas, **settings):
    replicas = replicas or [{}]
    replica_loads = [
        ReplicaLoad(f"{name}{i}", **{"healthy": True} | overrides)
        for i, overrides in enumerate(replicas)
    ]
    return PoolState(name, window, {replica.url: replica for replica in replica_loads}, **settings)


def route_prompt(pools, tokens, output=100, exact=True, context=None, **settings):
    requirements = RequestRequirements(
        [PoolCandidate(p.name, tokens, tokens, exact) for p in pools], output, **settings
    )
    return route_request(requirements, {p.name: p for p in pools}, context or RoutingContext())


FULL_REPLICA = {"capacity": 1000, "leased_tokens": 1000}
UNHEALTHY_REPLICA = {"healthy": False}
SMALL_POOL, LARGE_POOL = build_pool("small", 2000), build_pool("large", 8000)

CASES = {
    "smallest window that fits": ([LARGE_POOL, SMALL_POOL], {"tokens": 1900}, "small0"),
    "one token over the window": ([SMALL_POOL, LARGE_POOL], {"tokens": 1901}, "large0"),
    "an inexact count is padded": (
        [SMALL_POOL, LARGE_POOL],
        {"tokens": 1850, "exact": False},
        "large0",
    ),
    "count for an inexact pool is padded": (
        [build_pool("small", 2000, exact=False), LARGE_POOL],
        {"tokens": 1850},
        "large0",
    ),
    "largest window when none fits the output": (
        [SMALL_POOL, LARGE_POOL],
        {"tokens": 9, "output": 9000},
        "large0",
    ),
    "lowest load": (
        [build_pool("p", 2000, {"leased_tokens": 9}, {"leased_tokens": 8})],
        {"tokens": 1},
        "p1",
    ),
    "external load is included": (
        [build_pool("p", 2000, {"external_tokens": 9}, {"leased_tokens": 8})],
        {"tokens": 1},
        "p1",
    ),
    "prefill backlog outweighs KV cache load": (
        [
            build_pool(
                "p",
                2000,
                {"leased_tokens": 9000, "backlog": PrefillBacklog(9000)},
                {"leased_tokens": 30_000},
            )
        ],
        {"tokens": 1},
        "p1",
    ),
    "cached prefix": (
        [build_pool("p", 2000, {}, {"leased_tokens": 400, "prefixes": {0: None}})],
        {"tokens": 500},
        "p1",
    ),
    "prefix bonus is capped": (
        [build_pool("p", 2000, {}, {"leased_tokens": 501, "prefixes": {0: None}})],
        {"tokens": 500},
        "p0",
    ),
    "suspect replica ranks last": (
        [build_pool("p", 2000, {"suspect": True}, {"leased_tokens": 900})],
        {"tokens": 1},
        "p1",
    ),
    "spill when full": (
        [build_pool("small", 2000, FULL_REPLICA), LARGE_POOL],
        {"tokens": 10},
        "large0",
    ),
    "spill when the engine has a queue": (
        [build_pool("small", 2000, {"reported_waiting": 3}), LARGE_POOL],
        {"tokens": 10},
        "large0",
    ),
    "smallest backlog when every engine has a queue": (
        [
            build_pool("small", 2000, {"reported_waiting": 3, "backlog": PrefillBacklog(5000)}),
            build_pool("large", 8000, {"reported_waiting": 3, "backlog": PrefillBacklog(4000)}),
        ],
        {"tokens": 10},
        "large0",
    ),
    "unknown capacity is unlimited": (
        [build_pool("small", 2000, {"leased_tokens": 10**9}), LARGE_POOL],
        {"tokens": 10},
        "small0",
    ),
    "idle replica accepts any size": (
        [build_pool("p", 2000, {"capacity": 1})],
        {"tokens": 1000},
        "p0",
    ),
    "larger pool when the small one is down": (
        [build_pool("small", 2000, UNHEALTHY_REPLICA), LARGE_POOL],
        {"tokens": 10},
        "large0",
    ),
    "excluded replica is skipped": (
        [SMALL_POOL, LARGE_POOL],
        {"tokens": 10, "excluded_replicas": ["small0"]},
        "large0",
    ),
}


@pytest.mark.parametrize(("pools", "requirement_fields", "replica"), CASES.values(), ids=CASES)
def test_request_is_assigned_to_expected_replica(pools, requirement_fields, replica):
    decision = route_prompt(pools, **requirement_fields)
    assert decision.replica == replica
    assert replica in decision.reasons[-1]


def test_failover_never_selects_a_window_that_is_too_small():
    assert isinstance(
        route_prompt([SMALL_POOL, LARGE_POOL], 3000, excluded_replicas=["large0"]), NoHealthyReplica
    )
    assert isinstance(
        route_prompt(
            [SMALL_POOL, build_pool("large", 8000, UNHEALTHY_REPLICA)], 3000, may_shrink=True
        ),
        NoHealthyReplica,
    )


def test_prompt_is_not_shrunk_or_rejected_while_a_window_is_unknown():
    assert isinstance(
        route_prompt([SMALL_POOL, PoolState("large")], 3000, may_shrink=True), NoHealthyReplica
    )
    requirements = RequestRequirements([PoolCandidate("large", is_counted=False)], 100)
    assert isinstance(
        route_request(requirements, {"large": LARGE_POOL}, RoutingContext()), RecountRequired
    )


def test_shrink_target_reserves_output_up_to_a_quarter_of_window():
    assert route_prompt([SMALL_POOL, LARGE_POOL], 9000, 1000, may_shrink=True).target_tokens == 6650
    assert route_prompt([SMALL_POOL, LARGE_POOL], 9000, 5000, may_shrink=True).target_tokens == 5700
    capped = route_prompt([SMALL_POOL, LARGE_POOL], 9000, may_shrink=True, cap=1000, margin=0)
    assert (capped.pool, capped.target_tokens) == ("small", 1000)


@pytest.mark.parametrize(
    ("tokens", "backlog_tokens", "replica"),
    [(1000, 20_000, "p0"), (25_000, 20_000, "p1"), (25_000, 3000, "p0")],
    ids=["short prompt", "long prompt", "long prompt and negligible backlog"],
)
def test_long_prompt_avoids_replica_with_smallest_prefill_backlog(tokens, backlog_tokens, replica):
    typical_load = {"capacity": 400_000, "cumulative_tokens": 300_000, "cumulative_sequences": 100}
    replicas = [
        typical_load | {"backlog": PrefillBacklog(n)} for n in (backlog_tokens, 50_000, 90_000)
    ]
    assert route_prompt([build_pool("p", 32_768, *replicas)], tokens).replica == replica


@pytest.mark.parametrize(
    ("load", "backlog_tokens"),
    [
        (EngineLoad(), 30_000),
        (EngineLoad(running_requests=1, waiting_requests=2, kv_used_tokens=4000), 26_000),
        (EngineLoad(running_requests=2, waiting_requests=1, kv_used_tokens=17_000), 13_000),
        (EngineLoad(running_requests=3, kv_used_tokens=30_500), 0),
        (EngineLoad(running_requests=9, waiting_requests=3, kv_used_tokens=90_000), 30_000),
    ],
    ids=["no load", "first prefilling", "second prefilling", "all prefilled", "external load"],
)
def test_prefill_backlog_is_updated_from_engine_load(load, backlog_tokens):
    backlog = PrefillBacklog()
    for lease_id in "abc":
        backlog.add_prompt(lease_id, 10_000)
    backlog.update_from_load(load, 3)
    assert backlog.tokens == backlog_tokens
    for lease_id in "abc":
        backlog.remove_prompt(lease_id)
    assert backlog == PrefillBacklog()


def test_prefill_backlog_drains_when_prompts_share_a_prefix():
    backlog = PrefillBacklog()
    for lease_id in "ab":
        backlog.add_prompt(lease_id, 10_000)
    for _ in range(5):
        backlog.update_from_load(EngineLoad(running_requests=2, kv_used_tokens=10_100), 2)
    assert backlog.tokens == 0


def test_tie_breaker_rotates_among_equal_replicas():
    pools = [build_pool("p", 2000, {}, {}, {})]
    assert {
        route_prompt(pools, 1, context=RoutingContext(tie_breaker=n)).replica for n in range(3)
    } == {"p0", "p1", "p2"}


@pytest.mark.parametrize(
    ("tokens", "mean_duration_s", "waited_s", "downgrade_after", "expected"),
    [
        (3000, 0, 0, 20, Queued),
        (3000, 0, 20, 20, ShrinkRequired),
        (3000, 60, 0, 20, ShrinkRequired),
        (3000, 1, 0, 20, Queued),
        (7500, 60, 20, 20, Queued),
        (3000, 60, 50, None, Queued),
    ],
    ids=["unknown wait", "elapsed", "long wait", "short wait", "keeps under 25%", "disabled"],
)
def test_request_is_downgraded_when_wait_reaches_downgrade_after(
    tokens, mean_duration_s, waited_s, downgrade_after, expected
):
    pools = [SMALL_POOL, build_pool("large", 8000, FULL_REPLICA, mean_duration_s=mean_duration_s)]
    decision = route_prompt(
        pools,
        tokens,
        may_shrink=True,
        downgrade_after=downgrade_after,
        context=RoutingContext(waited_s),
    )
    assert isinstance(decision, expected)
    assert decision.pool == ("small" if expected is ShrinkRequired else "large")


@settings(derandomize=True, max_examples=500)
@given(
    windows=st.lists(st.integers(1, 600), min_size=1, max_size=4),
    tokens=st.integers(1, 700),
    output=st.integers(1, 400),
    cap=st.none() | st.integers(1, 700),
)
def test_prompt_is_assigned_to_smallest_pool_that_fits(windows, tokens, output, cap):
    pools = [build_pool(f"p{i}-", window) for i, window in enumerate(windows)]
    decision = route_prompt(pools, tokens, output, cap=cap, min_output=64)
    if tokens + min(64, output) > max(windows) or (cap and tokens > cap):
        assert isinstance(decision, ContextOverflow)
        return
    assert isinstance(decision, Assigned)
    window = next(p.window for p in pools if p.name == decision.pool)
    assert window == min((w for w in windows if tokens + output <= w), default=max(windows))
    assert tokens + decision.max_output_tokens == window
