"""Parsing of CSV traces in the formats that editors and spreadsheets produce."""

import pytest

from serve_app.cli.planner.trace_file import parse_trace
from serve_app.cli.planner.traffic import RequestArrival, normalize_arrivals, select_peak_window
from serve_app.cli.terminal import CommandError

HEADER = "arrival_s,input_tokens,output_tokens\n"
CANONICAL_TRACE = HEADER + "0,6758,500\n1.5,20,3\n"
TRACE_VARIANTS = {
    "a BOM and CRLF": "\ufeff" + CANONICAL_TRACE.replace("\n", "\r\n"),
    "CR alone": CANONICAL_TRACE.replace("\n", "\r"),
    "blank lines": "\n" + CANONICAL_TRACE.replace("\n", "\n\n,,\n"),
    "unsorted, from the epoch": HEADER + "1800000001.5,20,3\n1800000000,6758,500",
    "extra columns": 'id,Output Tokens,Input_Tokens,arrival_s\n"a,b",500,6758,0\nc,3,20,1.5',
    "a title": "Traffic in May\n" + CANONICAL_TRACE,
    "tabs": CANONICAL_TRACE.replace(",", "\t"),
    "a decimal comma": "arrival_s;input_tokens;output_tokens\n0;6.758;500\n1,5;20;3",
    "thousands and floats": HEADER + '0, "6,758", 500.0\n1.5,2e1,3',
    "two files joined": HEADER + "0,6758,500\n" + HEADER + "1.5,20,3",
}


@pytest.mark.parametrize("text", TRACE_VARIANTS.values(), ids=TRACE_VARIANTS)
def test_csv_variants_parse_to_same_arrivals(text):
    assert normalize_arrivals(parse_trace(text)) == [
        RequestArrival(0, 6758, 500),
        RequestArrival(1.5, 20, 3),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arrival_s,input_tokens\n0,1", "line 1: no column is named output_tokens"),
        (HEADER, "line 1: no request"),
        (HEADER + "\n0,many,1", "line 3: input_tokens is 'many'"),
        (HEADER + "0,-5,1", "line 2: input_tokens is '-5'"),
        (HEADER + "nan,5,1", "line 2: arrival_s is 'nan'"),
        (HEADER + "0,5.5,1", "line 2: input_tokens is '5.5', not an integer"),
        (HEADER + "0,6.000,1", "line 2: .* ambiguous"),
        (HEADER + "0,5", "line 2: output_tokens is empty"),
        (HEADER + "0,6,758,500", "line 2: 4 cells"),
        ("app,app," + HEADER + "a,b,0,1,1", "line 1: two columns are named app"),
    ],
)
def test_parse_error_includes_line_number(text, message):
    with pytest.raises(CommandError, match=message):
        parse_trace(text)


def test_peak_window_is_selected_when_trace_exceeds_request_count():
    trace = [RequestArrival(time_s, 100, 1) for time_s in (0, 50, 100, 102, 104, 200)]
    assert [arrival.arrival_s for arrival in select_peak_window(trace, 3)] == [100, 102, 104]
    assert select_peak_window(trace, 9) == trace
