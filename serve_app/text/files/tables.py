"""Renders a grid with merged cells as a Markdown table, in which each row is self-contained."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

_MAX_HEADER_ROWS = 6
# A vertically merged cell with a longer text appears only in its first row.
_MAX_REPEATED_CHARS = 200
_NUMBER = r"(?:\d{1,3}(?:[,.'’ ]\d{2,3})+|\d+)(?:[.,]\d+)?"
_CURRENCY_CODE = r"(?:US|HK|[ACRS])\$|USD|EUR|GBP|CHF|JPY|CNY|RMB|HKD|CAD|AUD|INR"
_UNIT = r"[kKmMB]|bn|mn|mm|MM|million|billion|bps|pp|[万亿]?元|[万亿]"
_FIGURE = re.compile(
    # "£000" is a column's unit, and "3M" is a period.
    r"(?!\D{1,4}000$|\d\d?[mM]$)"
    rf"(?:\(?(?:{_CURRENCY_CODE}))?[-+−–(（$€£¥￥ ]{{0,4}}{_NUMBER} ?(?:{_UNIT})?[%％x€)）*]{{0,2}}"
    r"(?: ?\(\w\)| ?%|\^\S+)?"
    r"|(?:[$€£¥￥] ?)?[-–—]{1,2}(?: ?%)?"
)
_YEAR = re.compile(r"(?:19|20)\d\d(?: ?\(\w\)|\^\S+)?")


@dataclass(eq=False, slots=True)
class Cell:
    """A merged cell is one object, at every position of the grid that it covers."""

    text: str = ""
    # Whether its last line fills its width, so that it may continue on the next page.
    is_full: bool = False


Row = list[Cell]


def is_figure(text: str) -> bool:
    """Whether `text` is an amount, or a dash in place of one. A year is not."""
    return _FIGURE.fullmatch(text) is not None and not _YEAR.fullmatch(text)


def is_merged_row(row: Row) -> bool:
    return row[0] is row[-1]


def count_header_rows(rows: Sequence[Row]) -> int:
    """The header is the first row, and each following row that subdivides or qualifies it."""
    count = 1
    while count < min(len(rows), _MAX_HEADER_ROWS) and not has_figures(rows[count]):
        upper_row, row = rows[count - 1], rows[count]
        # Many tables stack a period or a unit under each title, with no merged cells.
        is_qualifier = (
            not (row[0].text or has_figures(upper_row))
            and all(cell.text for cell in row[1:])
            and any(map(has_figures, rows[count + 1 : count + 3]))
        )
        if not (is_qualifier or _is_subdivision(upper_row, row)):
            break
        count += 1
    return count


def has_figures(row: Row) -> bool:
    return any(is_figure(cell.text) for cell in row)


def _is_subdivision(upper_row: Row, row: Row) -> bool:
    has_subdivision = False
    for upper_cell, pairs in groupby(zip(upper_row, row, strict=True), lambda pair: pair[0]):
        cells = list(dict.fromkeys(cell for _, cell in pairs))
        if len(cells) > 1:
            has_subdivision = True
        elif cells[0] is not upper_cell and cells[0].text and upper_cell.text:
            return False
    return has_subdivision


def render_table(rows: Sequence[Row], header_count: int) -> list[str]:
    """Return one string for each of `rows`. Their concatenation is the table.

    The first `header_count` rows become one line, in which each column has its full name.
    """
    header = [
        " ".join(cell.text for cell in dict.fromkeys(column) if cell.text)
        for column in zip(*rows[:header_count], strict=True)
    ]
    body = [_list_texts(rows[index], rows[index - 1]) for index in range(header_count, len(rows))]
    # Grid lines that only some rows use produce columns with no text of their own.
    columns = [
        index
        for index, name in enumerate(header)
        if any(texts[index] for texts in body) or (name and name not in header[index - 1 : index])
    ]
    header_line = _format_line(header[index] for index in columns)
    return [
        f"{header_line}\n{'|---' * len(columns)}|",
        *[""] * (header_count - 1),
        *(
            f"\n{_format_line(texts[index] for index in columns)}" if any(texts) else ""
            for texts in body
        ),
    ]


def _list_texts(row: Row, upper_row: Row) -> list[str]:
    return [
        ""
        if (index and cell is row[index - 1])
        or (cell is upper_row[index] and len(cell.text) > _MAX_REPEATED_CHARS)
        else cell.text
        for index, cell in enumerate(row)
    ]


def _format_line(texts: Iterable[str]) -> str:
    # The parser splits cells at every pipe, so one within a cell becomes a broken bar.
    return f"| {' | '.join(' '.join(text.replace('|', '¦').split()) for text in texts)} |"
