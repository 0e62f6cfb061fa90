"""Builds a non-streaming response from an engine's stream, in the form that vLLM returns it."""

from io import StringIO
from typing import Any

import msgspec

from serve_app.protocol.adapters.base import StreamEvent
from serve_app.protocol.request import InferenceRequest, PromptKind

# Each chunk has a fragment of these strings. Any other string is complete in one chunk.
_FRAGMENTED_FIELDS = frozenset({
    "text", "content", "reasoning", "reasoning_content", "refusal", "arguments",
})  # fmt: skip
_OBJECT_NAMES: dict[PromptKind, str] = {"chat": "chat.completion", "completion": "text_completion"}

# A stream omits null fields, which a non-streaming response includes.
_COMMON_BODY_FIELDS = (
    "service_tier", "system_fingerprint", "kv_transfer_params", "ec_transfer_params", "metrics",
)  # fmt: skip
_COMMON_CHOICE_FIELDS = (
    "logprobs", "finish_reason", "stop_reason", "token_ids", "routed_experts", "weight_versions",
)  # fmt: skip
_PROMPT_FIELDS = ("prompt_logprobs", "prompt_token_ids")
_NULL_BODY: dict[PromptKind, dict[str, None]] = {
    "chat": dict.fromkeys((*_COMMON_BODY_FIELDS, *_PROMPT_FIELDS, "prompt_text")),
    "completion": dict.fromkeys(_COMMON_BODY_FIELDS),
}
_NULL_CHOICE: dict[PromptKind, dict[str, None]] = {
    "chat": dict.fromkeys(_COMMON_CHOICE_FIELDS),
    "completion": dict.fromkeys((*_COMMON_CHOICE_FIELDS, *_PROMPT_FIELDS)),
}
_NULL_MESSAGE = dict.fromkeys(("content", "refusal", "audio", "function_call", "reasoning"))
_NULL_PROMPT_DETAILS = dict.fromkeys(("cached_tokens", "created_cache_tokens", "multimodal_tokens"))

_encode_json = msgspec.json.Encoder(enc_hook=StringIO.getvalue).encode


class ResponseAssembler:
    def __init__(self, request: InferenceRequest) -> None:
        # The approximate size of the text and lists merged so far.
        self.byte_count = 0
        self._request = request
        self._body: dict[str, Any] = {}
        self._choices: dict[int, dict[str, Any]] = {}

    def add_events(self, events: list[StreamEvent]) -> None:
        """Merge `events`, which are modified."""
        for event in events:
            for choice in event.pop("choices"):
                self._merge_fields(self._choices.setdefault(choice.get("index") or 0, {}), choice)
            self._body |= {name: value for name, value in event.items() if value is not None}

    def build_body(self, usage: dict[str, Any], has_reasoning: bool) -> bytes:
        """`has_reasoning` includes reasoning that was removed from the events."""
        kind = self._request.adapter.prompt_kind
        choices: list[dict[str, Any]] = [
            _NULL_CHOICE[kind] | choice for _, choice in sorted(self._choices.items())
        ]
        for choice in choices:
            if kind == "chat":
                choice["message"] = self._build_message(choice.pop("delta", {}), has_reasoning)
            else:
                choice.setdefault("text", "")
        usage = {"completion_tokens_details": None} | usage
        if isinstance(details := usage.get("prompt_tokens_details"), dict):
            usage["prompt_tokens_details"] = _NULL_PROMPT_DETAILS | details
        body = self._body | {"object": _OBJECT_NAMES[kind], "choices": choices, "usage": usage}
        return _encode_json(body | _NULL_BODY[kind] | body)

    def _merge_fields(self, target: dict[str, Any], fields: dict[str, Any]) -> None:
        """Concatenate fragments and lists, merge objects, and replace other values."""
        for name, value in fields.items():
            if value is None or value == "":
                continue
            if isinstance(value, str) and name in _FRAGMENTED_FIELDS:
                if name not in target:
                    target[name] = StringIO()
                self.byte_count += target[name].write(value)
            elif name == "tool_calls":
                calls = target.setdefault(name, {})
                for call in value:
                    self._merge_fields(calls.setdefault(call.get("index") or 0, {}), call)
            elif isinstance(value, dict):
                self._merge_fields(target.setdefault(name, {}), value)
            elif isinstance(value, list):
                fragments = target.setdefault(name, [])
                # Keep the items as JSON: decoded logprobs take several times more memory.
                if encoded_items := _encode_json(value)[1:-1]:
                    fragments.append(msgspec.Raw(encoded_items))
                    self.byte_count += len(encoded_items)
            else:
                target[name] = value

    def _build_message(self, delta: dict[str, Any], has_reasoning: bool) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant"} | _NULL_MESSAGE | delta
        if calls := message.pop("tool_calls", None):
            message["tool_calls"] = [_build_tool_call(call) for _, call in sorted(calls.items())]
            if message["content"] and message["content"].getvalue().isspace():
                message["content"] = None
        tool_choice = self._request.options.tool_choice
        is_call_forced = tool_choice == "required" or isinstance(tool_choice, dict)
        if message["content"] is None and (is_call_forced or not (calls or has_reasoning)):
            message["content"] = ""
        return message


def _build_tool_call(fields: dict[str, Any]) -> dict[str, Any]:
    fields.pop("index", None)
    function = {"name": "", "arguments": ""} | fields.get("function", {})
    return {"id": "", "type": "function"} | fields | {"function": function}
