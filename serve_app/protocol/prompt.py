"""Parses and validates the part of a request that is tokenized."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.request import MAX_DEPTH, MAX_DEPTH_MESSAGE, PromptKind, decode_json

Message = dict[str, Any]

MAX_MESSAGES = 20_000
MAX_PROMPTS = 2048
ROLES = ("system", "developer", "user", "assistant", "tool", "function")
# A text part's type, and the key that holds its text.
TEXT_KEYS = {
    "text": "text",
    "input_text": "text",
    "output_text": "text",
    "refusal": "refusal",
    "thinking": "thinking",
}
IMAGE_TYPES = ("image_url", "input_image")
_BILLING_HEADER_PREFIX = "x-anthropic-billing-header"
# transformers reads these as its own arguments, not as template variables.
_RESERVED_TEMPLATE_ARGUMENTS = frozenset({
    "chat_template", "tokenize", "tokenizer_kwargs", "truncation", "max_length", "padding",
    "return_tensors", "return_dict", "return_assistant_tokens_mask", "sanitize_control_tokens",
    "conversation", "conversations", "messages", "tools", "documents", "self",
})  # fmt: skip


class FunctionDefinition(Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None
    defer_loading: bool | None = None


class ToolDefinition(Struct):
    function: FunctionDefinition
    type: Literal["function"] = "function"
    defer_loading: bool | None = None


class RenderOptions(Struct, frozen=True):
    """The fields other than `messages` that affect the rendered prompt."""

    tools: list[ToolDefinition] | None = None
    documents: list[dict[str, str]] | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    reasoning_effort: str | None = None
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    add_special_tokens: bool | None = None


@dataclass(frozen=True, slots=True)
class Prompt:
    """A prompt as a list of messages, whichever format it arrived in."""

    messages: list[Message]
    render_options: RenderOptions = field(default_factory=RenderOptions)
    token_ids: list[list[int]] = field(default_factory=list)
    # Whether the model continues the text as it is, with no chat template.
    is_raw_text: bool = False

    @property
    def sequence_count(self) -> int:
        return len(self.messages) + len(self.token_ids) if self.is_raw_text else 1

    @property
    def is_shrinkable(self) -> bool:
        return self.sequence_count == 1 and not self.token_ids

    @property
    def image_count(self) -> int:
        return sum(map(is_image, self._iter_parts()))

    @property
    def has_files(self) -> bool:
        """Whether file parts must be replaced with their text before the prompt is counted."""
        return any(map(is_file, self._iter_parts()))

    def _iter_parts(self) -> Iterator[object]:
        for message in self.messages:
            if isinstance(content := message.get("content"), list):
                yield from content

    def with_messages(self, messages: list[Message]) -> Self:
        return replace(self, messages=messages)

    def to_json(self) -> bytes:
        """Encode the value of the request's `messages` or `prompt` field."""
        if not self.is_raw_text:
            return msgspec.json.encode(self.messages)
        texts = [message["content"] for message in self.messages]
        return msgspec.json.encode(texts[0] if len(texts) == 1 else texts)


def is_image(part: object) -> bool:
    return isinstance(part, dict) and part["type"] in IMAGE_TYPES


def is_file(part: object) -> bool:
    return isinstance(part, dict) and part["type"] == "file"


def get_part_text(part: str | dict[str, Any]) -> str | None:
    """Return a content part's text, or None for an image."""
    if isinstance(part, str):
        return part
    return None if is_image(part) else part[TEXT_KEYS[part["type"]]]


def remove_billing_header(system_text: str) -> str:
    """Drop the line as vLLM does: it differs between conversations, which would share no prefix."""
    has_header = system_text.startswith(_BILLING_HEADER_PREFIX)
    return system_text.partition("\n")[2] if has_header else system_text


def iter_message_texts(message: Message) -> Iterator[str]:
    content = message.get("content") or []
    for part in [content] if isinstance(content, str) else content:
        if (text := get_part_text(part)) is not None:
            yield text


def parse_prompt(kind: PromptKind, body: bytes, image_hosts: Collection[str] = ()) -> Prompt:
    fields = decode_json(body, dict[str, Any])
    check_nesting_depth(fields)
    try:
        render_options = msgspec.convert(fields, RenderOptions)
    except msgspec.ValidationError as error:
        raise BadRequestError(f"The body is not a valid request: {error!s:.300}.") from None
    if kind == "completion":
        return _parse_completion_prompt(fields.get("prompt"), render_options)
    _validate_chat_prompt(fields.get("messages"), render_options, image_hosts)
    return Prompt(fields["messages"], render_options)


def _validate_chat_prompt(
    messages: object, options: RenderOptions, image_hosts: Collection[str]
) -> None:
    if reserved := _RESERVED_TEMPLATE_ARGUMENTS.intersection(options.chat_template_kwargs or ()):
        raise BadRequestError(
            f"chat_template_kwargs.{min(reserved)} would bypass the gateway's token count. "
            "Omit it.",
            "chat_template_kwargs",
        )
    if not isinstance(messages, list) or not messages:
        raise BadRequestError("'messages' must be a list of at least one message.", "messages")
    if len(messages) > MAX_MESSAGES:
        raise BadRequestError(f"Send at most {MAX_MESSAGES} messages in a request.", "messages")
    for index, message in enumerate(messages):
        if error := _find_message_error(message, image_hosts):
            raise BadRequestError(f"messages[{index}] {error}.", f"messages[{index}]")


def _parse_completion_prompt(prompt: Any, options: RenderOptions) -> Prompt:
    """Each text is one user message, and each tokenized prompt is an entry of `token_ids`."""
    items: list[Any] = (
        prompt if isinstance(prompt, list) and not _is_token_ids(prompt) else [prompt]
    )
    if len(items) > MAX_PROMPTS:
        raise BadRequestError(f"Send at most {MAX_PROMPTS} prompts in a request.", "prompt")
    if items and all(isinstance(item, str) and item for item in items):
        return Prompt(
            [{"role": "user", "content": text} for text in items], options, is_raw_text=True
        )
    if items and all(map(_is_token_ids, items)):
        return Prompt([], options, items, is_raw_text=True)
    raise BadRequestError(
        "'prompt' must be a string, a list of token ids, or a list of either, and not empty.",
        "prompt",
    )


def check_nesting_depth(value: object) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for item in level
            if isinstance(item, (dict, list))
            for child in (item.values() if isinstance(item, dict) else item)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return
    raise BadRequestError(MAX_DEPTH_MESSAGE)


def _is_token_ids(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(i) is int and i >= 0 for i in value)


def _find_message_error(message: object, image_hosts: Collection[str]) -> str | None:
    if not isinstance(message, dict):
        return "must be an object with 'role' and 'content'"
    if message.get("role") not in ROLES:
        return f"needs a 'role', one of {', '.join(ROLES)}"
    for key in ("name", "tool_call_id", "reasoning", "reasoning_content", "refusal"):
        if not isinstance(message.get(key), (str, type(None))):
            return f"has a '{key}' that is not a string"
    tool_calls = message.get("tool_calls")
    if tool_calls is not None and not (
        isinstance(tool_calls, list) and all(map(_is_tool_call, tool_calls))
    ):
        return "has 'tool_calls' that are not a list of function calls, each with a name"
    content = message.get("content")
    if isinstance(content, list):
        return next(filter(None, (_find_part_error(part, image_hosts) for part in content)), None)
    if isinstance(content, str) or (content is None and message["role"] != "user"):
        return None
    return "needs a 'content' that is a string or a list of parts"


def _is_tool_call(call: object) -> bool:
    return (
        isinstance(call, dict)
        and isinstance(function := call.get("function"), dict)
        and isinstance(function.get("name"), str)
    )


def _find_part_error(part: object, image_hosts: Collection[str]) -> str | None:
    if isinstance(part, str):
        return None
    if not isinstance(part, dict) or not isinstance(part_type := part.get("type"), str):
        return "has a content part with no 'type'"
    # With a uuid vLLM ignores the type, and looks up media in a cache shared by all apps.
    if part.get("uuid") is not None:
        return "has a content part with a 'uuid', which the gateway does not support"
    if part_type in TEXT_KEYS:
        is_text = isinstance(part.get(TEXT_KEYS[part_type]), str)
        return None if is_text else f"has a {part_type} part with no '{TEXT_KEYS[part_type]}'"
    if part_type == "file":
        # `parse_file` validates it when it is extracted.
        return None
    if part_type not in IMAGE_TYPES:
        return f"has a part of type {part_type!r:.40}; only text, images and files can be counted"
    url = part.get("image_url")
    url = url.get("url") if isinstance(url, dict) else url
    if isinstance(url, str) and (url.startswith("data:") or _is_allowed_host(url, image_hosts)):
        return None
    return "has an image that is not a data: URL or on an allowed host; send it as a data: URL"


def _is_allowed_host(url: str, hosts: Collection[str]) -> bool:
    # The whole authority must match: URL parsers disagree about userinfo and backslashes.
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and parts.netloc.lower() in map(str.lower, hosts)
