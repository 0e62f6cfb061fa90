"""Replaces the file parts of chat messages with text, and maps removed ranges back to files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from serve_app.protocol.context_report import RemovedRange
from serve_app.protocol.files import parse_file
from serve_app.protocol.prompt import get_part_text, is_file, parse_prompt
from serve_app.text.files.extraction import extract_files
from serve_app.text.files.model import ExtractedText, find_page_range

# `find_tagged_documents` makes this element a document, whose title is its opening tag.
_OPENING_TAG, _CLOSING_TAG = '<attachment filename="{}">\n', "\n</attachment>\n"
_ATTRIBUTE_DELIMITERS = re.compile('[<>"]')
_BLOCK_SEPARATOR = "\n\n"


class FileLocation(Struct, frozen=True):
    """The text part that replaced a file, with offsets as in `RemovedRange`."""

    name: str = field(name="name")
    message: int = field(name="message")
    start: int = field(name="start")
    end: int = field(name="end")
    # Relative to `start`.
    page_starts: list[int] = field(name="page_starts")


class ExtractedMessages(Struct, frozen=True, tag="extracted_messages"):
    # The JSON for `messages`.
    messages: bytes = field(name="messages")
    files: list[FileLocation] = field(name="files")
    warnings: list[str] = field(name="warnings")


def replace_file_parts(app: str, body: bytes, image_hosts: Sequence[str]) -> ExtractedMessages:
    messages = parse_prompt("chat", body, image_hosts).messages
    contents = {
        index: content
        for index, message in enumerate(messages)
        if isinstance(content := message.get("content"), list)
    }
    files = [
        parse_file(part.get("file"), f"messages[{message_index}].content[{part_index}]")
        for message_index, parts in contents.items()
        for part_index, part in enumerate(parts)
        if is_file(part)
    ]
    results = zip(files, extract_files(app, files), strict=True)
    locations, warnings = [], []
    for message_index, parts in contents.items():
        offset = 0
        for part_index, part in enumerate(parts):
            if is_file(part):
                file, extracted = next(results)
                text, page_starts = _render_file(file.name, extracted)
                parts[part_index] = {"type": "text", "text": text}
                locations.append(
                    FileLocation(file.name, message_index, offset, offset + len(text), page_starts)
                )
                warnings += extracted.list_warnings(file.name)
            offset += len(get_part_text(parts[part_index]) or "")
    return ExtractedMessages(msgspec.json.encode(messages), locations, warnings)


def _render_file(name: str, file: ExtractedText) -> tuple[str, list[int]]:
    """Return the text for the model, and the offset of each page in it.

    A page's marker follows any paragraph or table that continues from the previous page.
    """
    pieces = [_OPENING_TAG.format(_ATTRIBUTE_DELIMITERS.sub("_", name))]
    if len(file.page_starts) < 2:
        return f"{pieces[0]}{file.text}{_CLOSING_TAG}", file.page_starts
    page_starts, offset = [], len(pieces[0])
    for number, (start, end) in enumerate(pairwise([*file.page_starts, len(file.text)]), 1):
        page = file.text[start:end]
        is_continuation = start and not file.text.endswith(_BLOCK_SEPARATOR, 0, start)
        head, separator, tail = (
            page.partition(_BLOCK_SEPARATOR) if is_continuation else ("", "", page)
        )
        if tail:
            page = f"{head}{separator}[Page {number}]{_BLOCK_SEPARATOR}{tail}"
        pieces.append(page)
        page_starts.append(offset)
        offset += len(page)
    return "".join([*pieces, _CLOSING_TAG]), page_starts


def locate_removed_ranges(
    removed_ranges: list[RemovedRange], files: Sequence[FileLocation]
) -> list[RemovedRange]:
    """Split each range at file boundaries, and make its offsets relative to its own source."""
    files_by_message = defaultdict(list)
    for file_index, file in enumerate(files):
        files_by_message[file.message].append((file_index, file))
    located_ranges = []
    for removed in removed_ranges:
        message_files = files_by_message.get(removed.message)
        pieces = list(_split_range(removed, message_files)) if message_files else []
        located_ranges += pieces or [removed]
    return located_ranges


def _split_range(
    removed: RemovedRange, files: list[tuple[int, FileLocation]]
) -> Iterator[RemovedRange]:
    def clip_range(start: int, end: int, shift: int) -> RemovedRange:
        start, end = max(start, removed.start), min(end, removed.end)
        # Tokens are divided in proportion to length, and the pieces sum to the original count.
        start_tokens, end_tokens = (
            removed.tokens * (offset - removed.start) // (removed.end - removed.start)
            for offset in (start, end)
        )
        return replace(
            removed,
            start=start - shift,
            end=end - shift,
            heading=removed.heading if start == removed.start else None,
            tokens=end_tokens - start_tokens,
        )

    def overlaps_range(start: int, end: int) -> bool:
        return max(start, removed.start) < min(end, removed.end)

    text_start = file_chars = 0
    for file_index, file in files:
        if overlaps_range(text_start, file.start):
            yield clip_range(text_start, file.start, file_chars)
        if overlaps_range(file.start, file.end):
            piece = clip_range(file.start, file.end, file.start)
            pages = find_page_range(file.page_starts, piece.start, piece.end)
            yield replace(piece, file=file.name, file_index=file_index, pages=pages)
        text_start, file_chars = file.end, file_chars + file.end - file.start
    if overlaps_range(text_start, removed.end):
        yield clip_range(text_start, removed.end, file_chars)
