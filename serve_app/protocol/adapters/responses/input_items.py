"""Translates the Responses API's input items to a chat conversation."""

from typing import Any, Literal

from msgspec import Struct, field

from serve_app.common.preemption import check_preemption
from serve_app.protocol.adapters.conversation_builder import (
    AddedText,
    Content,
    ContentPart,
    ConversationBuilder,
)
from serve_app.protocol.adapters.responses.tools import (
    CUSTOM_INPUT_KEY,
    TOOL_SEARCH_NAME,
    ToolCatalog,
    ToolName,
    qualify_tool_name,
)
from serve_app.protocol.adapters.responses.validation import (
    STATELESS_ADVICE,
    build_unsupported_error,
    convert_tagged_value,
    encode_json_text,
)
from serve_app.protocol.errors import BadRequestError

_INLINE_DATA_ADVICE = "The gateway stores and fetches no files, so send a data: URL in '{}'."

_Parts = str | list[dict[str, Any]]


class _TextPart(Struct):
    text: str


class _RefusalPart(_TextPart):
    text: str = field(name="refusal")


class _AgentPayloadPart(_TextPart):
    """An argument of the sending agent's tool call. The gateway returned it unencrypted."""

    text: str = field(name="encrypted_content")


class _ImagePart(Struct):
    image_url: str | None = None


class _FilePart(Struct):
    filename: str | None = None
    file_data: str | None = None


type _Part = _TextPart | _ImagePart | _FilePart


class _Message(Struct):
    role: Literal["user", "assistant", "system", "developer"]
    content: _Parts


class _AgentMessage(Struct):
    """A message from another of Codex's agents."""

    content: _Parts


class _Reasoning(Struct):
    content: list[_TextPart] | None = None
    summary: list[_TextPart] | None = None


class _FunctionCall(Struct):
    call_id: str
    name: ToolName
    arguments: str
    namespace: str | None = None


class _CustomToolCall(Struct):
    call_id: str
    name: ToolName
    input: str
    namespace: str | None = None


class _ToolSearchCall(Struct):
    arguments: Any
    call_id: str | None = None


class _CallOutput(Struct):
    output: _Parts
    call_id: str | None = None


class _ToolSearchOutput(Struct):
    tools: list[dict[str, Any]]
    call_id: str | None = None


class _AdditionalTools(Struct):
    tools: list[dict[str, Any]]


class _EffortUpdate(Struct, forbid_unknown_fields=True):
    effort: str | None = None


class _ConfigurationUpdate(Struct, forbid_unknown_fields=True):
    type: str
    id: str | None = None
    reasoning: _EffortUpdate | None = None


_PART_TYPES: dict[str, type[_Part]] = {
    "input_text": _TextPart,
    "output_text": _TextPart,
    "text": _TextPart,
    "refusal": _RefusalPart,
    "input_image": _ImagePart,
    "input_file": _FilePart,
}
_AGENT_PART_TYPES = _PART_TYPES | {"encrypted_content": _AgentPayloadPart}
_ITEM_TYPES: dict[str, type[Struct]] = {
    "message": _Message,
    "agent_message": _AgentMessage,
    "reasoning": _Reasoning,
    "function_call": _FunctionCall,
    "function_call_output": _CallOutput,
    "custom_tool_call": _CustomToolCall,
    "custom_tool_call_output": _CallOutput,
    "tool_search_call": _ToolSearchCall,
    "tool_search_output": _ToolSearchOutput,
    "additional_tools": _AdditionalTools,
    "configuration_update": _ConfigurationUpdate,
}


class InputTranslator:
    """Adds items to `conversation`, and the tools that they declare to `catalog`."""

    def __init__(self, conversation: ConversationBuilder, catalog: ToolCatalog) -> None:
        # The value from the last `configuration_update` item that has one.
        self.reasoning_effort: str | None = None
        self._conversation, self._catalog = conversation, catalog

    def add_items(self, items: list[dict[str, Any]], keeps_earlier_reasoning: bool) -> None:
        """Unless `keeps_earlier_reasoning`, omit the reasoning before the last user message."""
        reasoning_start = 0
        if not keeps_earlier_reasoning:
            user_indexes = (i for i, item in enumerate(items) if item.get("role") == "user")
            reasoning_start = max(user_indexes, default=0)
        for index, fields in enumerate(items):
            check_preemption()
            path = f"input[{index}]"
            if _is_item_reference(fields):
                raise BadRequestError(
                    f"'{path}' is an item_reference, which is not supported. {STATELESS_ADVICE} "
                    "Most clients do so when 'store' is false.",
                    path,
                )
            item = convert_tagged_value(fields, _ITEM_TYPES, path, default_tag="message")
            if index >= reasoning_start or not isinstance(item, _Reasoning):
                self._add_item(item, path, index)

    def _add_item(self, item: Struct, path: str, index: int) -> None:
        conversation = self._conversation
        match item:
            case _Message():
                role = "system" if item.role == "developer" else item.role
                parts = _translate_parts(item.content, f"{path}.content")
                conversation.add_content(role, Content(path, index, parts))
            case _FunctionCall():
                name = qualify_tool_name(item.name, item.namespace)
                conversation.add_tool_call(item.call_id, name, item.arguments, path, index)
            case _CallOutput():
                parts = _translate_parts(item.output, f"{path}.output")
                conversation.add_tool_result(item.call_id or "", Content(path, index, parts))
            # Only the provider that issued an `encrypted_content` can read it.
            case _Reasoning() if texts := item.content or item.summary:
                conversation.add_reasoning("\n\n".join(part.text for part in texts), path, index)
            case _CustomToolCall():
                name = qualify_tool_name(item.name, item.namespace)
                arguments = encode_json_text({CUSTOM_INPUT_KEY: item.input})
                conversation.add_tool_call(item.call_id, name, arguments, path, index)
            case _ToolSearchCall():
                call_id, arguments = item.call_id or "", encode_json_text(item.arguments)
                conversation.add_tool_call(call_id, TOOL_SEARCH_NAME, arguments, path, index)
            case _ToolSearchOutput():
                # This changes the prompt's prefix once, but some of vLLM's tool parsers discard a
                # call to a function that is not in `tools`.
                names = self._catalog.add_tools(item.tools, f"{path}.tools")
                parts = [AddedText(f"Tools found: {', '.join(names) or 'none'}.")]
                conversation.add_tool_result(item.call_id or "", Content(path, index, parts))
            case _AdditionalTools():
                self._catalog.add_tools(item.tools, f"{path}.tools")
            case _AgentMessage():
                parts = _translate_parts(item.content, f"{path}.content", _AGENT_PART_TYPES)
                conversation.add_content("user", Content(path, index, parts))
            case _ConfigurationUpdate() if item.reasoning:
                self.reasoning_effort = item.reasoning.effort or self.reasoning_effort


def _is_item_reference(item: dict[str, Any]) -> bool:
    if item.get("type") is None:
        return "id" in item and "role" not in item
    return bool(item["type"] == "item_reference")


def _translate_parts(
    parts: _Parts, path: str, types: dict[str, type[_Part]] = _PART_TYPES
) -> list[ContentPart]:
    if isinstance(parts, str):
        return [parts]
    return [_translate_part(part, f"{path}[{index}]", types) for index, part in enumerate(parts)]


def _translate_part(
    fields: dict[str, Any], path: str, types: dict[str, type[_Part]]
) -> ContentPart:
    match part := convert_tagged_value(fields, types, path):
        case _TextPart():
            return part.text
        case _ImagePart():
            url = _require_inline_data(fields, "image_url", path)
            return {"type": "image_url", "image_url": {"url": url}}
        case _FilePart():
            file = {"file_data": _require_inline_data(fields, "file_data", path)}
            if part.filename:
                file["filename"] = part.filename
            return {"type": "file", "file": file}


def _require_inline_data(part: dict[str, Any], data_key: str, path: str) -> str:
    for key in ("file_id", "file_url"):
        if part.get(key):
            raise build_unsupported_error(f"{path}.{key}", _INLINE_DATA_ADVICE.format(data_key))
    if not part.get(data_key):
        raise BadRequestError(f"'{path}' has no '{data_key}'.", f"{path}.{data_key}")
    return str(part[data_key])
