"""What a simulated engine generates against a window budget, with default settings.

The gateway runs in one process with two Ingress replicas, and the engine in another.
"""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support.abandoned_requests import open_unread_request
from tests.support.engine_process import SimulatedEngineProcess
from tests.support.gateway_harness import GatewayHarness
from tests.support.in_process_cluster import InProcessCluster
from tests.support.waiting import wait_until

LIMIT = 100_000
ENGINE_FLAGS = ("--window", "32768", "--answer-tokens", "1000000", "--token-delay", "0.005")


def count_engine_tokens(engine):
    return sum(row["prompt_tokens"] + row["completion_tokens"] for row in engine.fetch_records())


def send_long_answers(harness, _engine):
    responses = [harness.submit_chat(stream=bool(index % 2)) for index in range(60)]
    return len([future.result() for future in responses])


def send_many_choices(harness, _engine):
    harness.post_chat(n=48).raise_for_status()
    return 1


def send_abandoned_requests(harness, engine):
    with ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(open_unread_request(harness))
        wait_until(lambda: count_engine_tokens(engine) > LIMIT / 4, 120, 0.2)
    return 40


SCENARIOS = {
    "60 concurrent long answers": send_long_answers,
    "One request with n: 48": send_many_choices,
    "40 abandoned non-streaming requests": send_abandoned_requests,
}


def measure_scenario(send_requests):
    budget = {"window": "1h", "window_total_tokens": LIMIT, "on_window_exceed": "reject"}
    with (
        tempfile.TemporaryDirectory() as directory,
        InProcessCluster(Path(directory)) as cluster,
        GatewayHarness(cluster, cluster.load_example_config()) as harness,
        SimulatedEngineProcess(*ENGINE_FLAGS) as engine,
    ):
        harness.http.timeout = 300
        harness.configure_gateway({"only": [engine]}, {"app": {"context_budget": budget}})
        rows = harness.wait_for_closed_rows(send_requests(harness, engine))
        wait_until(lambda: all(row["outcome"] != "running" for row in engine.fetch_records()))
        return count_engine_tokens(engine), sum(row.charged_tokens for row in rows)


def main():
    print(f"| Against a limit of {LIMIT:,} | Engine tokens | Charged |\n|---|---|---|")
    for name, scenario in SCENARIOS.items():
        engine_tokens, charged_tokens = measure_scenario(scenario)
        print(f"| {name} | {engine_tokens:,} | {charged_tokens:,} |", flush=True)


if __name__ == "__main__":
    main()
