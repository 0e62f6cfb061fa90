"""Parses tables of figures in text extracted from a PDF, such as financial statements.

Their headers span several lines, and group labels and wrapped labels interrupt their rows.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from serve_app.common.preemption import check_preemption
from serve_app.text.language.sentences import HAN, is_complete_sentence
from serve_app.text.parsing import levels, tables
from serve_app.text.parsing.headers_footers import PAGE_NUMBER
from serve_app.text.parsing.headings import HEADING
from serve_app.text.parsing.model import PassageLayout

_FIGURE = (
    r"(?:[$¥€£] {0,40}+)?"
    r"(?:[(+−-]?[$¥€£]?(?!(?:19|20)\d\d(?![\d.,]))\d[\d,.]{0,24}+(?<![,.])[%)x]{0,2}|[—–])"
)
# Some extractors collapse each column gap to one space. Such a row ends in at least two figures.
_COLLAPSED_ROW = rf"[^\n]{{1,240}}? {_FIGURE} {_FIGURE}[ \r]{{0,8}}+(?:\n|\Z)"
# The lookahead rejects most lines by their last character.
COLLAPSED_ROWS = rf"(?=[^\n]{{8,240}}+(?:(?<=[\d)%—])|(?<=[\d)%—]\r)))(?:{_COLLAPSED_ROW}){{2}}"
_DATA_LINE = re.compile(rf"{_COLLAPSED_ROW}|[^\n]*?\S  ++{_FIGURE}(?:  |\s*\Z)")
_COLUMN_GAP = re.compile(r"[^\s.]  ++\S|\S   ++\S")
_PERIOD = re.compile(
    r"(?<!\d)(?:19|20)\d\d\b.*(?<!\d)(?:19|20)\d\d\b"
    r"|\b(?:years?|months|quarters?|weeks) ended\b"
    r"|^\s*(?:as of )?[a-z]{3,9} \d\d?,\s*$|\d{4} ?年.*\d{4} ?年",
    re.IGNORECASE,
)
_LINE = re.compile(r"[^\n]{0,400}+(?:\n|\Z)")
_RULE = re.compile(r"[\s_=+|–—-]*")
_OTHER_BLOCK = re.compile(rf"\s*+(?:{HEADING}|{PAGE_NUMBER})\s*\Z|\s*+(?:```|~~~|<)|[^|\t]*[|\t]")
_MAX_LABEL_CHARS = 130
_MAX_GROUP_LABEL_WORDS = 4
# A single cell that starts this far right is above the figures, and not in the label column.
_MIN_COLUMN_INDENT = 24
_MAX_HEADER_LINES = 12
# A statement lists the items that have no value too.
_MAX_LINES_WITHOUT_FIGURES = 30


class _LineType(Enum):
    DATA = auto()
    # Column names, periods or a unit.
    COLUMNS = auto()
    LABEL = auto()
    BLANK = auto()
    OTHER = auto()


class TableRange(NamedTuple):
    start: int
    end: int
    has_header: bool


def find_table_range(text: str, start: int, end: int, min_start: int) -> TableRange | None:
    """Extend the aligned lines from `start` to `end` to their whole table, if it has figures."""
    first_types = [
        _classify_line(line) for line in islice(_iter_lines(text, start, end), _MAX_HEADER_LINES)
    ]
    if _LineType.DATA not in first_types and first_types[-1] is not _LineType.COLUMNS:
        return None
    table_end = _find_table_end(text, end, has_data=_LineType.DATA in first_types)
    if _LineType.DATA not in first_types and table_end == end:
        return None
    table_start = _find_table_start(text, start, min_start)
    first_line = next(_iter_lines(text, table_start, table_end))
    return TableRange(table_start, table_end, _classify_line(first_line) is not _LineType.DATA)


def parse_rows(
    text: str, start: int, end: int, min_chars: int, *, is_continuation: bool
) -> Iterator[PassageLayout]:
    """Yield the header, then the rows. A continuation has the header of the previous page."""
    offset = start if is_continuation else _find_header_end(text, start, end)
    passage_start, level = start, levels.ROW if is_continuation else levels.HEADER
    is_label_open = False
    for line in _iter_lines(text, offset, end):
        line_type = _classify_line(line)
        next_level = _get_line_level(line, line_type, level, is_label_open)
        if next_level and offset - passage_start >= max(min_chars, 1):
            check_preemption()
            yield tables.build_row_layout(offset, level)
            passage_start, level = offset, next_level
        elif line_type is _LineType.DATA and level != levels.HEADER:
            level = levels.ROW
        is_label_open = line_type is _LineType.LABEL and not line.rstrip().endswith((":", "："))
        offset += len(line)
    yield tables.build_row_layout(end, level)


def _get_line_level(
    line: str, line_type: _LineType, previous_level: int, is_label_open: bool
) -> int | None:
    """Return the level of the passage that `line` starts, or None if it continues the previous."""
    label = line.strip()
    if line_type is _LineType.BLANK or (is_label_open and label[0].islower()):
        return None
    if line_type is _LineType.COLUMNS and _PERIOD.search(line):
        return levels.SUBHEADER
    if line_type is _LineType.DATA or _COLUMN_GAP.search(line):
        return levels.ROW
    if label.endswith((":", "：")):
        return levels.ROW_GROUP
    # A Chinese label wraps below its figures.
    if HAN.search(label):
        return None if previous_level == levels.ROW else levels.ROW
    is_group_label = label.isupper() or len(label.split()) <= _MAX_GROUP_LABEL_WORDS
    return levels.ROW_GROUP if is_group_label else levels.ROW


def _classify_line(line: str) -> _LineType:
    if _RULE.fullmatch(line):
        return _LineType.BLANK
    if _DATA_LINE.match(line):
        return _LineType.DATA
    content = " ".join(line.split())
    if len(content) > _MAX_LABEL_CHARS or _OTHER_BLOCK.match(line):
        return _LineType.OTHER
    if _COLUMN_GAP.search(line):
        return _LineType.COLUMNS
    if is_complete_sentence(content) or "。" in content:
        return _LineType.OTHER
    if line.startswith(" " * _MIN_COLUMN_INDENT) or (
        2 * len(content) < _MAX_LABEL_CHARS
        and (_PERIOD.search(content) or tables.UNIT_CAPTION.search(content))
    ):
        return _LineType.COLUMNS
    return _LineType.LABEL


def _iter_lines(text: str, offset: int, end: int) -> Iterator[str]:
    while offset < end:
        match = _LINE.match(text, offset, end)
        line = match[0] if match else text[offset : min(end, offset + tables.MAX_ROW_CHARS)]
        yield line
        offset += len(line)


def _find_table_end(text: str, end: int, *, has_data: bool) -> int:
    offset, line_count, follows_blank = end, 0, False
    for line in _iter_lines(text, end, len(text)):
        offset, line_count, line_type = offset + len(line), line_count + 1, _classify_line(line)
        if line_type is _LineType.DATA:
            check_preemption()
            end, line_count, follows_blank, has_data = offset, 0, False, True
        elif (
            line_type is _LineType.OTHER
            or line_count > _MAX_LINES_WITHOUT_FIGURES
            # The header of the next table.
            or (line_type is _LineType.COLUMNS and follows_blank and has_data)
        ):
            break
        follows_blank = follows_blank or not line.strip()
    return end


def _find_table_start(text: str, start: int, min_start: int) -> int:
    """Return the start of the topmost header line or row that precedes `start`."""
    offset, first_line = start, next(_iter_lines(text, start, len(text)))
    is_in_header = _classify_line(first_line) is _LineType.COLUMNS
    for _ in range(_MAX_LINES_WITHOUT_FIGURES):
        line_start = text.rfind("\n", max(min_start - 1, offset - 402, 0), max(offset - 1, 0)) + 1
        if offset <= min_start or line_start < min_start or offset - line_start > 401:
            break
        line_type = _classify_line(text[line_start:offset])
        if line_type is _LineType.OTHER or (is_in_header and line_type is not _LineType.COLUMNS):
            break
        offset = line_start
        if line_type in (_LineType.COLUMNS, _LineType.DATA):
            start, is_in_header = offset, line_type is _LineType.COLUMNS
    return start


def _find_header_end(text: str, start: int, end: int) -> int:
    """Return the end of the lines above the first row. The first line is always a header."""
    lines = _iter_lines(text, start, end)
    header_end = offset = start + len(first_line := next(lines))
    has_label = not first_line.startswith(" " * _MIN_COLUMN_INDENT)
    for line in islice(lines, _MAX_HEADER_LINES):
        offset, line_type = offset + len(line), _classify_line(line)
        # Only one header line names the label column: another is a row of text cells.
        starts_with_label = line_type is _LineType.COLUMNS and not (
            line.startswith("  ") or _PERIOD.search(line) or tables.UNIT_CAPTION.search(line)
        )
        if line_type is _LineType.DATA or (starts_with_label and has_label):
            break
        has_label = starts_with_label or (has_label and not tables.UNIT_CAPTION.search(first_line))
        if line_type is _LineType.COLUMNS or (
            line_type is _LineType.BLANK and header_end + len(line) == offset
        ):
            header_end = offset
    return header_end
