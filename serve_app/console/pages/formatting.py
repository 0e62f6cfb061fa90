"""Formats numbers, durations and timestamps for templates."""

from datetime import datetime, tzinfo

_MAGNITUDE_SUFFIXES = ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "K"))
_DURATION_UNITS = ((86400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))
MISSING_VALUE = "–"


def format_number(value: float | None) -> str:
    return MISSING_VALUE if value is None else f"{value:,.0f}"


def format_compact(value: float) -> str:
    rounded_value = float(f"{value:.3g}")
    for magnitude, suffix in _MAGNITUDE_SUFFIXES:
        if rounded_value >= magnitude:
            return f"{rounded_value / magnitude:g}{suffix}"
    return f"{rounded_value:g}"


def format_significant(value: float | None) -> str:
    return MISSING_VALUE if value is None else f"{float(f'{value:.3g}'):g}"


def format_percent(numerator: float, denominator: float = 1) -> str:
    return f"{round(100 * numerator / denominator, 1):g}%" if denominator else MISSING_VALUE


def format_count(count: float, noun: str) -> str:
    return f"{count:,g} {noun}" + "s" * (count != 1) if count < 10**6 else f"{count:,.0f} {noun}s"


def format_time(time_zone: tzinfo | None, timestamp: float, pattern: str = "%b %d, %H:%M") -> str:
    return datetime.fromtimestamp(timestamp, time_zone).strftime(pattern)


def format_duration(duration_s: float) -> str:
    unit_s, unit = next(
        (candidate for candidate in _DURATION_UNITS if duration_s % candidate[0] == 0),
        _DURATION_UNITS[-1],
    )
    return format_count(duration_s / unit_s, unit)


def format_latency(latency_ms: float | None) -> str:
    if latency_ms is None:
        return MISSING_VALUE
    return (
        f"{format_significant(latency_ms / 1000)} s"
        if latency_ms >= 1000
        else f"{format_significant(latency_ms)} ms"
    )
