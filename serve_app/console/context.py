"""Per-request context: the principal, and access to the Router and the database."""

from collections.abc import Callable
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from serve_app.config.gateway import GatewayConfig
from serve_app.console.auth.principal import Principal
from serve_app.console.backend import ConsoleBackend
from serve_app.protocol.errors import NotFoundError
from serve_app.protocol.internal.control import AppStatus
from serve_app.storage.control_store import ControlStore
from serve_app.storage.reports.reader import ReportReader


@dataclass(frozen=True, slots=True)
class ConsoleContext:
    principal: Principal
    backend: ConsoleBackend

    @property
    def config(self) -> GatewayConfig:
        return self.principal.config

    @property
    def time_zone(self) -> ZoneInfo:
        return ZoneInfo(self.config.time_zone)

    async def query_reports[T](self, query: Callable[[ReportReader], T]) -> T:
        return await self.backend.report_executor.run_query(
            self.principal.key_sha256, lambda engine: query(ReportReader(engine, self.time_zone))
        )

    async def query_control_store[T](self, query: Callable[[ControlStore], T]) -> T:
        return await self.backend.lookup_executor.run_query(
            self.principal.key_sha256, lambda engine: query(ControlStore(engine))
        )

    async def get_app_status(self, app_name: str | None) -> AppStatus:
        status = await self.backend.get_status(self.principal.get_readable_app(app_name).app)
        if not status.apps:
            raise NotFoundError("The app has been removed from the config.", "app")
        return status.apps[0]
