"""Detects fixed-width tables from whitespace that is aligned across consecutive lines."""

import re

# A possible header line. `find_table_end` confirms it from the following lines.
HEADER_CANDIDATE = r"(?=(?>[^\n]{0,80}?[^\s.]  ++(?=\S)){2})[^\n]{1,240}+\n"

_LINE = re.compile(r"[^\n]{1,400}+(?:\n|\Z)")
_COLUMN_GAP = re.compile(r"(?<=\S)  +(?=\S)")
# Fewer lines can be aligned by chance.
_MIN_LINES = 4


def find_table_end(text: str, start: int) -> int:
    """Return the end offset of the table whose header is at `start`, or `start` if none.

    The first `_MIN_LINES` lines must share two column gaps, and each later line at least one of
    them.
    """
    shared_gaps: set[int] = set()
    offset, line_count = start, 0
    while (match := _LINE.match(text, offset)) and (line_gaps := _find_gap_columns(match[0])):
        if line_count < _MIN_LINES:
            shared_gaps = shared_gaps & line_gaps if line_count else line_gaps
            if sum(column - 1 not in shared_gaps for column in shared_gaps) < 2:
                break
        elif not shared_gaps & line_gaps:
            break
        offset, line_count = match.end(), line_count + 1
    return offset if line_count >= _MIN_LINES else start


def _find_gap_columns(line: str) -> set[int]:
    """Return the character columns at which two spaces start between the cells of `line`."""
    if "  " not in line:
        return set()
    return {
        column for gap in _COLUMN_GAP.finditer(line) for column in range(gap.start(), gap.end() - 1)
    }
