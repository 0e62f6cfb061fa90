"""Renders charts as inline SVG with pygal. Colours come from the stylesheet."""

import math
from collections.abc import Callable
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import pygal
from markupsafe import Markup
from pygal.etree import etree
from pygal.style import Style

from serve_app.console.pages.formatting import format_compact, format_time
from serve_app.console.services.budget import SECONDS_PER_DAY, AppBudgetSummary, SpendSample
from serve_app.storage.reports.models import SeriesPoint, SeriesStep

# pygal would prefer lxml, whose trees differ and which rejects control characters in labels.
etree.to_etree()

_CHART_OPTIONS = {
    "width": 520,
    "height": 230,
    "margin": 8,
    "margin_right": 22,
    "style": Style(label_font_size=17, major_label_font_size=17),
    "css": [],
    "js": [],
    "show_legend": False,
    "truncate_label": -1,
    "disable_xml_declaration": True,
}
_TICK_COUNT = 4


def render_window_chart(budget: AppBudgetSummary, time_zone: ZoneInfo) -> Markup:
    curve, limit = budget.window.curve, budget.window.limit_for_span
    chart = _build_line_chart(curve, limit, curve[0].at, curve[-1].at, time_zone, [])
    chart.x_labels = [
        {"value": sample.at, "label": f"{local_time:%a %H:%M}"}
        for sample in curve[:-1]
        if (local_time := datetime.fromtimestamp(sample.at, time_zone)).hour % 12 == 0
    ]
    return _render_svg(chart, "Tokens charged in the window, over the last two days")


def render_month_chart(budget: AppBudgetSummary, time_zone: ZoneInfo) -> Markup:
    month, forecast = budget.month, []
    if month.tokens_per_day or month.balance.spent:
        forecast_end, spent_tokens = month.runs_out_at or month.ends_at, month.balance.spent
        forecast_tokens = round(month.tokens_per_day * (forecast_end - budget.at) / SECONDS_PER_DAY)
        if month.runs_out_at:
            # Use the exact remainder: a rounding error could add a tick to the y axis.
            forecast_tokens = max(0, (month.balance.limit or 0) - spent_tokens)
        forecast = [
            SpendSample(budget.at, spent_tokens),
            SpendSample(forecast_end, spent_tokens + forecast_tokens),
        ]
    chart = _build_line_chart(
        month.curve, month.balance.limit, month.starts_at, month.ends_at, time_zone, forecast
    )
    month_start = datetime.fromtimestamp(month.starts_at, time_zone)
    chart.x_labels = [
        {"value": month_start.replace(day=day).timestamp(), "label": f"{month_start:%b} {day}"}
        for day in (1, 8, 15, 22, 28)
    ]
    return _render_svg(chart, "Tokens charged so far this month")


def render_bar_chart(
    points: list[SeriesPoint], step: SeriesStep, title: str, series: dict[str, Callable[[Any], int]]
) -> Markup:
    """`series` maps each series name to a function that reads its value from `UsageTotals`."""
    chart = pygal.StackedBar(**_CHART_OPTIONS, show_minor_x_labels=False)
    labels = [
        f"{point.start:%H:%M}" if step == "hour" else f"{point.start:%b} {point.start.day}"
        for point in points
    ]
    chart.x_labels, chart.x_labels_major = labels, labels[:: math.ceil(len(labels) / _TICK_COUNT)]
    for series_name, get_value in series.items():
        values = [get_value(point.totals) for point in points]
        chart.add(
            series_name,
            [
                _build_labeled_value(value, f"{label}: {value:,} {series_name}")
                for label, value in zip(labels, values, strict=True)
            ],
        )
    _configure_y_axis(
        chart,
        max(sum(get_value(point.totals) for get_value in series.values()) for point in points),
    )
    return _render_svg(chart, title)


def _build_line_chart(
    curve: list[SpendSample],
    limit: int | None,
    start: float,
    end: float,
    time_zone: ZoneInfo,
    forecast: list[SpendSample],
) -> Any:
    def label_samples(samples: list[SpendSample]) -> list[dict[str, object]]:
        return [
            _build_labeled_value(
                (sample.at, sample.tokens),
                f"{format_time(time_zone, sample.at)}: {sample.tokens:,} tokens",
            )
            for sample in samples
        ]

    chart = pygal.XY(**_CHART_OPTIONS, xrange=(start, end), dots_size=4)
    chart.add("charged", label_samples(curve))
    chart.add("limit", [(start, limit), (end, limit)] if limit else [], show_dots=False)
    chart.add("forecast", label_samples(forecast))
    chart.add("shade", [(sample.at, sample.tokens) for sample in curve], fill=True, show_dots=False)
    _configure_y_axis(chart, max(limit or 0, *(sample.tokens for sample in (*curve, *forecast))))
    return chart


def _build_labeled_value(value: object, label: str) -> dict[str, object]:
    return {"value": value, "node": {"aria-label": label}}


def _configure_y_axis(chart: Any, max_value: int) -> None:
    min_step = max(1, max_value / _TICK_COUNT)
    magnitude = 10 ** math.floor(math.log10(min_step))
    step = next(
        magnitude * multiplier
        for multiplier in (1, 2, 3, 5, 10)
        if magnitude * multiplier >= min_step
    )
    ticks = [step * multiplier for multiplier in range(max(1, math.ceil(max_value / step)) + 1)]
    chart.range = (0, ticks[-1])
    chart.y_labels = [{"value": tick, "label": format_compact(tick)} for tick in ticks]


def _render_svg(chart: Any, title: str) -> Markup:
    def strip_inline_assets(root: Any) -> Any:
        # pygal inlines styles and scripts, which the Content-Security-Policy forbids.
        for parent in list(root.iter()):
            for child in list(parent):
                is_tooltip = "tooltip-overlay" in child.get("class", "")
                if is_tooltip or callable(child.tag) or child.tag in ("defs", "desc", "title"):
                    parent.remove(child)
            if label := parent.attrib.pop("aria-label", None):
                chart.svg.node(parent, "title").text = label
        root.attrib.pop("id")
        root.attrib.update({"role": "img", "aria-label": title})
        return root

    chart.add_xml_filter(strip_inline_assets)
    return Markup(chart.render())
