"""Encodes chat's chunks as a Responses stream or body."""

import time
from collections.abc import Iterable
from functools import cached_property
from typing import Any, ClassVar, override

import msgspec
from msgspec import Raw

from serve_app.protocol.adapters.base import StreamEvent
from serve_app.protocol.adapters.output_blocks import BlockEvent, OutputSplitter
from serve_app.protocol.adapters.responses.output_items import (
    ItemEvent,
    OutputItem,
    create_output_item,
    generate_id,
)
from serve_app.protocol.adapters.responses.request import translate_responses_request
from serve_app.protocol.adapters.translating import (
    ChatRequest,
    TranslatingAdapter,
    encode_named_event,
)
from serve_app.protocol.errors import ApiError, ContextLengthExceededError
from serve_app.protocol.request import decode_json

# A response repeats these fields of its request. The values are the protocol's defaults.
_ECHOED_FIELDS: dict[str, Any] = {
    "instructions": None,
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "max_output_tokens": None,
    "temperature": None,
    "top_p": None,
    "top_logprobs": 0,
    "reasoning": None,
    "text": {"format": {"type": "text"}},
    "truncation": None,
    "metadata": {},
    "user": None,
    "safety_identifier": None,
    "prompt_cache_key": None,
}
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_encode_json = msgspec.json.Encoder().encode


class ResponsesAdapter(TranslatingAdapter):
    protocol_name = "responses"
    items_field = "input"
    retained_field_names = tuple(_ECHOED_FIELDS)
    client_field_names: ClassVar[dict[str, str]] = {
        "messages": "input",
        "max_tokens": "max_output_tokens",
        "response_format": "text.format",
        "reasoning_effort": "reasoning.effort",
    }

    def __init__(self) -> None:
        super().__init__()
        self._id, self._created_at = generate_id("resp"), int(time.time())
        self._splitter = OutputSplitter()
        self._items: list[OutputItem] = []
        self._pending_logprobs: list[Any] = []
        self._report: object = None
        self._sequence_number = 0
        self._pending_events: list[dict[str, Any]] = []

    @classmethod
    @override
    def translate_request(cls, body: bytes) -> ChatRequest:
        return translate_responses_request(body)

    @override
    def parse_user(self, fields: dict[str, Raw]) -> str | None:
        for name in ("safety_identifier", "user"):
            raw_user = bytes(fields.get(name, b"null"))
            if raw_user != b"null" and (user := decode_json(raw_user, str)):
                return user
        return None

    @override
    def encode_token_count(self, token_count: int) -> bytes:
        return _encode_json({"object": "response.input_tokens", "input_tokens": token_count})

    @override
    def encode_body(self, body: bytes) -> bytes:
        self._add_chunks([msgspec.json.decode(body)], is_final=True)
        return _encode_json(self._build_final_response())

    @override
    def encode_events(self, events: list[StreamEvent], is_final: bool) -> bytes:
        self._start_stream()
        self._add_chunks(events, is_final)
        if is_final:
            response = self._build_final_response()
            self._add_event(f"response.{response['status']}", {"response": response})
        return self._encode_pending_events()

    @override
    def encode_ping(self) -> bytes:
        # An event, because a comment does not reset a client's timeout between events.
        if not self._start_stream():
            self._add_event("response.in_progress", {"response": self._build_response()})
        return self._encode_pending_events()

    @override
    def translate_error(self, error: ApiError) -> ApiError:
        is_truncation_disabled = self.client_fields.get("truncation") == b'"disabled"'
        if isinstance(error, ContextLengthExceededError) and is_truncation_disabled:
            names = ("omit context_budget.shrink", "set truncation to 'auto'")
            error.message = error.message.replace(*names)
            error.report.advice = [advice.replace(*names) for advice in error.report.advice]
        return super().translate_error(error)

    @override
    def encode_error_event(self, error: ApiError) -> bytes:
        """The SDKs raise on an event with an `error` field. Codex reports `response.failed`."""
        self._start_stream()
        details = error.to_dict()
        summary = {"code": error.code, "message": error.message, "param": error.param}
        self._add_event("error", summary | {"error": details})
        response = self._build_response("failed") | {"error": details}
        self._add_event("response.failed", {"response": response})
        return self._encode_pending_events()

    def _add_chunks(self, chunks: list[StreamEvent], is_final: bool) -> None:
        for chunk in chunks:
            self._report = chunk.get("context_report") or self._report
            for choice in chunk["choices"]:
                if (logprobs := choice.get("logprobs")) and _has_text(choice):
                    self._pending_logprobs += logprobs.get("content") or ()
            self._apply_block_events(self._splitter.add_chunk(chunk), "completed")
        if is_final:
            self._apply_block_events(self._splitter.finish_blocks(), self._get_final_status())

    def _apply_block_events(self, block_events: Iterable[BlockEvent], stop_status: str) -> None:
        for action, block, delta in block_events:
            if action == "start":
                tools = self.response_state["renamed_tools"]
                item = create_output_item(block, tools, self._pending_logprobs)
                self._items.append(item)
                self._add_item_snapshot("response.output_item.added", item)
                self._add_item_events(item, item.build_start_events())
                continue
            item = self._items[block.index]
            if action == "delta":
                self._add_item_events(item, item.build_delta_events(delta))
            else:
                item.status = stop_status
                self._add_item_events(item, item.build_stop_events())
                self._add_item_snapshot("response.output_item.done", item)

    def _get_final_status(self) -> str:
        return "incomplete" if self._splitter.is_truncated else "completed"

    def _build_response(self, status: str = "in_progress") -> dict[str, Any]:
        response = {
            "id": self._id,
            "object": "response",
            "created_at": self._created_at,
            "status": status,
            "model": self.model_name,
            "output": [item.to_dict() for item in self._items if item.status != "in_progress"],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "store": False,
            "background": False,
            "previous_response_id": None,
            **self._echoed_fields,
        }
        if self._report and status != "in_progress":
            response["context_report"] = self.translate_report(self._report)
        return response

    def _build_final_response(self) -> dict[str, Any]:
        splitter, response = self._splitter, self._build_response(self._get_final_status())
        if splitter.is_truncated:
            reason = _INCOMPLETE_REASONS.get(splitter.finish_reason or "")
            response["incomplete_details"] = {"reason": reason}
        else:
            response["completed_at"] = int(time.time())
        response["usage"] = {
            "input_tokens": splitter.prompt_tokens,
            "input_tokens_details": {
                "cached_tokens": splitter.cached_tokens,
                "cache_write_tokens": 0,
            },
            "output_tokens": splitter.output_tokens,
            "output_tokens_details": {"reasoning_tokens": splitter.reasoning_tokens},
            "total_tokens": splitter.prompt_tokens + splitter.output_tokens,
        }
        return response

    @cached_property
    def _echoed_fields(self) -> dict[str, Any]:
        # A line break in the client's JSON is only whitespace, but it would end an event's data.
        return _ECHOED_FIELDS | {
            name: Raw(value.replace(b"\n", b"").replace(b"\r", b""))
            for name, value in self.client_fields.items()
            if value != b"null"
        }

    def _start_stream(self) -> bool:
        """Return False if the stream has already started."""
        if self._sequence_number:
            return False
        response = self._build_response()
        self._add_event("response.created", {"response": response})
        self._add_event("response.in_progress", {"response": response})
        return True

    def _add_item_snapshot(self, event_type: str, item: OutputItem) -> None:
        self._add_event(event_type, {"output_index": item.block.index, "item": item.to_dict()})

    def _add_item_events(self, item: OutputItem, events: list[ItemEvent]) -> None:
        for event_type, fields in events:
            self._add_event(
                event_type, {"item_id": item.id, "output_index": item.block.index, **fields}
            )

    def _add_event(self, event_type: str, fields: dict[str, Any]) -> None:
        self._pending_events.append(
            {"type": event_type, "sequence_number": self._sequence_number, **fields}
        )
        self._sequence_number += 1

    def _encode_pending_events(self) -> bytes:
        events, self._pending_events = self._pending_events, []
        return b"".join(map(encode_named_event, events))


def _has_text(choice: dict[str, Any]) -> bool:
    return bool((choice.get("delta") or choice.get("message") or {}).get("content"))
