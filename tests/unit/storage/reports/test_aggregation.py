"""Reports match the request rows at every stage of aggregation, on SQLite and PostgreSQL."""

import sqlite3
import time
from datetime import UTC, date, datetime, timedelta
from typing import get_args
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa
from alembic import command, config
from msgspec.structs import asdict, replace

from serve_app.storage import database, tables
from serve_app.storage.aggregation import aggregator
from serve_app.storage.aggregation.granularity import GRANULARITIES
from serve_app.storage.ledger_store import FencedError
from serve_app.storage.reports.aggregate_query import AggregateQuery
from serve_app.storage.reports.models import ReportDimension, ReportPeriod, ReportScope, UsageTotals
from tests.unit.storage.reports.harness import (
    CHAT_ENDPOINT,
    PREVIEW_ENDPOINT,
    LedgerHarness,
    build_record,
    compute_expected_totals,
    generate_records,
)

SECONDS_PER_DAY = 86400
MARCH = ReportPeriod(date(2024, 3, 1), date(2024, 3, 31))
START = datetime(2024, 2, 26, tzinfo=UTC).timestamp()
TIMESTAMPS = [START + n * 100_003.25 for n in range(34)]
SCOPES = [ReportScope(), ReportScope(app="a"), ReportScope(department="部门")]
GLOBAL_SCOPE = ReportScope()


def assert_all_reports_match(ledger, period=MARCH):
    for scope in SCOPES:
        ledger.assert_totals_match(scope, period)
        for step in ("hour", "day"):
            ledger.assert_series_matches(scope, period, step)
        for dimension in get_args(ReportDimension):
            ledger.assert_breakdown_matches(scope, period, dimension)


def count_rows(ledger, table, *conditions):
    with ledger.read_engine.connect() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table).where(*conditions))


def test_reports_match_rows_before_during_and_after_aggregation(ledger):
    ledger.write_records(generate_records(300, TIMESTAMPS))
    ledger.write_records(generate_records(20, TIMESTAMPS), "abandoned")
    ledger.write_records(generate_records(10, TIMESTAMPS), "open")
    assert_all_reports_match(ledger)
    for _ in range(15):
        assert ledger.store.aggregate_batch(ledger.time_zone)
    assert_all_reports_match(ledger)
    ledger.aggregate_all()
    assert count_rows(ledger, tables.requests, tables.IS_UNAGGREGATED) == 10
    assert_all_reports_match(ledger)


def test_user_breakdown_is_exact_for_any_span_alignment(ledger):
    ledger.write_records(generate_records(200, TIMESTAMPS))
    ledger.aggregate_all()
    for first, days in [(-9, 60), (-9, 20), (0, 1), (1, 4), (2, 19), (3, 33), (17, 40), (50, 3)]:
        start = MARCH.first + timedelta(days=first)
        ledger.assert_breakdown_matches(
            GLOBAL_SCOPE, ReportPeriod(start, start + timedelta(days=days - 1)), "user"
        )


def test_aggregation_excludes_request_started_exactly_at_until(ledger):
    started_at = TIMESTAMPS[1]
    ledger.write_records([build_record(started_at - 1), build_record(started_at)])
    with ledger.store.begin_fenced_transaction() as connection:
        until = datetime.fromtimestamp(started_at, UTC)
        while aggregator.aggregate_batch(connection, ledger.time_zone, until):
            pass
    assert count_rows(ledger, tables.requests, tables.IS_UNAGGREGATED) == 1


def test_aggregation_batch_size_is_bounded_within_one_hour(ledger):
    ledger.write_records([build_record(TIMESTAMPS[9] + n // 2 / 1000) for n in range(2500)])
    assert ledger.store.aggregate_batch(ledger.time_zone)
    assert count_rows(ledger, tables.requests, tables.IS_UNAGGREGATED) == 1500
    ledger.aggregate_all()
    ledger.assert_totals_match(GLOBAL_SCOPE, MARCH)


@pytest.mark.parametrize(
    ("zone_name", "day", "hour_count"),
    [
        ("America/New_York", date(2024, 3, 10), 23),
        ("America/New_York", date(2024, 11, 3), 25),
        ("America/Santiago", date(2024, 9, 8), 23),
        ("Australia/Lord_Howe", date(2024, 4, 7), 25),
        ("Asia/Kathmandu", date(2024, 1, 1), 24),
    ],
)
def test_series_buckets_follow_time_zone_and_dst(ledger, zone_name, day, hour_count):
    ledger.time_zone, period = ZoneInfo(zone_name), ReportPeriod(day, day)
    start = datetime(day.year, day.month, day.day, tzinfo=ledger.time_zone).timestamp()
    ledger.write_records(
        [
            build_record(start + n * 1800 + offset_s)
            for n in range(-1, 53)
            for offset_s in (-0.0001, 0)
        ]
    )
    for _ in ("unsummed", "summed"):
        assert (
            len(ledger.reports.get_time_series(ReportScope(app="a"), period, "hour")) == hour_count
        )
        for step in ("hour", "day"):
            ledger.assert_series_matches(ReportScope(app="a"), period, step)
        ledger.aggregate_all()


def test_saved_tokens_exclude_previews_and_rejections(ledger):
    shrunk = {"original_tokens": 1000, "input_tokens": 100}
    refused = {"status": 503, "error": "service_unavailable"}
    ledger.write_records(
        [
            build_record(**shrunk | overrides)
            for overrides in ({}, {"endpoint": PREVIEW_ENDPOINT}, refused)
        ]
    )
    totals = ledger.reports.get_totals(GLOBAL_SCOPE, ledger.reports.get_recent_period(2))
    assert (totals.requests, totals.shrunk, totals.saved_tokens) == (3, 1, 900)


def test_commit_retried_after_aggregation_and_takeover_counts_once(ledger):
    records = generate_records(30, TIMESTAMPS[9:12])
    for _ in range(2):
        ledger.write_records(records)
        ledger.aggregate_all()
        old_store = ledger.store
        ledger.restart_store()
    with pytest.raises(FencedError):
        old_store.aggregate_batch(ledger.time_zone)
    ledger.assert_totals_match(GLOBAL_SCOPE, MARCH)


def test_failed_aggregation_batch_is_rolled_back(ledger, monkeypatch):
    ledger.write_records(generate_records(30, TIMESTAMPS[9:12]))
    with monkeypatch.context() as patch:
        patch.setattr(aggregator, "_MARK_AGGREGATED", sa.text("SELECT broken"))
        with pytest.raises(sa.exc.DBAPIError):
            ledger.aggregate_all()
    ledger.aggregate_all()
    ledger.assert_totals_match(GLOBAL_SCOPE, MARCH)


def test_abandoned_row_settled_later_counts_as_settled(ledger):
    period, now = ledger.reports.get_recent_period(2), time.time()
    abandoned_record = build_record(now - 7200, status=500, error="ingress_lost", prompt_tokens=100)
    ledger.write_records([abandoned_record], "abandoned")
    ledger.roll_up_all(now - 3600)
    assert ledger.reports.get_totals(GLOBAL_SCOPE, period).errors == 1
    ledger.write_records([replace(abandoned_record, status=200, error=None, output_tokens=9)])
    ledger.roll_up_all(now - 3600)
    assert ledger.reports.get_totals(GLOBAL_SCOPE, period) == UsageTotals(1, 109, 100, 9)


def test_rollup_keeps_daily_sums_and_deletes_expired_rows(ledger):
    ledger.write_records(generate_records(200, TIMESTAMPS))
    event = {"kind": "k", "author": "a", "message": "m"}
    with ledger.store.engine.begin() as connection:
        for age in (364, 366):
            at = datetime.now(UTC) - timedelta(days=age)
            connection.execute(tables.events.insert().values(id=str(age), at=at, **event))
    ledger.roll_up_all(TIMESTAMPS[20])
    assert_all_reports_match(ledger, ReportPeriod(date(2024, 3, 19), MARCH.last))
    ledger.roll_up_all(time.time())
    for scope in SCOPES:
        ledger.assert_series_matches(scope, MARCH, "day")
        ledger.assert_breakdown_matches(scope, MARCH, "finish")
    is_expiring = tables.sums.c.grain.in_(
        [granularity.number for granularity in GRANULARITIES if granularity.has_expiry]
    )
    assert count_rows(ledger, tables.requests) == count_rows(ledger, tables.sums, is_expiring) == 0
    assert count_rows(ledger, tables.events) == 1


def test_report_reads_one_snapshot_during_aggregation(ledger, monkeypatch):
    ledger.write_records(generate_records(30, TIMESTAMPS[9:12]))
    select_requests = AggregateQuery._select_unaggregated_requests

    def select_after_aggregation(*arguments):
        ledger.aggregate_all()
        return select_requests(*arguments)

    monkeypatch.setattr(AggregateQuery, "_select_unaggregated_requests", select_after_aggregation)
    ledger.assert_series_matches(GLOBAL_SCOPE, MARCH, "day")


def test_migration_from_0001_keeps_history_and_accepts_old_writer(database_url):
    engine, alembic_config = database._create_engine(database_url, "BEGIN"), config.Config()
    alembic_config.set_main_option("script_location", "serve_app.storage:migrations")
    with engine.begin() as connection:
        alembic_config.attributes["connection"] = connection
        command.upgrade(alembic_config, "0001")
    old_metadata = sa.MetaData()
    old_metadata.reflect(engine)
    shrunk = {"original_tokens": 500, "input_tokens": 100}
    outcomes = [shrunk, {"status": 429, "error": "x"}, {"status": 504, "error": "timeout"}]
    written_records = []

    def write_format_0001_rows(started_at):
        with engine.begin() as connection:
            for outcome in outcomes:
                row, rolled_up_record = (
                    build_record(started_at, **outcome),
                    build_record(started_at - 3 * SECONDS_PER_DAY, **outcome),
                )
                written_records.extend([row, rolled_up_record])
                ledger_columns = {
                    "holder": "h",
                    "state": "settled",
                    "charged_tokens": row.total_tokens,
                }
                ledger_columns["started_at"] = datetime.fromtimestamp(started_at, UTC)
                fields = asdict(row) | ledger_columns
                connection.execute(old_metadata.tables["requests"].insert(), [fields])
                sums = {name: fields[name] or 0 for name in tables.TOKEN_COLUMNS} | {"requests": 1}
                keys = {name: fields[name] or "" for name in tables.ROLLUP_KEYS}
                day = datetime.fromtimestamp(
                    rolled_up_record.started_at, ZoneInfo("Asia/Kathmandu")
                ).date()
                connection.execute(
                    old_metadata.tables["rollups"].insert(), [sums | keys | {"day": day}]
                )

    write_format_0001_rows(TIMESTAMPS[10])
    database.open_database(database_url).dispose()
    write_format_0001_rows(TIMESTAMPS[13])
    engine.dispose()

    with LedgerHarness(database_url) as ledger:
        ledger.finished_records = {record.id: record for record in written_records}
        # `rollups` does not record the number of shrunk requests.
        expected = replace(compute_expected_totals(written_records), shrunk=2)
        has_more = True
        while has_more:
            assert ledger.reports.get_totals(ReportScope(app="a"), MARCH) == expected
            days = ledger.reports.get_time_series(ReportScope(department="d"), MARCH, "day")
            assert [point.totals.charged_tokens for point in days if point.totals.requests] == [
                110
            ] * 4
            has_more = ledger.store.roll_up_batch(datetime.now(UTC), ledger.time_zone)
        (endpoint,) = ledger.reports.get_breakdown(GLOBAL_SCOPE, MARCH, "endpoint")
        assert (endpoint.name, endpoint.totals) == (CHAT_ENDPOINT, expected)


def test_reports_use_indexes_and_take_no_write_lock(tmp_path):
    with LedgerHarness(f"sqlite:///{tmp_path}/ledger.db") as ledger:
        ledger.write_records(generate_records(30, TIMESTAMPS[9:12]))
        plans = []

        @sa.event.listens_for(ledger.read_engine, "before_cursor_execute")
        def record_query_plan(_, cursor, statement, parameters, *__):
            steps = cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)
            plans.extend(step[-1] for step in steps if " requests" in step[-1])

        def collect_used_indexes(run_report):
            plans.clear()
            run_report()
            return {plan.split("INDEX ix_requests_")[-1].split()[0] for plan in plans}

        writer = sqlite3.connect(tmp_path / "ledger.db")
        ledger.callback(writer.close)
        writer.execute("BEGIN IMMEDIATE")
        assert collect_used_indexes(lambda: assert_all_reports_match(ledger)) == {"unsummed"}
        assert collect_used_indexes(lambda: ledger.reports.list_requests("a")) == {"app"}
        for name, value in {"refused": True, "shrunk": True, "request_id": "r"}.items():
            filters = {name: value}
            assert collect_used_indexes(
                lambda filters=filters: ledger.reports.list_requests("a", **filters)
            ) == {name}
