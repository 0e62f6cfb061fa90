"""The console's access to the Router, the database and the request pipeline."""

import asyncio
import uuid
from typing import Protocol

import msgspec
import sqlalchemy as sa

from serve_app.config.gateway import AppConfig
from serve_app.console.database_executor import DatabaseExecutor
from serve_app.gateway.pipeline.context import RequestContext
from serve_app.gateway.pipeline.request_pipeline import RequestPipeline
from serve_app.gateway.pipeline.worker_client import WorkerClient
from serve_app.gateway.router_client import RouterInterface
from serve_app.protocol.internal.control import ControlCommand, RouterStatus
from serve_app.storage.database import open_existing_database


class RouterControlApi(RouterInterface, Protocol):
    """Each method raises `ApiError` if the Router rejects the call or is unreachable."""

    async def get_status(self, app: str | None) -> bytes: ...

    async def apply_command(self, command: bytes) -> None: ...

    async def get_database_url(self) -> str: ...


class ConsoleBackend:
    def __init__(self, router: RouterControlApi, workers: WorkerClient) -> None:
        self.pipeline = RequestPipeline(router, workers)
        self._router = router
        self._engine: sa.Engine | None = None
        # Separate from the report executor, so that slow reports cannot block sign-in or saving.
        self.lookup_executor = DatabaseExecutor(self.get_database_engine, thread_count=2)
        # Reports run at low priority, so that inference requests get the CPU first.
        self.report_executor = DatabaseExecutor(
            self.get_database_engine, thread_count=2, niceness=10
        )

    def accept_request(self, endpoint: str, app: AppConfig) -> RequestContext:
        """Start a request that is charged to `app` as if it had called `endpoint`."""
        context = self.pipeline.create_context(endpoint, str(uuid.uuid4()))
        self.pipeline.accept_request(context, app)
        return context

    async def get_status(self, app: str | None = None) -> RouterStatus:
        return msgspec.msgpack.decode(await self._router.get_status(app), type=RouterStatus)

    async def apply_command(self, command: ControlCommand) -> None:
        await self._router.apply_command(msgspec.msgpack.encode(command))

    async def get_database_engine(self) -> sa.Engine:
        # The Router supplies the URL, so that only its node needs the database secret.
        if self._engine is None:
            self._engine = await asyncio.to_thread(
                open_existing_database, await self._router.get_database_url()
            )
        return self._engine

    async def close(self) -> None:
        await self.pipeline.close()
