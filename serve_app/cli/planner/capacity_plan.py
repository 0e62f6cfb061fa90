"""Finds the cheapest fleet that meets a target, and simulates the neighbouring fleet sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import le

from serve_app.cli.planner.scenario import FleetSizes, SimulationScenario
from serve_app.cli.planner.trial import CapacityTarget, FleetTrial, simulate_fleet
from serve_app.cli.terminal import CommandError


@dataclass(frozen=True, slots=True)
class CapacityPlan:
    scenario: SimulationScenario
    target: CapacityTarget
    # The cheapest fleet that meets `target` or, if none does, the largest allowed.
    selected_trial: FleetTrial
    # By pool name: trials that vary only that pool's replica count around `selected_trial`.
    curves: dict[str, list[FleetTrial]]
    configured_trial: FleetTrial | None

    @property
    def is_target_met(self) -> bool:
        return self.selected_trial.meets_target(self.target)


def build_capacity_plan(
    scenario: SimulationScenario,
    target: CapacityTarget,
    on_progress: Callable[[FleetSizes], None] = lambda _: None,
) -> CapacityPlan:
    pools = scenario.pools
    trials: dict[FleetSizes, FleetTrial | None] = {}

    def meets_target(sizes: FleetSizes) -> bool:
        if sizes not in trials:
            on_progress(sizes)
            trials[sizes] = simulate_fleet(scenario, sizes, target)
        return (trial := trials[sizes]) is not None and trial.meets_target(target)

    def run_full_trial(sizes: FleetSizes) -> FleetTrial:
        if (trial := trials.get(sizes)) is None:
            on_progress(sizes)
            trial = trials[sizes] = simulate_fleet(scenario, sizes)
        assert trial
        return trial

    min_sizes = tuple(pool.fewest for pool in pools)
    max_sizes = tuple(pool.most for pool in pools)
    selected_trial = run_full_trial(
        find_cheapest_fleet(min_sizes, max_sizes, scenario.compute_cost, meets_target) or max_sizes
    )
    if selected_trial.too_long == 1:
        raise CommandError(
            "every request is too long for its app's pools. Check context windows and --cap"
        )
    while True:
        curves = {
            pool.name: [
                run_full_trial(_replace_pool_size(selected_trial.sizes, index, size))
                for size in _list_neighbor_sizes(selected_trial.sizes[index])
                if pool.fewest <= size <= pool.most
            ]
            for index, pool in enumerate(pools)
        }
        # Noise near the target breaks monotonicity, so a fleet that the search pruned may pass.
        passing_trials = [
            trial for curve in curves.values() for trial in curve if trial.meets_target(target)
        ]
        cheapest_trial = min(passing_trials, key=lambda trial: trial.cost, default=selected_trial)
        if cheapest_trial is selected_trial or (
            selected_trial.meets_target(target) and cheapest_trial.cost >= selected_trial.cost
        ):
            break
        selected_trial = cheapest_trial
    configured_sizes = tuple(pool.configured or 0 for pool in pools)
    return CapacityPlan(
        scenario,
        target,
        selected_trial,
        curves,
        run_full_trial(configured_sizes) if all(configured_sizes) else None,
    )


def _list_neighbor_sizes(size: int) -> list[int]:
    stride = max(1, size // 5)
    return sorted({size - 1, *(size + stride * step for step in range(-2, 3))})


def _replace_pool_size(sizes: FleetSizes, pool_index: int, size: int) -> FleetSizes:
    return (*sizes[:pool_index], size, *sizes[pool_index + 1 :])


def find_cheapest_fleet(
    min_sizes: FleetSizes,
    max_sizes: FleetSizes,
    compute_cost: Callable[[FleetSizes], float],
    meets_target: Callable[[FleetSizes], bool],
) -> FleetSizes | None:
    """Needs few trials, by assuming that `meets_target` is monotonic in size."""
    infeasible_sizes: list[FleetSizes] = []
    feasible_sizes: list[FleetSizes] = []

    def is_feasible(sizes: FleetSizes) -> bool:
        if any(all(map(le, sizes, upper_bound, strict=True)) for upper_bound in infeasible_sizes):
            return False
        if any(all(map(le, lower_bound, sizes, strict=True)) for lower_bound in feasible_sizes):
            return True
        is_target_met = meets_target(sizes)
        (feasible_sizes if is_target_met else infeasible_sizes).append(sizes)
        return is_target_met

    best_sizes = min_sizes
    while not is_feasible(best_sizes):
        if best_sizes == max_sizes:
            return None
        best_sizes = tuple(
            min(2 * size, limit) for size, limit in zip(best_sizes, max_sizes, strict=True)
        )

    # Branch and bound. A region contains every fleet from `low` to `high` inclusive.
    search_regions = [(min_sizes, max_sizes)]
    while search_regions:
        low, high = search_regions.pop()
        if compute_cost(low) >= compute_cost(best_sizes):
            continue
        for pool_index in range(len(high)):
            while compute_cost(
                _replace_pool_size(low, pool_index, high[pool_index])
            ) >= compute_cost(best_sizes):
                high = _replace_pool_size(high, pool_index, high[pool_index] - 1)
        if not is_feasible(high):
            continue
        if compute_cost(high) < compute_cost(best_sizes):
            best_sizes = high
            search_regions.append((low, high))
            continue
        pool_index = max(
            range(len(high)), key=lambda i: compute_cost(_replace_pool_size(low, i, high[i]))
        )
        middle = (low[pool_index] + high[pool_index]) // 2
        search_regions += [
            (_replace_pool_size(low, pool_index, middle + 1), high),
            (low, _replace_pool_size(high, pool_index, middle)),
        ]
    return best_sizes
