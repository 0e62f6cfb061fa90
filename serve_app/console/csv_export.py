"""Encodes structs as Excel-compatible CSV, with formula injection escaped."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from operator import attrgetter
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct

_TIMESTAMP_FIELDS = ("at", "since", "expires_at", "started_at")
# Prefixes of nested fields that are omitted from column headers.
_OMITTED_PREFIXES = ("totals.", "record.")
# In some locales Excel also splits cells at a semicolon, even inside quotes.
_FORMULA_PATTERN = re.compile(r"(^|[;\t\r\n])(?=[ \"\u3000]*[=+\-@＝＋－＠])")


def encode_csv(row_type: type[Struct], rows: Iterable[Struct], time_zone: ZoneInfo) -> bytes:
    paths = list(_iter_field_paths(row_type))
    columns = [(attrgetter(path), path.rpartition(".")[2] in _TIMESTAMP_FIELDS) for path in paths]
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(
        path.partition(".")[2] if path.startswith(_OMITTED_PREFIXES) else path for path in paths
    )
    writer.writerows(
        [_format_cell(getter(row), is_timestamp, time_zone) for getter, is_timestamp in columns]
        for row in rows
    )
    # Without the byte-order mark, Excel decodes the file with the local code page.
    return buffer.getvalue().encode("utf-8-sig")


def _iter_field_paths(row_type: type[Struct]) -> Iterator[str]:
    for field in msgspec.structs.fields(row_type):
        if isinstance(field.type, type) and issubclass(field.type, Struct):
            yield from (f"{field.name}.{path}" for path in _iter_field_paths(field.type))
        else:
            yield field.name


def _format_cell(value: object, is_timestamp: bool, time_zone: ZoneInfo) -> object:
    if is_timestamp and isinstance(value, int | float):
        value = datetime.fromtimestamp(value, time_zone)
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if isinstance(value, list | dict):
        value = msgspec.json.encode(value).decode() if value else ""
    return _FORMULA_PATTERN.sub(r"\1'", value) if isinstance(value, str) else value
