"""Report queries for the console and `weighbridge audit`. Every query method blocks."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from serve_app.config.gateway import GatewayConfig
from serve_app.config.health import AppHealthConfig
from serve_app.protocol.internal.signals import classify_finish
from serve_app.storage.aggregation.calendar import DAY, get_day_start, list_hour_starts
from serve_app.storage.database import ensure_timezone
from serve_app.storage.ledger_store import decode_request_record
from serve_app.storage.reports.aggregate_query import AggregateQuery, LabelFilter, MeasureCounts
from serve_app.storage.reports.findings import build_signal_counts, collect_findings
from serve_app.storage.reports.models import (
    AuditReport,
    AuditSubject,
    BreakdownRow,
    ReportDimension,
    ReportPeriod,
    ReportScope,
    RequestRow,
    RowPage,
    SeriesPoint,
    SeriesStep,
    UsageTotals,
)
from serve_app.storage.tables import IS_REJECTED, IS_SHRUNK, MEASURES, requests

_TOTALS_FIELDS = UsageTotals.__struct_fields__
_STARTED_AT, _RECORD_ID = requests.c.started_at, requests.c.id
_CURSOR_TIME_FORMAT = "%Y%m%dT%H%M%S.%fZ"
# No row contains these characters, and PostgreSQL rejects them even in a query parameter.
_UNSTORABLE_CHARS = re.compile("[\0\ud800-\udfff]")


class ReportReader:
    def __init__(self, engine: sa.Engine, time_zone: ZoneInfo) -> None:
        self._engine, self._time_zone = engine, time_zone

    def get_recent_period(self, day_count: int) -> ReportPeriod:
        """Returns the `day_count` days that end today."""
        return ReportPeriod.from_last_day(datetime.now(self._time_zone).date(), day_count)

    def get_totals(self, scope: ReportScope, period: ReportPeriod) -> UsageTotals:
        with self._open_query(period) as query:
            return UsageTotals(**query.compute_total(_build_label_filter(scope), _TOTALS_FIELDS))

    def get_time_series(
        self, scope: ReportScope, period: ReportPeriod, step: SeriesStep
    ) -> list[SeriesPoint]:
        """Returns a point for every hour or day of `period`, oldest first, including empty ones."""
        days = [
            period.first + offset * DAY for offset in range((period.last - period.first).days + 1)
        ]
        if step == "day":
            starts = [get_day_start(day, self._time_zone) for day in days]
        else:
            starts = [hour for day in days for hour in list_hour_starts(day, self._time_zone)]
        start_timestamps = [start.timestamp() for start in starts]
        bucket_counts = [Counter[str]() for _ in starts]
        with self._open_query(period) as query:
            for timestamp, counts in query.iter_time_buckets(
                _build_label_filter(scope), step, _TOTALS_FIELDS
            ):
                bucket_counts[bisect_right(start_timestamps, timestamp) - 1].update(counts)
        return [
            SeriesPoint(start.astimezone(self._time_zone), UsageTotals(**counts))
            for start, counts in zip(starts, bucket_counts, strict=True)
        ]

    def get_breakdown(
        self,
        scope: ReportScope,
        period: ReportPeriod,
        dimension: ReportDimension,
        limit: int | None = None,
    ) -> list[BreakdownRow]:
        """Sorted by charged tokens. By "finish" or "error", requests with no value are omitted."""
        with self._open_query(period) as query:
            groups = query.compute_top_groups(
                _build_label_filter(scope),
                _get_group_labels(dimension),
                _TOTALS_FIELDS,
                limit,
                exclude_unlabeled=dimension in ("finish", "error"),
            )
        return [
            BreakdownRow(key[-1], UsageTotals(**counts), key[0] if dimension == "user" else None)
            for key, counts in groups
        ]

    def list_requests(
        self,
        app: str,
        cursor: str | None = None,
        limit: int = 50,
        *,
        refused: bool = False,
        shrunk: bool = False,
        request_id: str | None = None,
    ) -> RowPage[RequestRow]:
        """Newest first. Raises ValueError if `cursor` is malformed."""
        conditions = _build_request_conditions(app, refused, shrunk, request_id)
        query = requests.select().where(*conditions).order_by(_STARTED_AT.desc(), _RECORD_ID.desc())
        if cursor:
            cursor_time, _, cursor_id = cursor.partition("_")
            if not cursor_id or not _is_storable(cursor_id):
                raise ValueError(f"cursor must have the form TIMESTAMP_ID, got {cursor!r:.100}")
            started_at = datetime.strptime(cursor_time, _CURSOR_TIME_FORMAT).replace(tzinfo=UTC)
            query = query.where(
                started_at >= _STARTED_AT, (started_at > _STARTED_AT) | (cursor_id > _RECORD_ID)
            )
        with self._engine.connect() as connection:
            rows = connection.execute(query.limit(limit + 1)).all()
        next_cursor = None
        if len(rows) > limit > 0:
            last_started_at = ensure_timezone(rows[-2].started_at).astimezone(UTC)
            next_cursor = f"{last_started_at:{_CURSOR_TIME_FORMAT}}_{rows[-2].id}"
        return RowPage([_parse_request_row(row) for row in rows[:limit]], next_cursor)

    def find_request(self, scope: ReportScope, record_id: str) -> RequestRow | None:
        """Returns None if `record_id` does not exist or is outside `scope`."""
        if not _is_storable(record_id):
            return None
        with self._engine.connect() as connection:
            row = connection.execute(requests.select().where(requests.c.id == record_id)).first()
        if row and scope.app in (None, row.app) and scope.department in (None, row.department):
            return _parse_request_row(row)
        return None

    def build_audit(
        self, day_count: int = 7, top_count: int = 5, config: GatewayConfig | None = None
    ) -> AuditReport:
        """Audits the top consumers. With `config`, each app's `health` sets its thresholds."""
        period = self.get_recent_period(day_count)
        dimensions: tuple[ReportDimension, ...] = ("app", "user", "endpoint")
        with self._open_query(period) as query:
            totals = UsageTotals(**query.compute_total({}, _TOTALS_FIELDS))
            apps, users, endpoints = (
                query.compute_top_groups(
                    {}, _get_group_labels(dimension), MEASURES, top_count, exclude_unlabeled=True
                )
                for dimension in dimensions
            )

        def build_subject(
            name: str, counts: MeasureCounts, app: str | None, threshold_app: str | None
        ) -> AuditSubject:
            app_config = (
                config.apps_by_name.get(threshold_app) if config and threshold_app else None
            )
            subject_totals = UsageTotals(*(counts[name] for name in _TOTALS_FIELDS))
            signal_counts = build_signal_counts(counts)
            health_config = app_config.health if app_config else AppHealthConfig()
            return AuditSubject(
                name=name,
                app=app,
                totals=subject_totals,
                share=subject_totals.charged_tokens / (totals.charged_tokens or 1),
                signals=signal_counts.compute_signals(),
                findings=collect_findings(signal_counts, health_config),
                judged=subject_totals.requests >= health_config.min_requests,
            )

        return AuditReport(
            period,
            self._time_zone.key,
            totals,
            [build_subject(app, counts, None, app) for (app,), counts in apps],
            [build_subject(user, counts, app, app) for (app, user), counts in users],
            [build_subject(endpoint, counts, None, None) for (endpoint,), counts in endpoints],
        )

    @contextmanager
    def _open_query(self, period: ReportPeriod) -> Iterator[AggregateQuery]:
        with self._engine.connect() as connection:
            # Without a snapshot, a row aggregated between two statements would be missed by both.
            if connection.dialect.name == "postgresql":
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield AggregateQuery(connection, self._time_zone, period)


def _build_label_filter(scope: ReportScope) -> LabelFilter:
    scope_labels = {"app": scope.app, "department": scope.department}
    return {
        label: [name] if _is_storable(name) else []
        for label, name in scope_labels.items()
        if name is not None
    }


def _get_group_labels(dimension: ReportDimension) -> tuple[str, ...]:
    return ("app", "user") if dimension == "user" else (dimension,)


def _is_storable(*texts: str | None) -> bool:
    return not any(text and _UNSTORABLE_CHARS.search(text) for text in texts)


def _build_request_conditions(
    app: str, refused: bool, shrunk: bool, request_id: str | None
) -> list[Any]:
    if not _is_storable(app, request_id):
        return [sa.false()]
    flag_conditions = [*[IS_REJECTED] * refused, *[IS_SHRUNK] * shrunk]
    if request_id is None:
        return [requests.c.app == app, *flag_conditions]
    # Wrapping `app` in a function stops the planner from preferring its index to `request_id`'s.
    return [
        requests.c.request_id == request_id,
        sa.func.coalesce(requests.c.app, "") == app,
        *flag_conditions,
    ]


def _parse_request_row(row: Any) -> RequestRow:
    record = decode_request_record(row)
    return RequestRow(
        row.state, row.charged_tokens, row.reserved_tokens, classify_finish(record), record
    )
