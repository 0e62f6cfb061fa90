"""Compares the planner's predicted waits with a real cluster's, on real-time simulated engines.

Also compares the rates that the planner fits to that run's ledger with the engines' true rates.
"""

import argparse
import asyncio
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import aiohttp

from benchmarks.reference_fleet import POOL_SIZES, POOLS, SHRINK_POLICY, build_scenario
from serve_app.cli.planner.engine_simulator import EngineRates
from serve_app.cli.planner.ledger_history import read_history
from serve_app.cli.planner.rate_fitting import InsufficientDataError, fit_rates
from serve_app.cli.planner.trace_file import parse_trace
from serve_app.cli.planner.traffic import compute_percentile, normalize_arrivals
from serve_app.cli.planner.trial import simulate_fleet
from serve_app.common.ports import find_free_port
from tests.support.cluster import RayTestCluster
from tests.support.gateway_harness import GatewayHarness

# One token each. A prompt starts with random words, so that no two share a prefix.
WORDS = [" a", " the", " of", " to", " in", " is", " it", " on"]
RATES = EngineRates()


async def measure_wait(session, arrival, start_time):
    await asyncio.sleep(start_time + arrival.arrival_s - time.monotonic())
    prefix_words = random.choices(WORDS, k=min(32, arrival.prompt_tokens))
    prompt = "".join(prefix_words) + " a" * (arrival.prompt_tokens - len(prefix_words))
    body = {
        "model": "chat",
        "prompt": prompt,
        "max_tokens": max(1, arrival.output_tokens),
        "stream": True,
    }
    async with session.post("/v1/completions", json=body) as response:
        if response.status != 200:
            return float("inf")
        await response.content.readany()
        ttft_s = time.monotonic() - start_time - arrival.arrival_s
        assert b'"error"' not in await response.read(), "a stream broke"
        return ttft_s - RATES.compute_idle_ttft(int(response.headers["x-context-input-tokens"]))


async def replay_trace(url, headers, arrivals):
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(url, headers=headers, connector=connector) as session:
        start_time = time.monotonic() + 1
        return await asyncio.gather(
            *(measure_wait(session, arrival, start_time) for arrival in arrivals)
        )


def run_on_cluster(arrivals):
    with (
        tempfile.TemporaryDirectory() as state_directory,
        RayTestCluster(state_directory) as cluster,
        GatewayHarness(cluster, cluster.build_gateway_config(ingress_replicas=1)) as harness,
    ):
        pools = {}
        for pool, size in zip(POOLS, POOL_SIZES, strict=True):
            ports = [find_free_port() for _ in range(size)]
            command = [sys.executable, "-m", "benchmarks.paced_engine", pool.window, *ports]
            harness.callback(subprocess.Popen(list(map(str, command))).kill)
            pools[pool.name] = [SimpleNamespace(url=f"http://127.0.0.1:{port}") for port in ports]
        # These engines send nothing between the first token and the last.
        harness.configure_gateway(pools, {"app": SHRINK_POLICY}, timeouts={"idle": "10m"})
        waits = asyncio.run(replay_trace(cluster.url, harness.get_auth_headers(), arrivals))
        harness.wait_for_closed_rows(len(arrivals))
        return waits, read_history(f"sqlite:///{state_directory}/ledger.db", days=1).timings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--load", type=float, default=1)
    args = parser.parse_args()
    trace = normalize_arrivals(parse_trace(args.trace.read_text(encoding="utf-8")), args.load)
    arrivals = [arrival for arrival in trace if arrival.arrival_s < args.seconds]

    planned = simulate_fleet(build_scenario(arrivals), POOL_SIZES)
    waits, timings = run_on_cluster(arrivals)
    print(f"{len(arrivals)} requests, {waits.count(float('inf'))} of them refused")
    for name, plan, quantile in (("p50", planned.p50_wait, 0.5), ("p95", planned.p95_wait, 0.95)):
        real = compute_percentile(waits, quantile)
        print(f"{name} wait: planned {plan:.2f} s, real {real:.2f} s ({plan / real - 1:+.0%})")
    print(f"The engines read {RATES.prefill:.0f} and wrote {RATES.decode:.1f} tokens a second")
    for pool, pool_timings in timings.items():
        try:
            print(f"{pool}: {fit_rates(pool_timings)}")
        except InsufficientDataError as error:
            print(f"{pool}: no fit, since {error}")


if __name__ == "__main__":
    main()
