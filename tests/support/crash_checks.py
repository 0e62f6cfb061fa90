"""Crash scenarios that tests run on both SQLite and PostgreSQL."""

import contextlib

import httpx

from tests.support.gateway_harness import make_prompt, sum_tokens
from tests.support.traffic import TrafficGenerator, get_response_usage
from tests.support.waiting import wait_until


def assert_responses_completed_and_charged_once(harness, engine, responses, app="app"):
    assert all(map(get_response_usage, responses))
    engine_tokens = sum_tokens(engine.records)
    assert len(engine.records) == len(responses)
    rows = harness.wait_for_closed_rows(len(responses), app)
    assert [row for row in rows if row.state != "settled" or row.status != 200] == []
    assert sum(row.charged_tokens for row in rows) == engine_tokens
    usage = harness.get_usage(app)
    assert (usage["window"]["spent"], usage["month"]["spent"]) == (engine_tokens, engine_tokens)
    assert (usage["window"]["reserved"], harness.get_metric("weighbridge_leases")) == (0, 0)


def check_router_crash(harness):
    engine = harness.start_engine()
    engine.token_delay = 0.02
    harness.configure_gateway({"only": [engine]})
    with TrafficGenerator(harness, client_count=16) as traffic:
        harness.cluster.wait_for_replacement("Router", harness.cluster.kill_replica("Router"))
        traffic.wait_for_responses()
    assert_responses_completed_and_charged_once(harness, engine, traffic.responses)


def check_ingress_crash(harness):
    engine = harness.start_engine()
    harness.configure_gateway({"only": [engine]})
    engine.pause_generation()
    futures = [harness.submit_chat(make_prompt(100), max_tokens=8) for _ in range(10)]
    wait_until(lambda: engine.running_count == len(harness.read_ledger_rows()) == 10)
    pid = harness.cluster.kill_replica("Ingress")
    wait_until(lambda: engine.running_count < 10)
    engine.resume_generation()
    for future in futures:
        with contextlib.suppress(httpx.TransportError):
            future.result()
    rows = harness.wait_for_closed_rows(10)
    assert {(row.state, row.charged_tokens) for row in rows} == {
        ("abandoned", 100),
        ("settled", 108),
    }
    spent_tokens = sum(row.charged_tokens for row in rows)
    assert harness.get_usage()["window"] == {"limit": None, "spent": spent_tokens, "reserved": 0}
    harness.cluster.wait_for_replacement("Ingress", pid, replica_count=2)
