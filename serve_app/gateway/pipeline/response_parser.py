"""Parses an engine's response incrementally for usage, finish reasons and errors."""

from collections.abc import Callable
from typing import Any

import msgspec

from serve_app.gateway.pipeline.routed_request import RoutedRequest
from serve_app.protocol.adapters.base import StreamEvent
from serve_app.protocol.context_report import ContextReport
from serve_app.protocol.errors import ApiError, ContextLengthExceededError, EngineRejectedError
from serve_app.protocol.request import StreamOptions

# One event can hold a whole prompt's log probabilities.
_MAX_EVENT_BYTES = 64 * 2**20
# Any other error status is a fault of the engine or of its API key, not of the client's request.
CLIENT_ERROR_STATUSES = (400, 413, 422)
# Allows for chunks without a token, and for a speculative step that passes the output limit.
_OVERRUN_TOLERANCE_TOKENS = 16
_REASONING_FIELDS = ("reasoning", "reasoning_content")

_decode_json_object = msgspec.json.Decoder(dict[str, Any]).decode


class EngineResponseError(Exception):
    """The engine sent an error or a malformed response."""


class _ToolCallSchema(msgspec.Struct):
    index: int | None = None
    function: dict[str, Any] | None = None


class _DeltaSchema(msgspec.Struct):
    content: str | None = None
    tool_calls: list[_ToolCallSchema] | None = None


class _ChoiceSchema(msgspec.Struct):
    index: int | None = None
    text: str | None = None
    delta: _DeltaSchema | None = None


class _ResponseSchema(msgspec.Struct):
    """The part of a response's structure that the gateway depends on."""

    choices: list[_ChoiceSchema]
    usage: dict[str, Any] | None = None


class ResponseParser:
    """`count_tokens` counts a chunk's text, for an engine that reports usage only at the end."""

    def __init__(
        self, routed_request: RoutedRequest, count_tokens: Callable[[str], int] | None = None
    ) -> None:
        self.prompt_tokens: int | None = None
        self.output_tokens = 0
        self.finish_reason: str | None = None
        self.is_done = self.has_content = self.has_reasoning = False
        self._routed, self._count_tokens = routed_request, count_tokens
        self._final_usage: dict[str, Any] | None = None
        # With several choices, a chunk's usage covers only its own.
        self._output_tokens_by_choice: dict[int, int] = {}
        self._finished_choices: set[int] = set()
        self._chunk_count = 0
        self._last_chunk: StreamEvent = {}
        # The client receives the report only if the gateway changed its request.
        report, request = routed_request.report, routed_request.request
        self._report = (
            report
            if routed_request.prompt or report.advice or report.max_tokens_lowered_to is not None
            else None
        )
        is_streaming = request.options.stream
        self._stream_options = (is_streaming and request.options.stream_options) or StreamOptions()
        self._includes_usage = self._stream_options.include_usage or not is_streaming
        self._removes_reasoning = request.hides_reasoning and routed_request.is_metered
        self._removes_token_ids = routed_request.adds_token_ids
        self._partial_line = bytearray()

    @property
    def is_finished(self) -> bool:
        """Whether the engine has stopped generating."""
        expected_count = len(self._output_tokens_by_choice)
        if self._routed.prompt_count > 1:
            expected_count = self._routed.sequence_count
        return self.is_done or len(self._finished_choices) >= max(1, expected_count)

    @property
    def has_exceeded_limit(self) -> bool:
        routed = self._routed
        limit = routed.max_output_tokens + routed.sequence_count * _OVERRUN_TOLERANCE_TOKENS
        return max(self.output_tokens, self._chunk_count) > limit

    @property
    def charged_prompt_tokens(self) -> int:
        return self._routed.prompt_tokens if self.prompt_tokens is None else self.prompt_tokens

    def get_usage(self) -> dict[str, Any]:
        return self._final_usage or {
            "prompt_tokens": self.charged_prompt_tokens,
            "total_tokens": self.charged_prompt_tokens + self.output_tokens,
            "completion_tokens": self.output_tokens,
        }

    def parse_body(self, body: bytes) -> bytes:
        """Parse a non-streaming response, and return the body for the client."""
        message = self._parse_message(body)
        for choice in message["choices"]:
            self._record_finish_reason(choice)
        self._record_final_usage(message.get("usage"))
        self.is_done = True
        message["model"] = self._routed.request.options.model
        if self._report:
            message["context_report"] = self._report
        return msgspec.json.encode(message)

    def parse_events(self, data: bytes, events: list[StreamEvent]) -> None:
        """Append the events in `data` to `events`, which keeps them if a later one raises."""
        *lines, remainder = data.split(b"\n")
        if lines and self._partial_line:
            lines[0] = bytes(self._partial_line + lines[0])
            self._partial_line.clear()
        for line in lines:
            if not line.startswith(b"data:") or self.is_done:
                continue
            payload = line[5:].strip()
            if payload == b"[DONE]":
                if not self._output_tokens_by_choice:
                    raise EngineResponseError("its stream had no choices")
                self.is_done = True
            elif chunk := self._process_chunk(self._parse_message(payload)):
                events.append(chunk)
        self._partial_line += remainder
        if len(self._partial_line) > _MAX_EVENT_BYTES:
            raise EngineResponseError(f"it sent a line of more than {_MAX_EVENT_BYTES} bytes")

    def truncate_stream(self, advice: str) -> list[StreamEvent]:
        """End the response here, and return the events that finish its remaining choices."""
        routed, token_counts = self._routed, self._output_tokens_by_choice
        is_chat = routed.request.adapter.prompt_kind == "chat"
        indexes = token_counts.keys() if is_chat else range(routed.sequence_count)
        content: dict[str, Any] = {"delta": {}} if is_chat else {"text": ""}
        choices = [
            {"index": index, **content, "logprobs": None, "finish_reason": "length"}
            for index in indexes
            if index not in self._finished_choices
        ]
        header_fields = ("id", "object", "created", "model")
        header = {name: value for name, value in self._last_chunk.items() if name in header_fields}
        # One choice in each chunk, as vLLM sends them: some clients read only the first.
        events = [header | {"choices": [choice]} for choice in choices]
        if events:
            routed.report.record_output_limit(max(token_counts.values(), default=0), advice)
            events[-1]["context_report"] = routed.report
        if self._includes_usage:
            events.append(header | {"choices": [], "usage": self.get_usage()})
        self.is_done, self.finish_reason = True, "length"
        return events

    def _process_chunk(self, chunk: StreamEvent) -> StreamEvent | None:
        usage, choices = chunk.get("usage"), chunk["choices"]
        self._chunk_count += 1
        self._last_chunk = chunk
        chunk["model"] = self._routed.request.options.model
        if not choices:
            self._record_final_usage(usage)
            if usage and not self._includes_usage:
                return None
        elif usage:
            # In a batch, a chunk's usage covers only its own prompt.
            if self.prompt_tokens is None and self._routed.prompt_count == 1:
                self.prompt_tokens = _get_token_count(usage, "prompt_tokens")
            if not self._stream_options.continuous_usage_stats:
                del chunk["usage"]
        is_filtered = self._removes_reasoning or self._removes_token_ids
        for choice in choices:
            index = choice.get("index") or 0
            self._record_output_tokens(index, choice, usage)
            if not self.has_reasoning and (delta := choice.get("delta")):
                self.has_reasoning = bool(delta.get("reasoning") or delta.get("reasoning_content"))
            if is_filtered:
                self._remove_metering_fields(chunk, choice, usage)
            if self._record_finish_reason(choice):
                self._finished_choices.add(index)
        if is_filtered and choices and not any(map(_has_payload, choices)):
            return None
        if not usage and self._stream_options.continuous_usage_stats:
            chunk["usage"] = self.get_usage()
        if self._report:
            chunk["context_report"], self._report = self._report, None
        return chunk

    def _record_output_tokens(
        self, index: int, choice: dict[str, Any], usage: dict[str, Any] | None
    ) -> None:
        previous_tokens = self._output_tokens_by_choice.get(index, 0)
        if usage:
            tokens = _get_token_count(usage, "completion_tokens") or previous_tokens
        elif text := _get_generated_text(choice):
            tokens = previous_tokens + max(1, self._count_tokens(text) if self._count_tokens else 1)
        else:
            tokens = previous_tokens
        self._output_tokens_by_choice[index] = tokens
        self.output_tokens += tokens - previous_tokens

    def _remove_metering_fields(
        self, chunk: StreamEvent, choice: dict[str, Any], usage: dict[str, Any] | None
    ) -> None:
        """Remove what the engine sent only because of `RoutedRequest`'s metering fields."""
        delta = choice.get("delta") or {}
        if self._removes_token_ids:
            _clear_fields(chunk, "prompt_token_ids")
            _clear_fields(choice, "token_ids")
        if self._removes_reasoning:
            for name in _REASONING_FIELDS:
                delta.pop(name, None)
            # These would reveal the reasoning. Usage has details if vLLM has a reasoning parser.
            if self.has_reasoning or (usage and usage.get("completion_tokens_details")):
                _clear_fields(choice, "logprobs", "token_ids")

    def _record_finish_reason(self, choice: dict[str, Any]) -> bool:
        self.has_content = self.has_content or _has_content(choice)
        if reason := choice.get("finish_reason"):
            self.finish_reason = (
                reason if str(reason).isidentifier() and isinstance(reason, str) else "other"
            )
        return bool(reason)

    def _record_final_usage(self, usage: dict[str, Any] | None) -> None:
        if usage:
            self._final_usage = usage
            self.prompt_tokens = _get_token_count(usage, "prompt_tokens")
            if (output_tokens := _get_token_count(usage, "completion_tokens")) is not None:
                self.output_tokens = output_tokens

    def _parse_message(self, payload: bytes) -> dict[str, Any]:
        try:
            message = _decode_json_object(payload)
            if error := message.get("error"):
                # vLLM validates sampling parameters and grammars after a stream's 200 status.
                status = error.get("code") if isinstance(error, dict) else None
                if status in CLIENT_ERROR_STATUSES and (endpoint := self._routed.endpoint):
                    raise parse_engine_error(status, payload, self._routed.report, endpoint.window)
                raise EngineResponseError("it sent an error event")
            msgspec.convert(message, _ResponseSchema)
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            raise EngineResponseError("it sent a malformed response") from None
        return message


def _clear_fields(fields: dict[str, Any], *names: str) -> None:
    for name in fields.keys() & names:
        fields[name] = None


def _has_payload(choice: dict[str, Any]) -> bool:
    return any(value for name, value in choice.items() if name not in ("index", "delta")) or any(
        (choice.get("delta") or {}).values()
    )


def _get_generated_text(choice: dict[str, Any]) -> str:
    delta = choice.get("delta") or {}
    values = [choice.get("text"), *(value for name, value in delta.items() if name != "role")]
    for call in delta.get("tool_calls") or ():
        values += (call.get("function") or {}).values()
    return "".join(value for value in values if isinstance(value, str))


def _has_content(choice: dict[str, Any]) -> bool:
    message = choice.get("delta") or choice.get("message")
    parts = message.items() if isinstance(message, dict) else [("text", choice.get("text"))]
    return any(
        value.strip() if isinstance(value, str) else value
        for name, value in parts
        if name not in ("role", "refusal")
    )


def _get_token_count(usage: dict[str, Any], name: str) -> int | None:
    """Ignore an out-of-range value, which would make the database reject the ledger row."""
    value = usage.get(name)
    return value if type(value) is int and 0 <= value < 2**32 else None


def parse_engine_error(
    status: int, body: bytes, report: ContextReport, context_window: int
) -> ApiError:
    """Convert an engine's 4xx response to an `ApiError`."""
    try:
        payload = _decode_json_object(body)
    except msgspec.DecodeError:
        payload = {}
    error = payload["error"] if isinstance(payload.get("error"), dict) else payload
    message = str(error.get("message") or error.get("detail") or "no reason was given")
    if "maximum context length" in message:
        # The engine's "at least N tokens" is only a lower bound, so report the gateway's count.
        advice = ["Shorten the messages, and tell the operator that the token counts disagree."]
        report = msgspec.structs.replace(report, exact=False, advice=advice)
        return ContextLengthExceededError(
            context_window, report, "The engine's token count exceeds its context window."
        )
    param = error.get("param")
    return EngineRejectedError(
        400 if status == 422 else status,
        f"The model server refused the request: {message:.2000}",
        param if isinstance(param, str) else None,
    )
