from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from serve_app.console.services.budget import build_month_summary, build_window_summary
from serve_app.protocol.internal.budgets import BudgetBalance
from serve_app.storage.reports.models import SeriesPoint, UsageTotals

NOW = datetime(2030, 4, 10, 12, 30, tzinfo=ZoneInfo("Asia/Shanghai"))
SECONDS_PER_DAY = 86400


def build_constant_series(step, first_start):
    """Returns 100 tokens per hour until `NOW`, then zeros until the end of that day."""
    starts = [
        first_start + step * index
        for index in range((datetime(2030, 4, 11, tzinfo=NOW.tzinfo) - first_start) // step)
    ]
    elapsed_hours = [
        max(timedelta(0), min(step, NOW - start)) / timedelta(hours=1) for start in starts
    ]
    return [
        SeriesPoint(start, UsageTotals(charged_tokens=int(100 * hour_count)))
        for start, hour_count in zip(starts, elapsed_hours, strict=True)
    ]


HOURLY_POINTS = build_constant_series(timedelta(hours=1), NOW.replace(day=7, hour=0, minute=0))
DAILY_POINTS = build_constant_series(timedelta(days=1), NOW.replace(day=1, hour=0, minute=0))


@pytest.mark.parametrize(
    ("limit", "remaining_days"),
    [(None, None), (10**6, None), (30_000 + 4800, 2), (30_000, 0), (1, 0)],
)
def test_quota_exhaustion_is_forecast_from_last_day_rate(limit, remaining_days):
    month = build_month_summary(BudgetBalance(limit, 30_000, 0), DAILY_POINTS, HOURLY_POINTS, NOW)
    assert month.tokens_per_day == 2400
    assert month.runs_out_at == (
        None if remaining_days is None else NOW.timestamp() + remaining_days * SECONDS_PER_DAY
    )
    assert [sample.tokens for sample in month.curve] == [*range(0, 21_601, 2400), 22_850]
    assert month.ends_at - month.starts_at == 30 * SECONDS_PER_DAY


@pytest.mark.parametrize(
    ("window_s", "sample_tokens", "last_tokens", "limit"),
    [(SECONDS_PER_DAY, 2400, 77, 1000), (3600, 100, 77, 1000), (60, 100, 50, 60_000)],
)
def test_window_curve_and_limit_cover_same_span(window_s, sample_tokens, last_tokens, limit):
    window = build_window_summary(BudgetBalance(1000, 77, 0), window_s, HOURLY_POINTS, NOW)
    assert [sample.tokens for sample in window.curve] == [sample_tokens] * 47 + [last_tokens]
    assert (window.limit_for_span, window.curve[-1].at) == (limit, NOW.timestamp())
