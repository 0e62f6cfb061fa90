"""Finds the next line that may start a heading, page number, code fence or table."""

import re

from serve_app.common.preemption import check_preemption
from serve_app.text.parsing import delimited, fixed_width, json_values, layout_tables, tables
from serve_app.text.parsing.headers_footers import PAGE_NUMBER
from serve_app.text.parsing.headings import HEADING

INDENT = r"[ \t\f\u3000\ufeff]{0,80}+"
LINE_END = r"[ \t\r\xa0]{0,200}+(?:\n|\Z)"
# The `HEADING` groups come first, so that `match.lastindex` is the heading level.
_MARKED_BLOCK = re.compile(
    rf"{INDENT}(?:{HEADING}){LINE_END}"
    rf"|(?P<page>{INDENT}(?:{PAGE_NUMBER}){LINE_END})"
    rf"|(?P<code> {{0,8}}(?:```|~~~)[^\n`]{{0,80}}\n)"
    rf"|(?P<json>{INDENT}{json_values.VALUE_START})"
)
_NO_HTML = r"(?![^\n]{0,200}<(?i:table))"
_ALIGNED_TABLE = re.compile(
    rf"(?P<table>{tables.TABLE})|(?P<columns>{_NO_HTML}{fixed_width.HEADER_CANDIDATE})"
)
_UNALIGNED_TABLE = re.compile(
    rf"(?P<figures>{layout_tables.COLLAPSED_ROWS})"
    rf"|(?P<columns>{_NO_HTML}{delimited.HEADER_CANDIDATE})"
)
_HTML_TABLE = re.compile(rf"(?P<html>{tables.HTML_TABLE})")
# The first line of an aligned table has a pipe, a tab or two spaces within this many characters.
_MAX_FIRST_CELL_CHARS = 250
# Candidate offsets for a block. Matching at every offset is several times slower.
_NEW_LINE, _TABLE_TAG = re.compile(r"\n(?=.)"), re.compile("<(?=(?i:table))")
_NEW_LINE_OR_TAG = re.compile(f"{_NEW_LINE.pattern}|{_TABLE_TAG.pattern}")


class BlockStartFinder:
    """Searches one text for block starts.

    `match.lastgroup` is "page", "code", "json", "table", "columns", "figures" or "html", or None
    for a heading.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._candidate_pattern = _NEW_LINE_OR_TAG if _TABLE_TAG.search(text) else _NEW_LINE

    def find_next_block(self, offset: int) -> re.Match[str] | None:
        check_preemption()
        if match := match_block_start(self._text, offset):
            return match
        for candidate in self._candidate_pattern.finditer(self._text, offset):
            start = candidate.end() if candidate[0] == "\n" else candidate.start()
            if match := match_block_start(self._text, start):
                return match
        return None


def find_unmarked_table_end(text: str, start: int) -> int:
    """Return the end of the CSV or fixed-width table at `start`, or `start` if there is none."""
    return max(delimited.find_table_end(text, start), fixed_width.find_table_end(text, start))


def match_block_start(text: str, offset: int) -> re.Match[str] | None:
    if offset and not text.startswith("\n", offset - 1):
        return _HTML_TABLE.match(text, offset)
    if match := _MARKED_BLOCK.match(text, offset):
        return match
    line = text[offset : offset + _MAX_FIRST_CELL_CHARS].partition("\n")[0]
    if ("|" in line or "\t" in line or "  " in line) and (
        match := _ALIGNED_TABLE.match(text, offset)
    ):
        return match
    return _UNALIGNED_TABLE.match(text, offset) or _HTML_TABLE.match(text, offset)
