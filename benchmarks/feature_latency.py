"""Every feature through HTTP and the command line, on small and large inputs, in a large config."""

import argparse
import asyncio
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import msgspec

from benchmarks.gateways import start_weighbridge
from benchmarks.instant_engine import start_instant_engine
from benchmarks.overhead import (
    build_latency_measurement,
    build_small_body,
    create_session,
    measure_throughput,
    warm_up_gateway,
)
from benchmarks.texts import generate_chinese, generate_english
from tests.support.cluster import REPOSITORY_ROOT, SCRIPTS_DIRECTORY
from tests.support.gateway_harness import CHAT_PATH, SHRINK_POLICY, make_user_messages

APP_COUNT, REPLICA_COUNT = 1000, 100
SHRINK_OPTIONS = {"context_budget": {"max_input_tokens": 8000, "query": "When must the Buyer pay?"}}


def generate_contract(size_bytes):
    obligation = "The Buyer shall pay each invoice within {} days."
    clauses = (
        f"{generate_english(300)}. {obligation.format(n) * (n % 7 == 0)}"
        for n in range(size_bytes // 320)
    )
    return "".join(
        f"{n // 50 % 99 + 1}.{n % 50 + 1} The {text}\n\n" for n, text in enumerate(clauses)
    )


def build_diff_body(size_bytes):
    text = generate_contract(size_bytes)
    return {"contract_a": text, "contract_b": text.replace("7 days", "9 days"), "budget_tokens": 0}


def generate_chat(turn_count):
    roles = ("user", "assistant")
    return [
        {"role": roles[n % 2], "content": generate_english(400)} for n in range(2 * turn_count - 1)
    ]


def generate_tools(tool_count):
    def build_schema():
        fields = {
            f"field_{n}": {"type": "string", "description": generate_english(60)} for n in range(5)
        }
        return {
            "description": generate_english(150),
            "parameters": {"type": "object", "properties": fields},
        }

    return [
        {"type": "function", "function": {"name": f"f{n}", **build_schema()}}
        for n in range(tool_count)
    ]


# Path, number of rounds, and request body builder.
HTTP_CASES = {
    "A chat of 200 turns": (CHAT_PATH, 15, lambda: {"messages": generate_chat(200)}),
    "100 tools": (
        CHAT_PATH,
        15,
        lambda: {
            "messages": make_user_messages(generate_english(200)),
            "tools": generate_tools(100),
        },
    ),
    "10 MB of Chinese that fits": (
        CHAT_PATH,
        3,
        lambda: {"messages": make_user_messages(generate_chinese(10**7))},
    ),
    "Shrinking 100 KB": (
        CHAT_PATH,
        5,
        lambda: {"messages": make_user_messages(generate_contract(10**5)), **SHRINK_OPTIONS},
    ),
    "Shrinking 10 MB": (
        CHAT_PATH,
        1,
        lambda: {"messages": make_user_messages(generate_contract(10**7)), **SHRINK_OPTIONS},
    ),
    "Shrinking 200 turns": (
        CHAT_PATH,
        5,
        lambda: {"messages": generate_chat(200), **SHRINK_OPTIONS},
    ),
    "Spans of 10 KB": ("/v1/spans", 5, lambda: {"text": generate_contract(10**4)}),
    "Spans of 1 MB": ("/v1/spans", 1, lambda: {"text": generate_contract(10**6)}),
    "Analysing 100 KB": (
        "/v1/analyze",
        3,
        lambda: {"text": generate_contract(10**5), "instruction": "Why?"},
    ),
    "Comparing 10 KB": ("/v1/diff", 5, lambda: build_diff_body(10**4)),
    "Comparing 1 MB": ("/v1/diff", 1, lambda: build_diff_body(10**6)),
}


def time_action(action):
    start_time = time.perf_counter()
    action()
    return time.perf_counter() - start_time


def print_median(name, durations_s):
    print(f"| {name} | {statistics.median(durations_s) * 1000:,.0f} ms |", flush=True)


def time_http_endpoints(harness):
    for name, (path, rounds, build_request) in HTTP_CASES.items():
        bodies = [msgspec.json.encode({"model": "chat"} | build_request()) for _ in range(rounds)]

        def post_request(data, path=path):
            harness.http.post(
                path, content=data, headers=harness.get_auth_headers()
            ).raise_for_status()

        print_median(name, [time_action(lambda data=data: post_request(data)) for data in bodies])
    for path, key in (("/v1/models", "app"), ("/v1/usage", "app"), ("/metrics", "admin")):

        def get_path(path=path, key=key):
            harness.http.get(path, headers=harness.get_auth_headers(key)).raise_for_status()

        print_median(f"`{path}`", [time_action(get_path) for _ in range(5)])


def time_cli_commands(harness, directory):
    old, new, texts = directory / "old.txt", directory / "new.txt", build_diff_body(10**5)
    old.write_text(texts["contract_a"])
    new.write_text(texts["contract_b"])
    env = os.environ | {
        "OPENAI_BASE_URL": f"{harness.cluster.url}/v1",
        "OPENAI_API_KEY": harness.get_api_key(),
    }
    commands = [
        ["key"],
        ["check", REPOSITORY_ROOT / "configs/production.yaml", REPOSITORY_ROOT / "cluster.yaml"],
        ["ask", old, "When must the Buyer pay?"],
        ["spans", old],
        ["diff", old, new, "--budget-tokens", "0"],
        ["audit", harness.cluster.state_directory / "ledger.db"],
    ]
    for command in commands:

        def run_command(command=command):
            argv = [SCRIPTS_DIRECTORY / "weighbridge", *command]
            subprocess.run(argv, env=env, check=True, capture_output=True)

        print_median(f"`weighbridge {command[0]}`", [time_action(run_command)])


async def measure_small_requests(gateway, engine):
    async with create_session(gateway) as session:
        await warm_up_gateway(session, gateway)
        added = await build_latency_measurement(build_small_body, 300)(session, gateway, engine)
        rate = await measure_throughput(session, gateway, engine)
    print(f"| 1 KB | {added:.1f} ms added, {rate:,.0f} a second |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ingress", type=int, help="Only 1 KB requests, on this many replicas.")
    ingress = parser.parse_args().ingress
    with start_instant_engine() as engine, tempfile.TemporaryDirectory() as directory:
        if ingress:
            with start_weighbridge(engine, ingress_replicas=ingress) as gateway:
                asyncio.run(measure_small_requests(gateway, engine))
            return
        replicas = [SimpleNamespace(url=f"{engine.url}/replica{n}") for n in range(REPLICA_COUNT)]
        apps = {"app": SHRINK_POLICY} | {f"app{n}": {} for n in range(1, APP_COUNT)}
        start_time = time.perf_counter()
        with start_weighbridge(*replicas, apps=apps) as gateway:
            print_median(
                "Building the tokenizer, and starting Ray and the gateway",
                [time.perf_counter() - start_time],
            )
            asyncio.run(measure_small_requests(gateway, engine))
            time_http_endpoints(gateway.harness)
            time_cli_commands(gateway.harness, Path(directory))


if __name__ == "__main__":
    main()
