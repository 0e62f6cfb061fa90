"""Versions the `RouterSnapshot` (effective config and pool state), and notifies clients of it."""

import asyncio
import time
from collections.abc import Mapping

from msgspec.structs import replace

from serve_app.protocol.internal.routing import RouterSnapshot
from serve_app.router.client_sessions import ClientSession
from serve_app.router.fleet.registry import ReplicaRegistry

_DELIVERY_TIMEOUT_S = 2
_DELIVERY_POLL_INTERVAL_S = 0.01


class SnapshotPublisher:
    def __init__(self, registry: ReplicaRegistry, sessions: Mapping[str, ClientSession]) -> None:
        self.snapshot = RouterSnapshot(0, "", {})
        self._registry, self._sessions = registry, sessions

    def publish_snapshot(self, **changed_fields: object) -> None:
        """Publishes a new version if the pools or `changed_fields` differ from the current one."""
        snapshot = replace(self.snapshot, pools=self._registry.describe_pools(), **changed_fields)
        if snapshot != self.snapshot:
            self.snapshot = replace(snapshot, version=snapshot.version + 1)
            for session in self._sessions.values():
                session.update_event.set()

    async def wait_for_delivery(self) -> None:
        """Returns once every client has been sent the current version, or after a timeout."""
        version, deadline = self.snapshot.version, time.monotonic() + _DELIVERY_TIMEOUT_S
        while time.monotonic() < deadline and any(  # noqa: ASYNC110
            session.snapshot_version < version for session in self._sessions.values()
        ):
            await asyncio.sleep(_DELIVERY_POLL_INTERVAL_S)
