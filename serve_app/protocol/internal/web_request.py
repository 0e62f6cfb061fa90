"""A serialisable HTTP request, which the Ingress forwards to the Console."""

import asyncio
from collections.abc import AsyncGenerator

from msgspec import Struct, field
from starlette.types import ASGIApp, Message, Scope

_SCOPE_KEYS = (
    "type", "http_version", "method", "scheme", "path", "raw_path", "root_path", "query_string",
    "headers",
)  # fmt: skip


class WebRequest(Struct, frozen=True):
    scope: Scope = field(name="scope")
    body: bytes = field(name="body")

    @classmethod
    def from_scope(cls, scope: Scope, body: bytes) -> WebRequest:
        return cls({key: scope[key] for key in _SCOPE_KEYS if key in scope}, body)

    async def call_asgi_app(self, app: ASGIApp) -> AsyncGenerator[list[Message]]:
        """Runs `app`, and yields its ASGI messages in batches of all that are ready."""
        pending_messages: list[Message] = []
        update_event = asyncio.Event()

        async def receive() -> Message:
            return {"type": "http.request", "body": self.body}

        async def send(message: Message) -> None:
            pending_messages.append(message)
            update_event.set()

        # From ASGI spec 2.4, Starlette does not poll `receive` for a disconnect while responding.
        scope = {**self.scope, "asgi": {"version": "3.0", "spec_version": "2.4"}}
        app_task = asyncio.ensure_future(app(scope, receive, send))
        app_task.add_done_callback(lambda _: update_event.set())
        try:
            while pending_messages or not app_task.done():
                await update_event.wait()
                update_event.clear()
                if batch := pending_messages.copy():
                    pending_messages.clear()
                    yield batch
            app_task.result()
        finally:
            app_task.cancel()
