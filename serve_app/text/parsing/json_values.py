"""Parses a large JSON value, so that each element depends on the keys and columns above it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from serve_app.common.preemption import check_preemption
from serve_app.text.language.sentences import MAX_SENTENCE_BYTES, SENTENCE_END, split_long_sentence
from serve_app.text.parsing import levels
from serve_app.text.parsing.model import BlockType, PassageKind, PassageLayout

# The start of a line up to an opening bracket, optionally after a label such as "Result:".
VALUE_START = r"""(?:[\w ]{1,40}+: ?)?(?=\{\s{0,200}+["']|\[\s{0,200}+[\[{"'])"""
# A smaller value is never split.
MAX_WHOLE_VALUE_CHARS = MAX_SENTENCE_BYTES

# Single quotes and capitalized constants admit the output of Python's `repr`.
_STRING = r""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'"""
_SCALAR = rf"{_STRING}|-?\d[\d.eE+-]*+|(?i:true|false|null|none|nan)\b"
_UNTIL_BRACKET = re.compile(rf"(?:[\s,:]++|{_SCALAR})*+")
_SCALAR_PATTERN = re.compile(_SCALAR)
_KEY = re.compile(rf"\s*+(?:(?:{_STRING}|\d++)\s*+:\s*+)?")
# The next line's indentation belongs to the next member.
_SEPARATOR = re.compile(r"(?:\s*+,)?(?:\s*\n| )?")
_STRING_ARRAY = re.compile(rf"\[(?:[\s,]++|{_STRING})++\]")
_SCHEMA_KEY = re.compile("col|field|header|schema|meta", re.IGNORECASE)
_STRING_BREAK = re.compile(rf"(?:\\[rn]|\\u(?:3002|ff01|ff1f|ff1b))++|\\.|({SENTENCE_END.pattern})")
_MIN_PASSAGE_CHARS = 48
# Members up to these sizes describe their large siblings, as a unit or the column names do.
_MAX_ATTRIBUTE_CHARS = 300
_MAX_SCHEMA_CHARS = 8000
# An object with more members is a collection of records.
_MAX_ATTRIBUTES = 24


class _Member(NamedTuple):
    start: int
    value_start: int
    value_end: int
    # After the comma.
    end: int


def find_value_end(text: str, start: int) -> int:
    """Return the end of the value at `start`. A truncated value ends where its syntax does."""
    if not text.startswith(("[", "{"), start):
        return match.end() if (match := _SCALAR_PATTERN.match(text, start)) else start
    offset, depth = start, 0
    while offset < len(text) and text[offset] in "[]{}":
        depth += 1 if text[offset] in "[{" else -1
        if not depth:
            return offset + 1
        check_preemption()
        offset = _skip_pattern(_UNTIL_BRACKET, text, offset + 1)
    return offset


def parse_value(
    text: str, start: int, value_start: int, end: int, min_chars: int
) -> list[PassageLayout]:
    """Split the container at `value_start`. The passages cover the range from `start` to `end`."""
    root = _Member(start, value_start, end, end)
    layouts = list(_parse_large_member(text, root, 0, min_chars))
    layouts[0] = layouts[0]._replace(block_type=BlockType.TABLE)
    return layouts


def _skip_pattern(pattern: re.Pattern[str], text: str, offset: int) -> int:
    return match.end() if (match := pattern.match(text, offset)) else offset


def _list_members(text: str, container: _Member) -> list[_Member]:
    """List the members of `container`. The last one includes the closing bracket."""
    members, offset = [], container.value_start + 1
    while offset < container.value_end:
        value_start = _skip_pattern(_KEY, text, offset)
        if (value_end := find_value_end(text, value_start)) == value_start:
            break
        end = min(_skip_pattern(_SEPARATOR, text, value_end), container.end)
        members.append(_Member(offset, value_start, value_end, end))
        offset = end
    return [*members[:-1], *(member._replace(end=container.end) for member in members[-1:])]


def _is_attribute(text: str, member: _Member) -> bool:
    is_schema = _SCHEMA_KEY.search(text, member.start, member.value_start)
    size = member.value_end - member.value_start
    return size <= (_MAX_SCHEMA_CHARS if is_schema else _MAX_ATTRIBUTE_CHARS)


def _split_members(text: str, container: _Member) -> tuple[int, list[_Member], bool]:
    """Return the end of the header, the members below it, and whether attributes follow them."""
    members = _list_members(text, container)
    if text[container.value_start] == "{" and len(members) <= _MAX_ATTRIBUTES:
        indices = [index for index, member in enumerate(members) if not _is_attribute(text, member)]
        if indices:
            body = members[indices[0] : indices[-1] + 1]
            return body[0].start, body, indices[-1] < len(members) - 1
    elif len(members) > 1 and _STRING_ARRAY.fullmatch(text, *members[0][1:3]):
        # The first row may name the columns.
        return members[1].start, members[1:], False
    return container.value_start + 1, members, False


def _parse_large_member(
    text: str, member: _Member, depth: int, min_chars: int
) -> Iterator[PassageLayout]:
    level = levels.JSON_MEMBER + depth
    if text[member.value_start] not in "[{" or level == levels.MAX_JSON_MEMBER:
        for end in _split_string(text, member.start, member.end, min_chars):
            yield PassageLayout(end, PassageKind.PROSE, BlockType.NONE, level)
        return
    header_end, members, has_trailer = _split_members(text, member)
    if not members:
        yield PassageLayout(member.end, PassageKind.PROSE, BlockType.NONE, level)
        return
    has_header = has_trailer or bool(text[member.start : header_end].strip("[{ \t\r\n"))
    if has_header:
        header_level = level if depth else levels.HEADER
        yield PassageLayout(header_end, PassageKind.TABLE_HEADER, BlockType.NONE, header_level)
    yield from _parse_members(text, members, depth + 1, min_chars)
    if has_trailer:
        yield PassageLayout(member.end, PassageKind.TABLE_TRAILER, BlockType.NONE, level + 1)


def _parse_members(
    text: str, members: list[_Member], depth: int, min_chars: int
) -> Iterator[PassageLayout]:
    start = members[0].start
    for member in members:
        if member.value_end - member.value_start > MAX_WHOLE_VALUE_CHARS:
            yield from _parse_large_member(text, member, depth, min_chars)
        else:
            is_scalar = text[member.value_start] not in "[{"
            min_length = max(min_chars, _MIN_PASSAGE_CHARS * is_scalar)
            if member.end - start < min_length and member is not members[-1]:
                continue
            # Only an array depends on column names. Other values describe themselves.
            is_row = text[member.value_start] == "["
            yield PassageLayout(
                member.end,
                PassageKind.TABLE_ROW if is_row else PassageKind.PROSE,
                BlockType.NONE if is_row else BlockType.PARAGRAPH,
                levels.JSON_MEMBER + depth,
            )
        start = member.end


def _split_string(text: str, start: int, end: int, min_chars: int) -> Iterator[int]:
    """Yield passage ends at the sentence ends and line breaks of a string, escaped or not."""
    for match in _STRING_BREAK.finditer(text, start, end):
        is_break = match[1] or match[0][1] in "rn" or len(match[0]) > 2
        if is_break and match.end() - start >= max(min_chars, _MIN_PASSAGE_CHARS):
            check_preemption()
            yield from split_long_sentence(text, start, match.end(), min_chars)
            start = match.end()
    if start < end:
        yield from split_long_sentence(text, start, end, min_chars)
