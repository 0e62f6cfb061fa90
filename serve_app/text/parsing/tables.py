"""Detects and parses Markdown, HTML, tab-aligned and space-aligned tables."""

import re
from collections.abc import Iterator
from itertools import chain, islice, pairwise

from serve_app.text.language.sentences import normalize_newlines
from serve_app.text.parsing import levels
from serve_app.text.parsing.model import BlockType, PassageKind, PassageLayout

_LINE_END = r"[ \t\r]{0,200}+(?:\n|\Z)"
BLANK_LINES = r"(?:[ \t\r]{0,200}+\n){1,20}+"
_INDENT = r"[ \t\ufeff]{0,80}+"
_NUMBER = r"[($¥€£+–—-]{0,3} {0,8}\d[\d,.]{0,24}+[%)x]{0,2}"
_RULE = rf"{_INDENT}(?:\|?[ :]{{0,8}}-|\+[-=])[-=]{{0,200}}+[-:|+= ]{{0,4000}}+{_LINE_END}"
_PIPE_ROW = rf"{_INDENT}\|[^\n]{{0,8000}}\|{_LINE_END}"
_BARE_PIPE_ROW = r"[^\n|]{1,200}+\|[^\n]{1,4000}+(?:\n|\Z)"
_TAB_ROW = (
    rf"(?:[^\n\t]{{0,200}}+\t){{2,200}}+(?<=\S\t)[^\n\t]{{0,200}}+{_LINE_END}"
    rf"|[^\n\t]{{1,200}}+\t{{1,8}}{_NUMBER}{_LINE_END}"
)
_SPACE_ROW = rf"[^\n]{{1,240}}  {_NUMBER}{_LINE_END}"
# The optional header of an aligned table: a line with column gaps, then an optional rule.
_ALIGNED_HEADER = rf"(?:(?=[^\n]{{0,240}}?\S(?:  |\t) {{0,80}}+\S)[^\n]{{1,240}}+\n(?:{_RULE})?)?"

# All repetitions are possessive, so that a table of any length is matched in constant memory.
TABLE = "|".join((
    # A blank line ends a ruled table only if another header follows it.
    rf"{_PIPE_ROW}(?={_INDENT}\|){_RULE}"
    rf"(?:(?:{BLANK_LINES}(?!{_PIPE_ROW}{_RULE}))?{_PIPE_ROW})++(?!{_INDENT}\+)",
    rf"(?:{_PIPE_ROW}(?:(?={_INDENT}\+){_RULE})?)++",
    rf"{_BARE_PIPE_ROW}(?=[^\n]{{0,200}}[|+]){_RULE}(?:{_BARE_PIPE_ROW})++",
    rf"(?:{_TAB_ROW}){{2,}}+",
    rf"{_ALIGNED_HEADER}(?:{_SPACE_ROW}|{_TAB_ROW}){{2,}}+",
))  # fmt: skip
_HTML_ROW_END = r"</tr\s{0,8}>(?:\s{0,200}</t(?:head|body|foot|able)>)*+"
# Matches consecutive rows. A nested table starts a new match.
HTML_TABLE = (
    r"<(?i:table\b(?:(?<!</table>)"
    rf"(?:[^<]{{1,4000}}+|<(?!table|/tr)){{0,2000}}+{_HTML_ROW_END})++)"
)
_HTML_ROW = re.compile(rf"{_HTML_ROW_END}\s{{0,200}}", re.IGNORECASE)
_TEXT_ROW = re.compile(rf"\n(?:{_RULE})?(?:{BLANK_LINES})?")
_CELL_DELIMITER = re.compile(r"\||\t|  +|</t[dh]>", re.IGNORECASE)
_TAG = re.compile(r"<[^<>]{0,400}>")
# A number that is not a year or a day of the month.
_NUMERIC_CELL = re.compile(
    r"\d[.,]\d|\d%|(?<!\d)(?!(?:19|20)\d\d(?!\d))\d{3}|^\W{0,2}\d\d?\W{0,2}$"
)
UNIT_CAPTION = re.compile(
    r"[单單]位|[币幣][种種]|[(（](?:人民[币幣])?[百千]?[万萬亿億千]元[)）,，]|\bunits?:|[$£€'’]000s?\b"
    r"|(?:\bin |\()(?:[$£€] ?|[A-Z]{3} )?(?:thousands|millions|billions)\b",
    re.IGNORECASE,
)
_SPANNING_CELL = re.compile(r"\b(?:row|col)span=\W?(?!1\b)\d", re.IGNORECASE)
_ROW_SPAN = re.compile(r"\browspan=\W?(\d)\b", re.IGNORECASE)
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
MAX_HEADER_ROWS = 6
# A longer span is not treated as a row, and may be split at any offset.
MAX_ROW_CHARS = 8200


def parse_rows(text: str, start: int, end: int, min_chars: int) -> Iterator[PassageLayout]:
    """Yield the header, then the rows."""
    row_end_pattern = _HTML_ROW if text[start : start + 6].lower() == "<table" else _TEXT_ROW
    row_ends = _iter_row_ends(text, start, end, min_chars, row_end_pattern)
    first_ends = list(islice(row_ends, MAX_HEADER_ROWS + 1))
    header_count = _count_header_rows([text[slice(*row)] for row in pairwise([start, *first_ends])])
    for index, (offset, row_end) in enumerate(pairwise(chain([start], first_ends, row_ends))):
        if index < header_count:
            yield build_row_layout(row_end, levels.SUBHEADER if index else levels.HEADER)
        else:
            yield build_row_layout(row_end, get_row_level(text[offset:row_end]))


def _iter_row_ends(
    text: str, offset: int, end: int, min_chars: int, row_end_pattern: re.Pattern[str]
) -> Iterator[int]:
    while offset < end:
        max_end = min(end, offset + min_chars + MAX_ROW_CHARS)
        match = row_end_pattern.search(text, offset + min_chars, max_end)
        offset = match.end() if match else max_end
        yield offset


def _count_header_rows(rows: list[str]) -> int:
    """Return how many of a table's first `rows` belong to its header."""
    for index, row in enumerate(rows):
        if "</thead" in row.lower():
            return index + 1
    count = max(map(int, _ROW_SPAN.findall(rows[0])), default=1)
    if count >= len(rows) or (count > 1 and _has_figure(rows[count - 1])):
        count = 1
    has_figures = any(map(_has_figure, rows[1:]))
    for index in range(1, len(rows) - 1):
        previous_row, row = rows[index - 1 : index + 1]
        cells = split_cells(row)
        if _has_figure(row) and not UNIT_CAPTION.search(row):
            break
        # A cell that spans several columns is subdivided by the next row.
        is_subdivision = _SPANNING_CELL.search(previous_row) or (
            has_figures and not all(split_cells(previous_row)[1:])
        )
        names_periods = has_figures and all(map(_YEAR.search, filter(None, cells[1:])))
        if (UNIT_CAPTION.search(row) and not any(map(_NUMERIC_CELL.search, cells[1:]))) or (
            any(cells[1:]) and not _has_figure(row) and (is_subdivision or names_periods)
        ):
            count = max(count, index + 1)
        elif index >= count:
            break
    return count


def _has_figure(row: str) -> bool:
    return any(map(_NUMERIC_CELL.search, split_cells(row)))


def build_row_layout(end: int, level: int) -> PassageLayout:
    kind = PassageKind.TABLE_ROW if level == levels.ROW else PassageKind.TABLE_HEADER
    return PassageLayout(
        end, kind, BlockType.TABLE if level == levels.HEADER else BlockType.NONE, level
    )


def split_cells(row: str) -> list[str]:
    if "</t" in row or "</T" in row:
        return [_TAG.sub("", cell).strip() for cell in _CELL_DELIMITER.split(row)[:-1]]
    line = normalize_newlines(row).partition("\n")[0].strip(" \r")
    if "|" in line:
        return [cell.strip() for cell in line.removeprefix("|").removesuffix("|").split("|")]
    return _CELL_DELIMITER.split(line)


def get_row_level(text: str) -> int:
    row_cells = split_cells(text)
    if len(row_cells) > 1 and "</th>" in text.lower() and "<td" not in text.lower():
        return levels.SUBHEADER
    if len(row_cells) < 3:
        return levels.ROW
    if not row_cells[0] and any(row_cells) and not any(map(_NUMERIC_CELL.search, row_cells)):
        return levels.SUBHEADER
    return levels.ROW_GROUP if row_cells[0] and not any(row_cells[1:]) else levels.ROW
