"""Splits a chat response into consecutive blocks of reasoning, text and tool calls."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec

from serve_app.protocol.adapters.base import StreamEvent

BlockKind = Literal["reasoning", "text", "tool_call"]

_TRUNCATED_FINISH_REASONS = ("length", "content_filter", "abort", "repetition")


@dataclass(slots=True)
class OutputBlock:
    kind: BlockKind
    # The position among the response's blocks. -1 until the block starts.
    index: int = -1
    call_id: str = ""
    tool_name: str = ""
    fragments: list[str] = field(default_factory=list)
    sent_fragment_count: int = 0
    is_blank: bool = True
    # Whether the arguments end with a brace, and have not failed to parse since they last grew.
    may_be_complete: bool = False

    @property
    def text(self) -> str:
        """The text so far, or a tool call's arguments."""
        return "".join(self.fragments)

    @property
    def is_complete(self) -> bool:
        """False for a tool call until it has a name, and arguments that are valid JSON."""
        if self.kind != "tool_call":
            return True
        if self.is_blank or not self.may_be_complete:
            return False
        try:
            msgspec.json.decode(self.text, type=msgspec.Raw)
        except msgspec.DecodeError, RecursionError:
            self.may_be_complete = False
        return self.may_be_complete


class BlockEvent(NamedTuple):
    action: Literal["start", "delta", "stop"]
    block: OutputBlock
    delta: str = ""


class OutputSplitter:
    """Blocks never overlap: one that begins during an incomplete tool call is buffered.

    Whitespace alone makes a block only if the response has nothing else.
    """

    def __init__(self) -> None:
        # The blocks that have started.
        self.blocks: list[OutputBlock] = []
        self.finish_reason: str | None = None
        # The stop string that ended the response, if the engine reports it.
        self.stop_sequence: str | None = None
        self.prompt_tokens = self.cached_tokens = self.output_tokens = self.reasoning_tokens = 0
        self._pending_blocks: list[OutputBlock] = []
        self._calls: dict[int, OutputBlock] = {}

    @property
    def is_truncated(self) -> bool:
        """Whether the response ended before the model had finished it."""
        return self.finish_reason in _TRUNCATED_FINISH_REASONS

    def add_chunk(self, chunk: StreamEvent) -> Iterator[BlockEvent]:
        """Takes a stream's chunk, or a whole non-streaming body."""
        self._record_usage(chunk.get("usage") or {})
        for choice in chunk["choices"][:1]:
            delta = choice.get("delta") or choice.get("message") or {}
            self._add_text("reasoning", delta.get("reasoning") or delta.get("reasoning_content"))
            self._add_text("text", delta.get("content") or delta.get("refusal"))
            for position, call in enumerate(delta.get("tool_calls") or ()):
                self._add_call_fragment(position, call)
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            if isinstance(stop_reason := choice.get("stop_reason"), str):
                self.stop_sequence = stop_reason
        return self._flush_blocks(is_final=False)

    def finish_blocks(self) -> Iterator[BlockEvent]:
        return self._flush_blocks(is_final=True)

    def split_body(self, body: StreamEvent) -> list[OutputBlock]:
        """Return the blocks of a non-streaming response."""
        for _ in (*self.add_chunk(body), *self.finish_blocks()):
            pass
        return self.blocks

    def _record_usage(self, usage: dict[str, Any]) -> None:
        prompt_details = usage.get("prompt_tokens_details") or {}
        output_details = usage.get("completion_tokens_details") or {}
        self.prompt_tokens = usage.get("prompt_tokens") or self.prompt_tokens
        self.output_tokens = usage.get("completion_tokens") or self.output_tokens
        self.cached_tokens = prompt_details.get("cached_tokens") or self.cached_tokens
        self.reasoning_tokens = output_details.get("reasoning_tokens") or self.reasoning_tokens

    def _add_text(self, kind: BlockKind, text: object) -> None:
        if not (text and isinstance(text, str)):
            return
        if not self._pending_blocks or self._pending_blocks[-1].kind != kind:
            self._pending_blocks.append(OutputBlock(kind))
        block = self._pending_blocks[-1]
        block.fragments.append(text)
        block.is_blank = block.is_blank and text.isspace()

    def _add_call_fragment(self, position: int, call: dict[str, Any]) -> None:
        call_index = position if call.get("index") is None else call["index"]
        if (block := self._calls.get(call_index)) is None:
            block = self._calls[call_index] = OutputBlock("tool_call")
            self._pending_blocks.append(block)
        function = call.get("function") or {}
        block.call_id = block.call_id or call.get("id") or ""
        block.tool_name = block.tool_name or function.get("name") or ""
        block.is_blank = not block.tool_name
        if (arguments := function.get("arguments")) and isinstance(arguments, str):
            block.fragments.append(arguments)
            if not arguments.isspace():
                block.may_be_complete = arguments.rstrip().endswith("}")

    def _flush_blocks(self, is_final: bool) -> Iterator[BlockEvent]:
        pending = self._pending_blocks
        while pending:
            block = pending[0]
            is_only_text = (
                is_final and block.kind == "text" and len(pending) + len(self.blocks) == 1
            )
            if block.index < 0 and (is_only_text or not block.is_blank):
                block.index = len(self.blocks)
                self.blocks.append(block)
                yield BlockEvent("start", block)
            if block.index >= 0 and (fragments := block.fragments[block.sent_fragment_count :]):
                block.sent_fragment_count += len(fragments)
                yield BlockEvent("delta", block, "".join(fragments))
            if not (is_final or (len(pending) > 1 and block.is_complete)):
                return
            del pending[0]
            if block.index >= 0:
                yield BlockEvent("stop", block)
