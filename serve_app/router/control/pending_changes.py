"""Buffers control plane changes and events until they are saved."""

import uuid
from collections.abc import Callable

from msgspec import Struct

from serve_app.common.logging import log_info
from serve_app.protocol.internal.control import ControlEvent
from serve_app.storage.control_store import ControlChangeBatch

GATEWAY_AUTHOR = "the gateway"


class PendingChanges:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.batch = ControlChangeBatch()
        # Whether the effective config must be rebuilt.
        self.is_dirty = False

    def set_state(self, kind: str, name: str, state: Struct | None) -> None:
        self.batch.controls[kind, name] = state
        self.is_dirty = True

    def emit_event(
        self, kind: str, app: str | None, message: str, author: str = GATEWAY_AUTHOR
    ) -> None:
        self.batch.events.append(
            ControlEvent(uuid.uuid4().hex, self.clock(), app, kind, author, message)
        )
        self.is_dirty = True
        log_info(kind, app=app, by=author, message=message)
