"""Destinations for an engine's response. The one for HTTP clients is `AsgiSink`."""

from abc import ABC, abstractmethod
from typing import override

from serve_app.protocol.adapters.base import StreamEvent


class ResponseSink(ABC):
    # True once any part of the response has been sent. The request can no longer fail over.
    has_started = False

    @abstractmethod
    async def send_events(self, events: list[StreamEvent], is_final: bool) -> None:
        """Send a batch of a stream's events. `is_final` marks the end of a complete stream."""

    @abstractmethod
    async def send_body(self, body: bytes) -> None:
        """Send a non-streaming response."""


class TextCollector(ResponseSink):
    """Collects the text of an internal model call."""

    def __init__(self) -> None:
        self.text_deltas: list[str] = []

    @override
    async def send_events(self, events: list[StreamEvent], is_final: bool) -> None:
        self.has_started = True
        self.text_deltas += [
            (choice.get("delta") or {}).get("content") or ""
            for event in events
            for choice in event["choices"]
        ]

    @override
    async def send_body(self, body: bytes) -> None:
        raise NotImplementedError("Internal model calls always set stream to true.")
