"""The shrinkable texts of a prompt, and character spans within them."""

from collections.abc import Collection
from typing import Any, NamedTuple

from serve_app.protocol.prompt import TEXT_KEYS, Message, is_image, iter_message_texts


class MessageText(NamedTuple):
    """A message's content, or one text part of it."""

    message_index: int
    offset: int  # in the concatenation of the message's text parts
    text: str

    def make_span(self, start: int = 0, end: int | None = None) -> MessageSpan:
        end = len(self.text) if end is None else end
        return MessageSpan(self.message_index, self.offset + start, self.offset + end)


class MessageSpan(NamedTuple):
    message_index: int
    start: int
    end: int


def is_system_message(message: Message) -> bool:
    return message["role"] in ("system", "developer")


def join_message_text(message: Message) -> str:
    content = message.get("content")
    return content if isinstance(content, str) else "".join(iter_message_texts(message))


def format_tool_calls(message: Message) -> str:
    functions = (call["function"] for call in message.get("tool_calls") or ())
    return "".join(f" {function['name']} {function.get('arguments')}" for function in functions)


def count_images(message: Message) -> int:
    content = message.get("content")
    return sum(map(is_image, content)) if isinstance(content, list) else 0


def replace_part_text(part: str | dict[str, Any], text: str) -> str | dict[str, Any]:
    """Return a copy of the content part with its text replaced by `text`."""
    return text if isinstance(part, str) else part | {TEXT_KEYS[part["type"]]: text}


def list_shrinkable_texts(
    messages: list[Message], system_indices: Collection[int] = ()
) -> list[MessageText]:
    """Return the texts of all non-system messages, and of those in `system_indices`."""
    texts = []
    for message_index, message in enumerate(messages):
        if is_system_message(message) and message_index not in system_indices:
            continue
        offset = 0
        for text in filter(None, iter_message_texts(message)):
            texts.append(MessageText(message_index, offset, text))
            offset += len(text)
    return texts
