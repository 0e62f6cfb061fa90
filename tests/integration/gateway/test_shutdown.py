"""An orderly stop drains requests, and saves or reports every charge."""

import sqlite3
import time

import pytest

from serve_app.cli.local_cluster import shutdown
from serve_app.cli.terminal import CommandError
from serve_app.storage.ledger_store import LedgerStore
from tests.support.gateway_harness import make_prompt, parse_sse_events, sum_tokens
from tests.support.waiting import wait_until


def drain_gateway(harness, timeout_s):
    gateway, deadline = harness.cluster.gateway, time.monotonic() + timeout_s

    async def poll_statuses(remaining_s):
        statuses = [ingress.drain_requests(remaining_s) for ingress in gateway._ingresses]
        return dict(enumerate([*statuses, gateway.router.get_shutdown_status()]))

    shutdown.drain_gateway(
        lambda remaining_s: harness.cluster._run_coroutine(poll_statuses(remaining_s)),
        lambda: deadline,
    )


def test_drain_rejects_new_requests_and_waits_for_running_ones(harness, engine):
    engine.pause_generation()
    futures = [harness.submit_chat(stream=is_streamed) for is_streamed in (True, False)]
    wait_until(lambda: engine.running_count == 2)
    drain = harness.executor.submit(drain_gateway, harness, 600)
    harness.wait_on_all_replicas(lambda: harness.http.get("/readyz").status_code == 503)
    rejection = harness.post_chat()
    assert (rejection.status_code, rejection.headers["retry-after"]) == (503, "5")
    assert harness.http.get("/healthz").status_code == 200
    assert not drain.done()

    engine.resume_generation()
    drain.result()
    charged_tokens = sum(row.charged_tokens for row in harness.read_ledger_rows())
    assert charged_tokens == sum_tokens(engine.records)
    assert [future.result().status_code for future in futures] == [200, 200]


def test_drain_timeout_cancels_stream_and_charges_its_output(harness, engine):
    engine.stall_after = 3
    with harness.stream_chat(make_prompt(100)) as response:
        lines = response.iter_lines()
        next(line for line in lines if '"content":" ' in line)
        wait_until(lambda: engine.records[0].completion_tokens == 3)
        drain_gateway(harness, 0.5)
        (row,) = harness.read_ledger_rows()
        assert (row.state, row.status, row.charged_tokens) == ("settled", 504, 103)
        assert "shutting down" in [line for line in lines if line][-1]


def test_drain_reports_each_unsaved_charge_once_with_the_cause(harness, engine, monkeypatch):
    def fail_commit(*_):
        raise sqlite3.OperationalError("database or disk is full")

    harness.post_chat()
    harness.wait_for_closed_rows(1)
    with monkeypatch.context() as patch:
        patch.setattr(shutdown, "_SETTLEMENT_TIMEOUT_S", 2)
        patch.setattr(LedgerStore, "commit_changes", fail_commit)
        for _ in range(3):
            response = harness.post_chat(make_prompt(100), max_tokens=8, stream=True)
            assert parse_sse_events(response)[-1] == "[DONE]"
        wait_until(lambda: harness.get_metric("weighbridge_ledger_up") == 0)
        with pytest.raises(CommandError) as error_info:
            drain_gateway(harness, 600)
    assert str(error_info.value).splitlines()[1:] == [
        f"  app {harness.qualify_name('app')}: 324 tokens in 3 requests",
        "  the ledger's last write failed: OperationalError('database or disk is full')",
    ]


def test_drain_fails_if_a_replica_does_not_respond(monkeypatch):
    monkeypatch.setattr(shutdown, "_SETTLEMENT_TIMEOUT_S", 0)
    with pytest.raises(CommandError, match="Ingress a did not respond"):
        shutdown.drain_gateway(lambda _: {"Ingress a": None}, lambda: 0)
