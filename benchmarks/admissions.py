"""Peak admissions per second of one Router: the real service and ledger, without Ray."""

import asyncio
import itertools
import random
import tempfile
import time

import msgspec

from benchmarks.instant_engine import start_instant_engine
from serve_app.protocol.internal.decisions import Assigned
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.requirements import PoolCandidate, RequestRequirements
from serve_app.protocol.internal.routing import (
    AdmissionRequest,
    Settlement,
    SyncRequest,
    SyncResponse,
)
from serve_app.router.service import RouterService
from serve_app.storage.database import open_database
from serve_app.storage.ledger_store import LedgerStore
from tests.support.in_process import EmptyDeploymentSource
from tests.support.tokenizers import SMOL

APP_COUNT, REQUESTS_PER_SYNC, DURATION_S = 1000, 32, 6


def build_config(engine, replica_count):
    urls = [f"{engine.url}/replica{n}" for n in range(replica_count)]
    return {
        "pools": [{"name": "p", "urls": urls, "tokenizer": SMOL}],
        "models": {"chat": {"pools": ["p"]}},
        "departments": {"d": {"monthly_tokens": 10**14}},
        "apps": [{"app": str(n), "department": "d", "key_sha256": []} for n in range(APP_COUNT)],
    }


def build_admission_request(number):
    record = RequestRecord(str(number), "", time.time(), "/", str(random.randrange(APP_COUNT)), "d")
    return AdmissionRequest(
        1,
        record,
        RequestRequirements(
            [PoolCandidate("p", 500, 500)], 256, prefix_hash=random.getrandbits(32)
        ),
    )


async def measure_admission_rate(engine, replica_count, directory):
    router = RouterService(
        LedgerStore(open_database(f"sqlite:///{directory}/{replica_count}.db")),
        EmptyDeploymentSource(),
    )
    await router.update_config(build_config(engine, replica_count))
    sync_numbers, request_ids, settlement_numbers = (itertools.count(1) for _ in range(3))

    async def send_sync(router_id, version, **fields):
        request = SyncRequest("bench", next(sync_numbers), router_id, version, **fields)
        return msgspec.msgpack.decode(
            await router.exchange_message(msgspec.msgpack.encode(request)), type=SyncResponse
        )

    await asyncio.sleep(2)
    response = await send_sync(None, 0, lease_snapshots=[], usage_queries={"0": "d"})
    router_id, version = response.router_id, response.snapshot.version
    admitted_count, start_time, start_cpu = 0, time.monotonic(), time.process_time()
    while time.monotonic() < start_time + DURATION_S:
        assert all(
            isinstance(admission.outcome, Assigned) for admission in response.admission_responses
        )
        admitted_count += len(response.admission_responses)
        settlements = [
            Settlement(next(settlement_numbers), admission.lease_snapshot.record)
            for admission in response.admission_responses
        ]
        requests = [build_admission_request(next(request_ids)) for _ in range(REQUESTS_PER_SYNC)]
        response = await send_sync(
            router_id, version, admission_requests=requests, settlements=settlements
        )
        version = response.snapshot.version if response.snapshot else version
        await asyncio.sleep(0)
    # Include the final ledger commit, so that the measured rate is sustainable.
    await router.close()
    wall_s, cpu_s = time.monotonic() - start_time, time.process_time() - start_cpu
    print(
        f"{replica_count} replicas: {admitted_count / wall_s:,.0f} a second, "
        f"{cpu_s / admitted_count * 1e6:.0f} µs each"
    )


if __name__ == "__main__":
    with start_instant_engine() as engine, tempfile.TemporaryDirectory() as directory:
        for replicas in (6, 100):
            asyncio.run(measure_admission_rate(engine, replicas, directory))
