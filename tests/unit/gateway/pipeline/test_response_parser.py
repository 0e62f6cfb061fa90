import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from serve_app.gateway.pipeline.response_parser import (
    EngineResponseError,
    ResponseParser,
    parse_engine_error,
)
from serve_app.gateway.pipeline.routed_request import RoutedRequest
from serve_app.protocol.adapters import ChatAdapter
from serve_app.protocol.context_report import ContextReport

REPORT = ContextReport("p", True, 3000, 3800, 0, 3000)


def make_parser(count_tokens=None):
    request = ChatAdapter().parse_request(b'{"model": "m", "stream": true}')
    return ResponseParser(RoutedRequest(request, None, None, REPORT, None, 100, True), count_tokens)


def make_chunk(text, completion_tokens=None, index=0, finish_reason=None):
    data = {
        "choices": [{"index": index, "delta": {"content": text}, "finish_reason": finish_reason}]
    }
    if completion_tokens is not None:
        data["usage"] = {"prompt_tokens": 3000, "completion_tokens": completion_tokens}
    return f"data: {json.dumps(data, ensure_ascii=False)}\r\n\r\n".encode()


@settings(derandomize=True)
@given(st.integers(1, 80))
def test_events_do_not_depend_on_chunk_boundaries(chunk_size):
    stream = (
        b": hello\n\n" + make_chunk("年报", 2) + make_chunk("data: [DONE]", 5, finish_reason="stop")
    )
    parser, events = make_parser(), []
    for start in range(0, len(stream), chunk_size):
        parser.parse_events(stream[start : start + chunk_size], events)
    assert [event["choices"][0]["delta"]["content"] for event in events] == ["年报", "data: [DONE]"]
    assert (parser.output_tokens, parser.is_finished) == (5, True)


def test_output_tokens_are_summed_over_choices():
    parser = make_parser()
    parser.parse_events(make_chunk("a", 3) + make_chunk("b", 4, index=1, finish_reason="stop"), [])
    assert (parser.output_tokens, parser.is_finished) == (7, False)


def test_each_delta_counts_as_one_token_without_usage():
    parser = make_parser()
    parser.parse_events(make_chunk("") + make_chunk("a") + make_chunk("b"), [])
    assert parser.output_tokens == 2


def test_error_event_raises_even_if_done_follows():
    with pytest.raises(EngineResponseError):
        make_parser().parse_events(b'data: {"error": {"message": "x"}}\n\ndata: [DONE]\n\n', [])


def test_engine_overflow_error_reports_gateway_token_count():
    message = (
        "This model's maximum context length is 2048 tokens. It has at least 2049 input tokens."
    )
    error = parse_engine_error(
        400, json.dumps({"error": {"message": message}}).encode(), REPORT, 2048
    )
    assert error.code == "context_length_exceeded"
    assert "3000 tokens" in error.message
    assert "2049" not in error.message


def test_other_engine_errors_avoid_overflow_wording():
    error = parse_engine_error(422, b'{"detail": "stop exceeds the limit of 4"}', REPORT, 2048)
    assert (error.status, error.message) == (
        400,
        "The model server refused the request: stop is more than 4",
    )


@pytest.mark.parametrize(
    "event",
    ['{"choices": [null]}', '{"choices": [], "usage": 3}', '{"choices": [{"delta": 1}]}', "[]"],
)
def test_malformed_event_raises_engine_response_error(event):
    with pytest.raises(EngineResponseError):
        make_parser().parse_events(f"data: {event}\n\n".encode(), [])


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"role": "assistant", "content": " \n", "tool_calls": [], "reasoning": None}, False),
        ({"role": "assistant", "content": "是"}, True),
        ({"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}, True),
    ],
)
def test_whitespace_only_response_has_no_content(message, expected):
    non_streamed, streamed = make_parser(), make_parser()
    non_streamed.parse_body(
        json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
    )
    streamed.parse_events(f"data: {json.dumps({'choices': [{'delta': message}]})}\n\n".encode(), [])
    assert non_streamed.has_content is streamed.has_content is expected


def test_line_without_newline_is_rejected_at_the_size_limit(monkeypatch):
    monkeypatch.setattr("serve_app.gateway.pipeline.response_parser._MAX_EVENT_BYTES", 1000)
    parser = make_parser()
    for _ in range(10):
        parser.parse_events(b"x" * 100, [])
    with pytest.raises(EngineResponseError, match="more than 1000 bytes"):
        parser.parse_events(b"x", [])


def test_chunks_whose_usage_does_not_advance_exceed_the_output_limit():
    parser = make_parser()
    parser.parse_events(make_chunk("a", 1) * 100, [])
    assert not parser.has_exceeded_limit
    parser.parse_events(make_chunk("a", 1) * 100, [])
    assert parser.has_exceeded_limit


def test_text_is_tokenized_if_the_engine_reports_no_usage():
    parser = make_parser(count_tokens=lambda text: len(text.encode()))
    parser.parse_events(make_chunk("年") + make_chunk("a"), [])
    assert parser.output_tokens == 4
