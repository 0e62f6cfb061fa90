"""Parses a trace: a CSV file with one row per request."""

import csv
import io
import math
import re
from collections.abc import Iterator
from itertools import islice

from serve_app.cli.planner.traffic import RequestArrival
from serve_app.cli.terminal import CommandError

_REQUIRED_COLUMNS = ("arrival_s", "input_tokens", "output_tokens")
_DELIMITERS = ",;\t|"
_MAX_HEADER_SEARCH_ROWS = 20
_MAX_CELL_VALUE = 10**10
_GROUPED_DIGITS_PATTERN = re.compile(r"[1-9]\d{0,2}([,.' \u00a0\u202f])\d{3}(\1\d{3})*")


def parse_trace(text: str) -> list[RequestArrival]:
    text = text.removeprefix("\ufeff")
    delimiter = _detect_delimiter(text)
    rows = _iter_rows(text, delimiter)
    header_line, header = next(
        (row_number, names) for row_number, row in rows if (names := _parse_header(row))
    )
    for name in (*_REQUIRED_COLUMNS, "app", "model"):
        if header.count(name) > 1:
            raise CommandError(f"line {header_line}: two columns are named {name}")
    arrivals = []
    for line_number, row in rows:
        if _parse_header(row) == header:
            continue
        try:
            if any(row[len(header) :]):
                raise ValueError(f"{len(row)} cells, but the header has {len(header)}")
            cells = dict(zip(header, row, strict=False))
            arrival_s = _parse_arrival_time(cells.get("arrival_s", ""), delimiter)
            prompt_tokens, output_tokens = (
                _parse_token_count(name, cells.get(name, "")) for name in _REQUIRED_COLUMNS[1:]
            )
        except ValueError as error:
            raise CommandError(f"line {line_number}: {error}") from None
        app, model = cells.get("app") or None, cells.get("model") or None
        arrivals.append(RequestArrival(arrival_s, prompt_tokens, output_tokens, app, model))
    if not arrivals:
        raise CommandError(f"line {header_line}: no request follows the header")
    return arrivals


def _iter_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise CommandError(f"line {reader.line_num}: {error}") from None


def _normalize_column_names(row: list[str]) -> list[str]:
    return [re.sub(r"[\s_-]+", "_", cell.lower()) for cell in row]


def _parse_header(row: list[str]) -> list[str] | None:
    names = _normalize_column_names(row)
    return names if set(_REQUIRED_COLUMNS) <= set(names) else None


def _detect_delimiter(text: str) -> str:
    """Returns the delimiter with which one of the first rows has all required columns."""
    candidates = [
        (
            [name for name in _REQUIRED_COLUMNS if name not in _normalize_column_names(row)],
            line_number,
            delimiter,
        )
        for delimiter in _DELIMITERS
        for line_number, row in islice(_iter_rows(text, delimiter), _MAX_HEADER_SEARCH_ROWS)
    ]
    missing_columns, line_number, delimiter = min(
        candidates,
        key=lambda candidate: len(candidate[0]),
        default=(list(_REQUIRED_COLUMNS), 1, ""),
    )
    if missing_columns:
        raise CommandError(
            f"line {line_number}: no column is named {' or '.join(missing_columns)}. "
            f"A trace starts with the header {','.join(_REQUIRED_COLUMNS)}"
        )
    return delimiter


def _parse_arrival_time(cell: str, delimiter: str) -> float:
    # Spreadsheets in decimal-comma locales use a semicolon as the delimiter.
    return _parse_number("arrival_s", cell.replace(",", ".") if delimiter == ";" else cell, cell)


def _parse_token_count(column: str, cell: str) -> int:
    # A count is an integer, so 6,758 and 6.758 both mean 6758. But 6.000 could be 6 or 6000.
    grouping_match = _GROUPED_DIGITS_PATTERN.fullmatch(cell)
    if grouping_match and re.fullmatch(r"\d+\.000", cell):
        raise ValueError(f"{column} is {cell!r}, which is ambiguous. Write it without separators")
    number = _parse_number(
        column, cell.replace(grouping_match[1], "") if grouping_match else cell, cell
    )
    if not number.is_integer():
        raise ValueError(f"{column} is {cell!r}, not an integer")
    return int(number)


def _parse_number(column: str, text: str, cell: str) -> float:
    if not text:
        raise ValueError(f"{column} is empty")
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < _MAX_CELL_VALUE:
        unit = "seconds, such as 12.5" if column == "arrival_s" else "tokens, such as 1200"
        raise ValueError(f"{column} is {cell[:40]!r}, not a number of {unit}")
    return number
