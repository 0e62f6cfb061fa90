"""The Ingress, Router, Console and workers, wired as in deployment but in one event loop."""

import asyncio
import copy
from functools import partial

import httpx

from serve_app.common.serialization import decode_message, encode_message
from serve_app.config.api_keys import hash_api_key
from serve_app.console.app import create_console_app
from serve_app.console.backend import ConsoleBackend
from serve_app.gateway.http.application import GatewayApplication
from serve_app.gateway.http.handlers import HttpHandlers
from serve_app.gateway.pipeline.worker_client import (
    WorkerClient,
)
from serve_app.gateway.workers.count_service import CountService
from serve_app.gateway.workers.local_transport import create_local_transport
from serve_app.gateway.workers.shrink_service import ShrinkService
from serve_app.protocol.internal.web_request import WebRequest
from serve_app.router.rpc import RouterRpcServer, RouterTransport
from serve_app.router.service import RouterService
from serve_app.storage.database import open_database
from serve_app.storage.ledger_store import LedgerStore
from tests.support.tokenizers import SMOL

SPECIAL_CHARS_APP = '../<b>法务</b>/"&?#'
RANK_POLICY = {"order": ["paragraph_rank", "reject"]}


def build_app_config(name, api_key, **overrides):
    hashes = {
        "key_sha256": [hash_api_key(api_key)],
        "owner_key_sha256": [hash_api_key(f"{api_key}-owner")],
    }
    return {"app": name, "department": "legal", **hashes, **overrides}


def build_config(engine_url):
    return {
        "pools": [{"name": "only", "urls": [engine_url], "tokenizer": SMOL}],
        "models": {"chat": {"pools": ["only"]}},
        "departments": {"legal": {"monthly_tokens": 10**7}},
        "apps": [
            build_app_config("mine", "mine", context_budget={"single_request_max_tokens": 600}),
            build_app_config("theirs", "theirs"),
            build_app_config(SPECIAL_CHARS_APP, "odd"),
        ],
        "embedding_model": None,
        "admin_key_sha256": [hash_api_key("admin")],
        "metrics_key_sha256": [hash_api_key("metrics")],
    }


class EmptyDeploymentSource:
    async def list_deployments(self):
        return {}


class _RouterConnection(RouterTransport):
    """Like `RouterHandleClient`, but calls the Router directly in place of a Serve handle."""

    def __init__(self, router, address, database_url):
        super().__init__(partial(asyncio.sleep, 0, address))
        self.get_metrics = router.get_metrics
        self.get_status = router.get_status
        self.apply_command = router.apply_command
        self.get_database_url = partial(asyncio.sleep, 0, database_url)

    async def close(self):
        await self._session.close()


def round_trip_message(message, message_type):
    return decode_message(encode_message(message), message_type)


class InProcessGateway:
    async def start(self, directory, raw_config):
        """Starts with a SQLite ledger in `directory`, and waits until every pool is healthy."""
        await self.start_components(f"sqlite:///{directory}/ledger.db", raw_config)
        await self.wait_for_snapshot(
            lambda snapshot: all(pool.healthy_count for pool in snapshot.pools.values())
        )
        return self

    async def start_components(self, database_url, raw_config, ingress_replicas=1):
        self.database = open_database(database_url)
        self.config = raw_config
        self.router = router = RouterService(LedgerStore(self.database), EmptyDeploymentSource())
        await router.update_config(copy.deepcopy(raw_config))
        self._rpc_server = RouterRpcServer(
            router.exchange_message, router.wait_for_update, router.get_leader_state
        )
        address = await self._rpc_server.start("127.0.0.1")
        self._connection = _RouterConnection(router, address, database_url)
        self._count_service = CountService()
        self.shrink_service = ShrinkService(self._connection, None)
        self.backend = ConsoleBackend(self._connection, self._create_worker_client())
        self._console_app = create_console_app(self.backend)
        self._ingresses = [
            HttpHandlers(self._connection, self._create_worker_client(), self._call_console)
            for _ in range(ingress_replicas)
        ]
        self.ingress_apps = [GatewayApplication(ingress) for ingress in self._ingresses]
        self._gateway, self.app = self._ingresses[0], self.ingress_apps[0]

    async def close(self):
        pipelines = [ingress.pipeline for ingress in self._ingresses]
        clients = [*pipelines, self.backend, self.shrink_service]
        await asyncio.gather(*(client.close() for client in clients))
        await self.router.close()
        await self.close_connections()

    async def close_connections(self):
        await self._connection.close()
        await self._rpc_server.close()
        self.database.dispose()

    def _create_worker_client(self):
        return WorkerClient(create_local_transport(self._count_service, self.shrink_service))

    def _call_console(self, request):
        return round_trip_message(request, WebRequest).call_asgi_app(self._console_app)

    async def wait_for_snapshot(self, predicate):
        async with asyncio.timeout(60):
            while not predicate(await self.backend.pipeline.wait_for_snapshot()):  # noqa: ASYNC110
                await asyncio.sleep(0.02)

    async def deploy_config(self):
        previous_config = (await self.backend.pipeline.wait_for_snapshot()).config
        await self.router.update_config(copy.deepcopy(self.config))
        await self.wait_for_snapshot(lambda snapshot: snapshot.config != previous_config)

    def create_client(self, key=None, prefix="", origin="http://gateway.test"):
        return httpx.AsyncClient(
            transport=httpx.ASGITransport(self.app, root_path=prefix),
            base_url=f"{origin}{prefix}/console",
            headers={"authorization": f"Bearer {key}"} if key else {},
        )

    async def create_signed_in_client(self, key, name=""):
        client = self.create_client()
        response = await client.post("/sign-in", data={"key": key, "name": name})
        assert response.status_code == 303
        return client

    async def send_chat(self, key, content="Hello", headers=None, **fields):
        """Sends a chat request, and waits until its ledger row is closed."""
        previous_requests = await self.wait_for_requests(key, 0)
        body = {"model": "chat", "messages": [{"role": "user", "content": content}], **fields}
        url = "http://gateway.test/v1/chat/completions"
        response = await self.create_client(key).post(url, json=body, headers=headers)
        await self.wait_for_requests(key, len(previous_requests) + 1)
        return response

    async def wait_for_requests(self, key, min_count):
        """Returns the closed ledger rows visible to `key`, once there are `min_count`."""
        async with asyncio.timeout(60):
            while True:
                rows = (await self.create_client(key).get("/api/requests")).json()["data"]
                closed_rows = [row for row in rows if row["state"] != "open"]
                if len(closed_rows) >= min_count:
                    return closed_rows
                await asyncio.sleep(0.02)
