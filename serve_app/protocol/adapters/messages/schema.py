"""The request body of the Messages API, as far as the gateway can honour it.

Decoding fails on a block of any other type, with an error that names the type and its path.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from serve_app.protocol.request import PositiveInt64

Effort = Literal["low", "medium", "high", "xhigh", "max"]


class _Tagged(Struct, tag_field="type", kw_only=True):
    pass


class TextBlock(_Tagged, tag="text"):
    text: str


class Source(Struct):
    """The data of an image or a document."""

    type: Literal["base64", "text", "content", "url", "file"]
    media_type: str | None = None
    data: str | None = None
    url: str | None = None
    content: str | list[TextBlock | ImageBlock] | None = None


class Citations(Struct):
    enabled: bool | None = None


class ImageBlock(_Tagged, tag="image"):
    source: Source


class DocumentBlock(_Tagged, tag="document"):
    source: Source
    title: str | None = None
    context: str | None = None
    citations: Citations | None = None


class SearchResultBlock(_Tagged, tag="search_result"):
    source: str
    title: str
    content: list[TextBlock]
    citations: Citations | None = None


class ToolReferenceBlock(_Tagged, tag="tool_reference"):
    tool_name: str


ContentBlock = TextBlock | ImageBlock | DocumentBlock | SearchResultBlock


class ToolResultBlock(_Tagged, tag="tool_result"):
    tool_use_id: str
    content: str | list[ContentBlock | ToolReferenceBlock] | None = None
    is_error: bool | None = None
    status: Literal["completed", "failed"] | None = None


class ToolUseBlock(_Tagged, tag="tool_use"):
    id: str
    name: str
    input: dict[str, Any]


class ThinkingBlock(_Tagged, tag="thinking"):
    thinking: str
    signature: str | None = None


class RedactedThinkingBlock(_Tagged, tag="redacted_thinking"):
    pass


class Tool(Struct):
    type: str | None = None
    name: str = ""
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    input_examples: list[dict[str, Any]] | None = None
    strict: bool | None = None
    defer_loading: bool | None = None
    allowed_callers: list[str] | None = None


class ToolByName(_Tagged, tag="tool_reference"):
    name: str


class ToolByValue(_Tagged, tag="tool_definition"):
    definition: Tool


class ToolAdditionBlock(_Tagged, tag="tool_addition"):
    tool: ToolByName | ToolByValue


class ToolRemovalBlock(_Tagged, tag="tool_removal"):
    tool: ToolByName


Block = (
    ContentBlock
    | ToolResultBlock
    | ToolUseBlock
    | ThinkingBlock
    | RedactedThinkingBlock
    | ToolAdditionBlock
    | ToolRemovalBlock
)


class OutputFormat(Struct):
    type: Literal["json_schema"]
    schema: dict[str, Any]


class OutputConfig(Struct, forbid_unknown_fields=True):
    effort: Effort | None = None
    format: OutputFormat | None = None
    task_budget: None = None


class InputMessage(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[Block] = ""
    # These two belong to a system entry.
    clear_at: Literal["next_user_message", "never"] | None = None
    output_config: OutputConfig | None = None


class ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(Struct):
    type: Literal["enabled", "adaptive", "disabled", "between_tools"]
    budget_tokens: PositiveInt64 | None = None
    display: str | None = None


class Metadata(Struct):
    user_id: str | None = None


class MessagesBody(Struct):
    messages: Annotated[list[InputMessage], Meta(min_length=1)]
    system: str | list[TextBlock] | None = None
    max_tokens: PositiveInt64 | None = None
    stop_sequences: list[Annotated[str, Meta(min_length=1)]] | None = None
    tools: list[Tool] | None = None
    tool_choice: ToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    # The name that `output_config.format` has in SDKs that predate it.
    output_format: OutputFormat | None = None
    metadata: Metadata | None = None
    chat_template_kwargs: dict[str, Any] | None = None
