"""Budgets and the ledger survive a database outage and a restart of the whole gateway."""

import contextlib
import time

import httpx
import pytest

from serve_app.gateway import router_client
from tests.support.crash_checks import (
    assert_responses_completed_and_charged_once,
)
from tests.support.gateway_harness import make_prompt
from tests.support.traffic import TrafficGenerator
from tests.support.waiting import wait_until

# Longer than the Router's timeout for a silent client.
OUTAGE_S = 6


def set_postgresql_ledger(harness, postgres):
    harness.document["applications"][0]["args"]["database"] = postgres.create_database()


@pytest.mark.postgresql
def test_database_outage_fails_no_request_and_loses_no_row(harness, postgres, monkeypatch):
    set_postgresql_ledger(harness, postgres)
    monkeypatch.setattr(router_client, "_ROUTER_OUTAGE_TIMEOUT_S", OUTAGE_S - 1)
    engine = harness.start_engine()
    harness.configure_gateway({"only": [engine]})
    with TrafficGenerator(harness, interval_s=0.1) as traffic:
        postgres.stop_immediately()
        try:
            initial_count = len(traffic.responses)
            time.sleep(OUTAGE_S)
            assert len(traffic.responses) > initial_count + 100
            assert harness.get_metric("weighbridge_ledger_up") == 0
            # If this raised, Serve would restart the Router and lose its uncommitted rows.
            harness.cluster.gateway.router.check_health()
        finally:
            postgres.start()
        traffic.wait_for_responses()
    assert_responses_completed_and_charged_once(harness, engine, traffic.responses)


@pytest.mark.parametrize(
    "database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.postgresql)]
)
def test_budgets_survive_crash_of_whole_gateway(harness, database, request):
    if database == "postgresql":
        set_postgresql_ledger(harness, request.getfixturevalue("postgres"))
    budget = {"window": "1h", "window_total_tokens": 1000, "on_window_exceed": "reject"}
    engine = harness.start_engine()
    config = harness.build_config({"only": [engine]}, {"app": {"context_budget": budget}})
    harness.apply_config(config)
    assert harness.post_chat(make_prompt(600), max_tokens=8).status_code == 200
    engine.pause_generation()
    in_flight = harness.submit_chat(make_prompt(200), max_tokens=8)
    wait_until(lambda: [row.state for row in harness.read_ledger_rows()] == ["settled", "open"])

    harness.cluster.kill_gateway()
    with contextlib.suppress(httpx.TransportError):
        in_flight.result()
    engine.resume_generation()
    harness.apply_config(config)
    assert harness.post_chat(make_prompt(200), max_tokens=8).status_code == 429
    expected_window = {"limit": 1000, "spent": 808, "reserved": 0}
    wait_until(lambda: harness.get_usage()["window"] == expected_window)
    assert harness.get_usage()["month"]["spent"] == 808
