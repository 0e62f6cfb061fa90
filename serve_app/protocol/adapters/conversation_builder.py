"""Builds chat messages, and their source map, from another protocol's items."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec

from serve_app.common.preemption import check_preemption
from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.prompt import Message
from serve_app.protocol.source_map import FileSource, MessageSource, SourceMap, TextSource

_MOVED_IMAGE_TEXT = "[The image is in the next user message.]"
# Bounds the source map, which the Ingress decodes on its event loop.
_MAX_SOURCE_COUNT = 50_000


class AddedText(NamedTuple):
    """Text for the prompt that is not in the client's object."""

    text: str


class OmittedText(NamedTuple):
    """Text of the client's object that is left out of the prompt."""

    char_count: int


class Content(NamedTuple):
    """The parts of one of the client's objects. A report's offsets index its concatenated text."""

    path: str
    # The index of the object, or of its ancestor, in the client's list. None outside the list.
    item_index: int | None
    parts: Sequence[ContentPart]


# A string is the client's text, and a dict is chat's `image_url` or `file` part.
type ContentPart = str | dict[str, Any] | AddedText | OmittedText | Content


@dataclass(slots=True)
class _Turn:
    role: str
    contents: list[Content]
    # Chat message fields other than `role` and `content`.
    fields: dict[str, Any] = field(default_factory=dict)
    reasoning_texts: list[str] = field(default_factory=list)
    # An ordered set of `MessageSource.textless_items`.
    textless_items: dict[tuple[str, int], None] = field(default_factory=dict)


class ConversationBuilder:
    """Consecutive items of one role make one message, since many templates require alternation.

    No item changes a message that an assistant turn follows, so a conversation's prefix is stable.
    """

    def __init__(self) -> None:
        self._turns: list[_Turn] = []
        # The last assistant turn's calls that have no result, and the index for the next result.
        self._open_call_ids: set[str] = set()
        self._result_index = 0

    def add_content(self, role: str, content: Content) -> None:
        """`role` is "system", "user" or "assistant"."""
        self._get_turn(role, content).contents.append(content)

    def add_reasoning(self, text: str, path: str, item_index: int) -> None:
        self._add_textless_item(path, item_index).reasoning_texts.append(text)

    def add_tool_call(
        self, call_id: str, name: str, arguments: str, path: str, item_index: int
    ) -> None:
        call = {"id": call_id, "type": "function"}
        self._add_textless_item(path, item_index).fields.setdefault("tool_calls", []).append(
            call | {"function": {"name": name, "arguments": arguments}}
        )
        self._open_call_ids.add(call_id)
        self._result_index = len(self._turns)

    def add_tool_result(self, call_id: str, content: Content) -> None:
        """The result moves ahead of any text after its call, because templates expect it there."""
        turn = _Turn("tool", [content], {"tool_call_id": call_id})
        if call_id in self._open_call_ids:
            self._open_call_ids.remove(call_id)
            self._turns.insert(self._result_index, turn)
            self._result_index += 1
        else:
            self._turns.append(turn)

    def build_messages(
        self, supports_inline_system: Callable[[], bool]
    ) -> tuple[list[Message], SourceMap]:
        """Unless `supports_inline_system`, a system message after the first becomes user text."""
        turns = self._turns
        if any(turn.role == "system" for turn in turns[1:]) and not supports_inline_system():
            turns = _convert_inline_system_turns(turns)
        messages: list[Message] = []
        source_map: SourceMap = []
        file_count = source_count = 0
        for turn in _move_tool_result_images(turns):
            writer = _MessageWriter(file_count)
            for content in turn.contents:
                writer.write_content(content)
            file_count += len(writer.files)
            source_count += len(writer.texts) + len(writer.files) + len(turn.textless_items)
            if source_count > _MAX_SOURCE_COUNT:
                raise BadRequestError(
                    f"Send at most {_MAX_SOURCE_COUNT} messages, documents, tool calls and tool "
                    "results in a request."
                )
            if turn.reasoning_texts:
                turn.fields["reasoning"] = "\n\n".join(turn.reasoning_texts)
            messages.append({"role": turn.role, "content": writer.get_content(), **turn.fields})
            path, item_index, _ = turn.contents[0]
            textless_items = list(turn.textless_items)
            source_map.append(
                MessageSource(path, item_index, writer.texts, writer.files, textless_items)
            )
        return messages, source_map

    def _add_textless_item(self, path: str, item_index: int) -> _Turn:
        turn = self._get_turn("assistant", Content(path, item_index, ()))
        turn.textless_items[path, item_index] = None
        return turn

    def _get_turn(self, role: str, content: Content) -> _Turn:
        if not self._turns or self._turns[-1].role != role:
            self._turns.append(_Turn(role, [Content(content.path, content.item_index, ())]))
            if role == "assistant":
                self._open_call_ids.clear()
        return self._turns[-1]


class _MessageWriter:
    def __init__(self, first_file_index: int) -> None:
        self.texts: list[TextSource] = []
        self.files: list[FileSource] = []
        self._parts: list[dict[str, Any]] = []
        self._first_file_index = first_file_index
        self._char_count = 0

    def write_content(self, content: Content) -> None:
        path, item_index, parts = content
        source_offset = 0
        for part in parts:
            check_preemption()
            if isinstance(part, str):
                start = self._char_count
                if self._write_text(part):
                    source = TextSource(start, self._char_count, path, source_offset, item_index)
                    self._add_text_source(source)
                source_offset += len(part)
            elif isinstance(part, dict):
                if part["type"] == "file":
                    file_index = self._first_file_index + len(self.files)
                    self.files.append(FileSource(file_index, len(self._parts), path, item_index))
                self._parts.append(part)
            elif isinstance(part, AddedText):
                self._write_text(part.text)
            elif isinstance(part, OmittedText):
                source_offset += part.char_count
            else:
                self.write_content(part)

    def get_content(self) -> str | list[dict[str, Any]]:
        """A single text is a string, so both of a client's forms give the same bytes."""
        if len(self._parts) == 1 and self._parts[0]["type"] == "text":
            return str(self._parts[0]["text"])
        return self._parts or ""

    def _add_text_source(self, source: TextSource) -> None:
        """Adjacent parts of one object make one source, so a report has one range for them."""
        if self.texts:
            last = self.texts[-1]
            continuation = (last.path, last.end, last.source_start + last.end - last.start)
            if (source.path, source.start, source.source_start) == continuation:
                self.texts[-1] = msgspec.structs.replace(last, end=source.end)
                return
        self.texts.append(source)

    def _write_text(self, text: str) -> bool:
        if text:
            self._parts.append({"type": "text", "text": text})
            self._char_count += len(text)
        return bool(text)


def _convert_inline_system_turns(turns: list[_Turn]) -> list[_Turn]:
    converted_turns = turns[:1]
    for turn in turns[1:]:
        role, contents = turn.role, turn.contents
        if role == "system":
            parts: list[ContentPart] = [AddedText("<system>"), *contents, AddedText("</system>")]
            role, contents = "user", [contents[0]._replace(parts=parts)]
        # Some templates reject a user message after a tool result.
        previous_role = converted_turns[-1].role
        if role == previous_role == "user" or (turn.role, previous_role) == ("system", "tool"):
            converted_turns[-1].contents += contents
        else:
            converted_turns.append(replace(turn, role=role, contents=contents))
    return converted_turns


def _move_tool_result_images(turns: list[_Turn]) -> Iterator[_Turn]:
    """Most templates render only a tool result's text, so its images go in a user message."""
    moved_contents: list[Content] = []
    for turn in turns:
        if turn.role == "tool":
            images: list[ContentPart] = []
            contents = [_extract_images(content, images) for content in turn.contents]
            if images:
                moved_contents.append(contents[0]._replace(parts=images))
            yield _Turn("tool", contents, turn.fields)
            continue
        if moved_contents and turn.role == "user":
            yield _Turn("user", moved_contents + turn.contents)
        else:
            if moved_contents:
                yield _Turn("user", moved_contents)
            yield turn
        moved_contents = []
    if moved_contents:
        yield _Turn("user", moved_contents)


def _extract_images(content: Content, images: list[ContentPart]) -> Content:
    """Return `content` with a placeholder for each image, which is appended to `images`."""
    parts: list[ContentPart] = []
    for part in content.parts:
        if isinstance(part, dict) and part["type"] != "file":
            images.append(part)
            parts.append(AddedText(_MOVED_IMAGE_TEXT))
        else:
            parts.append(_extract_images(part, images) if isinstance(part, Content) else part)
    return Content(content.path, content.item_index, parts)
