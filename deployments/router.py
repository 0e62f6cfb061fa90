from deployments.clients import ServeDeploymentClient, encode_reply
from deployments.resources import get_node_address, is_on_head_node
from serve_app.common.serialization import decode_message, encode_message
from serve_app.config.applications import GatewayArgs
from serve_app.protocol.internal.routing import Heartbeat
from serve_app.router.freeze_watchdog import FreezeWatchdog
from serve_app.router.rpc import RouterRpcServer
from serve_app.router.service import RouterService
from serve_app.storage.database import open_database
from serve_app.storage.ledger_store import LedgerStore


class Router:
    """Admits requests, and owns the effective config, the queues and the ledger."""

    async def __init__(self, args: GatewayArgs) -> None:  # type: ignore[misc]
        self._watchdog = FreezeWatchdog()
        self._database_url = args.resolve_database_url()
        database = open_database(self._database_url, is_on_head_node())
        service = self._service = RouterService(LedgerStore(database), ServeDeploymentClient())
        self._rpc_server = RouterRpcServer(
            service.exchange_message, service.wait_for_update, service.get_leader_state
        )
        self._address = await self._rpc_server.start(get_node_address())

    async def reconfigure(self, config: object) -> None:
        await self._service.update_config(config)

    async def get_rpc_address(self) -> bytes:
        return encode_message(self._address)

    async def handle_heartbeat(self, message: bytes) -> float:
        return self._service.handle_heartbeat(decode_message(message, Heartbeat))

    async def get_status(self, app: str | None) -> bytes:
        return await encode_reply(self._service.get_status(app))

    async def apply_command(self, command: bytes) -> bytes:
        return await encode_reply(self._service.apply_command(command))

    async def get_database_url(self) -> str:
        return self._database_url

    async def get_metrics(self) -> bytes:
        return await self._service.get_metrics()

    async def get_shutdown_status(self) -> bytes:
        return encode_message(self._service.get_shutdown_status())

    async def check_health(self) -> None:
        self._service.check_health()

    async def __del__(self) -> None:
        await self._rpc_server.close()
        await self._service.close()
        self._watchdog.close()
