"""Translates a Responses request's top-level fields to chat's."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from serve_app.protocol.adapters.conversation_builder import Content, ConversationBuilder
from serve_app.protocol.adapters.responses.input_items import InputTranslator
from serve_app.protocol.adapters.responses.tools import ToolCatalog
from serve_app.protocol.adapters.responses.validation import (
    STATELESS_ADVICE,
    build_unsupported_error,
    convert_tagged_value,
    convert_value,
)
from serve_app.protocol.adapters.translating import ChatRequest
from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.request import PositiveInt64, decode_json

_LOGPROBS_INCLUDE = "message.output_text.logprobs"
_REFUSED_FIELDS = {
    "previous_response_id": STATELESS_ADVICE,
    "conversation": STATELESS_ADVICE,
    "prompt": STATELESS_ADVICE,
    "background": "The gateway stores no responses, so wait for this one or stream it.",
    "moderation": "The gateway has no moderation model. Omit it.",
}
# These concern only storage, caching, billing or hosted tools, and cannot change the output.
_IGNORED_FIELDS = frozenset({
    "store", "prompt_cache_key", "prompt_cache_retention", "service_tier", "storage_routing",
    "access_programs", "background_options", "client_metadata", "stream_options", "max_tool_calls",
})  # fmt: skip
# vLLM's extensions, which have the same names in chat.
_ENGINE_FIELDS = frozenset({
    "top_k", "min_p", "seed", "stop", "presence_penalty", "frequency_penalty", "repetition_penalty",
    "logit_bias", "min_tokens", "ignore_eos", "chat_template_kwargs", "cache_salt",
})  # fmt: skip


class _ReasoningOptions(Struct, forbid_unknown_fields=True):
    effort: str | None = None
    context: Literal["auto", "current_turn", "all_turns"] | None = None
    mode: Literal["standard"] | None = None
    # The reasoning itself is returned in place of a summary.
    summary: str | None = None
    generate_summary: str | None = None


class _TextOptions(Struct, forbid_unknown_fields=True):
    format: dict[str, Any] | None = None
    # Codex sends this hint for some model names. Engines have no equivalent.
    verbosity: str | None = None


class _PlainFormat(Struct):
    type: str


class _JsonSchemaFormat(Struct):
    name: str
    schema: dict[str, Any]
    description: str | None = None
    strict: bool | None = None


class _CacheOptions(Struct):
    prewarm: bool | None = None


class _ContextManagement(Struct):
    type: Literal["compaction"]


class _RequestBody(Struct):
    model: str
    input: str | list[dict[str, Any]] = ""
    instructions: str = ""
    stream: bool = False
    tools: list[dict[str, Any]] = []
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    max_output_tokens: PositiveInt64 | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_logprobs: Annotated[int, Meta(ge=0)] = 0
    include: list[str] = []
    reasoning: _ReasoningOptions | None = None
    text: _TextOptions | None = None
    metadata: dict[str, Any] | None = None
    user: str | None = None
    safety_identifier: str | None = None
    prompt_cache_options: _CacheOptions | None = None
    # The app's policy decides how a prompt is shrunk. Only "disabled" changes that.
    truncation: Literal["auto", "disabled"] = "auto"
    context_management: list[_ContextManagement] = []
    context_budget: dict[str, Any] = {}


_FORMAT_TYPES: dict[str, type[_PlainFormat | _JsonSchemaFormat]] = {
    "text": _PlainFormat,
    "json_object": _PlainFormat,
    "json_schema": _JsonSchemaFormat,
}
_KNOWN_FIELDS = _IGNORED_FIELDS | _ENGINE_FIELDS | set(_RequestBody.__struct_fields__)


def translate_responses_request(data: bytes) -> ChatRequest:
    fields = {
        name: value
        for name, value in decode_json(data, dict[str, Any]).items()
        if value is not None
    }
    body = _parse_body(fields)
    reasoning = body.reasoning or _ReasoningOptions()
    conversation, catalog = ConversationBuilder(), ToolCatalog()
    catalog.add_tools(body.tools, "tools")
    translator = InputTranslator(conversation, catalog)
    if body.instructions:
        conversation.add_content("system", Content("instructions", None, [body.instructions]))
    if isinstance(body.input, list):
        translator.add_items(body.input, reasoning.context != "current_turn")
    elif body.input:
        conversation.add_content("user", Content("input", 0, [body.input]))
    chat_fields = {
        "model": body.model,
        "stream": body.stream or None,
        "max_tokens": body.max_output_tokens,
        "temperature": body.temperature,
        "top_p": body.top_p,
        "user": body.safety_identifier or body.user,
        "reasoning_effort": translator.reasoning_effort or reasoning.effort,
        "response_format": _translate_text_format(body.text),
        "parallel_tool_calls": None if body.parallel_tool_calls else False,
        "context_budget": (
            {"shrink": False} | body.context_budget
            if body.truncation == "disabled"
            else body.context_budget or None
        ),
        **{name: value for name, value in fields.items() if name in _ENGINE_FIELDS},
        **catalog.build_chat_fields(body.tool_choice),
    }
    if body.top_logprobs or _LOGPROBS_INCLUDE in body.include:
        chat_fields |= {"logprobs": True, "top_logprobs": body.top_logprobs}
    return ChatRequest(conversation, chat_fields, {"renamed_tools": catalog.get_renamed_tools()})


def _parse_body(fields: dict[str, Any]) -> _RequestBody:
    for name, value in fields.items():
        if name in _REFUSED_FIELDS:
            if value:
                raise build_unsupported_error(name, _REFUSED_FIELDS[name])
        elif name not in _KNOWN_FIELDS:
            raise build_unsupported_error(name[:100], "Omit it.")
    body = convert_value(fields, _RequestBody, "")
    if body.prompt_cache_options and body.prompt_cache_options.prewarm:
        raise build_unsupported_error(
            "prompt_cache_options.prewarm", "Set 'max_output_tokens' to 1 instead."
        )
    if not (body.input or body.instructions):
        raise BadRequestError(
            "'input' must be a string or a list of items, and not empty.", "input"
        )
    return body


def _translate_text_format(options: _TextOptions | None) -> dict[str, Any] | None:
    if not (options and options.format):
        return None
    text_format = convert_tagged_value(options.format, _FORMAT_TYPES, "text.format")
    if isinstance(text_format, _PlainFormat):
        return None if text_format.type == "text" else {"type": text_format.type}
    schema = {
        name: value
        for name in text_format.__struct_fields__
        if (value := getattr(text_format, name)) is not None
    }
    return {"type": "json_schema", "json_schema": schema}
