"""Aggregates requests into `sums` in SQL batches, inside the leader's fenced transaction.

A row is marked `summed` in the transaction that aggregates it, and is immutable afterwards. So
`sums` and the unmarked rows together count each request exactly once at all times.
"""

from bisect import bisect_right
from datetime import UTC, date, datetime
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from serve_app.storage.aggregation.calendar import DAY, get_day_start, list_hour_starts
from serve_app.storage.aggregation.granularity import GRANULARITIES, MAX_SPAN_DAYS, Granularity
from serve_app.storage.aggregation.measures import (
    REQUEST_EXPRESSIONS,
    ROLLUP_EXPRESSIONS,
    ColumnExpressions,
)
from serve_app.storage.database import build_upsert_from_select, ensure_timezone
from serve_app.storage.ledger_entries import CLIENT_RETENTION
from serve_app.storage.tables import (
    IS_UNAGGREGATED,
    LABELS,
    MEASURES,
    requests,
    rollups,
    router,
    sums,
)

_BATCH_SIZE = 1000
_STARTED_AT = requests.c.started_at
# Without the column's type, SQLite would compare timestamps in a different text format.
_UNTIL, _OLDEST, _ABANDONED_CUTOFF = (
    sa.bindparam(name, type_=_STARTED_AT.type) for name in ("until", "oldest", "abandoned_cutoff")
)
# An abandoned row can still be settled until its client's retention period has elapsed.
_IS_AGGREGATABLE = sa.and_(
    IS_UNAGGREGATED,
    _STARTED_AT < _UNTIL,
    (requests.c.state == "settled")
    | ((requests.c.state == "abandoned") & (_STARTED_AT < _ABANDONED_CUTOFF)),
)
_SELECT_OLDEST = sa.select(_STARTED_AT).where(_IS_AGGREGATABLE).order_by(_STARTED_AT).limit(1)
_SELECT_BATCH_END = _SELECT_OLDEST.offset(_BATCH_SIZE - 1)
# The lower bound is redundant, but keeps PostgreSQL's row estimate from covering most of the table.
_IN_BATCH = _IS_AGGREGATABLE & (_STARTED_AT >= _OLDEST)
_MARK_AGGREGATED = requests.update().where(_IN_BATCH).values(summed=True)


def aggregate_batch(connection: sa.Connection, time_zone: ZoneInfo, until: datetime) -> bool:
    """Aggregates the oldest requests started before `until`. Returns True if more are pending."""
    if _aggregate_rollup_day(connection):
        return True
    parameters = {"until": until, "abandoned_cutoff": datetime.now(UTC) - 2 * CLIENT_RETENTION}
    if (oldest_started_at := connection.scalar(_SELECT_OLDEST, parameters)) is None:
        return False
    # A batch never crosses an hour boundary, so the SQL needs no time zone conversion.
    day = ensure_timezone(oldest_started_at).astimezone(time_zone).date()
    hour_boundaries = [*list_hour_starts(day, time_zone), get_day_start(day + DAY, time_zone)]
    next_hour_index = bisect_right(hour_boundaries, ensure_timezone(oldest_started_at))
    batch_parameters = parameters | {
        "oldest": oldest_started_at,
        "until": min(until, hour_boundaries[next_hour_index]),
    }
    if last_started_at := connection.scalar(_SELECT_BATCH_END, batch_parameters):
        batch_parameters["until"] = (
            ensure_timezone(last_started_at).astimezone(UTC) + datetime.resolution
        )
    span_starts = _compute_span_starts(day) | {
        "start_0": int(hour_boundaries[next_hour_index - 1].timestamp())
    }
    connection.execute(
        _build_request_aggregation(connection.dialect.name), batch_parameters | span_starts
    )
    connection.execute(_MARK_AGGREGATED, batch_parameters)
    return connection.scalar(_SELECT_OLDEST, parameters) is not None


def delete_expired_aggregates(
    connection: sa.Connection, time_zone: ZoneInfo, cutoff: datetime
) -> bool:
    """Deletes each expiring granularity's oldest expired span. Returns True if more may remain."""
    # Align the cutoff to the longest span, so that each remaining span equals its sub-spans' sum.
    cutoff_ordinal = cutoff.astimezone(time_zone).toordinal() // MAX_SPAN_DAYS * MAX_SPAN_DAYS
    cutoff_timestamp = int(get_day_start(date.fromordinal(cutoff_ordinal), time_zone).timestamp())
    has_deleted = False
    for granularity in (granularity for granularity in GRANULARITIES if granularity.has_expiry):
        matches_granularity = sums.c.grain == granularity.number
        oldest_start = connection.scalar(
            sa.select(sa.func.min(sums.c.start)).where(matches_granularity)
        )
        if oldest_start is not None and oldest_start < (
            cutoff_ordinal if granularity.span_days else cutoff_timestamp
        ):
            connection.execute(
                sums.delete().where(matches_granularity, sums.c.start == oldest_start)
            )
            has_deleted = True
    return has_deleted


def get_rollup_watermark(connection: sa.Connection) -> date:
    """Returns the first day whose `rollups` are not yet in `sums`, or `date.max` if all are.

    Roll-ups that predate `sums` are aggregated before any request. Later roll-ups contain only
    requests that are already aggregated.
    """
    return connection.scalar(sa.select(router.c.rollups_summed_to)) or date.min


def _aggregate_rollup_day(connection: sa.Connection) -> bool:
    if (watermark := get_rollup_watermark(connection)) == date.max:
        return False
    day = connection.scalar(sa.select(sa.func.min(rollups.c.day)).where(rollups.c.day >= watermark))
    if day:
        connection.execute(
            _build_rollup_aggregation(connection.dialect.name),
            {"day": day} | _compute_span_starts(day),
        )
    connection.execute(router.update().values(rollups_summed_to=day + DAY if day else date.max))
    return day is not None


def _compute_span_starts(day: date) -> dict[str, int]:
    return {
        f"start_{span_days}": day.toordinal() // span_days * span_days
        for granularity in GRANULARITIES
        if (span_days := granularity.span_days)
    }


@cache
def _build_request_aggregation(dialect: str) -> Any:
    return _build_aggregation(dialect, REQUEST_EXPRESSIONS, _IN_BATCH, list(GRANULARITIES))


@cache
def _build_rollup_aggregation(dialect: str) -> Any:
    return _build_aggregation(
        dialect,
        ROLLUP_EXPRESSIONS,
        rollups.c.day == sa.bindparam("day"),
        [granularity for granularity in GRANULARITIES if not granularity.has_expiry],
    )


def _build_aggregation(
    dialect: str, expressions: ColumnExpressions, condition: Any, granularities: list[Granularity]
) -> Any:
    source_query = sa.select(*(value.label(name) for name, value in expressions.items()))
    batch = source_query.where(condition).cte("batch").prefix_with("MATERIALIZED")
    totals = [sa.func.sum(batch.c[name]).label(name) for name in MEASURES]
    selects = [
        sa.select(
            sa.literal(granularity.number).label("grain"),
            sa.bindparam(f"start_{granularity.span_days}", type_=sa.BigInteger).label("start"),
            *(
                (batch.c[label] if label in granularity.labels else sa.literal("")).label(label)
                for label in LABELS
            ),
            *totals,
        ).group_by(*(batch.c[name] for name in LABELS if name in granularity.labels))
        for granularity in granularities
    ]
    return build_upsert_from_select(dialect, sums, sa.union_all(*selects))
