"""Translates `tools`, `tool_choice`, and the blocks that change the tools of a conversation."""

from typing import Any

import msgspec

from serve_app.protocol.adapters.messages.schema import Tool, ToolChoice
from serve_app.protocol.errors import BadRequestError

_TOOL_SEARCH_PREFIX = "tool_search_tool_"
_CHAT_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


class ToolSet:
    """The tools that are offered to the model at the end of the conversation."""

    def __init__(self, tools: list[Tool]) -> None:
        self._functions: dict[str, dict[str, Any]] = {}
        self._hidden_names: set[str] = set()
        # Offering every deferred tool replaces the server's search among them.
        self._offers_deferred_tools = any(map(_is_tool_search, tools))
        for index, tool in enumerate(tools):
            path = f"tools[{index}]"
            if tool.name in self._functions:
                raise BadRequestError(f"{path} repeats the name {tool.name!r:.80}.", path)
            self.define_tool(tool, path)

    def define_tool(self, tool: Tool, path: str) -> None:
        if _is_tool_search(tool):
            return
        self._functions[tool.name] = _translate_tool(tool, path)
        if tool.defer_loading and not self._offers_deferred_tools:
            self.hide_tool(tool.name)

    def offer_tool(self, name: str) -> None:
        self._hidden_names.discard(name)

    def hide_tool(self, name: str) -> None:
        self._hidden_names.add(name)

    def build_chat_fields(self, choice: ToolChoice | None) -> dict[str, Any]:
        choice = choice or ToolChoice("auto")
        chat_choice: object = _CHAT_TOOL_CHOICES.get(choice.type)
        if choice.type == "tool":
            if choice.name is None or choice.name not in self._functions:
                raise BadRequestError(
                    f"tool_choice.name must be the name of a tool, got {choice.name!r:.80}.",
                    "tool_choice.name",
                )
            self.offer_tool(choice.name)
            chat_choice = {"type": "function", "function": {"name": choice.name}}
        tools = [
            {"type": "function", "function": function}
            for name, function in self._functions.items()
            if name not in self._hidden_names
        ]
        if not tools and choice.type == "any":
            raise BadRequestError("A tool_choice of type 'any' needs 'tools'.", "tool_choice")
        if not tools:
            return {}
        return {
            "tools": tools,
            "tool_choice": chat_choice,
            "parallel_tool_calls": False if choice.disable_parallel_tool_use else None,
        }


def _is_tool_search(tool: Tool) -> bool:
    return (tool.type or "").startswith(_TOOL_SEARCH_PREFIX)


def _translate_tool(tool: Tool, path: str) -> dict[str, Any]:
    if tool.type not in (None, "custom"):
        raise BadRequestError(
            f"{path} has the type {tool.type!r:.80}. The gateway runs no server tools, and its "
            "models know no built-in ones. Declare a tool with a name and an input_schema.",
            f"{path}.type",
        )
    if not tool.name or tool.input_schema is None:
        raise BadRequestError(f"{path} needs a 'name' and an 'input_schema'.", path)
    if tool.allowed_callers and "direct" not in tool.allowed_callers:
        raise BadRequestError(
            f"{path}.allowed_callers must include 'direct': the gateway executes no code.",
            f"{path}.allowed_callers",
        )
    description = tool.description or ""
    if tool.input_examples:
        examples = msgspec.json.encode(tool.input_examples).decode()
        description = f"{description}\n\nExample inputs: {examples}".lstrip()
    # Some templates concatenate the description, and so fail on null.
    function = {"name": tool.name, "description": description, "parameters": tool.input_schema}
    return function | {"strict": True} if tool.strict else function
