"""One app's latency, and the gateway's memory, while another department floods it with text.

    python -m benchmarks.floods REPORTS [--floods NAME ...]

REPORTS holds Chinese annual reports as text files.
"""

import argparse
import asyncio
import contextlib
import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from pathlib import Path
from statistics import median
from typing import NamedTuple

import aiohttp
import msgspec
import psutil

from benchmarks.gateways import start_weighbridge
from benchmarks.instant_engine import start_instant_engine
from benchmarks.shrinking import permute_characters
from benchmarks.texts import build_chat_body, generate_english
from serve_app.cli.planner.traffic import compute_percentile
from tests.support.gateway_harness import CHAT_PATH


class Flood(NamedTuple):
    app: str
    request_count: int
    size_bytes: int
    language: str = "Chinese"


FLOODS = {
    "2MB-shrunk": Flood("shrinking", 60, 2_000_000),
    "200KB": Flood("counting", 700, 200_000),
    "200KB-shrunk": Flood("shrinking", 700, 200_000),
    "10MB": Flood("counting", 200, 10_000_000, "English"),
    "10MB-Chinese": Flood("counting", 200, 10_000_000),
}
PROBE_SIZES = {"50 KB prompt": 50_000, "150 KB shrink": 150_000}
SHRINKING_APP = {
    "context_budget": {"single_request_max_tokens": 40_000},
    "truncate_policy": {"order": ["paragraph_rank", "reject"]},
}
APPS = {
    "app": SHRINKING_APP,
    "shrinking": SHRINKING_APP | {"department": "flood"},
    "counting": {"department": "flood"},
}
QUIET_S, PROBE_INTERVAL_S, RECOVERY_S = 15, 0.15, 8
BODY_HEAD, BODY_TAIL = build_chat_body("TEXT\n\n研发投入有多少？").split(b"TEXT")
DIGITS = b"123456789"


def load_chunks(directory):
    """Returns JSON-escaped chunks of about 10 KB. The Chinese is 8 permutations of the reports."""
    text = "".join(path.read_text(encoding="utf-8") for path in sorted(directory.glob("*.txt")))
    chunk_chars = 10_000 * len(text) // len(text.encode())
    text = "".join(permute_characters(text, seed) for seed in range(8))
    return {
        "Chinese": [
            msgspec.json.encode(text[start : start + chunk_chars])[1:-1]
            for start in range(0, len(text), chunk_chars)
        ],
        "English": [generate_english(10_000).encode() for _ in range(1200)],
    }


def select_chunks(chunks, size_bytes, seed):
    selected_chunks, selected_bytes = [], 0
    start = random.Random(seed).randrange(len(chunks))
    while selected_bytes < size_bytes:
        selected_chunks.append(chunks[(start + len(selected_chunks)) % len(chunks)])
        selected_bytes += len(selected_chunks[-1])
    return selected_chunks


async def post_chunks(session, chunks):
    """Permutes the digits of each request, so that the gateway's caches miss."""
    table = bytes.maketrans(DIGITS, bytes(random.sample(DIGITS, len(DIGITS))))
    parts = [BODY_HEAD, *chunks, BODY_TAIL]

    async def generate_body():
        for start in range(0, len(parts), 25):
            yield b"".join(parts[start : start + 25]).translate(table)

    headers = {"content-length": str(sum(map(len, parts)))}
    async with session.post(CHAT_PATH, data=generate_body(), headers=headers) as response:
        return response, await response.read()


def create_session(url, headers):
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
    return aiohttp.ClientSession(url, headers=headers, connector=connector, timeout=timeout)


def send_flood(url, headers, chunks, flood):
    """Sends every request at once, and retries a 503 as it asks. Returns the count by status."""
    statuses = Counter()

    async def send_request(session, seed):
        while True:
            response, _ = await post_chunks(session, select_chunks(chunks, flood.size_bytes, seed))
            statuses[response.status] += 1
            if response.status != 503:
                return
            await asyncio.sleep(int(response.headers["retry-after"]))

    async def send_requests():
        async with create_session(url, headers) as session:
            seeds = range(flood.request_count)
            await asyncio.gather(*(send_request(session, seed) for seed in seeds))

    asyncio.run(send_requests())
    return dict(statuses)


async def measure_latencies(gateway, chunks, task):
    """Sends the probes in turn, the same sequence each time, until `task` is done."""
    latencies = defaultdict(list)
    async with create_session(gateway.url, gateway.headers) as session:
        for seed in count():
            for name, size_bytes in PROBE_SIZES.items():
                started_at = time.perf_counter()
                response, body = await post_chunks(session, select_chunks(chunks, size_bytes, seed))
                latencies[name].append(time.perf_counter() - started_at)
                assert response.status == 200, body
                assert (b"paragraph_rank" in body) == ("shrink" in name)
                await asyncio.sleep(PROBE_INTERVAL_S)
            if task.done():
                break
    return latencies


def get_memory_mb(processes):
    total_bytes = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total_bytes += process.memory_info().rss
    return total_bytes / 1e6


async def measure_peak_memory(processes, task):
    peak_mb = 0
    while not task.done():
        peak_mb = max(peak_mb, get_memory_mb(processes))
        await asyncio.sleep(0.25)
    return peak_mb


def print_latencies(latencies, quiet_latencies):
    for name, samples in latencies.items():
        p95, quiet_p95 = (compute_percentile(s, 0.95) for s in (samples, quiet_latencies[name]))
        print(
            f"  {name}: median {median(samples) * 1e3:.0f} ms, p95 {p95 * 1e3:.0f} ms "
            f"({p95 / quiet_p95:.1f} times quiet), worst {max(samples) * 1e3:.0f} ms, "
            f"{len(samples)} samples",
            flush=True,
        )


async def run_floods(gateway, chunks, flood_names, executor):
    # The first requests load the tokenizer in each worker.
    for duration_s in (0, 2, QUIET_S):
        timer = asyncio.create_task(asyncio.sleep(duration_s))
        quiet_latencies = await measure_latencies(gateway, chunks["Chinese"], timer)
    print("Quiet")
    print_latencies(quiet_latencies, quiet_latencies)
    processes = gateway.list_processes()
    for name in flood_names:
        flood, initial_mb, started_at = FLOODS[name], get_memory_mb(processes), time.monotonic()
        headers = gateway.harness.get_auth_headers(flood.app)
        future = executor.submit(send_flood, gateway.url, headers, chunks[flood.language], flood)
        task = asyncio.wrap_future(future)
        latencies, peak_mb = await asyncio.gather(
            measure_latencies(gateway, chunks["Chinese"], task),
            measure_peak_memory(processes, task),
        )
        elapsed_s = time.monotonic() - started_at
        print(f"{flood.request_count} of {name}: statuses {task.result()} in {elapsed_s:.0f} s")
        print_latencies(latencies, quiet_latencies)
        await asyncio.sleep(RECOVERY_S)
        print(
            f"  memory growth: {peak_mb - initial_mb:.0f} MB at the peak, "
            f"{get_memory_mb(processes) - initial_mb:.0f} MB after {RECOVERY_S} s",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("reports", type=Path)
    parser.add_argument(
        "--floods", nargs="+", choices=FLOODS, default=["10MB", "200KB", "2MB-shrunk"]
    )
    args = parser.parse_args()
    if not any(args.reports.glob("*.txt")):
        parser.error(f"{args.reports} holds no .txt file")
    # The flood has its own process, so that sending it does not delay the probes' client.
    with ProcessPoolExecutor(1) as executor, start_instant_engine() as engine:
        chunks = executor.submit(load_chunks, args.reports)
        with start_weighbridge(engine, apps=APPS) as gateway:
            asyncio.run(run_floods(gateway, chunks.result(), args.floods, executor))


if __name__ == "__main__":
    main()
