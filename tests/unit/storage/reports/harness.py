"""A ledger harness that checks reports against a pure-Python reference implementation."""

import contextlib
import random
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from itertools import count
from zoneinfo import ZoneInfo

from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.signals import classify_finish
from serve_app.storage.database import open_database, open_existing_database
from serve_app.storage.ledger_entries import LedgerChanges, LedgerEntry
from serve_app.storage.ledger_store import LedgerStore
from serve_app.storage.reports.models import UsageTotals
from serve_app.storage.reports.reader import ReportReader

CHAT_ENDPOINT, PREVIEW_ENDPOINT = "/v1/chat/completions", "/v1/context/preview"
_record_counter = count()


def build_record(timestamp=None, **fields):
    sequence_number = next(_record_counter)
    defaults = {"app": "a", "department": "d", "model": "chat", "endpoint": CHAT_ENDPOINT}
    if fields.get("status", 200) == 200 and fields.get("endpoint") != PREVIEW_ENDPOINT:
        defaults |= {"prompt_tokens": 100, "output_tokens": 10, "finish_reason": "stop"}
    started_at = time.time() - 1 if timestamp is None else timestamp
    return RequestRecord(
        f"id_{sequence_number:06}", f"request-{sequence_number}", started_at, **defaults | fields
    )


def generate_records(record_count, timestamps):
    """Generates every request outcome for several apps, one of which has two departments."""
    rng = random.Random(record_count)
    outcomes = [
        {},
        {"finish_reason": "length", "nul_chars": 2, "control_chars": 2},
        {"finish_reason": "strange", "repeated_blocks": 1},
        {"empty": True, "replacement_chars": 4},
        {"empty": True, "finish_reason": "content_filter", "control_chars": 1},
        {"original_tokens": 2**33, "input_tokens": 100, "summary_tokens": 7, "chunk_calls": 3},
        {
            "original_tokens": 900,
            "input_tokens": 100,
            "endpoint": PREVIEW_ENDPOINT,
            "summary_tokens": 5,
        },
        {"original_tokens": 900, "input_tokens": 100, "status": 429, "error": "insufficient_quota"},
        {"status": 400, "error": "context_length_exceeded", "model": None},
        {"status": 499, "error": "client_left", "prompt_tokens": 50},
        {"status": 502, "error": "stream_interrupted", "prompt_tokens": 50},
    ]
    app_departments = [("a", "d"), ("a", "部门"), ("b", "d"), ("应用", "部门")]
    return [
        build_record(rng.choice(timestamps), app=app, department=department, user=user, **outcome)
        for _ in range(record_count)
        for app, department in [rng.choice(app_departments)]
        for user, outcome in [(rng.choice([None, "u", "v", "'; --"]), rng.choice(outcomes))]
    ]


def compute_expected_totals(records):
    sums = Counter()
    for record in records:
        saved_tokens = (
            (record.original_tokens or 0) - (record.input_tokens or 0)
            if record.prompt_tokens
            else 0
        )
        sums.update(
            requests=1,
            charged_tokens=record.total_tokens,
            prompt_tokens=record.prompt_tokens,
            output_tokens=record.output_tokens,
            summary_tokens=record.summary_tokens,
            saved_tokens=saved_tokens,
            shrunk=int(saved_tokens > 0),
            refusals=int(400 <= record.status < 499),
            errors=int(record.status >= 500),
        )
    return UsageTotals(**sums)


class LedgerHarness(contextlib.ExitStack):
    def __init__(self, database_url):
        super().__init__()
        self.database_url = database_url
        self.time_zone = ZoneInfo("Asia/Kathmandu")
        self.finished_records = {}
        self.restart_store()
        self.read_engine = open_existing_database(database_url)
        self.callback(self.read_engine.dispose)

    @property
    def reports(self):
        return ReportReader(self.read_engine, self.time_zone)

    def restart_store(self):
        self.store = LedgerStore(open_database(self.database_url))
        self.callback(self.store.engine.dispose)
        self.store.acquire_epoch()

    def write_records(self, records, state="settled"):
        entries = {
            record.id: LedgerEntry("holder", state, record, record.total_tokens * (state != "open"))
            for record in records
        }
        self.store.commit_changes(LedgerChanges(entries))
        if state != "open":
            self.finished_records |= {record.id: record for record in records}

    def aggregate_all(self):
        while self.store.aggregate_batch(self.time_zone):
            pass

    def roll_up_all(self, cutoff):
        while self.store.roll_up_batch(datetime.fromtimestamp(cutoff, UTC), self.time_zone):
            pass

    def filter_records(self, scope, period):
        return [
            record
            for record in self.finished_records.values()
            if scope.app in (None, record.app)
            and scope.department in (None, record.department)
            and period.first
            <= datetime.fromtimestamp(record.started_at, self.time_zone).date()
            <= period.last
        ]

    def assert_totals_match(self, scope, period):
        assert self.reports.get_totals(scope, period) == compute_expected_totals(
            self.filter_records(scope, period)
        )

    def assert_series_matches(self, scope, period, step):
        points = self.reports.get_time_series(scope, period, step)
        records = self.filter_records(scope, period)
        starts = [point.start.timestamp() for point in points]
        for point, start, end in zip(points, starts, [*starts[1:], float("inf")], strict=True):
            assert point.totals == compute_expected_totals(
                record for record in records if start <= record.started_at < end
            )
        assert sum(point.totals.requests for point in points) == len(records)

    def assert_breakdown_matches(self, scope, period, dimension):
        groups = defaultdict(list)
        for record in self.filter_records(scope, period):
            name = (
                classify_finish(record) if dimension == "finish" else getattr(record, dimension)
            ) or ""
            if name or dimension not in ("finish", "error"):
                groups[record.app if dimension == "user" else None, name].append(record)
        rows = self.reports.get_breakdown(scope, period, dimension)
        assert {(row.app, row.name): row.totals for row in rows} == {
            key: compute_expected_totals(group) for key, group in groups.items()
        }
        charges = [row.totals.charged_tokens for row in rows]
        assert charges == sorted(charges, reverse=True)
        assert self.reports.get_breakdown(scope, period, dimension, limit=2) == rows[:2]
