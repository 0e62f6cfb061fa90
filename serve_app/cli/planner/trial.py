"""Replays the arrivals on one fleet size, and evaluates the result against a `CapacityTarget`."""

import math
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import simpy

from serve_app.cli.planner.engine_simulator import SimulationProcess
from serve_app.cli.planner.gateway_simulator import GatewaySimulator
from serve_app.cli.planner.scenario import FleetSizes, SimulationScenario
from serve_app.cli.planner.traffic import ReplayResult, RequestArrival, compute_percentile

_P95 = 0.95


@dataclass(frozen=True, slots=True)
class CapacityTarget:
    """The field names are keys of `plan --json`."""

    p95_wait: float
    most_shrunk: float = 1


@dataclass(frozen=True, slots=True)
class FleetTrial:
    """The field names are keys of `plan --json`.

    `shrunk`, `refused` and `too_long` are ratios of all requests. A refused one has infinite wait.
    """

    sizes: FleetSizes
    cost: float
    p50_wait: float
    p95_wait: float
    shrunk: float
    refused: float
    too_long: float
    p95_wait_by_pool: dict[str, float]

    def meets_target(self, target: CapacityTarget) -> bool:
        # Require `refused` to be 0: load shedding lowers `p95_wait` for the admitted requests.
        return (
            not self.refused
            and self.p95_wait <= target.p95_wait
            and self.shrunk <= target.most_shrunk
        )


def simulate_fleet(
    scenario: SimulationScenario, sizes: FleetSizes, target: CapacityTarget | None = None
) -> FleetTrial | None:
    """Stops early and returns None as soon as `target`, if given, becomes unreachable."""
    request_count = len(scenario.arrivals)
    violation_counts: Counter[str] = Counter()

    def is_target_unreachable(result: ReplayResult) -> bool:
        if target is None:
            return False
        violation_counts["late"] += result.status == "served" and result.wait_s > target.p95_wait
        violation_counts["shrunk"] += result.is_shrunk
        return (
            result.status == "refused"
            or violation_counts["late"] > request_count - math.ceil(_P95 * request_count)
            or violation_counts["shrunk"] / request_count > target.most_shrunk
        )

    env = simpy.Environment()
    results = replay_arrivals(
        env,
        GatewaySimulator(env, scenario, sizes).handle_request,
        scenario.arrivals,
        is_target_unreachable,
    )
    return _summarize_results(scenario, sizes, results) if len(results) == request_count else None


def _summarize_results(
    scenario: SimulationScenario, sizes: FleetSizes, results: Sequence[ReplayResult]
) -> FleetTrial:
    waits = [result.wait_s for result in results if result.status != "too long"]
    status_counts = Counter(result.status for result in results)
    return FleetTrial(
        sizes,
        scenario.compute_cost(sizes),
        compute_percentile(waits, 0.5),
        compute_percentile(waits, _P95),
        sum(result.is_shrunk for result in results) / len(results),
        status_counts["refused"] / len(results),
        status_counts["too long"] / len(results),
        {
            pool.name: compute_percentile(pool_waits, _P95)
            for pool in scenario.pools
            if (pool_waits := [result.wait_s for result in results if result.pool == pool.name])
        },
    )


def replay_arrivals(
    env: simpy.Environment,
    handle_request: Callable[[RequestArrival], Generator[simpy.Event, Any, ReplayResult]],
    arrivals: Sequence[RequestArrival],
    should_stop: Callable[[ReplayResult], bool] = lambda _: False,
) -> list[ReplayResult]:
    """Runs until every request has finished, or `should_stop` returns True for a result."""
    results: list[ReplayResult] = []
    stop_event = env.event()

    def run_request(arrival: RequestArrival) -> SimulationProcess:
        result = yield from handle_request(arrival)
        results.append(result)
        if (should_stop(result) or len(results) == len(arrivals)) and not stop_event.triggered:
            stop_event.succeed()

    def schedule_arrivals() -> SimulationProcess:
        for arrival in arrivals:
            yield env.timeout(max(0, arrival.arrival_s - env.now))
            env.process(run_request(arrival))

    if arrivals:
        env.process(schedule_arrivals())
        env.run(stop_event)
    return results
