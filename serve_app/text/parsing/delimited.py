"""Detects and parses CSV and TSV tables from the separator counts of consecutive lines."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from serve_app.text.language.sentences import is_complete_sentence
from serve_app.text.parsing import levels, tables
from serve_app.text.parsing.headings import HEADING
from serve_app.text.parsing.model import PassageLayout

# A quoted cell may contain separators and line breaks.
_QUOTED = r'"[^"]{0,8000}+(?:""[^"]{0,8000}+){0,1000}+"'
_QUOTED_CELL = rf"(?:(?<![^,;\t|\n\ufeff])|(?<=[,;] )){_QUOTED}(?= ?[,;\t|\r\n]|\Z)"
_ROW = re.compile(rf'(?:[^"\n]++|{_QUOTED_CELL}|")*+(?:\n|\Z)')
_QUOTED_CELL_PATTERN = re.compile(_QUOTED_CELL)
_OPTIONAL_BLANK_LINES = re.compile(f"(?:{tables.BLANK_LINES})?")

_COLUMN_NAME = rf'(?:{_QUOTED}|[^\s",;\t|。，][^\n",;\t|。，]{{0,160}}+|)'
# Prose and code also have a space after each comma, so a column name in a spaced header is limited
# to five words.
_WORD = r"(?:[\w#%$€£¥°/&+?.-]++(?:['’]s)?|[(\[（][^\n,;()\[\]（）]{1,20}+[)\]）]){1,4}+"
_SHORT_COLUMN_NAME = rf" {{0,40}}+(?:{_QUOTED}|{_WORD}(?: {_WORD}){{0,4}}+|) {{0,40}}+"
_UNSPACED_HEADER = re.compile(
    rf"\ufeff?{_COLUMN_NAME}(?:[,;\t|]{_COLUMN_NAME}){{1,1000}}+\r{{0,2}}\n"
)
_SHORT_NAME_HEADER = re.compile(
    rf"\ufeff?{_SHORT_COLUMN_NAME}(?:[,;\t|]{_SHORT_COLUMN_NAME}){{1,1000}}+\r{{0,2}}\n"
)
# A possible header line. `find_table_end` confirms it from the following lines.
HEADER_CANDIDATE = f"(?:{_UNSPACED_HEADER.pattern}|{_SHORT_NAME_HEADER.pattern})"

_THOUSANDS_SEPARATOR = re.compile(r"\d,\d{3}\b")
# A numeric cell, excluding years.
_NUMERIC_CELL = re.compile(
    r'(?:^|[,;\t|]) ?\W?(?!(?:19|20)\d\d\b)\d[\d.]*+["\r ]*+(?:[,;\t|]|$)', re.M
)
_DIGIT = re.compile(r"\d")
# A list label or a paragraph indent, followed by a tab.
_LIST_PREFIX = re.compile(r"\s*+(?:\(?\w{1,4}[.)]|[\d.]++|\W) ?\t|\s*\t")
# A header cell that spans several columns is exported with empty cells after it.
_UNNAMED_COLUMN = re.compile(r'([,;\t|]) ?(?:"")?\1 ?"?\w')
_SHEET_NAME = r"(?: ?\d| ?[:：])[^\n,;\t|]*+(?:, [^\n]*+)?"
_HEADING = re.compile(
    rf"\s*+(?:{HEADING}|\W*+(?i:(?:work)?sheet|table|file|工作表){_SHEET_NAME})\s*"
)
# A single cell, optionally padded with separators, that is not a sentence or a sentence fragment.
_TITLE = re.compile(r"(?![a-z]++ )(?:[^,;\t|\n]|, )++(?<![.。])(?:[,;\t|]{2,}+)?\s*")
# Checked separately, because a heading may contain as many commas as a row.
_MARKDOWN_HEADING = re.compile(r"#{2,6} |# [^\n,]*+, ")
# Fewer lines can have equal separator counts by chance. Doubled for dialects that resemble prose.
_MIN_LINES = 4
_MAX_IRREGULAR_LINES = 2
# Inside a table, a line with this many separators is a row regardless of the column count.
_SUFFICIENT_SEPARATORS = 8


class _CsvDialect(NamedTuple):
    separator: str
    # Separators per row.
    separator_count: int
    # Whether a space follows each separator.
    is_spaced: bool
    # Whether the header is unambiguous, so that blank and irregular lines may be skipped.
    is_lenient: bool


class _CsvLine(NamedTuple):
    text: str
    end: int
    separator_count: int
    follows_blank: bool


def find_table_end(text: str, start: int) -> int:
    """Return the end offset of the table whose header is at `start`, or `start` if none."""
    header = _read_row(text, start)
    if not (dialect := _detect_dialect(header)):
        return start
    offset = start + len(header)
    next_lines = list(islice(_iter_lines(text, offset, dialect.separator), _MIN_LINES - 1))
    if len(next_lines) < _MIN_LINES - 1 or _has_later_header(next_lines, dialect):
        return start
    is_numeric = bool(_DIGIT.search(next_lines[0].text))
    resembles_prose = dialect.is_spaced and dialect.separator_count < 3
    for _ in range(_MIN_LINES * (2 if resembles_prose else 1) - 1):
        if not (offset := _find_next_row_end(text, offset, dialect, is_numeric=is_numeric)):
            return start
    ragged_rows = _compile_ragged_rows_pattern(
        dialect.separator, min(dialect.separator_count // 2 + 1, _SUFFICIENT_SEPARATORS)
    )
    while offset:
        end = match.end() if (match := ragged_rows.match(text, offset)) else offset
        offset = _find_next_row_end(text, end, dialect, is_numeric=is_numeric)
    return end


def parse_rows(text: str, start: int, end: int, min_chars: int) -> Iterator[PassageLayout]:
    """Yield the header, then the rows. Blank lines are appended to the preceding row."""
    offset = second_row_start = _find_passage_end(text, start, end, 0)
    header, after_gap = text[start:offset], False
    dialect = _detect_dialect(header)
    yield tables.build_row_layout(offset, levels.HEADER)
    while offset < end:
        row_end = _find_passage_end(text, offset, end, min_chars)
        row = text[offset:row_end]
        level = tables.get_row_level(row) if "\t" in header else levels.ROW
        is_single_cell = dialect is not None and _is_single_cell_row(row, dialect)
        if is_single_cell and _TITLE.fullmatch(row):
            # A title is an ancestor of the following rows, and of their subheader if there is one.
            level = (
                levels.CONTINUATION_HEADER
                if _is_header_candidate(text, row_end, allow_text=True)
                else levels.ROW_GROUP
            )
        # A second header row (units or names), or the header of another table of the same width.
        elif offset == second_row_start or after_gap:
            allow_text = offset > second_row_start or _UNNAMED_COLUMN.search(header) is not None
            if _is_header_candidate(text, offset, allow_text=allow_text):
                level = levels.SUBHEADER
        yield tables.build_row_layout(row_end, level)
        offset, after_gap = row_end, is_single_cell or row.count("\n", len(row.rstrip())) > 1


def _is_header_candidate(text: str, offset: int, *, allow_text: bool) -> bool:
    """Whether the row at `offset` is non-numeric and the next row is numeric.

    With `allow_text`, any row without digits also qualifies.
    """
    row = _read_row(text, offset)
    if _NUMERIC_CELL.search(row):
        return False
    next_row = _read_row(text, _skip_blank_lines(text, offset + len(row), len(text)))
    return (allow_text and not _DIGIT.search(row)) or bool(_NUMERIC_CELL.search(next_row))


def _detect_dialect(header: str) -> _CsvDialect | None:
    line = _mask_quoted_cells(header).rstrip("\r\n")
    separator = max("\t;,|", key=line.count)
    separator_count = line.count(separator)
    # A trailing separator alone is no evidence: list items often end with a semicolon.
    if separator not in line.rstrip(f"{separator} ") or _THOUSANDS_SEPARATOR.search(line):
        return None
    has_number = _NUMERIC_CELL.search(line)
    is_spaced = separator != "\t" and f"{separator} " in line
    is_code = is_spaced and line.startswith(("  ", "from ", "import "))
    is_prose = (separator_count == 1 and _LIST_PREFIX.match(line)) or (
        separator_count < 3 and is_complete_sentence(line)
    )
    has_short_names = not (has_number or is_code or is_prose) and _SHORT_NAME_HEADER.match(header)
    is_lenient = bool(
        has_short_names
        or (separator != "\t" and separator_count > 1 and _UNSPACED_HEADER.match(header))
    )
    if (has_number or is_spaced) and not is_lenient:
        return None
    return _CsvDialect(separator, separator_count, is_spaced, is_lenient)


def _has_later_header(next_lines: list[_CsvLine], dialect: _CsvDialect) -> bool:
    """Whether `next_lines` contains the real header.

    The candidate line is then an introduction, such as a request that contains a comma.
    """
    is_separated = next_lines[0].follows_blank and not next_lines[1].follows_blank
    for line in next_lines:
        if line.separator_count == dialect.separator_count:
            line_dialect = None if _NUMERIC_CELL.search(line.text) else _detect_dialect(line.text)
            if (
                line_dialect
                and line_dialect.is_lenient
                and (is_separated or line_dialect.is_spaced < dialect.is_spaced)
            ):
                return True
            if is_separated or f"{dialect.separator} " not in line.text:
                break
    return False


def _is_single_cell_row(row: str, dialect: _CsvDialect) -> bool:
    """Whether `row` has a single cell, ignoring trailing separators."""
    padding = dialect.separator * max(2, dialect.separator_count)
    return dialect.separator not in row.rstrip("\r\n").removesuffix(padding)


def _find_next_row_end(text: str, offset: int, dialect: _CsvDialect, *, is_numeric: bool) -> int:
    """Return the end offset of the next complete row, or 0 if the table ends first.

    With `is_numeric`, a line without digits that follows a blank or irregular line ends the table.
    """
    lines, irregular_lines = _iter_lines(text, offset, dialect.separator), list[_CsvLine]()
    for line in lines:
        if line.separator_count == dialect.separator_count and not _MARKDOWN_HEADING.match(
            line.text
        ):
            break
        if not dialect.is_lenient or len(irregular_lines) == _MAX_IRREGULAR_LINES:
            return 0
        if line.text.startswith("```") or _HEADING.fullmatch(line.text):
            return 0
        # A note, a subtitle, a short row, or part of a row with an unquoted line break.
        irregular_lines.append(line)
    else:
        return 0
    if not (irregular_lines or line.follows_blank):
        return line.end
    if not dialect.is_lenient or (is_numeric and not _DIGIT.search(line.text)):
        return 0
    has_title = any(item.follows_blank or _TITLE.fullmatch(item.text) for item in irregular_lines)
    if irregular_lines and (
        line.follows_blank or (has_title and not _NUMERIC_CELL.search(line.text))
    ):
        return 0
    # A sentence can match the separator count by chance, so the next two lines must match too.
    has_prose_spacing = not dialect.is_spaced and re.search("[,;] ", _mask_quoted_cells(line.text))
    if (
        irregular_lines
        or has_prose_spacing
        or line.text.rstrip().endswith((".", "!", "?", ":", "。", "！", "？"))
    ):
        next_counts = [next_line.separator_count for next_line in islice(lines, 2)]
        return line.end if next_counts == [dialect.separator_count] * 2 else 0
    return line.end


@cache
def _compile_ragged_rows_pattern(separator: str, min_separators: int) -> re.Pattern[str]:
    cell = rf"(?>(?: ?{_QUOTED_CELL})?[^{separator}\n]{{0,8000}}+)"
    row = rf"{cell}(?:[{separator}]{cell}){{{min_separators},}}+(?:\n|\Z)"
    return re.compile(f"(?:(?!{_MARKDOWN_HEADING.pattern}){row})*+")


def _iter_lines(text: str, offset: int, separator: str) -> Iterator[_CsvLine]:
    while row := _read_row(text, start := _skip_blank_lines(text, offset, len(text))):
        follows_blank, offset = start > offset, start + len(row)
        yield _CsvLine(row, offset, _mask_quoted_cells(row).count(separator), follows_blank)


def _read_row(text: str, start: int) -> str:
    """Return the row at `start`, or "" at the end of `text` or if it reaches `MAX_ROW_CHARS`."""
    match = _ROW.match(text, start, start + tables.MAX_ROW_CHARS)
    return match[0] if match and len(match[0]) < tables.MAX_ROW_CHARS else ""


def _find_passage_end(text: str, start: int, end: int, min_chars: int) -> int:
    min_end = min(end, start + min_chars)
    max_end = min(end, min_end + tables.MAX_ROW_CHARS)
    # Quotes can be paired only from the start of a row.
    offset = start if '"' in text[start:min_end] else min_end
    while (row := _ROW.match(text, offset, max_end)) and (offset := row.end()) < min_end:
        pass
    return _skip_blank_lines(text, offset, end)


def _skip_blank_lines(text: str, offset: int, end: int) -> int:
    return match.end() if (match := _OPTIONAL_BLANK_LINES.match(text, offset, end)) else offset


def _mask_quoted_cells(row: str) -> str:
    return _QUOTED_CELL_PATTERN.sub("quoted", row) if '"' in row else row
