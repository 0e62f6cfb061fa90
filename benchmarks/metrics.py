"""Measures the CPU time of metrics on the Router's event loop, with 1,000 apps.

Run it with `python -m benchmarks.metrics`.
"""

import asyncio
import statistics
import time

from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.router.metrics.counters import REQUEST_STAGES
from tests.unit.router.metrics.harness import MetricsHarness

APP_COUNT, REQUEST_COUNT, SCRAPE_COUNT = 1000, 200_000, 5


async def main():
    app_config = {"truncate_policy": {"order": ["paragraph_rank"]}}
    harness = MetricsHarness(apps={f"app-{n}": app_config for n in range(APP_COUNT)})
    for app in harness.scheduler_harness.config.apps_by_name:
        harness.record_request(app)

    record = RequestRecord("", "", 0, "/", "app-0", pool="p", finish_reason="stop")
    record.timings_ms = dict.fromkeys((*REQUEST_STAGES, "first_token"), 20.0)
    started_at = time.thread_time()
    for _ in range(REQUEST_COUNT):
        harness.exporter.counters.add_record(record, 0)
    print(f"Per request: {(time.thread_time() - started_at) / REQUEST_COUNT * 1e6:.1f} µs")

    blocking_times_ms = []
    for _ in range(SCRAPE_COUNT):
        scrape = asyncio.create_task(harness.scrape_metrics())
        while not scrape.done():
            started_at = time.thread_time()
            await asyncio.sleep(0)
            blocking_times_ms.append((time.thread_time() - started_at) * 1e3)
    exposition = scrape.result()
    print(
        f"Per scrape: {len(exposition.splitlines()):,} lines, "
        f"{sum(blocking_times_ms) / SCRAPE_COUNT:.0f} ms"
    )
    print(
        f"Per batch: median {statistics.median(blocking_times_ms):.1f} ms, "
        f"maximum {max(blocking_times_ms):.1f} ms"
    )


if __name__ == "__main__":
    asyncio.run(main())
