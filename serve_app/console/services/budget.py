"""Summarises an app's window budget and its department's monthly quota, with a forecast."""

import math
from datetime import datetime, timedelta
from itertools import accumulate

from msgspec import Struct

from serve_app.console.context import ConsoleContext
from serve_app.protocol.internal.budgets import BudgetBalance
from serve_app.storage.reports.models import ReportPeriod, ReportScope, SeriesPoint

_SECONDS_PER_HOUR, SECONDS_PER_DAY = 3600, 86400
_CHART_HOURS = 48
_MAX_SPAN_HOURS = 31 * 24


class SpendSample(Struct, frozen=True):
    at: float
    tokens: int


class WindowBudgetSummary(Struct, frozen=True):
    balance: BudgetBalance
    seconds: float
    # Reports have hourly resolution, so each sample sums the window rounded to whole hours.
    span_hours: int
    limit_for_span: int | None
    curve: list[SpendSample]


class MonthBudgetSummary(Struct, frozen=True):
    # The balance and the forecast are the department's. `curve` is the app's cumulative spend.
    balance: BudgetBalance
    starts_at: float
    ends_at: float
    tokens_per_day: int
    # None if there is no quota, or if it is not forecast to run out this month.
    runs_out_at: float | None
    curve: list[SpendSample]


class AppBudgetSummary(Struct, frozen=True):
    app: str
    department: str
    at: float
    window: WindowBudgetSummary
    month: MonthBudgetSummary


async def get_budget(context: ConsoleContext, app_name: str | None) -> AppBudgetSummary:
    app_status = await context.get_app_status(app_name)
    now = datetime.now(context.time_zone)
    today, span_hours = now.date(), _compute_span_hours(app_status.window_seconds)
    app_scope = ReportScope(app_status.app)
    recent_period = ReportPeriod.from_last_day(
        today, math.ceil((_CHART_HOURS + span_hours) / 24) + 1
    )
    hourly_points, daily_points, department_points = await context.query_reports(
        lambda reports: (
            reports.get_time_series(app_scope, recent_period, "hour"),
            reports.get_time_series(app_scope, ReportPeriod(today.replace(day=1), today), "day"),
            reports.get_time_series(
                ReportScope(department=app_status.department),
                ReportPeriod.from_last_day(today, 2),
                "hour",
            ),
        )
    )
    return AppBudgetSummary(
        app_status.app,
        app_status.department,
        now.timestamp(),
        build_window_summary(
            app_status.usage.window, app_status.window_seconds, hourly_points, now
        ),
        build_month_summary(app_status.usage.month, daily_points, department_points, now),
    )


def build_window_summary(
    balance: BudgetBalance, window_s: float, hourly_points: list[SeriesPoint], now: datetime
) -> WindowBudgetSummary:
    span_hours, samples = _compute_span_hours(window_s), _build_spend_samples(hourly_points, now)
    curve = [
        SpendSample(
            samples[index].at,
            sum(sample.tokens for sample in samples[max(0, index + 1 - span_hours) : index + 1]),
        )
        for index in range(len(samples))[-_CHART_HOURS:]
    ]
    # The current hour is incomplete, so the last sample comes from the live balance.
    if span_hours * _SECONDS_PER_HOUR == window_s:
        curve[-1] = SpendSample(curve[-1].at, balance.spent)
    limit = (
        None
        if balance.limit is None
        else round(balance.limit * span_hours * _SECONDS_PER_HOUR / window_s)
    )
    return WindowBudgetSummary(balance, window_s, span_hours, limit, curve)


def build_month_summary(
    balance: BudgetBalance,
    daily_points: list[SeriesPoint],
    hourly_points: list[SeriesPoint],
    now: datetime,
) -> MonthBudgetSummary:
    month_start = now.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    start = month_start.timestamp()
    end = (month_start + timedelta(days=32)).replace(day=1).timestamp()
    daily_samples = [SpendSample(start, 0), *_build_spend_samples(daily_points, now)]
    curve = list(
        accumulate(daily_samples, lambda total, day: SpendSample(day.at, total.tokens + day.tokens))
    )
    timestamp = now.timestamp()
    last_day_points = [
        point
        for point in hourly_points
        if point.start.timestamp() > timestamp - SECONDS_PER_DAY - _SECONDS_PER_HOUR
    ]
    tokens_per_second = sum(point.totals.charged_tokens for point in last_day_points) / (
        timestamp - last_day_points[0].start.timestamp()
    )
    runs_out_at = None
    if balance.limit is not None:
        remaining_tokens = balance.limit - balance.spent
        if remaining_tokens <= tokens_per_second * (end - timestamp):
            runs_out_at = timestamp + (
                remaining_tokens / tokens_per_second if remaining_tokens > 0 else 0
            )
    return MonthBudgetSummary(
        balance, start, end, round(tokens_per_second * SECONDS_PER_DAY), runs_out_at, curve
    )


def _compute_span_hours(window_s: float) -> int:
    return min(max(1, round(window_s / _SECONDS_PER_HOUR)), _MAX_SPAN_HOURS)


def _build_spend_samples(points: list[SeriesPoint], now: datetime) -> list[SpendSample]:
    """Returns each bucket's charged tokens, timestamped at its end, or at `now` for the last."""
    started_points = [point for point in points if point.start.timestamp() <= now.timestamp()]
    end_times = [*(point.start for point in started_points[1:]), now]
    return [
        SpendSample(end.timestamp(), point.totals.charged_tokens)
        for point, end in zip(started_points, end_times, strict=True)
    ]
