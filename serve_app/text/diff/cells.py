"""Distinguishes tabs that separate table cells from tabs that indent or align text."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

_LINE = re.compile(r"[^\r\n]+")
_WHITESPACE_RUN = re.compile(r"[ \t]+")
# A tab after a clause number or a bullet is indentation, not a cell separator.
_LINE_PREFIX = re.compile(r"[\s\ufeff]*+(?:(?:[(（]?\w{1,4}[.)）、][\d.]*+|[•*-]) *+\t\s*+)?")


class CellSeparator(NamedTuple):
    """The run of tabs before a cell's content."""

    tab_count: int
    is_row_start: bool
    # False with fewer than three columns, where extra tabs are only padding.
    in_table: bool


class _TabbedRow(NamedTuple):
    start: int
    indent: int
    tab_count: int
    # Maps the start offset of each cell after the first to the number of tabs before it.
    cell_tab_counts: dict[int, int]


def find_cell_separators(text: str) -> dict[int, CellSeparator]:
    separators: dict[int, CellSeparator] = {}
    for has_tabs, lines in groupby(
        _parse_rows(text) if "\t" in text else (), lambda row: row.tab_count > 0
    ):
        rows = list(lines) if has_tabs else []
        in_table = any(len(row.cell_tab_counts) > 1 for row in rows)
        for row in rows:
            separators |= {
                offset: CellSeparator(tab_count, False, in_table)
                for offset, tab_count in row.cell_tab_counts.items()
            }
        # Among rows with equal tab counts, extra indentation means leading empty cells.
        for _, group in groupby(rows, lambda row: row.tab_count):
            grid = list(group)
            if len(grid) > 1 and any(len(row.cell_tab_counts) > 1 for row in grid):
                indent = min(row.indent for row in grid)
                separators |= {
                    row.start: CellSeparator(row.indent - indent, True, True) for row in grid
                }
    return separators


def _parse_rows(text: str) -> Iterator[_TabbedRow]:
    for line in _LINE.finditer(text):
        if not (content := line[0].lstrip(" \t\ufeff")):
            continue
        start, prefix = line.end() - len(content), _LINE_PREFIX.match(text, *line.span())
        spaces = _WHITESPACE_RUN.finditer(text, prefix.end() if prefix else start, line.end())
        cell_tab_counts = {
            match.end(): match[0].count("\t") for match in spaces if "\t" in match[0]
        }
        tab_count = 0 if content.startswith("|") else line[0].count("\t")
        yield _TabbedRow(start, text.count("\t", line.start(), start), tab_count, cell_tab_counts)
