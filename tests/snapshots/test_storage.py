"""The ledger's tables and columns, the JSON in `controls.state`, and control plane events."""

import json

import pytest
import sqlalchemy as sa

from serve_app.protocol.internal.control import (
    CreateGrantCommand,
    RevokeGrantCommand,
    SetPolicyCommand,
    StopRolloutCommand,
)
from serve_app.storage.database import open_database
from tests.snapshots.responses import parse_log_records
from tests.snapshots.snapshot import EXPECTED_DIRECTORY, assert_snapshot, assert_text_snapshot
from tests.unit.router.control.harness import RANK_POLICY, ControlPlaneHarness

APP_SETTINGS = {"context_budget": {"window": 3600, "window_total_tokens": 10**6}}
CANARY = {"name": "canary", "app": "app", "truncate_policy": RANK_POLICY, "stage_time": 60}
ROLLOUTS = [CANARY | {"min_requests": 5}]
CONTROLS = sa.table("controls", sa.column("kind"), sa.column("name"), sa.column("state", sa.JSON))
INEFFICIENT_RESPONSE = {"prompt_tokens": 10**6}


@pytest.fixture
def database(tmp_path):
    engine = open_database(f"sqlite:///{tmp_path}/ledger.db")
    yield engine
    engine.dispose()


def populate_control_state(database):
    """Stores a grant, a breaker trip, and a promoted rollout that has a baseline."""
    harness = ControlPlaneHarness(database)
    harness.deploy_config(APP_SETTINGS, rollouts=ROLLOUTS)
    harness.control_plane.apply_command(
        CreateGrantCommand(1000, harness.now + 86400, "app", author="admin")
    )
    harness.simulate_traffic(
        10, INEFFICIENT_RESPONSE, INEFFICIENT_RESPONSE | {"rollouts": "canary"}
    )
    harness.save_changes()
    return harness


def read_control_rows(database):
    with database.connect() as connection:
        rows = connection.execute(CONTROLS.select().order_by(CONTROLS.c.kind, CONTROLS.c.name))
        return [dict(row) for row in rows.mappings()]


def test_ledger_schema_matches_snapshot(database):
    inspector = sa.inspect(database)
    lines = [
        f"{table}.{column['name']} {column['type']}"
        + ("" if column["nullable"] else " NOT NULL")
        + (" PRIMARY KEY" if column["primary_key"] else "")
        for table in inspector.get_table_names()
        for column in inspector.get_columns(table)
    ]
    assert_snapshot("ledger_schema.txt", lines)


def test_control_state_matches_snapshot(database):
    populate_control_state(database)
    rows = read_control_rows(database)
    breaker_row, grant_row, rollout_row = rows
    # The id is random, and the wording of messages may change.
    grant_row["name"] = grant_row["state"]["id"] = "grant-id"
    for row, key in ((breaker_row, "diagnosis"), (rollout_row, "reason")):
        assert row["state"][key]
        row["state"][key] = "message"
    assert_text_snapshot("control_state.json", json.dumps(rows, indent=2, sort_keys=True) + "\n")


def test_stored_control_state_decodes(database):
    rows = json.loads((EXPECTED_DIRECTORY / "control_state.json").read_text())
    with database.begin() as connection:
        connection.execute(CONTROLS.insert(), rows)
    harness = ControlPlaneHarness(database)
    harness.deploy_config(APP_SETTINGS, rollouts=ROLLOUTS)
    assert list(harness.get_active_trips()) == ["low_efficiency"]
    assert [grant.tokens for grant in harness.build_config_snapshot().config.grants] == [1000]
    rollout = harness.control_plane.rollouts.runs["canary"].get_status()
    assert (rollout.state, rollout.reason) == ("promoted", "message")
    assert rollout.rest.requests == rows[-1]["state"]["baseline"]["requests"]


def test_control_events_match_snapshot(database, capfd):
    harness = populate_control_state(database)
    harness.simulate_traffic(30, {})
    grant_id = next(row["name"] for row in read_control_rows(database) if row["kind"] == "grant")
    harness.control_plane.apply_command(RevokeGrantCommand(grant_id, author="admin"))
    harness.control_plane.apply_command(SetPolicyCommand("other", RANK_POLICY, 1, author="admin"))
    harness.deploy_config(APP_SETTINGS, rollouts=[CANARY | {"name": "stopped"}])
    harness.control_plane.apply_command(StopRolloutCommand("stopped", author="admin"))
    harness.deploy_config(APP_SETTINGS, rollouts=[CANARY | {"name": "failing"}])
    harness.simulate_traffic(
        20, {}, {"rollouts": "failing", "status": 503, "error": "service_unavailable"}
    )
    records = parse_log_records(capfd.readouterr().err)
    lines = [" ".join([record["event"], *sorted(record)]) for record in records]
    assert_snapshot("log_control_events.txt", lines)
