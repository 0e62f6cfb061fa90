import codecs
import csv
import io
from zoneinfo import ZoneInfo

import pytest

from serve_app.console.csv_export import encode_csv
from serve_app.protocol.internal.control import ControlEvent
from serve_app.storage.reports.models import BreakdownRow, UsageTotals

TIME_ZONE = ZoneInfo("Asia/Shanghai")


def parse_csv_rows(csv_body):
    assert csv_body.startswith(codecs.BOM_UTF8)
    return list(csv.DictReader(io.StringIO(csv_body.decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize(
    ("name", "expected_cell"),
    [
        ("法务部", "法务部"),
        ('a,"b"\nc', 'a,"b"\nc'),
        ("user-17", "user-17"),
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@A1", "'@A1"),
        (" =1", "' =1"),
        ("\t=1", "\t'=1"),
        ("＝1", "'＝1"),
        ("a;=1", "a;'=1"),
    ],
)
def test_formula_prefixes_are_escaped(name, expected_cell):
    (row,) = parse_csv_rows(
        encode_csv(BreakdownRow, [BreakdownRow(name, UsageTotals(requests=3))], TIME_ZONE)
    )
    assert (row["name"], row["requests"]) == (expected_cell, "3")


def test_timestamps_are_local_and_empty_table_has_header():
    (row,) = parse_csv_rows(
        encode_csv(ControlEvent, [ControlEvent("id", 0, None, "kind", "author", "")], TIME_ZONE)
    )
    assert row["at"] == "1970-01-01 08:00:00"
    assert (
        encode_csv(ControlEvent, [], TIME_ZONE).decode("utf-8-sig")
        == "id,at,app,kind,author,message\r\n"
    )
