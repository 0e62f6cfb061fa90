"""Router failover: the real service and clients over a lossy transport, without Ray."""

import asyncio
import contextlib
import random
import time
import uuid

import msgspec
import pytest
from msgspec.structs import replace

from serve_app.common.ports import find_free_port
from serve_app.config.gateway import serialize_config
from serve_app.gateway.router_client import RouterClient
from serve_app.protocol.internal.budgets import BudgetBalance
from serve_app.protocol.internal.control import SetPolicyCommand
from serve_app.protocol.internal.decisions import Assigned
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.requirements import PoolCandidate, RequestRequirements
from serve_app.protocol.internal.routing import (
    AdmissionRequest,
    Heartbeat,
    LeaderState,
    ReplicaEndpoint,
    SyncRequest,
)
from serve_app.router.service import RouterService
from serve_app.storage import tables
from serve_app.storage.control_store import ControlStore
from serve_app.storage.database import open_database
from serve_app.storage.ledger_store import LedgerStore
from tests.support.simulated_engine import SimulatedEngine
from tests.unit.router.scheduling.harness import build_config


class FlakyStore(LedgerStore):
    def __init__(self, harness):
        super().__init__(harness.database)
        self._harness = harness

    def commit_changes(self, changes):
        should_fail = self._harness.rng.random() < self._harness.database_failure_rate
        if not should_fail or (
            self._harness.database_failure_rate < 1 and self._harness.rng.random() < 0.5
        ):
            super().commit_changes(changes)
        if should_fail:
            raise OSError("the commit or its acknowledgement was lost")


class FakeDeploymentSource:
    async def list_deployments(self):
        return {}


class LossyTransport:
    """Sends a client's RPCs to the newest Router, or to `pinned_router` if that is set."""

    def __init__(self, harness):
        self.harness, self.loss_rate, self.pinned_router = harness, 0, None
        self.link_up = asyncio.Event()
        self.link_up.set()

    async def exchange_message(self, message):
        await self.link_up.wait()
        router = self.pinned_router or self.harness.router
        self._inject_loss()
        response = await router.exchange_message(message)
        await asyncio.sleep(0.001)
        self._inject_loss()
        return response

    async def wait_for_update(self, client_id):
        await (self.pinned_router or self.harness.router).wait_for_update(client_id)
        await asyncio.sleep(0.01)

    def _inject_loss(self):
        if self.harness.rng.random() < self.loss_rate:
            raise OSError("lost")


class FailoverHarness:
    def __init__(self, directory, url):
        self.database = open_database(f"sqlite:///{directory}/ledger.db")
        self.heartbeat = Heartbeat("p", ReplicaEndpoint(url, "sim", 2048), "t")
        self.rng, self.database_failure_rate, self.budget = random.Random(7), 0, 1000
        self.routers, self.clients = [], []

    @property
    def router(self):
        return self.routers[-1]

    async def start_router(self, fence_previous=True, **app):
        budget = {"window": "1h", "window_total_tokens": self.budget, "on_window_exceed": "reject"}
        raw_config = msgspec.json.decode(
            serialize_config(build_config(apps={"app": {"context_budget": budget} | app}))
        )
        router = RouterService(FlakyStore(self), FakeDeploymentSource())
        await router.update_config(
            raw_config | {"pools": [{"name": "p", "max_inflight_tokens": 1500}]}
        )
        router.handle_heartbeat(self.heartbeat)
        if fence_previous and self.routers:
            self.router._writer.is_fenced = True
        self.routers.append(router)

    def connect_client(self, on_snapshot=lambda _: None):
        transport = LossyTransport(self)
        self.clients.append(RouterClient(transport, on_snapshot))
        return self.clients[-1], transport

    def read_request_rows(self):
        with self.database.connect() as connection:
            return connection.execute(tables.requests.select()).all()


@pytest.fixture
async def harness(tmp_path, smol_model):
    with SimulatedEngine(port=find_free_port()) as engine:
        harness = FailoverHarness(tmp_path, engine.url)
        await harness.start_router()
        yield harness
        for component in (*harness.clients, *harness.routers):
            await component.close()
        harness.database.dispose()


def build_record():
    return RequestRecord(uuid.uuid4().hex, "", time.time(), "/", "app", "d")


async def try_admit_request(client, record, attempt=1):
    response = await client.request_admission(
        AdmissionRequest(
            attempt, replace(record), RequestRequirements([PoolCandidate("p", 90, 90)], 10)
        )
    )
    return isinstance(response.outcome, Assigned)


async def send_requests(client, request_count):
    """Sends concurrent requests of 100 tokens each, and returns the total tokens admitted."""

    async def send_request():
        record = build_record()
        record.prompt_tokens = 100 * await try_admit_request(client, record)
        client.settle_lease(record, None, None)
        return record.prompt_tokens

    return sum(await asyncio.gather(*(send_request() for _ in range(request_count))))


async def wait_until(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_new_leader_admits_nothing_until_slow_client_has_resynced(harness):
    (slow_client, transport), (fast_client, _) = harness.connect_client(), harness.connect_client()
    await send_requests(slow_client, 1)
    await wait_until(harness.read_request_rows)
    harness.database_failure_rate = 1
    assert await send_requests(slow_client, 20) == 900
    transport.link_up.clear()
    await harness.start_router()
    harness.database_failure_rate = 0
    asyncio.get_running_loop().call_later(1.5, transport.link_up.set)
    assert await send_requests(fast_client, 20) == 0


async def test_idle_leader_is_fenced_by_its_successor(harness):
    client, transport = harness.connect_client()
    await send_requests(client, 1)
    await wait_until(lambda: [row.state for row in harness.read_request_rows()] == ["settled"])
    transport.pinned_router = old_router = harness.router
    await harness.start_router(fence_previous=False)
    old_router.check_health()
    new_client_task = asyncio.create_task(send_requests(harness.connect_client()[0], 20))
    await wait_until(lambda: old_router._writer.is_fenced)
    transport.pinned_router = None
    assert await new_client_task + await send_requests(client, 20) == 900
    with pytest.raises(RuntimeError, match="Another Router"):
        old_router.check_health()


async def test_standby_router_does_not_fence_leader(harness):
    client, transport = harness.connect_client()
    transport.pinned_router = old_router = harness.router
    await send_requests(client, 1)
    await harness.start_router(fence_previous=False)
    harness.connect_client()
    await asyncio.sleep(0.5)
    assert await send_requests(client, 1) == 100
    old_router.check_health()


async def test_late_resync_neither_reopens_row_nor_leaks_reservation(harness):
    (client, transport), record = harness.connect_client(), build_record()
    response = await client.request_admission(
        AdmissionRequest(1, replace(record), RequestRequirements([PoolCandidate("p", 90, 90)], 10))
    )
    client.settle_lease(replace(record, prompt_tokens=95), None, None)
    await wait_until(lambda: [row.state for row in harness.read_request_rows()] == ["settled"])
    transport.link_up.clear()
    await harness.start_router()
    await harness.router.exchange_message(
        msgspec.msgpack.encode(
            SyncRequest(client.client_id, 1, None, 0, lease_snapshots=[response.lease_snapshot])
        )
    )
    await asyncio.sleep(0.3)
    transport.link_up.set()
    assert (await client.get_usage("app", "d")).window == BudgetBalance(1000, 95, 0)
    assert [row.state for row in harness.read_request_rows()] == ["settled"]


async def test_draining_replica_reports_demand_during_startup_grace(harness):
    assert harness.router.handle_heartbeat(replace(harness.heartbeat, draining=True)) > 0


async def test_client_keeps_working_when_snapshot_callback_raises(harness):
    client, _ = harness.connect_client(on_snapshot=lambda _: 1 / 0)
    assert await send_requests(client, 1) == 100


async def test_charges_are_exact_under_random_failures_and_takeovers(harness):
    harness.budget, harness.database_failure_rate, expected_charges = 40_000, 0.2, {}
    await harness.start_router()
    connections = [harness.connect_client() for _ in range(3)]
    for _, transport in connections:
        transport.loss_rate = 0.04

    async def run_client(client):
        for _ in range(25):
            record = build_record()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(harness.rng.choice([0.005, 10, 10, 10])):
                    attempts = range(1, harness.rng.choice([2, 2, 3]))
                    if [await try_admit_request(client, record, attempt) for attempt in attempts][
                        -1
                    ]:
                        await asyncio.sleep(harness.rng.random() / 20)
                        record.prompt_tokens, record.output_tokens = 90, harness.rng.randint(0, 10)
            expected_charges[record.id] = record.total_tokens
            client.settle_lease(record, None, None)

    workload = asyncio.gather(*(run_client(client) for client, _ in connections for _ in range(8)))
    for _ in range(4):
        await asyncio.sleep(harness.rng.uniform(0.2, 1.2))
        await harness.start_router()
    await workload
    harness.database_failure_rate = 0
    await wait_until(
        lambda: (
            {
                row.id: row.charged_tokens
                for row in harness.read_request_rows()
                if row.state == "settled"
            }
            == expected_charges
        )
    )
    assert (await connections[0][0].get_usage("app", "d")).window == BudgetBalance(
        40_000, sum(expected_charges.values()), 0
    )
    assert 30_000 < sum(expected_charges.values()) <= 40_000
    assert harness.router.lease_manager.leases == {}


async def test_standby_router_does_not_overwrite_policy_override(harness):
    leader = harness.router
    command = SetPolicyCommand("app", {"order": ["head_tail"]}, 1, author="owner")
    await leader.apply_command(msgspec.msgpack.encode(command))
    await harness.start_router(fence_previous=False, truncate_policy={"sanitize": True})
    await harness.routers.pop().close()
    versions = ControlStore(harness.database).list_policy_versions("app", 10)
    assert [version.source for version in versions] == ["console", "file"]


async def test_successor_goes_from_standby_through_recovering_to_active(harness):
    client, transport = harness.connect_client()
    transport.pinned_router = old_router = harness.router
    await send_requests(client, 1)
    assert old_router.get_leader_state() is LeaderState.ACTIVE
    await wait_until(harness.read_request_rows)
    await harness.start_router(fence_previous=False)
    assert harness.router.get_leader_state() is LeaderState.STANDBY
    await harness.router.get_status(None)
    assert harness.router.get_leader_state() is LeaderState.RECOVERING
    await wait_until(lambda: harness.router.get_leader_state() is LeaderState.ACTIVE)
    await wait_until(lambda: old_router.get_leader_state() is LeaderState.FENCED)
    # Let the client flush its settlements when it closes.
    transport.pinned_router = None


async def test_scrape_of_standby_acquires_no_epoch_and_omits_budgets(tmp_path):
    database = open_database(f"sqlite:///{tmp_path}/ledger.db")
    store = LedgerStore(database)
    router = RouterService(store, FakeDeploymentSource())
    await router.update_config(
        msgspec.json.decode(serialize_config(build_config(pools=[{"name": "p"}])))
    )
    exposition = await router.get_metrics()
    await router.close()
    assert not store.epoch
    assert b'kind="spent"' not in exposition
    database.dispose()
