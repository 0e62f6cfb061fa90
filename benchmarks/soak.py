"""Mixed traffic with dropped clients and slow readers, then 1,000 open streams, then overload."""

import argparse
import asyncio
import json
import random
import resource
import time
from collections import Counter
from itertools import count

import psutil

from benchmarks.gateways import start_weighbridge
from benchmarks.instant_engine import (
    HUGE_SEED,
    LONG_SEED,
    PACED_SEED,
    SLOW_SEED,
    start_instant_engine,
)
from benchmarks.overhead import create_session
from benchmarks.texts import build_chat_body, generate_chinese, generate_english
from tests.support.gateway_harness import CHAT_PATH, SHRINK_POLICY

DEPLOYMENTS = ("Ingress", "Router", "Estimator", "Truncation", "Console")
APPS = {"app": SHRINK_POLICY}
OPEN_STREAMS, CLIENT_COUNT = 1000, 12


def build_stream_body(seed=LONG_SEED):
    return build_chat_body(
        generate_english(1000), stream=True, stream_options={"include_usage": True}, seed=seed
    )


def build_oversized_body():
    text = generate_english(60_000).replace(". ", ".\n\n")
    return build_chat_body(
        text, context_budget={"max_input_tokens": 2000, "query": "What is an object?"}
    )


# Weight, request body builder, and client behavior.
TRAFFIC_MIX = [
    (50, lambda: build_chat_body(generate_english(1000)), "reads"),
    (15, build_stream_body, "reads"),
    (8, lambda: build_stream_body(PACED_SEED), "reads"),
    (8, lambda: build_stream_body(PACED_SEED), "disconnects mid-stream"),
    (1, lambda: build_stream_body(HUGE_SEED), "reads slowly"),
    (4, lambda: build_chat_body(generate_english(100_000)), "reads"),
    (2, lambda: build_chat_body(generate_english(100_000)), "disconnects immediately"),
    (1, lambda: build_chat_body(generate_chinese(10**6)), "reads"),
    (1, build_oversized_body, "reads"),
    (2, lambda: b'{"model": "chat", "messages": 1}', "reads"),
]


class SoakClients:
    def __init__(self, session, url):
        self.outcomes, self.open_count, self.max_open_count, self.failure_count = Counter(), 0, 0, 0
        # By request id: the usage of each complete response, and the clients that disconnected.
        self.charges, self.disconnected_ids = {}, []
        self._session, self._url, self._ids = session, url + CHAT_PATH, count()

    async def send_request(self, data, behavior="reads"):
        request_id, disconnects_early = (
            f"soak-{next(self._ids)}",
            behavior == "disconnects immediately",
        )
        try:
            async with (
                asyncio.timeout(0.005 if disconnects_early else None),
                self._session.post(
                    self._url, data=data, headers={"x-request-id": request_id}
                ) as response,
            ):
                outcome = await self._read_response(request_id, response, behavior)
        except Exception as error:
            outcome = (
                "disconnected"
                if disconnects_early and type(error) is TimeoutError
                else f"FAULT {error!r:.80}"
            )
        self.outcomes[outcome] += 1
        self.failure_count += outcome.startswith("FAULT")

    async def _read_response(self, request_id, response, behavior):
        if response.status != 200:
            self.charges[request_id] = 0
            code, has_retry_after = (
                (await response.json())["error"]["code"],
                "retry-after" in response.headers,
            )
            return f"{response.status} {code}" + " with Retry-After" * has_retry_after
        self.open_count += 1
        self.max_open_count, parts = max(self.max_open_count, self.open_count), []
        try:
            while part := await response.content.read(2**16):
                parts.append(part)
                if behavior == "disconnects mid-stream":
                    response.close()
                    self.disconnected_ids.append(request_id)
                    return "disconnected"
                await asyncio.sleep(0.05 if behavior == "reads slowly" else 0)
        finally:
            self.open_count -= 1
        data = b"".join(parts)
        if data.startswith(b"data: "):
            *_, data, last = data.rsplit(b"data: ", 2)
            assert last == b"[DONE]\n\n"
        self.charges[request_id] = json.loads(data)["usage"]["total_tokens"]
        return "200"

    def print_outcomes(self, title):
        print(f"{title}: {json.dumps(self.outcomes)}", flush=True)
        self.outcomes.clear()


def format_memory_usage(gateway):
    def sum_rss_mib(processes):
        return sum(process.memory_info().rss for process in processes) >> 20

    pids = {name: gateway.harness.cluster.get_replica_pids(name) for name in DEPLOYMENTS}
    entries = (
        f"{name} {sum_rss_mib(map(psutil.Process, replica_pids))}"
        for name, replica_pids in pids.items()
    )
    return f"{' '.join(entries)}; with all of Ray {sum_rss_mib(gateway.list_processes())}"


async def run_mixed_traffic(clients, gateway, minutes):
    async def run_client(deadline):
        while time.monotonic() < deadline:
            ((_, build_request, behavior),) = random.choices(
                TRAFFIC_MIX, [share for share, *_ in TRAFFIC_MIX]
            )
            await clients.send_request(build_request(), behavior)

    for minute in range(1, minutes + 1):
        deadline = time.monotonic() + 60
        await asyncio.gather(*(run_client(deadline) for _ in range(CLIENT_COUNT)))
        print(f"Minute {minute}, MiB: {format_memory_usage(gateway)}", flush=True)
    clients.print_outcomes("Mixed")


async def run_soak(gateway, minutes):
    harness = gateway.harness
    async with create_session(gateway) as session:
        clients = SoakClients(session, gateway.url)
        await run_mixed_traffic(clients, gateway, minutes)

        await asyncio.gather(
            *(clients.send_request(build_stream_body(SLOW_SEED)) for _ in range(OPEN_STREAMS))
        )
        clients.print_outcomes(f"{clients.max_open_count} streams at once")
        print(f"After them, MiB: {format_memory_usage(gateway)}")

        config = harness.document["applications"][0]["deployments"][1]["user_config"]
        config["pools"][0]["max_inflight_tokens"], config["max_queued_per_app"] = 10_000, 50
        config["apps"].pop()
        await asyncio.to_thread(harness.apply_config, config)
        await asyncio.gather(
            *(clients.send_request(build_stream_body(PACED_SEED)) for _ in range(500))
        )
        clients.print_outcomes("500 at once, with capacity for about 20 and a queue of 50")
        await asyncio.gather(*(clients.send_request(build_stream_body()) for _ in range(20)))
        clients.print_outcomes("Just after")
    return clients


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))
    with start_instant_engine() as engine, start_weighbridge(engine, apps=APPS) as gateway:
        clients, harness = (
            asyncio.run(run_soak(gateway, parser.parse_args().minutes)),
            gateway.harness,
        )
        time.sleep(3)
        rows, month = harness.read_ledger_rows(), harness.get_usage()["month"]
        charged = {row.request_id: row.charged_tokens for row in rows}
        violations = {
            "leases left": harness.get_metric("weighbridge_leases"),
            "tokens still reserved": month["reserved"],
            "rows not settled": sum(row.state != "settled" for row in rows),
            "duplicate rows": len(rows) - len(charged),
            "rows that differ from their usage": sum(
                charged.get(k) != n for k, n in clients.charges.items()
            ),
            "dropped streams not charged": sum(
                not charged.get(name) for name in clients.disconnected_ids
            ),
            "budget spend minus row charges": month["spent"] - sum(charged.values()),
            "streams not concurrently open": OPEN_STREAMS - clients.max_open_count,
            "client failures": clients.failure_count,
        }
    print(f"{len(rows)} rows: {json.dumps(violations)}")
    raise SystemExit(any(violations.values()))


if __name__ == "__main__":
    main()
