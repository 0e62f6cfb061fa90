"""Traffic and rates from a ledger, on SQLite and PostgreSQL."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest
import simpy
from typer.testing import CliRunner

from serve_app.cli.main import app
from serve_app.cli.planner.engine_simulator import EngineRates, EngineSimulator
from serve_app.cli.planner.ledger_history import read_history
from serve_app.cli.planner.rate_fitting import EngineTiming, InsufficientDataError, fit_rates
from serve_app.cli.planner.traffic import RequestArrival
from serve_app.cli.terminal import CommandError
from serve_app.storage.database import open_database
from serve_app.storage.tables import requests

START_TIME = datetime(2030, 1, 31, tzinfo=UTC)


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.postgresql)])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ledger.db"
    return request.getfixturevalue("postgres").create_database()


def build_request_row(offset_s, **fields):
    return {
        "id": str(offset_s), "holder": "h", "state": "settled", "request_id": "", "app": "a",
        "started_at": START_TIME + timedelta(seconds=offset_s), "endpoint": "/v1/chat/completions",
        "model": "chat", "pool": "p", "status": 200, "original_tokens": 900, "prompt_tokens": 500,
        "output_tokens": 7, "decisions": {},
        "timings_ms": {"admit": 5000, "first_token": 5250, "relay": 1000, "total": 6000},
    } | fields  # fmt: skip


def test_history_contains_only_recent_counted_inference_requests(database_url):
    engine = open_database(database_url)
    rows = [
        build_request_row(-10 * 86400),
        build_request_row(0),
        build_request_row(1, status=503, output_tokens=0, prompt_tokens=0),
        build_request_row(2, original_tokens=None, status=400),
        build_request_row(3, status=429),
        build_request_row(4, endpoint="/v1/context/preview"),
        build_request_row(5, state="open"),
    ]
    with engine.begin() as connection:
        connection.execute(requests.insert(), rows)
    history = read_history(database_url, days=7)
    engine.dispose()
    assert history.arrivals == [
        RequestArrival(0, 900, 7, "a", "chat"),
        RequestArrival(1, 900, 7, "a", "chat"),
    ]
    assert history.timings == {"p": [EngineTiming(500, 7, 1, 0.25)]}
    assert history.no_output_count == 1


def test_rates_are_fitted_only_for_pools_with_enough_data(database_url):
    rows = [
        build_request_row(
            10 * i,
            pool="small",
            prompt_tokens=timing.prompt_tokens,
            output_tokens=timing.output_tokens,
        )
        | {"timings_ms": {"relay": timing.duration_s * 1000, "total": timing.duration_s * 1000}}
        for i, timing in enumerate(simulate_timings(EngineRates(4000, 40), streamed=False))
    ]
    engine = open_database(database_url)
    with engine.begin() as connection:
        connection.execute(requests.insert(), rows)
    engine.dispose()
    result = CliRunner().invoke(app, ["plan", database_url.removeprefix("sqlite:///"), "--json"])
    small, large = json.loads(result.stdout)["pools"]
    assert small["rates"]["prefill"] == pytest.approx(4000, rel=0.1)
    assert large["rates"]["prefill"] == EngineRates().prefill
    assert result.stdout.count("insufficient data to fit") == 1


def test_reading_history_never_creates_or_migrates_database(database_url, tmp_path):
    for _ in range(2):
        with pytest.raises(CommandError, match=r"no ledger|not a ledger"):
            read_history(database_url, days=7)
    assert not list(tmp_path.iterdir())


def simulate_timings(rates, streamed):
    """Simulates a replica that spends over half of its time in prefill."""
    env, rng, results = simpy.Environment(), random.Random(0), []
    engine = EngineSimulator(env, rates)

    def run_request(arrival_s, prompt_tokens, output_tokens):
        yield env.timeout(arrival_s)
        engine_request = engine.submit_request(prompt_tokens, output_tokens)
        yield engine_request.done_event
        ttft_s = engine_request.first_token_event.value - arrival_s if streamed else None
        results.append(EngineTiming(prompt_tokens, output_tokens, env.now - arrival_s, ttft_s))

    for _ in range(400):
        env.process(run_request(rng.uniform(0, 800), rng.randint(100, 9000), rng.randint(5, 80)))
    env.run()
    return results


@pytest.mark.parametrize("streamed", [True, False])
def test_rates_are_recovered_despite_queueing(streamed):
    fit = fit_rates(simulate_timings(EngineRates(4000, 40), streamed))
    assert (fit.prefill_rate, fit.decode_rate) == pytest.approx((4000, 40), rel=0.1)


@pytest.mark.parametrize(
    ("timings", "reason"),
    [
        ([EngineTiming(1000, 50, 1, 0.2)] * 29, "29 usable"),
        ([EngineTiming(1000, 50, 1 + i / 100) for i in range(100)], "too similar"),
        ([EngineTiming(20, 50 + i, 1 + i / 50, 0.02) for i in range(100)], "too similar"),
    ],
)
def test_fit_fails_when_data_is_insufficient(timings, reason):
    with pytest.raises(InsufficientDataError, match=reason):
        fit_rates(timings)
