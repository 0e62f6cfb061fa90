"""The Messages adapters, which encode chat's responses, and errors, in that API's format."""

import secrets
from typing import Any, ClassVar, override

import msgspec
from msgspec import Raw

from serve_app.protocol.adapters.base import StreamEvent
from serve_app.protocol.adapters.messages.request import (
    THINKING_BUDGET_FIELD,
    translate_messages_request,
)
from serve_app.protocol.adapters.messages.schema import Metadata
from serve_app.protocol.adapters.messages.signature import encode_signature
from serve_app.protocol.adapters.output_blocks import BlockEvent, OutputBlock, OutputSplitter
from serve_app.protocol.adapters.translating import (
    ChatRequest,
    TranslatingAdapter,
    encode_named_event,
)
from serve_app.protocol.errors import ApiError, ContextLengthExceededError
from serve_app.protocol.request import decode_json

# Agents stop retrying after a longer `retry-after`. The message still has the whole wait.
_MAX_RETRY_AFTER_S = 60
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
# The type of a block's deltas, and the key of their text.
_DELTA_FORMATS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "tool_call": ("input_json_delta", "partial_json"),
}
_encode_json = msgspec.json.Encoder().encode


class MessagesAdapter(TranslatingAdapter):
    protocol_name = "messages"
    request_id_header = "request-id"
    # An engine rejects the budget if it has no reasoning parser, and so no thinking to limit.
    optional_engine_fields = (THINKING_BUDGET_FIELD,)
    client_field_names: ClassVar = {
        "stop": "stop_sequences",
        "user": "metadata.user_id",
        "response_format": "output_config.format",
        "reasoning_effort": "output_config.effort",
        THINKING_BUDGET_FIELD: "thinking.budget_tokens",
    }

    def __init__(self) -> None:
        super().__init__()
        self._splitter = OutputSplitter()
        self._has_started = False
        self._report_fields: dict[str, Any] = {}

    @override
    @classmethod
    def translate_request(cls, body: bytes) -> ChatRequest:
        return translate_messages_request(body, needs_output_limit=True)

    @override
    def parse_user(self, fields: dict[str, Raw]) -> str | None:
        return decode_json(bytes(fields.get("metadata", b"{}")), Metadata).user_id

    @override
    def encode_token_count(self, token_count: int) -> bytes:
        return _encode_json({"input_tokens": token_count})

    @override
    def encode_body(self, body: bytes) -> bytes:
        chat_body = msgspec.json.decode(body)
        self._record_report(chat_body)
        content = [self._build_block(block) for block in self._splitter.split_body(chat_body)]
        return _encode_json(
            self._build_message() | {"content": content} | self._build_stop_fields()
        )

    @override
    def encode_events(self, events: list[StreamEvent], is_final: bool) -> bytes:
        output: list[bytes] = []
        for chunk in events:
            self._record_report(chunk)
            block_events = self._splitter.add_chunk(chunk)
            if not self._has_started:
                output.append(self._encode_message_start())
            output += map(self._encode_block_event, block_events)
        if is_final:
            if not self._has_started:
                output.append(self._encode_message_start())
            output += map(self._encode_block_event, self._splitter.finish_blocks())
            stop_fields, usage = self._build_stop_fields(), self._build_usage()
            output += [
                _encode_event(
                    "message_delta", delta=stop_fields, usage=usage, **self._report_fields
                ),
                _encode_event("message_stop"),
            ]
        return b"".join(output)

    @override
    def encode_ping(self) -> bytes:
        return _encode_event("ping")

    @override
    def translate_error(self, error: ApiError) -> ApiError:
        if isinstance(error, ContextLengthExceededError):
            # With a safety margin, a prompt can overflow although its count is within the limit.
            token_count = error.report.original_tokens
            limit = min(error.report.limit, token_count - 1)
            error.message = (
                f"prompt is too long: {token_count} tokens > {limit} maximum. {error.explanation}"
            )
        if error.retry_after_s is not None:
            error.retry_after_s = min(error.retry_after_s, _MAX_RETRY_AFTER_S)
        return super().translate_error(error)

    @override
    def encode_error(self, error: ApiError) -> bytes:
        default_type = "invalid_request_error" if error.status < 500 else "api_error"
        fields = error.to_dict() | {"type": _ERROR_TYPES.get(error.status, default_type)}
        return _encode_json({"type": "error", "error": fields})

    @override
    def encode_error_event(self, error: ApiError) -> bytes:
        return b"event: error\ndata: %b\n\n" % self.encode_error(error)

    def _record_report(self, chunk: StreamEvent) -> None:
        if report := chunk.get("context_report"):
            self._report_fields = {"context_report": self.translate_report(report)}

    def _encode_message_start(self) -> bytes:
        message = self._build_message()
        self._has_started, self._report_fields = True, {}
        return _encode_event("message_start", message=message)

    def _encode_block_event(self, event: BlockEvent) -> bytes:
        block, index = event.block, event.block.index
        is_thinking = block.kind == "reasoning"
        if event.action == "start":
            empty_block = self._build_block(block, is_empty=True)
            return _encode_event("content_block_start", index=index, content_block=empty_block)
        if event.action == "delta":
            if is_thinking and self.response_state["omits_thinking"]:
                return b""
            delta_type, key = _DELTA_FORMATS[block.kind]
            delta = {"type": delta_type, key: event.delta}
            return _encode_event("content_block_delta", index=index, delta=delta)
        stop_event = _encode_event("content_block_stop", index=index)
        if not is_thinking:
            return stop_event
        delta = {"type": "signature_delta", "signature": self._build_block(block)["signature"]}
        return _encode_event("content_block_delta", index=index, delta=delta) + stop_event

    def _build_block(self, block: OutputBlock, is_empty: bool = False) -> dict[str, Any]:
        text = "" if is_empty else block.text
        if block.kind == "text":
            return {"type": "text", "text": text}
        if block.kind == "tool_call":
            call_id = block.call_id or f"toolu_{secrets.token_hex(12)}"
            tool_input = _parse_tool_input(text)
            return {"type": "tool_use", "id": call_id, "name": block.tool_name, "input": tool_input}
        visible_text, omitted_text = (
            ("", text) if self.response_state["omits_thinking"] else (text, "")
        )
        signature = "" if is_empty else encode_signature(omitted_text)
        return {"type": "thinking", "thinking": visible_text, "signature": signature}

    def _build_message(self) -> dict[str, Any]:
        return {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": self.model_name,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": self._build_usage(),
            **self._report_fields,
        }

    def _build_usage(self) -> dict[str, Any]:
        splitter = self._splitter
        usage: dict[str, Any] = {
            "input_tokens": max(0, splitter.prompt_tokens - splitter.cached_tokens),
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": splitter.cached_tokens,
            "output_tokens": splitter.output_tokens,
        }
        if splitter.reasoning_tokens:
            usage["output_tokens_details"] = {"thinking_tokens": splitter.reasoning_tokens}
        return usage

    def _build_stop_fields(self) -> dict[str, str | None]:
        splitter = self._splitter
        calls = [block for block in splitter.blocks if block.kind == "tool_call"]
        if splitter.is_truncated:
            stop_reason = "refusal" if splitter.finish_reason == "content_filter" else "max_tokens"
            return {"stop_reason": stop_reason, "stop_sequence": None}
        # A client must not run a call that a stop sequence has truncated.
        if splitter.stop_sequence is not None and not (calls and calls[-1].is_complete):
            return {"stop_reason": "stop_sequence", "stop_sequence": splitter.stop_sequence}
        # vLLM's `finish_reason` for a named `tool_choice` is "stop".
        return {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}


class MessagesCountAdapter(MessagesAdapter):
    protocol_name = "messages_count"

    @override
    @classmethod
    def translate_request(cls, body: bytes) -> ChatRequest:
        return translate_messages_request(body, needs_output_limit=False)


def _encode_event(event_type: str, **fields: object) -> bytes:
    return encode_named_event({"type": event_type, **fields})


def _parse_tool_input(arguments: str) -> dict[str, Any]:
    """`input` must be an object, so anything else is wrapped, and fails validation."""
    try:
        return msgspec.json.decode(arguments.strip() or "{}", type=dict[str, Any])
    except msgspec.DecodeError, RecursionError:
        return {"INVALID_JSON": arguments}
