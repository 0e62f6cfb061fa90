"""Converts messages, tools and options into chat template input, as each engine backend does."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from serve_app.config.pools import BackendName
from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.prompt import (
    TEXT_KEYS,
    Message,
    RenderOptions,
    ToolDefinition,
    check_nesting_depth,
    get_part_text,
    iter_message_texts,
    remove_billing_header,
)
from serve_app.protocol.request import MAX_DEPTH

# vLLM passes any other key of a content part through to the template.
_KNOWN_PART_KEYS = frozenset({
    "type", "text", "refusal", "thinking", "closed", "name", "uuid", "data", "file",
    "prompt_cache_breakpoint", "image_url", "image_pil", "image_embeds", "input_audio",
    "audio_url", "audio_embeds", "video_url", "video_embeds",
})  # fmt: skip


class TemplateInputFormat(NamedTuple):
    """How one engine backend converts a request into the chat template's input."""

    # Takes the messages, then whether the template expects parts and supports the developer role.
    build_conversation: Callable[[list[Message], bool, bool], list[Message]]
    build_variables: Callable[[RenderOptions], dict[str, Any]]
    # Whether a tool without `description` or `parameters` omits the key, instead of passing None.
    omits_null_tool_fields: bool


def build_tool_definitions(
    tools: list[ToolDefinition] | None, omit_null_fields: bool
) -> list[dict[str, Any]] | None:
    if not tools:
        return None
    definitions = []
    for tool in tools:
        declaration = tool.function
        defer_loading = (
            tool.defer_loading if declaration.defer_loading is None else declaration.defer_loading
        )
        function = {
            "name": declaration.name,
            "description": declaration.description,
            "parameters": declaration.parameters,
            **_drop_none_values(strict=declaration.strict, defer_loading=defer_loading),
        }
        if omit_null_fields:
            function = _drop_none_values(**function)
        extra_fields = _drop_none_values(defer_loading=tool.defer_loading)
        definitions.append({"type": "function", "function": function, **extra_fields})
    return definitions


def _drop_none_values(**values: object) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _reorder_keys(fields: dict[str, Any], *leading_keys: str) -> dict[str, Any]:
    """Order keys as vLLM's validation does, which matters when a template renders them as JSON."""
    return {key: fields[key] for key in leading_keys if key in fields} | fields


def _build_vllm_conversation(
    messages: list[Message], expects_parts: bool, supports_developer_role: bool
) -> list[Message]:
    turns = [_convert_vllm_message(message, expects_parts) for message in messages]
    if not supports_developer_role and any(turn["role"] == "developer" for turn in turns):
        return _merge_system_messages(turns)
    return turns


def _build_vllm_variables(options: RenderOptions) -> dict[str, Any]:
    if options.continue_final_message and options.add_generation_prompt:
        raise ValueError("continue_final_message needs add_generation_prompt set to false")
    variables = options.chat_template_kwargs or {}
    if effort := options.reasoning_effort:
        variables = {"enable_thinking": effort != "none"} | variables | {"reasoning_effort": effort}
    return {name: value for name, value in variables.items() if value not in (None, "auto")} | {
        "add_generation_prompt": options.add_generation_prompt,
        "continue_final_message": options.continue_final_message,
        "documents": options.documents,
    }


def _convert_vllm_message(message: Message, expects_parts: bool) -> Message:
    role = message["role"]
    parts = list(_iter_content_parts(message))
    turn: Message = {"role": role}
    if expects_parts and (role != "tool" or any(part["type"] == "image" for part in parts)):
        turn["content"] = parts
    else:
        texts = [part["text"] for part in parts if "text" in part]
        turn["content"] = "\n".join(texts if expects_parts else filter(None, texts))
    if role == "assistant":
        if calls := message.get("tool_calls"):
            turn["tool_calls"] = [
                _parse_call_arguments(_reorder_tool_call_keys(call)) for call in calls
            ]
        reasoning = message.get("reasoning")
        reasoning = message.get("reasoning_content") if reasoning is None else reasoning
        turn |= _drop_none_values(reasoning=reasoning, reasoning_content=reasoning)
    elif role == "tool":
        turn |= _drop_none_values(tool_call_id=message.get("tool_call_id"))
    turn |= {key: message[key] for key in ("name", "task") if isinstance(message.get(key), str)}
    if role == "developer" and isinstance(tools := message.get("tools"), list):
        turn["tools"] = [_reorder_tool_keys(tool) for tool in tools]
    return turn


def _iter_content_parts(message: Message) -> Iterator[dict[str, Any]]:
    content = message.get("content")
    if message["role"] == "assistant" and not content and message.get("refusal"):
        content = message["refusal"]
    for raw_part in [content] if isinstance(content, str) else content or []:
        part = {"type": "text", "text": raw_part} if isinstance(raw_part, str) else raw_part
        extra_fields = {key: value for key, value in part.items() if key not in _KNOWN_PART_KEYS}
        if (text := get_part_text(part)) is None:
            yield {"type": "image", **extra_fields}
            continue
        if text and (message["role"], part["type"]) == ("system", "text"):
            text = remove_billing_header(text)
            if not text:
                continue
        yield {"type": "text", "text": text, **extra_fields}


def _reorder_tool_call_keys(call: dict[str, Any]) -> dict[str, Any]:
    function = _reorder_keys(call["function"], "arguments", "name")
    return _reorder_keys(call | {"function": function}, "id", "function", "type")


def _reorder_tool_keys(tool: object) -> object:
    if not isinstance(tool, dict) or not isinstance(tool.get("function"), dict):
        return tool
    function = _reorder_keys(tool["function"], "name", "description", "parameters", "strict")
    return _reorder_keys(tool | {"function": function}, "function", "type")


def _parse_call_arguments(call: dict[str, Any]) -> dict[str, Any]:
    arguments = call["function"].get("arguments")
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
            check_nesting_depth(arguments)
        except ValueError:
            arguments = None
        except RecursionError, BadRequestError:
            raise BadRequestError(
                f"A tool call's arguments are nested more than {MAX_DEPTH} levels deep. "
                "Flatten them.",
                "messages",
            ) from None
    arguments = arguments if isinstance(arguments, dict) else {}
    return call | {"function": call["function"] | {"arguments": arguments}}


def _merge_system_messages(turns: list[Message]) -> list[Message]:
    other_turns = [turn for turn in turns if turn["role"] not in ("system", "developer")]
    if len(other_turns) == len(turns) - 1 and turns[0]["role"] == "developer":
        first_turn = {key: value for key, value in turns[0].items() if key != "tools"}
        return [first_turn | {"role": "system"}, *other_turns]
    texts = (
        "\n".join(iter_message_texts(turn))
        for turn in turns
        if turn["role"] in ("system", "developer")
    )
    return [{"role": "system", "content": "\n\n".join(filter(None, texts))}, *other_turns]


def _convert_transformers_message(message: Message) -> Message:
    calls = [_parse_call_arguments(call) for call in message.get("tool_calls") or []]
    content = [] if calls else message.get("content") or []
    if isinstance(content, list):
        content = " ".join(
            part["text"]
            for part in content
            if isinstance(part, dict) and TEXT_KEYS.get(part["type"]) == "text"
        )
    turn = {"role": message["role"], "content": content}
    return turn | _drop_none_values(
        tool_calls=calls or None, tool_call_id=message.get("tool_call_id")
    )


def _build_transformers_conversation(
    messages: list[Message], *_template_features: bool
) -> list[Message]:
    return [_convert_transformers_message(message) for message in messages]


def _build_transformers_variables(options: RenderOptions) -> dict[str, Any]:
    return (options.chat_template_kwargs or {}) | {"add_generation_prompt": True}


TEMPLATE_INPUT_FORMATS: Mapping[BackendName, TemplateInputFormat] = {
    "vllm": TemplateInputFormat(
        _build_vllm_conversation, _build_vllm_variables, omits_null_tool_fields=False
    ),
    "transformers": TemplateInputFormat(
        _build_transformers_conversation, _build_transformers_variables, omits_null_tool_fields=True
    ),
}
