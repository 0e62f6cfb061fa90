"""A ledger written by an earlier release must remain readable."""

import sqlite3
from datetime import UTC, date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from serve_app.config.gateway import GatewayConfig
from serve_app.protocol.internal.budgets import BudgetBalance
from serve_app.router.control.control_plane import ControlPlane
from serve_app.storage import tables
from serve_app.storage.control_store import ControlStore
from serve_app.storage.database import open_database
from serve_app.storage.ledger_store import LedgerStore
from serve_app.storage.reports.models import ReportPeriod, ReportScope, UsageTotals
from serve_app.storage.reports.reader import ReportReader
from tests.unit.router.scheduling.harness import SchedulerHarness, build_config

APP_CONFIG = {"context_budget": {"window": "100s", "window_total_tokens": 1000}}


def test_format_0004_ledger_opens_without_data_loss(tmp_path):
    old_connection = sqlite3.connect(tmp_path / "old.db")
    old_connection.executescript(
        Path(__file__).with_name("format_0004.sql").read_text(encoding="utf-8")
    )
    old_connection.close()
    store, time_zone = LedgerStore(open_database(f"sqlite:///{tmp_path}/old.db")), ZoneInfo("UTC")

    scheduler = SchedulerHarness(apps={"app": APP_CONFIG})
    scheduler.lease_manager.restore_state(store.acquire_epoch())
    assert scheduler.get_usage().window == BudgetBalance(1000, 300, 100)
    assert GatewayConfig.model_validate_json(store.load_last_good_config()) == scheduler.config

    control_store = ControlStore(store.engine)
    file_config = build_config(
        apps={"app": APP_CONFIG | {"health": {"allow": ["sanitize"]}}, "other": {}}
    )
    control_plane = ControlPlane(file_config, control_store.load_state(), lambda: 1_800_000_720.0)
    effective_config, _ = control_plane.build_effective_config()
    policy = effective_config.apps_by_name["app"].truncate_policy
    assert (policy.order, policy.sanitize) == (["paragraph_rank", "reject"], True)
    assert [grant.tokens for grant in effective_config.grants] == [500]
    assert [rollout.app for rollout in effective_config.rollouts] == ["other"]
    assert [version.source for version in control_store.list_policy_versions("app", 9)] == [
        "console",
        "file",
    ]
    assert len(control_store.list_events(None, 9)) == 4
    with store.engine.connect() as connection:
        assert connection.execute(tables.sessions.select()).one().person == "night shift"

    # The fixture has one rolled-up, one aggregated and one unaggregated request.
    reports = ReportReader(store.engine, time_zone)
    year = ReportPeriod(date(2026, 1, 1), date(2026, 12, 31))
    row = reports.find_request(ReportScope(app="old"), "id_000001").record
    assert (row.strategies, row.rollouts, row.empty, row.nul_chars) == ("head_tail", "r", True, 1)
    assert row.rule == "tables/arm 2"
    assert reports.get_breakdown(ReportScope(app="old"), year, "user")[0].name == "用户"
    expected = UsageTotals(3, 220, 200, 20, saved_tokens=800, shrunk=1, refusals=1)
    assert reports.get_totals(ReportScope(app="old"), year) == expected
    while store.roll_up_batch(datetime(2026, 12, 1, tzinfo=UTC), time_zone):
        pass
    assert reports.get_totals(ReportScope(app="old"), year) == expected
    store.engine.dispose()
