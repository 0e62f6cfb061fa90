"""Request lookup and pagination, on SQLite and PostgreSQL."""

import pytest

from serve_app.storage.reports.models import ReportScope, UsageTotals
from tests.unit.storage.reports.harness import build_record, generate_records

NOW = 1_700_000_000.25


@pytest.mark.parametrize(
    ("filters", "is_match"),
    [
        ({}, lambda record: True),
        ({"refused": True}, lambda record: record.status in (400, 429)),
        ({"shrunk": True}, lambda record: record.chunk_calls),
    ],
)
def test_pagination_is_stable_under_concurrent_inserts(ledger, filters, is_match):
    records = generate_records(150, [NOW, NOW + 1, NOW + 2])
    ledger.write_records(records)
    page = ledger.reports.list_requests("a", limit=4, **filters)
    ledger.write_records(generate_records(20, [NOW + 3]))
    rows = page.data
    while page.next:
        page = ledger.reports.list_requests("a", page.next, 4, **filters)
        rows += page.data
    expected = [record for record in records if record.app == "a" and is_match(record)]
    assert [row.record for row in rows] == sorted(
        expected, key=lambda record: (record.started_at, record.id)
    )[::-1]


def test_request_is_found_only_within_scope(ledger):
    record = build_record(NOW, empty=True, timings_ms={"total": 1.5}, decisions={"admit": ["why"]})
    ledger.write_records([record])
    for scope in (ReportScope(), ReportScope(app="a"), ReportScope(department="d")):
        row = ledger.reports.find_request(scope, record.id)
        assert (row.record, row.finish, row.charged_tokens) == (record, "empty", 110)
    for scope in (
        ReportScope(app="b"),
        ReportScope(app=""),
        ReportScope(department="e"),
        ReportScope("b", "d"),
    ):
        assert ledger.reports.find_request(scope, record.id) is None
    assert len(ledger.reports.list_requests("a", request_id=record.request_id).data) == 1
    assert ledger.reports.list_requests("b", request_id=record.request_id).data == []


@pytest.mark.parametrize("text", ["", "\0", "\ud800", "%", "20240101T000000.0Z_\0"])
def test_unstorable_or_wildcard_text_matches_nothing(ledger, text):
    ledger.write_records([build_record()])
    reports = ledger.reports
    assert reports.find_request(ReportScope(), text) is None
    assert (
        reports.list_requests("a", request_id=text).data == reports.list_requests(text).data == []
    )
    assert reports.get_totals(ReportScope(app=text), reports.get_recent_period(2)) == UsageTotals()
    with pytest.raises(ValueError, match="cursor must have the form"):
        reports.list_requests("a", text + " ")
