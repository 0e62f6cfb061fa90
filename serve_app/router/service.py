"""The Router's API for the other deployments, and the wiring of its components."""

import asyncio
import time

import msgspec

from serve_app.common.logging import log_exception
from serve_app.common.tasks import start_background_loop
from serve_app.config.gateway import GatewayConfig, serialize_config
from serve_app.protocol.internal.control import ControlCommand
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.routing import (
    AdmissionResponse,
    Heartbeat,
    LeaderState,
    SyncRequest,
    SyncResponse,
)
from serve_app.protocol.internal.shutdown import ShutdownStatus, build_charges
from serve_app.router.client_sessions import ClientSessionManager
from serve_app.router.config_reloader import ConfigReloader
from serve_app.router.control.control_loop import ControlLoop
from serve_app.router.control.status import build_status
from serve_app.router.fleet.health_checker import HealthChecker
from serve_app.router.fleet.scale_from_zero import DeploymentSource, ScaleFromZeroTrigger
from serve_app.router.leadership import LeadershipManager
from serve_app.router.metrics.exporter import MetricsExporter, RouterStats
from serve_app.router.scheduling.lease_manager import LeaseManager
from serve_app.router.snapshot_publisher import SnapshotPublisher
from serve_app.storage.ledger_entries import LedgerChanges
from serve_app.storage.ledger_store import LedgerStore
from serve_app.storage.ledger_writer import LedgerWriter

_TICK_INTERVAL_S = 0.1
_EMPTY_CONFIG = GatewayConfig.model_construct(pools=[], models={}, departments={}, apps=[])

_decode_sync_request = msgspec.msgpack.Decoder(SyncRequest).decode


class RouterService:
    """Construct it in a running event loop, and await `update_config` before sending requests."""

    def __init__(self, store: LedgerStore, deployment_source: DeploymentSource) -> None:
        self._config_reloader = ConfigReloader(store.load_last_good_config(), self._apply_config)
        self._metrics = MetricsExporter(time.time())
        self.lease_manager = LeaseManager(
            _EMPTY_CONFIG, time.monotonic, time.time, self._deliver_response, self._observe_record
        )
        registry, scheduler = self.lease_manager.registry, self.lease_manager.scheduler
        self._writer = LedgerWriter(store, self.lease_manager.drain_changes, self._restore_state)
        self._leadership = LeadershipManager(self._writer, scheduler)
        self._clients = ClientSessionManager(
            self.lease_manager, self._writer, self._metrics.counters
        )
        self._publisher = SnapshotPublisher(registry, self._clients.sessions)
        self._control_loop = ControlLoop(
            store, self._leadership.is_leader, self._apply_effective_config
        )
        self._health_checker = HealthChecker(registry)
        self._scale_trigger = ScaleFromZeroTrigger(deployment_source, registry, scheduler.demand)
        self._tick_task = start_background_loop("router", self._run_tick_loop)

    async def update_config(self, raw_config: object) -> None:
        await self._config_reloader.reload_config(raw_config)

    async def exchange_message(self, message: bytes) -> bytes:
        """Takes an encoded `SyncRequest`, and returns the encoded `SyncResponse`."""
        request = _decode_sync_request(message)
        return msgspec.msgpack.encode(
            self._clients.handle_sync_request(request, self._publisher.snapshot)
            if await self._leadership.authorize_sync(request.has_work)
            else SyncResponse(self._clients.router_id, accepted=False)
        )

    async def wait_for_update(self, client_id: str) -> None:
        if session := self._clients.sessions.get(client_id):
            await session.wait_for_update()

    async def get_status(self, app: str | None) -> bytes:
        await self._leadership.require_leadership()
        return msgspec.msgpack.encode(
            build_status(self._control_loop.control_plane, self.lease_manager, app)
        )

    async def apply_command(self, message: bytes) -> None:
        """Returns once the change is saved and every live client has been sent it."""
        await self._leadership.require_leadership()
        await self._control_loop.apply_command(msgspec.msgpack.decode(message, type=ControlCommand))
        await self._publisher.wait_for_delivery()

    def handle_heartbeat(self, heartbeat: Heartbeat) -> float:
        has_changed = not self.lease_manager.registry.is_heartbeat_unchanged(heartbeat)
        request_demand = self.lease_manager.handle_heartbeat(heartbeat)
        if has_changed:
            # Publish now, or `RecountRequired` could refer to a pool missing from the snapshot.
            self._publisher.publish_snapshot()
        return request_demand

    async def get_metrics(self) -> bytes:
        """Does not acquire the epoch: scraping a standby Router must not fence the leader."""
        stats = RouterStats(
            config_valid=not self._publisher.snapshot.config_problems,
            is_leader=self._leadership.is_leader(),
            ledger_up=not self._writer.is_failing,
            unsaved_rows=len(self._writer.uncommitted_changes.entries),
            cache_stats=[session.cache_stats for session in self._clients.sessions.values()],
        )
        return await self._metrics.render_metrics(
            self._control_loop.control_plane, self.lease_manager, stats
        )

    def get_shutdown_status(self) -> ShutdownStatus:
        # Clients replay a fenced Router's state to its successor.
        if self.get_leader_state() is LeaderState.FENCED:
            return ShutdownStatus()
        open_records = [lease.record for lease in self.lease_manager.leases.values()]
        unsaved_entries = self._writer.collect_unsaved_entries()
        return ShutdownStatus(
            unsaved_charges=build_charges([*(e.record for e in unsaved_entries), *open_records]),
            has_unsaved_controls=self._control_loop.has_unsaved_changes,
            database_error=self._writer.last_error if unsaved_entries else None,
        )

    def get_leader_state(self) -> LeaderState:
        return self._leadership.get_state()

    def check_health(self) -> None:
        # Fencing is permanent: if the new leader dies too, only a restart can acquire the epoch.
        if self.get_leader_state() is LeaderState.FENCED:
            raise RuntimeError("Another Router has acquired a newer epoch, so this one is fenced.")

    async def close(self) -> None:
        self._tick_task.cancel()
        self._scale_trigger.close()
        await self._control_loop.close()
        await self._health_checker.close()
        await self._writer.close()

    def _apply_config(self, config: GatewayConfig, errors: list[str]) -> None:
        is_first_config = not self.lease_manager.registry.pools
        self._control_loop.control_plane.apply_config(config)
        self._writer.apply_config(config)
        self._apply_effective_config()
        if is_first_config and (restored_config := self._config_reloader.restored_config):
            self.lease_manager.registry.restore_pool_history(restored_config.pools_by_name)
        self._scale_trigger.request_refresh()
        self._publisher.publish_snapshot(config_problems=errors)

    def _apply_effective_config(self) -> None:
        config, shares = self._control_loop.control_plane.build_effective_config()
        self.lease_manager.apply_config(config)
        self._metrics.apply_config(config, self._control_loop.control_plane)
        self._publisher.publish_snapshot(config=serialize_config(config), shares=shares)

    def _deliver_response(self, client_id: str, response: AdmissionResponse) -> None:
        self._clients.sessions[client_id].enqueue_response(response)

    def _observe_record(self, record: RequestRecord, token_drift: int | None) -> None:
        self._metrics.counters.add_record(record, token_drift)
        self._control_loop.control_plane.observe_record(record)

    async def _restore_state(self, state: LedgerChanges) -> None:
        """Called by `LedgerWriter` on acquiring the epoch, with the ledger's committed state."""
        await self._control_loop.reload_state()
        self.lease_manager.restore_state(state)
        self._clients.restore_sessions(state)
        self._leadership.begin_recovery()

    async def _run_tick_loop(self) -> None:
        while self.get_leader_state() is not LeaderState.FENCED:
            try:
                self._clients.process_timers()
                self._leadership.update_recovery(self._clients.has_unsynced_clients())
                self.lease_manager.process_timers()
                self._health_checker.reconcile_probes()
                self._scale_trigger.start_requested_pools()
                self._publisher.publish_snapshot()
            except Exception as error:
                log_exception("router", error)
            await asyncio.sleep(_TICK_INTERVAL_S)
