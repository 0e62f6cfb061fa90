"""`LedgerStore` and schema migrations, on SQLite and PostgreSQL."""

import sqlite3
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from serve_app.common.ports import find_free_port
from serve_app.common.state_directory import get_state_directory
from serve_app.config.gateway import GatewayConfig
from serve_app.protocol.internal.budgets import BudgetBalance
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.storage import tables
from serve_app.storage.database import LedgerError, open_database
from serve_app.storage.ledger_entries import LedgerChanges, LedgerEntry
from serve_app.storage.ledger_store import FencedError, LedgerStore
from tests.unit.router.scheduling.harness import SchedulerHarness

BUDGETED_APPS = {"app": {"context_budget": {"window": "100s", "window_total_tokens": 1000}}}


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.postgresql)])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ledger.db"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def router_factory(database_url):
    """A factory that simulates a Router restart: it acquires the epoch and restores state."""
    engines = []

    def start_leader(now=None):
        engines.append(open_database(database_url))
        store, scheduler = (
            LedgerStore(engines[-1]),
            SchedulerHarness(now or time.time(), apps=BUDGETED_APPS),
        )
        scheduler.lease_manager.restore_state(store.acquire_epoch())
        return store, scheduler

    yield start_leader
    for engine in engines:
        engine.dispose()


def read_table(store, table):
    with store.engine.connect() as connection:
        return connection.execute(table.select()).all()


def test_migrations_match_table_metadata(router_factory):
    with router_factory()[0].engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == tables.SCHEMA_REVISION
        assert compare_metadata(context, tables.metadata) == []


def test_new_leader_restores_spend_and_open_leases(router_factory):
    store, scheduler = router_factory()
    scheduler.spend_tokens(300)
    scheduler.request_admission(90)
    store.commit_changes(scheduler.lease_manager.drain_changes())

    store, scheduler = router_factory()
    assert scheduler.get_usage().window == BudgetBalance(1000, 300, 100)
    scheduler.lease_manager.abandon_leases("holder")
    store.commit_changes(scheduler.lease_manager.drain_changes())
    assert router_factory()[1].get_usage().month == BudgetBalance(None, 390, 0)
    assert sorted(row.charged_tokens for row in read_table(store, tables.requests)) == [90, 300]


def test_replayed_settlement_is_counted_only_if_uncommitted(router_factory):
    store, scheduler = router_factory()
    committed = scheduler.settle_lease(scheduler.request_admission(), 100)
    store.commit_changes(scheduler.lease_manager.drain_changes())
    uncommitted = scheduler.settle_lease(scheduler.request_admission(), 20)

    _, scheduler = router_factory()
    assert [
        scheduler.lease_manager.settle_lease("holder", settlement)
        for settlement in (committed, uncommitted)
    ] == [
        False,
        True,
    ]
    assert scheduler.get_usage().window.spent == 120


def test_commit_is_idempotent(router_factory):
    store, scheduler = router_factory()
    scheduler.spend_tokens(300)
    changes = scheduler.lease_manager.drain_changes()
    store.commit_changes(changes)
    store.commit_changes(changes)
    assert (
        len(read_table(store, tables.requests)),
        router_factory()[1].get_usage().month.spent,
    ) == (1, 300)


def test_previous_epoch_is_fenced(router_factory):
    old_store, scheduler = router_factory()
    new_store, _ = router_factory()
    scheduler.spend_tokens(300)
    with pytest.raises(FencedError):
        old_store.commit_changes(scheduler.lease_manager.drain_changes())
    assert read_table(new_store, tables.requests) == []


def test_expired_window_buckets_are_deleted(router_factory):
    store, scheduler = router_factory()
    for _ in range(30):
        scheduler.spend_tokens(1)
        store.commit_changes(scheduler.lease_manager.drain_changes())
        scheduler.advance_clock(20)
    assert len(read_table(store, tables.window_spend)) <= 6


def test_rollup_preserves_totals_of_expired_rows(router_factory):
    store, _ = router_factory()
    expired_at = datetime.fromisoformat("2020-03-01T20:00Z").timestamp()
    entries = {}
    for index in range(2101):
        started_at = expired_at if index else time.time()
        record = RequestRecord(
            str(index), "", started_at, "/", "应用", "d", "'; --\\", prompt_tokens=2**31
        )
        entries[record.id] = LedgerEntry("holder", "settled", record, record.total_tokens)
    store.commit_changes(LedgerChanges(entries))
    while store.roll_up_batch(datetime.now(UTC) - timedelta(days=1), ZoneInfo("Asia/Shanghai")):
        pass
    (row,), (day,) = read_table(store, tables.requests), read_table(store, tables.rollups)
    assert (row.id, row.user) == ("0", "'; --\\")
    assert (str(day.day), day.app, day.requests) == ("2020-03-02", "应用", 2100)
    assert day.charged_tokens == 2100 * 2**31


def test_newer_schema_revision_is_rejected(router_factory, database_url):
    with router_factory()[0].engine.begin() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(LedgerError, match="format 9999"):
        open_database(database_url)


def test_format_0001_ledger_opens_without_data_loss(tmp_path):
    with sqlite3.connect(tmp_path / "old.db") as connection:
        connection.executescript(
            Path(__file__).with_name("format_0001.sql").read_text(encoding="utf-8")
        )
    connection.close()
    store = LedgerStore(open_database(f"sqlite:///{tmp_path}/old.db"))
    scheduler = SchedulerHarness(apps=BUDGETED_APPS)
    scheduler.lease_manager.restore_state(store.acquire_epoch())
    assert scheduler.get_usage().window == BudgetBalance(1000, 300, 100)
    assert len(read_table(store, tables.requests)) == 2
    assert GatewayConfig.model_validate_json(store.load_last_good_config()) == scheduler.config


def test_relative_sqlite_path_resolves_in_state_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    open_database("sqlite:///relative.db").dispose()
    assert (get_state_directory() / "relative.db").exists()


def test_sqlite_is_rejected_off_head_node(tmp_path):
    with pytest.raises(LedgerError, match="head node"):
        open_database(f"sqlite:///{tmp_path}/ledger.db", on_head_node=False)
    assert list(tmp_path.iterdir()) == []


def test_connection_error_omits_password():
    with pytest.raises(LedgerError, match="did not open") as error_info:
        open_database(f"postgresql://user:hunter2@127.0.0.1:{find_free_port()}/ledger")
    assert "hunter2" not in str(error_info.value)


def test_read_only_database_is_rejected(database_url, tmp_path):
    open_database(database_url).dispose()
    if database_url.startswith("sqlite"):
        # An unknown write version in the header makes the file read-only, even for root.
        with (tmp_path / "ledger.db").open("r+b") as file:
            file.seek(18)
            file.write(b"\x03")
    else:
        database_url += "?options=-cdefault_transaction_read_only%3Don"
    with pytest.raises(LedgerError, match=r"did not open for writing: .*read-?only"):
        open_database(database_url)
