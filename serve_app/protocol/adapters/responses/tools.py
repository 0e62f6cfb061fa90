"""Translates the Responses API's tools to chat functions."""

from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from serve_app.common.preemption import check_preemption
from serve_app.protocol.adapters.responses.validation import (
    convert_tagged_value,
    convert_value,
    encode_json_text,
)
from serve_app.protocol.errors import BadRequestError

# A custom tool takes free text. Its function has this one parameter.
CUSTOM_INPUT_KEY = "input"
TOOL_SEARCH_NAME = "tool_search"
# A function can be many times larger than its declaration.
_MAX_DECLARATION_COUNT = 10_000
_CUSTOM_PARAMETERS = {
    "type": "object",
    "properties": {CUSTOM_INPUT_KEY: {"type": "string", "description": "The tool's raw input."}},
    "required": [CUSTOM_INPUT_KEY],
}
# Some chat templates fail on a null `parameters`.
_EMPTY_PARAMETERS: dict[str, Any] = {"type": "object", "properties": {}}

ToolName = Annotated[str, Meta(min_length=1, max_length=256)]
CallType = Literal["function_call", "custom_tool_call", "tool_search_call"]


class ToolIdentity(NamedTuple):
    """The client's tool that a chat function represents."""

    call_type: CallType
    name: str
    namespace: str | None = None


class _FunctionTool(Struct):
    name: ToolName
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None
    output_schema: dict[str, Any] | None = None


class _CustomFormat(Struct):
    syntax: str = ""
    definition: str = ""


class _CustomTool(Struct):
    name: ToolName
    description: str | None = None
    format: _CustomFormat | None = None


class _Namespace(Struct):
    name: ToolName
    tools: list[dict[str, Any]]
    description: str | None = None


class _ToolSearch(Struct):
    execution: Literal["server", "client"] = "server"
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _WebSearch(Struct):
    """Codex declares it by default, so it is accepted. The model is not offered it."""


class _NamedChoice(Struct):
    name: ToolName
    namespace: str | None = None


class _AllowedTools(Struct):
    tools: list[dict[str, Any]]
    mode: Literal["auto", "required"] = "auto"


_MEMBER_TYPES: dict[str, type[_FunctionTool | _CustomTool]] = {
    "function": _FunctionTool,
    "custom": _CustomTool,
}
_TOOL_TYPES: dict[str, type[Struct]] = {
    **_MEMBER_TYPES,
    "namespace": _Namespace,
    "tool_search": _ToolSearch,
    "web_search": _WebSearch,
    "web_search_preview": _WebSearch,
}
_NAMED_CHOICE_TYPES = {"function": _NamedChoice, "custom": _NamedChoice}
_CHOICE_TYPES: dict[str, type[_NamedChoice | _AllowedTools]] = {
    **_NAMED_CHOICE_TYPES,
    "allowed_tools": _AllowedTools,
}


def qualify_tool_name(name: str, namespace: str | None) -> str:
    return f"{namespace}__{name}" if namespace else name


class ToolCatalog:
    """The functions of one request, in the order of their first declaration."""

    def __init__(self) -> None:
        self._identities: dict[str, ToolIdentity] = {}
        self._functions: dict[str, dict[str, Any]] = {}
        self._declaration_count = 0

    def add_tools(self, tools: list[dict[str, Any]], path: str) -> list[str]:
        """Return the names of the functions that `tools` declares."""
        names = []
        for index, fields in enumerate(tools):
            tool_path = f"{path}[{index}]"
            match tool := convert_tagged_value(fields, _TOOL_TYPES, tool_path):
                case _FunctionTool() | _CustomTool():
                    names.append(self._add_member(tool, tool_path))
                case _Namespace():
                    names += self._add_namespace(tool, tool_path)
                # A server-side search has nothing to find: deferred tools are offered too.
                case _ToolSearch(execution="client"):
                    identity = ToolIdentity("tool_search_call", TOOL_SEARCH_NAME)
                    names.append(
                        self._add_function(identity, tool_path, [tool.description], tool.parameters)
                    )
        return names

    def get_renamed_tools(self) -> dict[str, ToolIdentity]:
        """Return the functions whose calls are not plain `function_call` items of that name."""
        return {
            name: identity
            for name, identity in self._identities.items()
            if identity != ("function_call", name, None)
        }

    def build_chat_fields(self, tool_choice: str | dict[str, Any]) -> dict[str, Any]:
        """Return chat's `tools` and `tool_choice`."""
        functions = list(self._functions.values())
        if isinstance(tool_choice, dict):
            choice = convert_tagged_value(tool_choice, _CHOICE_TYPES, "tool_choice")
            if isinstance(choice, _NamedChoice):
                name = self._resolve_name(choice, "tool_choice")
                tool_choice = {"type": "function", "function": {"name": name}}
            else:
                functions, tool_choice = self._select_functions(choice), choice.mode
        if functions:
            tools = [{"type": "function", "function": function} for function in functions]
            return {"tools": tools, "tool_choice": tool_choice}
        if tool_choice == "required":
            raise BadRequestError(
                "'tool_choice' requires a call, but there is no function or custom tool to call.",
                "tool_choice",
            )
        return {}

    def _add_namespace(self, namespace: _Namespace, path: str) -> list[str]:
        names = []
        for index, fields in enumerate(namespace.tools):
            member_path = f"{path}.tools[{index}]"
            member = convert_tagged_value(fields, _MEMBER_TYPES, member_path)
            # Chat has no namespaces. Only the first member has the description, to save tokens.
            preamble = None
            if index == 0 and namespace.description:
                preamble = (
                    f"{qualify_tool_name('*', namespace.name)} tools: {namespace.description}"
                )
            names.append(self._add_member(member, member_path, namespace.name, preamble))
        return names

    def _add_member(
        self,
        tool: _FunctionTool | _CustomTool,
        path: str,
        namespace: str | None = None,
        preamble: str | None = None,
    ) -> str:
        paragraphs = [preamble, tool.description]
        if isinstance(tool, _FunctionTool):
            if tool.output_schema:
                paragraphs.append(f"Output schema: {encode_json_text(tool.output_schema)}")
            identity = ToolIdentity("function_call", tool.name, namespace)
            return self._add_function(identity, path, paragraphs, tool.parameters, tool.strict)
        if tool.format and tool.format.definition:
            paragraphs.append(
                f"`{CUSTOM_INPUT_KEY}` must match this {tool.format.syntax} grammar:\n"
                + tool.format.definition
            )
        identity = ToolIdentity("custom_tool_call", tool.name, namespace)
        return self._add_function(identity, path, paragraphs, _CUSTOM_PARAMETERS)

    def _add_function(
        self,
        identity: ToolIdentity,
        path: str,
        paragraphs: list[str | None],
        parameters: dict[str, Any] | None,
        is_strict: bool | None = None,
    ) -> str:
        check_preemption()
        self._declaration_count += 1
        if self._declaration_count > _MAX_DECLARATION_COUNT:
            raise BadRequestError(
                f"'{path}' is one tool too many. Declare at most {_MAX_DECLARATION_COUNT}.", path
            )
        name = qualify_tool_name(identity.name, identity.namespace)
        if self._identities.setdefault(name, identity) != identity:
            raise BadRequestError(
                f"'{path}' and an earlier tool both have the name {name!r}. Rename one.", path
            )
        function = {
            "name": name,
            "description": "\n\n".join(filter(None, paragraphs)),
            "parameters": parameters or _EMPTY_PARAMETERS,
        }
        self._functions[name] = function | {"strict": True} if is_strict else function
        return name

    def _select_functions(self, choice: _AllowedTools) -> list[dict[str, Any]]:
        """Chat cannot restrict a declared tool, so the others are left out of the prompt."""
        names, namespaces = set(), set()
        for index, fields in enumerate(choice.tools):
            path = f"tool_choice.tools[{index}]"
            if fields.get("type") == "namespace":
                namespaces.add(convert_value(fields, _NamedChoice, path).name)
            else:
                named_choice = convert_tagged_value(fields, _NAMED_CHOICE_TYPES, path)
                names.add(self._resolve_name(named_choice, path))
        return [
            function
            for name, function in self._functions.items()
            if name in names or self._identities[name].namespace in namespaces
        ]

    def _resolve_name(self, choice: _NamedChoice, path: str) -> str:
        # `openai-agents` names a namespace's member as "namespace.name".
        for candidate in (choice.name, choice.name.replace(".", "__", 1)):
            if (name := qualify_tool_name(candidate, choice.namespace)) in self._functions:
                return name
        raise BadRequestError(f"'{path}' names {choice.name!r}, which is not in 'tools'.", path)
