"""Sums measures over a period, from `sums` plus the unaggregated requests and roll-ups."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from serve_app.storage.aggregation.aggregator import get_rollup_watermark
from serve_app.storage.aggregation.calendar import DAY, get_day_start
from serve_app.storage.aggregation.granularity import (
    MAX_SPAN_DAYS,
    Granularity,
    select_granularities,
)
from serve_app.storage.aggregation.measures import REQUEST_EXPRESSIONS, ROLLUP_EXPRESSIONS
from serve_app.storage.reports.models import ReportPeriod, SeriesStep
from serve_app.storage.tables import IS_UNAGGREGATED, requests, rollups, sums

# Maps a label to its allowed values. A request must match every label.
LabelFilter = Mapping[str, Collection[str]]
MeasureCounts = dict[str, int]
GroupedCounts = tuple[tuple[str, ...], MeasureCounts]

# Up to this limit, ranking by one measure and then fetching the rest is faster than one query.
_MAX_TWO_PHASE_LIMIT = 100


class AggregateQuery:
    """`connection` must provide snapshot isolation for the lifetime of this object."""

    def __init__(
        self, connection: sa.Connection, time_zone: ZoneInfo, period: ReportPeriod
    ) -> None:
        self._connection, self._time_zone, self._period = connection, time_zone, period
        self._start = get_day_start(period.first, time_zone)
        self._end = get_day_start(period.last + DAY, time_zone)
        self._first_rollup_day = max(period.first, get_rollup_watermark(connection))

    def compute_total(self, filters: LabelFilter, measures: Sequence[str]) -> MeasureCounts:
        ((_, counts),) = self._query_groups(filters, (), measures, None, exclude_unlabeled=False)
        return counts

    def compute_top_groups(
        self,
        filters: LabelFilter,
        group_by: Sequence[str],
        measures: Sequence[str],
        limit: int | None,
        exclude_unlabeled: bool,
    ) -> list[GroupedCounts]:
        """Sorted by charged tokens. `exclude_unlabeled` omits groups whose last label is ""."""
        if limit is None or limit > _MAX_TWO_PHASE_LIMIT or "app" not in group_by:
            return self._query_groups(filters, group_by, measures, limit, exclude_unlabeled)
        keys = [
            key
            for key, _ in self._query_groups(
                filters, group_by, ["charged_tokens"], limit, exclude_unlabeled
            )
        ]
        top_filters = {label: {key[index] for key in keys} for index, label in enumerate(group_by)}
        return self._query_groups(
            {**filters, **top_filters}, group_by, measures, limit, exclude_unlabeled
        )

    def iter_time_buckets(
        self, filters: LabelFilter, step: SeriesStep, measures: Sequence[str]
    ) -> Iterator[tuple[float, MeasureCounts]]:
        """Yields partial counts, each with a timestamp inside its hour or day bucket."""
        granularities = select_granularities(set(filters), step == "hour")
        for aggregate_query in self._select_aggregates(granularities, filters, measures):
            for start, counts in self._sum_by_time(aggregate_query, sums.c.start, measures):
                yield (
                    (self._get_noon_timestamp(date.fromordinal(start)) if step == "day" else start),
                    counts,
                )
        for minute, counts in self._sum_by_time(
            self._select_unaggregated_requests(filters, measures),
            self._build_minute_expression(),
            measures,
        ):
            yield minute * 60, counts
        for rollup_query in self._select_unaggregated_rollups(granularities, filters, measures):
            for day, counts in self._sum_by_time(rollup_query, rollups.c.day, measures):
                yield self._get_noon_timestamp(day), counts

    def _query_groups(
        self,
        filters: LabelFilter,
        group_by: Sequence[str],
        measures: Sequence[str],
        limit: int | None,
        exclude_unlabeled: bool,
    ) -> list[GroupedCounts]:
        granularities = select_granularities({*filters, *group_by}, hourly=False)
        column_names = [*group_by, *measures]
        union = sa.union_all(
            *self._select_aggregates(granularities, filters, column_names),
            self._select_unaggregated_requests(filters, column_names),
            *self._select_unaggregated_rollups(granularities, filters, column_names),
        ).subquery()
        keys = [union.c[label] for label in group_by]
        query = sa.select(*keys, *(sa.func.sum(union.c[name]) for name in measures))
        if exclude_unlabeled:
            query = query.where(keys[-1] != "")
        if group_by:
            query = (
                query.group_by(*keys)
                .order_by(sa.func.sum(union.c.charged_tokens).desc(), *keys)
                .limit(limit)
            )
        return [
            (row[: len(group_by)], _build_counts(measures, row[len(group_by) :]))
            for row in self._connection.execute(query)
        ]

    def _sum_by_time(
        self, source_query: Any, time_expression: Any, measures: Sequence[str]
    ) -> list[tuple[Any, MeasureCounts]]:
        subquery = source_query.add_columns(time_expression.label("bucket")).subquery()
        query = sa.select(subquery.c.bucket, *(sa.func.sum(subquery.c[name]) for name in measures))
        return [
            (row[0], _build_counts(measures, row[1:]))
            for row in self._connection.execute(query.group_by(subquery.c.bucket))
        ]

    def _select_aggregates(
        self, granularities: list[Granularity], filters: LabelFilter, column_names: Sequence[str]
    ) -> Iterator[Any]:
        # Constrain every primary key column before `department`, so the lookup is an index seek.
        empty_label_filters = {
            label: [""] for label in ("app", "user") if label not in granularities[0].labels
        }
        aggregate_query = _build_select(sums.c, column_names, {**filters, **empty_label_filters})
        for granularity, starts in self._compute_covering_spans(granularities).items():
            yield aggregate_query.where(
                sums.c.grain == granularity.number, sums.c.start.in_(starts)
            )

    def _compute_covering_spans(self, granularities: list[Granularity]) -> dict[Granularity, Any]:
        """Returns the `start` values of the fewest spans that cover the period, by granularity."""
        if not granularities[0].span_days:
            # Select the stored starts: an earlier `time_zone` may have had a half-hour offset.
            start, end = int(self._start.timestamp()), int(self._end.timestamp())
            (coarsest,) = select_granularities(set(), hourly=True)
            hours = sums.alias().c
            conditions = hours.grain == coarsest.number, hours.start >= start, hours.start < end
            return {granularities[0]: sa.select(hours.start).where(*conditions)}
        day, end = self._period.first.toordinal(), self._period.last.toordinal() + 1
        if len(granularities) > 1:
            day, end = self._align_day_range(granularities[-1], day, end)
        starts: dict[Granularity, list[int]] = {}
        while day < end:
            granularity = next(
                candidate
                for candidate in granularities
                if day % candidate.span_days == 0 and day + candidate.span_days <= end
            )
            starts.setdefault(granularity, []).append(day)
            day += granularity.span_days
        return starts

    def _align_day_range(
        self, daily_granularity: Granularity, start: int, end: int
    ) -> tuple[int, int]:
        """Extends the range over empty days, such as tomorrow, so that longer spans cover it."""

        def is_range_empty(low: int, high: int) -> bool:
            query = sa.select(sums.c.start).where(
                sums.c.grain == daily_granularity.number, sums.c.start >= low, sums.c.start < high
            )
            return not self._connection.scalar(query.limit(1))

        low, high = start - start % MAX_SPAN_DAYS, end + -end % MAX_SPAN_DAYS
        return (
            low if is_range_empty(low, start) else start,
            high if is_range_empty(end, high) else end,
        )

    def _select_unaggregated_requests(
        self, filters: LabelFilter, column_names: Sequence[str]
    ) -> Any:
        started_at, has_ended = requests.c.started_at, requests.c.state != "open"
        query = _build_select(REQUEST_EXPRESSIONS, column_names, filters).select_from(requests)
        return query.where(
            IS_UNAGGREGATED, started_at >= self._start, started_at < self._end, has_ended
        )

    def _select_unaggregated_rollups(
        self, granularities: list[Granularity], filters: LabelFilter, column_names: Sequence[str]
    ) -> Iterator[Any]:
        if self._first_rollup_day <= self._period.last and not granularities[0].has_expiry:
            is_in_period = rollups.c.day.between(self._first_rollup_day, self._period.last)
            yield _build_select(ROLLUP_EXPRESSIONS, column_names, filters).where(is_in_period)

    def _build_minute_expression(self) -> Any:
        started_at = requests.c.started_at
        if self._connection.dialect.name == "sqlite":
            # SQLite would round 59.9996 seconds up to the next minute.
            return sa.extract("epoch", sa.func.substr(started_at, 1, 16)) // 60
        return sa.cast(sa.func.floor(sa.extract("epoch", started_at) / 60), sa.BigInteger)

    def _get_noon_timestamp(self, day: date) -> float:
        return datetime(day.year, day.month, day.day, 12, tzinfo=self._time_zone).timestamp()


def _build_select(source: Any, column_names: Sequence[str], filters: LabelFilter) -> Any:
    conditions = (source[label].in_(sorted(values)) for label, values in filters.items())
    return sa.select(*(source[name].label(name) for name in column_names)).where(*conditions)


def _build_counts(measures: Sequence[str], values: Sequence[Any]) -> MeasureCounts:
    # SUM returns a Decimal on PostgreSQL, and NULL for no rows.
    return {name: int(value or 0) for name, value in zip(measures, values, strict=True)}
