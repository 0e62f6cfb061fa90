"""Formats a `CapacityPlan` as text or JSON."""

import json
import math
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from serve_app.cli.planner.capacity_plan import CapacityPlan
from serve_app.cli.planner.scenario import FleetSizes, SimulationScenario
from serve_app.cli.planner.trial import CapacityTarget, FleetTrial

_LINE_WIDTH = 100


def format_fleet(scenario: SimulationScenario, sizes: FleetSizes) -> str:
    return " + ".join(
        f"{size} x {pool.name}" for pool, size in zip(scenario.pools, sizes, strict=True)
    )


def format_target(target: CapacityTarget) -> str:
    shrink_limit = (
        f", at most {target.most_shrunk * 100:g}% shrunk" if target.most_shrunk < 1 else ""
    )
    return f"p95 wait within {target.p95_wait:g} s{shrink_limit}, none refused"


def format_conclusion(plan: CapacityPlan) -> str:
    fleet_text = format_fleet(plan.scenario, plan.selected_trial.sizes)
    if plan.is_target_met:
        return f"Cheapest fleet: {fleet_text}, at a cost of {plan.selected_trial.cost:g}"
    return f"No fleet up to {fleet_text} meets the target"


def format_plan_text(plan: CapacityPlan, assumptions: Sequence[str]) -> str:
    scenario, selected_trial = plan.scenario, plan.selected_trial
    lines = ["Assumptions"]
    lines += [
        textwrap.fill(line, _LINE_WIDTH, initial_indent="  - ", subsequent_indent="    ")
        for line in assumptions
    ]
    header = [*(pool.name for pool in scenario.pools), "cost", "p50 wait", "p95 wait", "shrunk"]
    for name, curve in plan.curves.items():
        rows = [[*header, "refused", "target"], *(_format_row(plan, trial) for trial in curve)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["", f"Replicas of {name}"]
        lines += ["  " + "  ".join(map(str.rjust, row, widths, strict=True)) for row in rows]

    lines += ["", f"Target: {format_target(plan.target)}."]
    if configured_trial := plan.configured_trial:
        fleet_text = format_fleet(scenario, configured_trial.sizes)
        target_status = _format_target_status(plan, configured_trial)
        lines.append(
            f"As configured, {fleet_text} {target_status} it: {_format_metrics(configured_trial)}."
        )
    lines.append(f"{format_conclusion(plan)}: {_format_metrics(selected_trial)}.")
    if len(selected_trial.p95_wait_by_pool) > 1:
        pool_waits = ", ".join(
            f"{name} {_format_wait(wait_s)}"
            for name, wait_s in selected_trial.p95_wait_by_pool.items()
        )
        lines.append(f"Its p95 wait by pool: {pool_waits}.")
    if selected_trial.too_long:
        lines.append(
            f"{_format_percent(selected_trial.too_long)} of requests are too long for any fleet, "
            "and are excluded from the wait percentiles. They need a larger context window or "
            "--cap, or a policy that shrinks."
        )
    if not plan.is_target_met:
        lines.append("Raise --max-replicas, or relax the target.")
        if selected_trial.shrunk > plan.target.most_shrunk:
            lines[-1] += (
                " More replicas prevent downgrades, but not shrinking to fit a window or cap."
            )
    return "\n".join(lines)


def format_plan_json(plan: CapacityPlan, assumptions: Sequence[str]) -> str:
    """A wait percentile is null if the request at that rank was refused."""
    pool_names = [pool.name for pool in plan.scenario.pools]

    def serialize_trial(trial: FleetTrial) -> dict[str, Any]:
        metrics = asdict(trial)
        replicas = dict(zip(pool_names, metrics.pop("sizes"), strict=True))
        return {"replicas": replicas, "meets_target": trial.meets_target(plan.target), **metrics}

    document = {
        "target": asdict(plan.target),
        "cheapest": serialize_trial(plan.selected_trial) if plan.is_target_met else None,
        "configured": plan.configured_trial and serialize_trial(plan.configured_trial),
        "curves": {name: list(map(serialize_trial, curve)) for name, curve in plan.curves.items()},
        "requests": len(plan.scenario.arrivals),
        "pools": [asdict(pool) for pool in plan.scenario.pools],
        "assumptions": list(assumptions),
    }
    return json.dumps(_round_floats(document), indent=2, ensure_ascii=False)


def _round_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _round_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_round_floats(item) for item in value]
    if isinstance(value, float):
        return round(value, 6) if math.isfinite(value) else None
    return value


def _format_row(plan: CapacityPlan, trial: FleetTrial) -> list[str]:
    return [
        *map(str, trial.sizes),
        f"{trial.cost:g}",
        *map(_format_wait, (trial.p50_wait, trial.p95_wait)),
        *map(_format_percent, (trial.shrunk, trial.refused)),
        "cheapest"
        if plan.is_target_met and trial is plan.selected_trial
        else _format_target_status(plan, trial),
    ]


def _format_target_status(plan: CapacityPlan, trial: FleetTrial) -> str:
    return "meets" if trial.meets_target(plan.target) else "misses"


def _format_metrics(trial: FleetTrial) -> str:
    refused_text = f", {_format_percent(trial.refused)} refused" if trial.refused else ""
    shrunk_text = f"{_format_percent(trial.shrunk)} shrunk"
    return f"p95 wait {_format_wait(trial.p95_wait)}, {shrunk_text}{refused_text}"


def _format_wait(wait_s: float) -> str:
    return f"{wait_s:.2f} s" if math.isfinite(wait_s) else "infinite"


def _format_percent(ratio: float) -> str:
    return "<0.1%" if 0 < ratio < 0.001 else f"{ratio:.1%}"
