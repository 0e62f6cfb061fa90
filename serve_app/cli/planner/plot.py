"""Plots wait times and the shrunk and refused ratios against each pool's replica count."""

import math
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from serve_app.cli.planner.capacity_plan import CapacityPlan
from serve_app.cli.planner.report import format_conclusion, format_target
from serve_app.cli.planner.trial import FleetTrial

_BLUE, _LIGHT_BLUE, _ORANGE, _RED, _GREY = "#0b5cad", "#7fb2e0", "#d98200", "#b3261e", "#5f6368"
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "font.size": 10,
    "lines.markersize": 5,
    "svg.hashsalt": "weighbridge",
}


def save_plot(plan: CapacityPlan, file: Path) -> None:
    pools = plan.scenario.pools
    with rc_context(_STYLE):  # type: ignore[arg-type,unused-ignore]
        figure = Figure(figsize=(max(7.5, 4.8 * len(pools)), 6.2))
        figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.1)
        grid = figure.subplots(
            2, len(pools), sharex="col", sharey="row", squeeze=False, height_ratios=(2, 1)
        )
        trials = [trial for curve in plan.curves.values() for trial in curve]
        waits = [w for t in trials for w in (t.p50_wait, t.p95_wait) if math.isfinite(w)]
        y_max = max(*waits, 1.5 * plan.target.p95_wait, 0.1)
        y_max *= 1.7 if y_max > 10 * plan.target.p95_wait else 1.15
        for index, pool in enumerate(pools):
            wait_axes, ratio_axes = grid[:, index]
            curve = plan.curves[pool.name]
            sizes = [trial.sizes[index] for trial in curve]
            _plot_waits(wait_axes, plan, sizes, curve, y_max)
            _plot_ratios(ratio_axes, plan, sizes, curve)
            pool_sizes = zip(pools, plan.selected_trial.sizes, strict=True)
            other_pools = ", ".join(
                f"{n} x {other_pool.name}" for other_pool, n in pool_sizes if other_pool is not pool
            )
            wait_axes.set_title(
                f"{pool.name}: {pool.window:,}-token window", loc="left", size=11, pad=10
            )
            ratio_axes.set_xlabel(
                f"Replicas of {pool.name}" + (f", with {other_pools}" if other_pools else "")
            )
            ratio_axes.set_xticks(sizes)
            for axes in (wait_axes, ratio_axes) if plan.is_target_met else ():
                label = "Cheapest fleet" if axes is ratio_axes else None
                axes.axvline(
                    plan.selected_trial.sizes[index], color="#dcefdc", lw=18, zorder=0, label=label
                )
        max_ratio = max(ratio for trial in trials for ratio in (trial.shrunk, trial.refused))
        grid[1, 0].set(ylabel="Share of requests", ylim=(0, max(0.01, 1.2 * max_ratio)))
        grid[0, 0].set_ylabel("Wait")

        legend_entries = [axes.get_legend_handles_labels() for axes in grid.flat]
        handles_by_label = {
            label: line for entry in legend_entries for line, label in zip(*entry, strict=True)
        }
        legend = figure.legend(
            handles_by_label.values(),
            handles_by_label,
            loc="outside lower center",
            ncols=3 * len(pools),
            frameon=False,
        )
        for line in legend.get_lines():
            line.set_linewidth(min(line.get_linewidth(), 8))
        title = f"{format_conclusion(plan)}\nTarget: {format_target(plan.target)}"
        figure.suptitle(title, x=0.01, ha="left", weight="bold", linespacing=1.5)
        figure.savefig(file, dpi=150, metadata={"Date": None} if file.suffix == ".svg" else None)


def _plot_waits(
    axes: Axes, plan: CapacityPlan, sizes: list[int], curve: list[FleetTrial], y_max: float
) -> None:
    axes.plot(sizes, [t.p95_wait for t in curve], "o-", color=_BLUE, label="p95 wait")
    axes.plot(
        sizes,
        [t.p50_wait for t in curve],
        "s-",
        color=_LIGHT_BLUE,
        clip_on=False,
        label="Median wait",
    )
    axes.axhline(plan.target.p95_wait, color=_GREY, ls="--", lw=1, label="Target")
    for size, trial in zip(sizes, curve, strict=True):
        if math.isinf(trial.p95_wait):
            axes.plot(
                size,
                y_max,
                "^",
                color=_BLUE,
                ms=8,
                clip_on=False,
                label="p95 infinite: over 5% refused",
            )
        else:
            text = f"{trial.p95_wait:.1f}" if trial.p95_wait >= 1 else f"{trial.p95_wait:.2f}"
            axes.annotate(
                text,
                (size, trial.p95_wait),
                (4, 5),
                textcoords="offset points",
                color=_BLUE,
                size=9,
            )
    if y_max > 12 * plan.target.p95_wait > 0:
        # On a linear scale, an overloaded fleet's wait would compress the values near the target.
        axes.set_yscale("symlog", linthresh=plan.target.p95_wait)
        steps = (0, 0.5, *(step * 10**exponent for exponent in range(6) for step in (1, 2, 4)))
        axes.set_yticks([step * plan.target.p95_wait for step in steps])
        axes.minorticks_off()
    axes.set_ylim(0, y_max)
    axes.margins(x=0.08)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda wait_s, _: f"{wait_s:g} s"))


def _plot_ratios(axes: Axes, plan: CapacityPlan, sizes: list[int], curve: list[FleetTrial]) -> None:
    shrunk_ratios, refused_ratios = [t.shrunk for t in curve], [t.refused for t in curve]
    axes.plot(sizes, shrunk_ratios, "o-", color=_ORANGE, ms=7, clip_on=False, label="Shrunk")
    axes.plot(sizes, refused_ratios, "x:", color=_RED, clip_on=False, label="Refused")
    if plan.target.most_shrunk < 1:
        axes.axhline(plan.target.most_shrunk, color=_GREY, ls="--", lw=1)
    axes.margins(x=0.08)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio * 100:g}%"))
