"""Weighbridge beside LiteLLM and vllm-router, one at a time in front of the same instant engine."""

import argparse
import asyncio
import contextlib
import random
import statistics
import time
from functools import partial
from itertools import product

import aiohttp

from benchmarks.gateways import RunningGateway, start_litellm, start_vllm_router, start_weighbridge
from benchmarks.instant_engine import CHUNK_COUNT, LONG_SEED, PACED_SEED, start_instant_engine
from benchmarks.protocol_bodies import (
    BODY_BUILDERS,
    Conversation,
    build_protocol_body,
    generate_agent_conversation,
)
from benchmarks.texts import build_chat_body, generate_chinese, generate_english
from tests.support.gateway_harness import CHAT_PATH

CLIENT_COUNT, DURATION_S = 32, 8
GATEWAYS = {
    "Weighbridge": start_weighbridge,
    "LiteLLM": start_litellm,
    "vllm-router": start_vllm_router,
}
# vllm-router does not translate between protocols.
TRANSLATING_GATEWAYS = ("Weighbridge", "LiteLLM")
LAST_CHUNK_TEXT = f" word{CHUNK_COUNT}".encode()


async def time_request(session, url, data, path=CHAT_PATH):
    start_time = time.perf_counter()
    async with session.post(url + path, data=data, raise_for_status=True) as response:
        response_body = await response.read()
    elapsed = (time.perf_counter() - start_time) * 1000
    assert LAST_CHUNK_TEXT in response_body or b"Yes." in response_body, response_body[:300]
    return elapsed


async def run_closed_loop(
    session, url, build_request, client_count=CLIENT_COUNT, duration_s=DURATION_S, interval_s=0
):
    """Returns each request's latency. Each client has one request in flight."""
    latencies, deadline = [], time.monotonic() + duration_s

    async def run_client():
        while time.monotonic() < deadline:
            latencies.append(await time_request(session, url, build_request()))
            await asyncio.sleep(interval_s)

    await asyncio.gather(*(run_client() for _ in range(client_count)))
    return latencies


def build_latency_measurement(build_request, rounds):
    async def measure_added_median(session, gateway, engine):
        bodies = [build_request() for _ in range(rounds)]
        proxied, direct = [
            statistics.median([await time_request(session, url, data) for data in bodies])
            for url in (gateway.url, engine.url)
        ]
        return proxied - direct

    return measure_added_median


async def measure_throughput(session, gateway, _):
    start_time = time.monotonic()
    return len(await run_closed_loop(session, gateway.url, build_small_body)) / (
        time.monotonic() - start_time
    )


def build_stream_cpu_measurement(client_count, **fields):
    async def measure_stream_cpu(session, gateway, _):
        start_cpu = gateway.get_cpu_time()
        latencies = await run_closed_loop(
            session,
            gateway.url,
            lambda: build_chat_body(generate_english(1000), stream=True, **fields),
            client_count,
        )
        return (gateway.get_cpu_time() - start_cpu) * 1000 / len(latencies)

    return measure_stream_cpu


async def measure_p99_with_large_requests(session, gateway, engine):
    async def measure_p99(url):
        large_bodies = [build_chat_body(generate_chinese(10**6)) for _ in range(2 * DURATION_S)]

        async def send_large(index):
            await asyncio.sleep(index / 2)
            await time_request(session, url, large_bodies[index])

        latencies, *_ = await asyncio.gather(
            run_closed_loop(session, url, build_small_body, client_count=2, interval_s=0.01),
            *map(send_large, range(len(large_bodies))),
        )
        return statistics.quantiles(latencies, n=100, method="inclusive")[-1]

    return await measure_p99(gateway.url) - await measure_p99(engine.url)


def build_small_body():
    return build_chat_body(generate_english(1000))


# Each measurement, with its target ratio to LiteLLM.
MEASUREMENTS = {
    "Added median, 1 KB (ms)": (build_latency_measurement(build_small_body, 400), 5),
    "Requests a second, 1 KB, 32 clients": (measure_throughput, 10),
    "CPU a stream, 200 chunks at once (ms)": (
        build_stream_cpu_measurement(CLIENT_COUNT, seed=LONG_SEED),
        10,
    ),
    "CPU a stream, 200 chunks 5 ms apart (ms)": (
        build_stream_cpu_measurement(CLIENT_COUNT, seed=PACED_SEED),
        5,
    ),
    "Added median, 100 KB English (ms)": (
        build_latency_measurement(lambda: build_chat_body(generate_english(10**5)), 80),
        3,
    ),
    "Added median, 1 MB Chinese (ms)": (
        build_latency_measurement(lambda: build_chat_body(generate_chinese(10**6)), 25),
        2,
    ),
    "Added p99, 1 KB beside 1 MB twice a second (ms)": (measure_p99_with_large_requests, 2),
}


# Each conversation that is sent in every protocol, with its number of rounds.
PROTOCOL_WORKLOADS = {
    "1 KB": (lambda: Conversation(generate_english(1000)), 200),
    "1 KB, streamed, 200 chunks at once": (
        lambda: Conversation(generate_english(1000), max_tokens=LONG_SEED, is_streaming=True),
        30,
    ),
    "10 tools and 20 calls, 49 KB": (generate_agent_conversation, 40),
    "100 KB English": (lambda: Conversation(generate_english(10**5)), 40),
}
PROTOCOL_WARM_UP_ROUNDS = 6


async def measure_protocols(name, gateway, engine):
    """Returns the median that the gateway adds to a direct chat request, by (workload, path)."""
    values = {}
    async with create_session(gateway) as session:
        for workload, (generate_conversation, rounds) in PROTOCOL_WORKLOADS.items():
            targets = [(engine.url, CHAT_PATH), *((gateway.url, path) for path in BODY_BUILDERS)]
            latencies = {target: [] for target in targets}
            for _ in range(PROTOCOL_WARM_UP_ROUNDS + rounds):
                # Interleaved in random order, so that drift affects every protocol equally.
                for url, path in random.sample(targets, len(targets)):
                    data = build_protocol_body(path, generate_conversation())
                    latencies[url, path].append(await time_request(session, url, data, path))
            direct, *proxied = (
                statistics.median(latencies[target][PROTOCOL_WARM_UP_ROUNDS:]) for target in targets
            )
            for path, median in zip(BODY_BUILDERS, proxied, strict=True):
                values[workload, path] = median - direct
                print(f"{name}: {workload}: {path}: {median - direct:.1f}", flush=True)
    return values


def print_protocol_results(results):
    columns = [*results, "Times chat (target: 1.5)", "Times better than LiteLLM (target: 10)"]
    print(f"\n| Added median (ms) | Endpoint | {' | '.join(columns)} |")
    print("|---" * (len(columns) + 2) + "|")
    for workload, path in product(PROTOCOL_WORKLOADS, BODY_BUILDERS):
        cells = [f"{result[workload, path]:.1f}" for result in results.values()]
        chat_ratio = speedup = ""
        with contextlib.suppress(KeyError):
            added_ms = results["Weighbridge"][workload, path]
            chat_ratio = f"{added_ms / results['Weighbridge'][workload, CHAT_PATH]:.2f}"
            speedup = f"{results['LiteLLM'][workload, path] / added_ms:.1f}"
        print(f"| {workload} | `{path}` | {' | '.join([*cells, chat_ratio, speedup])} |")


def create_session(gateway):
    headers = gateway.headers | {"content-type": "application/json"}
    return aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0))


async def warm_up_gateway(session, gateway):
    await run_closed_loop(session, gateway.url, build_small_body, client_count=4, duration_s=2)
    for data in (
        build_chat_body(generate_chinese(10**6)),
        build_chat_body(generate_english(10**5)),
        build_chat_body(generate_english(1000), stream=True, seed=LONG_SEED),
    ):
        await time_request(session, gateway.url, data)


async def measure_gateway(name, gateway, engine):
    async with create_session(gateway) as session:
        await warm_up_gateway(session, gateway)
        values = {}
        for row, (measure_row, _) in MEASUREMENTS.items():
            values[row] = await measure_row(session, gateway, engine)
            print(f"{name}: {row}: {values[row]:.1f}", flush=True)
        return values


def print_results(results):
    print(f"\n| | {' | '.join(results)} | Times better than LiteLLM | Target |")
    print("|---" * (len(results) + 3) + "|")
    for row, (measure_row, target) in MEASUREMENTS.items():
        speedup = ""
        with contextlib.suppress(KeyError):
            ratio = results["LiteLLM"][row] / results["Weighbridge"][row]
            speedup = f"{1 / ratio if measure_row is measure_throughput else ratio:.1f}"
        values = " | ".join(
            f"{result[row]:,.{int(result[row] < 100)}f}" for result in results.values()
        )
        print(f"| {row} | {values} | {speedup} | {target} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=GATEWAYS, nargs="+", default=list(GATEWAYS))
    parser.add_argument("--ingress", type=int, default=1, help="replicas of ours")
    parser.add_argument("--table", choices=("chat", "protocols"), help="default: both")
    options, results, protocol_results = parser.parse_args(), {}, {}
    start = GATEWAYS | {"Weighbridge": partial(start_weighbridge, ingress_replicas=options.ingress)}
    with start_instant_engine() as engine:
        for name in options.only:
            has_protocol_rows = options.table != "chat" and name in TRANSLATING_GATEWAYS
            if options.table == "protocols" and not has_protocol_rows:
                continue
            with start[name](engine) as gateway:
                arguments = name, gateway, RunningGateway(engine.url)
                if options.table != "protocols":
                    results[name] = asyncio.run(measure_gateway(*arguments))
                if has_protocol_rows:
                    protocol_results[name] = asyncio.run(measure_protocols(*arguments))
    if results:
        print_results(results)
    if protocol_results:
        print_protocol_results(protocol_results)


if __name__ == "__main__":
    main()
