"""Each kind of output item, with the stream events between its `added` and `done` events."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, override

import msgspec

from serve_app.protocol.adapters.output_blocks import OutputBlock
from serve_app.protocol.adapters.responses.custom_input import (
    CustomInputDecoder,
    decode_custom_input,
)
from serve_app.protocol.adapters.responses.tools import ToolIdentity

# An event's type, and its fields other than `sequence_number`, `item_id` and `output_index`.
type ItemEvent = tuple[str, dict[str, Any]]


def generate_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(16)}"


class OutputItem(ABC):
    id_prefix: ClassVar[str]

    def __init__(self, block: OutputBlock) -> None:
        self.id, self.block = generate_id(self.id_prefix), block
        self.status = "in_progress"

    def to_dict(self) -> dict[str, Any]:
        """An item in progress is empty: clients append the deltas to it."""
        text = None if self.status == "in_progress" else self.block.text
        return {"id": self.id, "status": self.status, **self._build_fields(text)}

    def build_start_events(self) -> list[ItemEvent]:
        return []

    @abstractmethod
    def build_delta_events(self, delta: str) -> list[ItemEvent]: ...

    @abstractmethod
    def build_stop_events(self) -> list[ItemEvent]: ...

    @abstractmethod
    def _build_fields(self, text: str | None) -> dict[str, Any]: ...


class _TextItem(OutputItem):
    """An item with one content part."""

    part_type: ClassVar[str]

    @override
    def build_start_events(self) -> list[ItemEvent]:
        return [("response.content_part.added", {"content_index": 0, "part": self._build_part("")})]

    @override
    def build_delta_events(self, delta: str) -> list[ItemEvent]:
        return [(f"response.{self.part_type}.delta", {"content_index": 0, "delta": delta})]

    @override
    def build_stop_events(self) -> list[ItemEvent]:
        part = self._build_part(self.block.text)
        fields = {name: value for name, value in part.items() if name in ("text", "logprobs")}
        return [
            (f"response.{self.part_type}.done", {"content_index": 0, **fields}),
            ("response.content_part.done", {"content_index": 0, "part": part}),
        ]

    def _build_part(self, text: str) -> dict[str, Any]:
        return {"type": self.part_type, "text": text}

    def _build_content(self, text: str | None) -> list[dict[str, Any]]:
        return [] if text is None else [self._build_part(text)]


class _ReasoningItem(_TextItem):
    id_prefix = "rs"
    part_type = "reasoning_text"

    @override
    def _build_fields(self, text: str | None) -> dict[str, Any]:
        return {"type": "reasoning", "summary": [], "content": self._build_content(text)}


class _MessageItem(_TextItem):
    id_prefix = "msg"
    part_type = "output_text"

    def __init__(self, block: OutputBlock, pending_logprobs: list[Any]) -> None:
        """Each delta takes the entries that are in `pending_logprobs` by then."""
        super().__init__(block)
        self._pending_logprobs = pending_logprobs
        self._logprobs: list[Any] = []

    @override
    def build_delta_events(self, delta: str) -> list[ItemEvent]:
        logprobs, self._pending_logprobs[:] = self._pending_logprobs[:], []
        self._logprobs += logprobs
        fields = {"content_index": 0, "delta": delta, "logprobs": logprobs}
        return [("response.output_text.delta", fields)]

    @override
    def _build_part(self, text: str) -> dict[str, Any]:
        return super()._build_part(text) | {"annotations": [], "logprobs": self._logprobs[:]}

    @override
    def _build_fields(self, text: str | None) -> dict[str, Any]:
        return {"type": "message", "role": "assistant", "content": self._build_content(text)}


class _CallItem(OutputItem):
    def __init__(self, block: OutputBlock, identity: ToolIdentity) -> None:
        super().__init__(block)
        self._call_fields = {
            "type": identity.call_type,
            "call_id": block.call_id or generate_id("call"),
        }
        self._name_fields = {"name": identity.name}
        if identity.namespace:
            self._name_fields["namespace"] = identity.namespace


class _FunctionCallItem(_CallItem):
    id_prefix = "fc"

    @override
    def build_delta_events(self, delta: str) -> list[ItemEvent]:
        return [("response.function_call_arguments.delta", {"delta": delta})]

    @override
    def build_stop_events(self) -> list[ItemEvent]:
        arguments = self.to_dict()["arguments"]
        fields = {"name": self._name_fields["name"], "arguments": arguments}
        events = [] if arguments == self.block.text else self.build_delta_events(arguments)
        return [*events, ("response.function_call_arguments.done", fields)]

    @override
    def _build_fields(self, text: str | None) -> dict[str, Any]:
        # Some tool parsers send nothing for a call without arguments. Clients expect JSON.
        arguments = text or ("{}" if self.status == "completed" else "")
        return {**self._call_fields, **self._name_fields, "arguments": arguments}


class _CustomToolCallItem(_CallItem):
    id_prefix = "ctc"

    def __init__(self, block: OutputBlock, identity: ToolIdentity) -> None:
        super().__init__(block, identity)
        self._decoder = CustomInputDecoder()
        self._sent_char_count = 0

    @override
    def build_delta_events(self, delta: str) -> list[ItemEvent]:
        return self._build_input_events(self._decoder.decode_fragment(delta))

    @override
    def build_stop_events(self) -> list[ItemEvent]:
        text = decode_custom_input(self.block.text)
        events = [] if self._sent_char_count else self._build_input_events(text)
        return [*events, ("response.custom_tool_call_input.done", {"input": text})]

    def _build_input_events(self, text: str) -> list[ItemEvent]:
        self._sent_char_count += len(text)
        return [("response.custom_tool_call_input.delta", {"delta": text})] if text else []

    @override
    def _build_fields(self, text: str | None) -> dict[str, Any]:
        return {**self._call_fields, **self._name_fields, "input": decode_custom_input(text or "")}


class _ToolSearchCallItem(_CallItem):
    id_prefix = "tsc"

    @override
    def build_delta_events(self, delta: str) -> list[ItemEvent]:
        return []

    @override
    def build_stop_events(self) -> list[ItemEvent]:
        return []

    @override
    def _build_fields(self, text: str | None) -> dict[str, Any]:
        arguments: object = text or {}
        with suppress(msgspec.DecodeError, RecursionError):
            arguments = msgspec.json.decode(text or "{}")
        return {**self._call_fields, "execution": "client", "arguments": arguments}


_CALL_ITEM_TYPES: dict[str, type[_CallItem]] = {
    "function_call": _FunctionCallItem,
    "custom_tool_call": _CustomToolCallItem,
    "tool_search_call": _ToolSearchCallItem,
}


def create_output_item(
    block: OutputBlock, renamed_tools: Mapping[str, Sequence[Any]], pending_logprobs: list[Any]
) -> OutputItem:
    """`renamed_tools` maps chat function names to the fields of a `ToolIdentity`."""
    if block.kind == "reasoning":
        return _ReasoningItem(block)
    if block.kind == "text":
        return _MessageItem(block, pending_logprobs)
    name = block.tool_name
    identity = ToolIdentity(*renamed_tools.get(name, ("function_call", name)))
    return _CALL_ITEM_TYPES[identity.call_type](block, identity)
