"""Trials and plans, through the Router's real `LeaseManager`."""

import math
import random

import pytest

from serve_app.cli.planner.capacity_plan import build_capacity_plan
from serve_app.cli.planner.engine_simulator import EngineRates
from serve_app.cli.planner.policies import PolicyOverrides
from serve_app.cli.planner.scenario import RequestArrival
from serve_app.cli.planner.scenario_builder import PlannerOptions, build_scenario
from serve_app.cli.planner.trial import CapacityTarget, simulate_fleet
from serve_app.cli.terminal import CommandError

ONE_POOL, TWO_POOLS = {"only": 32_768}, {"small": 32_768, "large": 131_072}
SINGLE_REQUEST_KV_OPTIONS = {"kv_tokens": {None: 32_768}}


def build_test_scenario(arrivals, windows=ONE_POOL, **options):
    return build_scenario(None, arrivals, None, PlannerOptions(windows, **options))[0]


def test_wait_includes_engine_queueing_but_not_own_prefill():
    scenario = build_test_scenario([RequestArrival(0, 20_480, 1)] * 2)
    assert simulate_fleet(scenario, (2,)).p95_wait == pytest.approx(0, abs=1e-9)
    assert simulate_fleet(scenario, (1,)).p95_wait == pytest.approx(
        EngineRates().compute_idle_ttft(20_480)
    )


def test_one_refusal_fails_target_when_p95_wait_is_met():
    long_requests = [RequestArrival(0, 20_000, 8000)] * 2
    scenario = build_test_scenario(
        long_requests + [RequestArrival(200 + i, 10, 1) for i in range(60)],
        **SINGLE_REQUEST_KV_OPTIONS,
    )
    trial = simulate_fleet(scenario, (1,))
    assert trial.p95_wait < 1 and trial.refused == 1 / 62
    assert build_capacity_plan(scenario, CapacityTarget(1)).selected_trial.sizes == (2,)


def test_refused_request_has_infinite_wait():
    trial = simulate_fleet(
        build_test_scenario([RequestArrival(0, 20_000, 8000)] * 2, **SINGLE_REQUEST_KV_OPTIONS),
        (1,),
    )
    assert trial.p95_wait == math.inf


@pytest.mark.parametrize(
    ("policy", "shrunk", "too_long"),
    [
        (PolicyOverrides(), 0, 0.25),
        (PolicyOverrides(allow_shrink=True), 0.25, 0),
        (PolicyOverrides(max_prompt_tokens=1000), 0, 0.5),
    ],
)
def test_policy_overrides_determine_shrunk_and_too_long_ratios(policy, shrunk, too_long):
    arrivals = [
        RequestArrival(100 * i, size, 10) for i, size in enumerate((10, 10, 50_000, 200_000))
    ]
    trial = simulate_fleet(
        build_test_scenario(arrivals, TWO_POOLS, policy_overrides=policy), (1, 1)
    )
    assert (trial.shrunk, trial.too_long) == (shrunk, too_long)


def test_shrink_limit_increases_large_pool_replica_count():
    options = {"kv_tokens": {"large": 70_000}, "replica_costs": {"large": 8}}
    windows = TWO_POOLS | {"large": 70_000}
    scenario = build_test_scenario(
        [RequestArrival(0, 60_000, 100)] * 3,
        windows,
        policy_overrides=PolicyOverrides(downgrade_after_s=1),
        **options,
    )
    assert build_capacity_plan(scenario, CapacityTarget(10)).selected_trial.sizes == (1, 1)
    no_shrink_target = CapacityTarget(10, most_shrunk=0)
    assert build_capacity_plan(scenario, no_shrink_target).selected_trial.sizes == (1, 3)


def test_plan_is_deterministic_and_cost_increases_with_load_factor():
    rng = random.Random(0)
    arrivals = [RequestArrival(rng.uniform(0, 60), rng.randint(100, 9000), 20) for _ in range(100)]
    baseline_plan, repeated_plan, high_load_plan = (
        build_capacity_plan(build_test_scenario(arrivals, load_factor=factor), CapacityTarget(1))
        for factor in (1, 1, 4)
    )
    assert baseline_plan.curves == repeated_plan.curves
    assert baseline_plan.selected_trial.cost < high_load_plan.selected_trial.cost


def test_long_idle_period_is_skipped():
    scenario = build_test_scenario([RequestArrival(0, 10, 1), RequestArrival(10**9, 10, 1)])
    assert simulate_fleet(scenario, (1,)).p95_wait < 0.01


def test_planning_fails_when_every_request_exceeds_context_window():
    with pytest.raises(CommandError, match="too long"):
        build_capacity_plan(build_test_scenario([RequestArrival(0, 50_000, 1)]), CapacityTarget(1))
