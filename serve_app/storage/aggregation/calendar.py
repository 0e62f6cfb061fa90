"""Converts day and hour boundaries in the gateway's time zone to UTC."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

DAY, HOUR = timedelta(days=1), timedelta(hours=1)


def get_day_start(day: date, time_zone: ZoneInfo) -> datetime:
    return datetime.combine(day, time(), time_zone).astimezone(UTC)


def list_hour_starts(day: date, time_zone: ZoneInfo) -> list[datetime]:
    """Counts hours from midnight, because a DST transition makes a day 23, 24.5 or 25 hours."""
    start, end = get_day_start(day, time_zone), get_day_start(day + DAY, time_zone)
    return [hour for index in range(26) if (hour := start + index * HOUR) < end]
