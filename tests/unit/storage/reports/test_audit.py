"""`weighbridge audit` and its findings."""

import json
import sqlite3
from pathlib import Path

import pytest
from typer.testing import CliRunner

from serve_app.cli.main import app
from serve_app.config.gateway import serialize_config
from serve_app.protocol.internal.signals import SignalCounts
from tests.support.cluster import REPOSITORY_ROOT
from tests.unit.router.scheduling.harness import SchedulerHarness
from tests.unit.storage.reports.harness import LedgerHarness, build_record, generate_records

SUMMARIZED_FIELDS = {"prompt_tokens": 30_000, "output_tokens": 600, "chunk_calls": 8}
# Half of each app's requests have these fields, and half have `SUMMARIZED_FIELDS`.
FIELDS_BY_FINDING = {
    "empty_answers": {"empty": True},
    "low_efficiency": {"prompt_tokens": 900_000},
    "fragmentation": {"chunk_calls": 60},
    "control_characters": {"control_chars": 1},
    "replacement_characters": {"replacement_chars": 1},
    "repeated_blocks": {"repeated_blocks": 1},
    "length_stops": {"finish_reason": "length"},
    "overflows": {"status": 400, "error": "context_length_exceeded"},
    "over_budget": {"status": 400, "error": "request_exceeds_budget"},
    "throttled": {"status": 429, "error": "rate_limit_exceeded"},
    "out_of_quota": {"status": 429, "error": "insufficient_quota"},
    "errors": {"status": 503, "error": "service_unavailable"},
    "often_shrunk": {"original_tokens": 900, "input_tokens": 100},
}


def run_audit_command(*arguments):
    return CliRunner().invoke(app, ["audit", *map(str, arguments)], catch_exceptions=False)


def test_each_anomaly_yields_exactly_its_finding(ledger):
    for name, fields in (FIELDS_BY_FINDING | {"healthy": {}}).items():
        ledger.write_records(
            [
                build_record(app=name, **variant)
                for variant in (fields, SUMMARIZED_FIELDS)
                for _ in range(20)
            ]
        )
    ledger.write_records([build_record(app="quiet", empty=True)])
    ledger.aggregate_all()
    apps = ledger.reports.build_audit(top_count=99).apps
    kinds_by_app = {
        subject.name: [finding.kind for finding in subject.findings] for subject in apps
    }
    assert kinds_by_app == {name: [name] for name in FIELDS_BY_FINDING} | {
        "healthy": [],
        "quiet": [],
    }
    assert [subject.name for subject in apps if not subject.judged] == ["quiet"]
    assert sum(subject.share for subject in apps) == pytest.approx(1)


def test_audit_signals_match_circuit_breaker_signals(ledger):
    records, signal_counts = generate_records(200, [None]), SignalCounts()
    ledger.write_records(records)
    ledger.aggregate_all()
    for record in records:
        if record.app == "b":
            signal_counts.add_record(record)
    (audit_signals,) = [
        subject.signals for subject in ledger.reports.build_audit().apps if subject.name == "b"
    ]
    for name in ("answers", "efficiency", "fragmentation", "finishes"):
        assert getattr(audit_signals, name) == getattr(signal_counts.compute_signals(), name)


def test_user_finding_diagnoses_only_its_own_empty_responses(ledger):
    anomalous = {"user": "anomalous", "empty": True, "nul_chars": 1, "control_chars": 1}
    ledger.write_records(
        [build_record(**anomalous) for _ in range(20)]
        + [build_record(user="clean") for _ in range(21)]
    )
    ledger.write_records([build_record(prompt_tokens=10**6, output_tokens=10**6)])
    users = run_audit_command(ledger.database_url).stdout.split("Top ")[2]
    clean, anomalous = " ".join(users.split()).split("2. ")
    assert "1. clean of a" in clean
    assert "No findings" in clean
    assert "20 of 20 answers were empty; 100% of empty answers had NUL characters" in anomalous


def test_stored_config_supplies_time_zone_and_thresholds(ledger):
    config = SchedulerHarness(apps={"app": {"health": {"min_efficiency": 0.5}}}).config
    ledger.store.save_config(
        serialize_config(config.model_copy(update={"time_zone": ledger.time_zone.key}))
    )
    ledger.write_records([build_record(app="app") for _ in range(20)])
    report = json.loads(run_audit_command(ledger.database_url, "--json").stdout)
    assert report["time_zone"] == ledger.time_zone.key
    assert report["apps"][0]["findings"][0]["kind"] == "low_efficiency"


def test_control_characters_in_user_name_are_escaped(ledger):
    name = "张\x1b[2J\x9b\r\n  1. forged\u202e"
    ledger.write_records([build_record(user=name)])
    text, json_output = (
        run_audit_command(ledger.database_url).stdout,
        run_audit_command(ledger.database_url, "--json").stdout,
    )
    assert r"张\x1b[2J\x9b\r\n  1. forged\u202e of a" in text
    assert json_output.isascii()
    assert json.loads(json_output)["users"][0]["name"] == name


def test_ledger_is_resolved_from_default_file_or_config(tmp_path, monkeypatch):
    monkeypatch.setenv("WEIGHBRIDGE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with LedgerHarness("sqlite:///ledger.db") as ledger:
        ledger.write_records([build_record()])
    original_content = Path("ledger.db").read_bytes()
    for arguments in (
        [],
        ["ledger.db"],
        ["--config", REPOSITORY_ROOT / "configs" / "external.yaml"],
    ):
        assert "110 tokens, 1 request" in run_audit_command(*arguments).stdout
    assert Path("ledger.db").read_bytes() == original_content


def test_audit_fails_when_period_has_no_requests(ledger):
    ledger.write_records([build_record(1_700_000_000)])
    result = run_audit_command(ledger.database_url)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "holds no request from" in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "There is no ledger at"),
        (b"", "is not a ledger"),
        (b"not a database at all" * 9, "could not be read"),
        ("format_0001.sql", "has format '0001'"),
    ],
)
def test_invalid_ledger_file_is_reported_and_unmodified(tmp_path, content, message):
    file = tmp_path / "a ledger?#%41.db"
    if isinstance(content, bytes):
        file.write_bytes(content)
    elif content:
        old_connection = sqlite3.connect(file)
        old_connection.executescript(
            (Path(__file__).parents[1] / "ledger" / content).read_text("utf-8")
        )
        old_connection.close()
    original_content = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run_audit_command(file)
    assert result.exit_code == 1
    assert message in result.stderr
    assert str(file) in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_content
