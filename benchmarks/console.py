"""Console latency over a million ledger rows, and its effect on chat latency."""

import argparse
import asyncio
import itertools
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp

from benchmarks import large_ledger
from benchmarks.instant_engine import start_instant_engine
from benchmarks.overhead import time_request
from benchmarks.texts import build_chat_body, generate_english
from serve_app.config.api_keys import hash_api_key
from tests.support.cluster import RayTestCluster
from tests.support.gateway_harness import GatewayHarness
from tests.support.postgres import PostgresServer

TARGET_MS, LOADS_PER_PAGE = 500, 5
CHATS_PER_SECOND, ROUNDS, ROUND_DURATION_S = 50, 4, 4
PAGE_INTERVALS_S = {"nobody": None, "a page a second": 1, "pages without a pause": 0}


def list_console_paths(role, row):
    """Every GET, for the busiest app. A 30-day period is the worst case for the aggregates."""
    scopes = ["app=app0"]
    app_paths = ["overview", "health", "policy", "history", "requests", "api/me", "api/budget"]
    app_paths += ["api/health", "api/policy", "api/policy/history", "api/rollouts", "api/events"]
    app_paths += ["api/grants", "api/requests"]
    paths = [f"{path}?app=app0" for path in app_paths]
    searches = ["refused=true", "shrunk=true", f"request_id={row['request_id']}"]
    paths += [f"requests?app=app0&{search}" for search in searches]
    paths += [f"{path}?id={row['id']}" for path in ("request", "api/request")]
    if role == "admin":
        scopes += ["department=department0", ""]
        paths += ["activity", "fleet", "grants", "api/fleet", "api/replicas", "audit"]
        global_paths = [
            "apps",
            "audit",
            "api/apps",
            "api/departments",
            "api/audit",
            "api/audit/heaviest",
        ]
        paths += [f"{path}?days=30" for path in global_paths]
    queries = ["usage?days=1", "usage?days=7", "usage?days=30", "api/totals?days=30"]
    queries += [f"api/series?days=30&step={step}" for step in ("hour", "day")]
    dimensions = ["department", "app", "user", "endpoint", "model", "finish", "error"]
    queries += [f"api/breakdown?days=30&by={by}" for by in dimensions]
    return paths + [f"{query}&{scope}".rstrip("&") for query in queries for scope in scopes]


async def time_page_load(session, harness, role, path):
    start_time, url = time.perf_counter(), f"{harness.cluster.url}/console/{path}"
    async with session.get(
        url, headers=harness.get_auth_headers(role), allow_redirects=False
    ) as response:
        page = await response.read()
    assert response.status == 200, (path, response.status, page[-500:])
    return (time.perf_counter() - start_time) * 1000


async def time_pages(session, harness, row):
    for role in ("owner", "admin"):
        times = {
            path: [
                await time_page_load(session, harness, role, path) for _ in range(LOADS_PER_PAGE)
            ]
            for path in list_console_paths(role, row)
        }
        medians = {path: statistics.median(samples) for path, samples in times.items()}
        slow_count = sum(ms > TARGET_MS for samples in times.values() for ms in samples)
        print(
            f"{role}: {len(times)} paths, median {statistics.median(medians.values()):.0f} ms; "
            f"{slow_count} of {len(times) * LOADS_PER_PAGE} loads took over {TARGET_MS} ms. "
            "The slowest:"
        )
        for path in sorted(medians, key=medians.get, reverse=True)[:6]:
            print(f"  {medians[path]:5.0f} ms, at worst {max(times[path]):5.0f}  {path}")
    for path in (
        "api/breakdown?days=30&by=user&limit=100000&format=csv",
        "api/requests?app=app0&limit=10000&format=csv",
    ):
        print(
            f"export: {await time_page_load(session, harness, 'admin', path):.0f} ms  {path}",
            flush=True,
        )


async def time_chats(session, harness, row):
    """Interleaves the conditions in rounds, so that background load affects each equally."""
    pages = itertools.cycle(
        [p for p in list_console_paths("admin", row) if not p.startswith("api/")]
    )

    async def load_pages(interval_s, deadline):
        while interval_s is not None and time.monotonic() < deadline:
            await asyncio.gather(
                time_page_load(session, harness, "admin", next(pages)), asyncio.sleep(interval_s)
            )

    async def send_chat(delay_s):
        data = build_chat_body(generate_english(1000))
        await asyncio.sleep(delay_s)
        return await time_request(session, harness.cluster.url, data)

    times = {name: [] for name in PAGE_INTERVALS_S}
    for _, (name, interval_s) in itertools.product(range(ROUNDS), PAGE_INTERVALS_S.items()):
        chats = (
            send_chat(n / CHATS_PER_SECOND) for n in range(CHATS_PER_SECOND * ROUND_DURATION_S)
        )
        _, *latencies = await asyncio.gather(
            load_pages(interval_s, time.monotonic() + ROUND_DURATION_S), *chats
        )
        times[name] += latencies
    for name, latencies in times.items():
        percentiles = statistics.quantiles(latencies, n=100)
        print(f"chat, with {name}: median {percentiles[49]:.1f} ms, p95 {percentiles[94]:.1f} ms")


async def measure_console(harness):
    async with aiohttp.ClientSession(headers=harness.get_auth_headers("app0")) as session:
        for _ in range(50):
            await time_request(
                session, harness.cluster.url, build_chat_body(generate_english(1000))
            )
        search_path = "/console/api/requests?shrunk=true&limit=1000"
        row = harness.http.get(search_path, headers=harness.get_auth_headers("owner")).json()[
            "data"
        ][-1]["record"]
        await time_pages(session, harness, row)
        await time_chats(session, harness, row)


class UnqualifiedNameHarness(GatewayHarness):
    def qualify_name(self, name):
        return name


def deploy_gateway(stack, state_directory, database_url):
    cluster = stack.enter_context(RayTestCluster(state_directory))
    document = cluster.build_gateway_config(ingress_replicas=1)
    document["applications"][0]["args"]["database"] = database_url
    harness = stack.enter_context(UnqualifiedNameHarness(cluster, document))
    departments = [large_ledger.get_department(n) for n in range(large_ledger.APP_COUNT)]
    apps = {f"app{n}": {"department": name} for n, name in enumerate(departments)}
    apps["app0"]["owner_key_sha256"] = [hash_api_key(harness.get_api_key("owner"))]
    engine = stack.enter_context(start_instant_engine())
    quotas = {name: {"monthly_tokens": 10**13} for name in departments}
    harness.configure_gateway({"only": [engine]}, apps, departments=quotas)
    return harness


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=large_ledger.SHAPES, default="dominant")
    parser.add_argument("--rows", type=int, default=10**6)
    database_group = parser.add_mutually_exclusive_group()
    database_group.add_argument("--postgresql", action="store_true")
    database_group.add_argument("--keep", type=Path, help="a SQLite file to build, or to reuse")
    options = parser.parse_args()
    with ExitStack() as stack:
        state_directory = stack.enter_context(tempfile.TemporaryDirectory())
        file = (options.keep or Path(state_directory) / "ledger.db").resolve()
        database_url = f"sqlite:///{file}"
        if options.postgresql:
            database_url = stack.enter_context(PostgresServer()).create_database()
        if not file.exists():
            large_ledger.write_ledger(database_url, options.rows, options.shape)
            large_ledger.migrate_and_aggregate(database_url, options.rows)
        asyncio.run(measure_console(deploy_gateway(stack, state_directory, database_url)))


if __name__ == "__main__":
    main()
