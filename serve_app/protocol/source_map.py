"""Maps the messages of a translated chat request back to the client's own items."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct, field


class TextSource(Struct, frozen=True, gc=False):
    """A range of a chat message's text that was copied from the client's body."""

    # Offsets in the chat message's text, with its text parts concatenated.
    start: int = field(name="start")
    end: int = field(name="end")
    # The client's object that has the text, and the range's offset in that object's text.
    path: str = field(name="path")
    source_start: int = field(name="source_start", default=0)
    # The index of that object, or of its ancestor, in the client's list. None outside the list.
    item_index: int | None = field(name="item_index", default=None)


class FileSource(Struct, frozen=True, gc=False):
    # The position among all file parts of the chat body.
    file_index: int = field(name="file_index")
    # The index in the chat message's `content`.
    part_index: int = field(name="part_index")
    path: str = field(name="path")
    item_index: int | None = field(name="item_index", default=None)


class MessageSource(Struct, frozen=True, gc=False):
    """The origin of one chat message."""

    # For example "input[3]", "messages[2].content[0]" or "system".
    path: str = field(name="path")
    item_index: int | None = field(name="item_index", default=None)
    # The translation added any text outside these ranges.
    texts: list[TextSource] = field(name="texts", default_factory=list)
    files: list[FileSource] = field(name="files", default_factory=list)
    # The path and `item_index` of each item that has reasoning or a tool call.
    textless_items: list[tuple[str, int]] = field(name="textless_items", default_factory=list)

    def get_part_path(self, part_index: int | None) -> str:
        """Return the path of the object that has this file part, or else the message's own."""
        return next((file.path for file in self.files if file.part_index == part_index), self.path)


# One entry for each chat message.
SourceMap = list[MessageSource]


def map_removed_range(removed: dict[str, Any], source_map: SourceMap) -> Iterator[dict[str, Any]]:
    """Convert an entry of `context_report.removed` to one for each object that it overlaps."""
    source, start, end = source_map[removed["message"]], removed["start"], removed["end"]
    for file in source.files:
        # The offsets of a range in a file index its extracted text.
        if file.file_index == removed.get("file_index"):
            yield removed | {"message": file.item_index, "path": file.path}
            return
    first_index = bisect_right(source.texts, start, key=lambda text: text.end)
    stop_index = bisect_left(source.texts, end, key=lambda text: text.start)
    overlaps = [
        (text, max(start, text.start), min(end, text.end))
        for text in source.texts[first_index:stop_index]
    ]
    if not overlaps:
        items: Sequence[tuple[str, int | None]] = source.textless_items or [
            (source.path, source.item_index)
        ]
        token_share, remainder = divmod(removed["tokens"], len(items))
        for index, (path, item_index) in enumerate(items):
            location = {"message": item_index, "path": path, "start": 0, "end": 0}
            yield removed | location | {"tokens": token_share + (index < remainder)}
        return
    # Tokens are divided in proportion to characters, so that their sum is unchanged.
    remaining_tokens = removed["tokens"]
    remaining_chars = sum(text_end - text_start for _, text_start, text_end in overlaps)
    for text, text_start, text_end in overlaps:
        char_count, shift = text_end - text_start, text.source_start - text.start
        tokens = remaining_tokens * char_count // max(1, remaining_chars)
        remaining_tokens, remaining_chars = remaining_tokens - tokens, remaining_chars - char_count
        yield removed | {
            "message": text.item_index,
            "path": text.path,
            "start": text_start + shift,
            "end": text_end + shift,
            "tokens": tokens,
        }
