import json
from itertools import groupby

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from serve_app.protocol.adapters.responses import ResponsesAdapter
from serve_app.protocol.adapters.responses.custom_input import (
    CustomInputDecoder,
    decode_custom_input,
)
from serve_app.protocol.errors import StreamInterruptedError
from tests.support.simulated_protocol import ScriptedReply, build_usage

TOOLS = [
    {"type": "custom", "name": "run"},
    {
        "type": "namespace",
        "name": "crm",
        "description": "",
        "tools": [{"type": "function", "name": "find"}],
    },
    {"type": "tool_search", "execution": "client"},
]
REPLY = ScriptedReply(
    text="Checking.",
    reasoning="Three calls.",
    tool_calls=[
        ("crm__find", {"id": 7}),
        ("run", {"input": 'echo "😀"\n'}),
        ("tool_search", {"query": "mail"}),
    ],
)


def create_adapter():
    # Indented, because a line break in an echoed field must not split an event.
    body = json.dumps({"model": "alias", "input": "Hi", "tools": TOOLS}, indent=1).encode()
    adapter = ResponsesAdapter()
    adapter.parse_request(body)
    adapter.apply_translation(adapter.create_translation(body))
    return adapter


def build_chunks(reply, finish_reason="stop"):
    choices = [{"delta": delta} for delta in reply.build_deltas()]
    choices.append({"delta": {}, "finish_reason": finish_reason})
    chunks = [{"choices": [choice]} for choice in choices]
    return [*chunks, {"choices": [], "usage": build_usage(30, 20, 16, 3)}]


def parse_events(data):
    events = []
    for frame in data.decode().removesuffix("\n\n").split("\n\n"):
        name_line, data_line = frame.split("\n")
        events.append(json.loads(data_line.removeprefix("data: ")))
        assert name_line == f"event: {events[-1]['type']}"
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def encode_stream(chunks):
    adapter = create_adapter()
    data = b"".join(adapter.encode_events([chunk], False) for chunk in chunks)
    return parse_events(data + adapter.encode_events([], True))


def list_event_types(events):
    return [name.removeprefix("response.") for name, _ in groupby(e["type"] for e in events)]


def join_deltas(events, output_index):
    return "".join(e.get("delta", "") for e in events if e.get("output_index") == output_index)


def test_stream_has_the_full_event_sequence_and_matches_the_sdk_schema():
    events = encode_stream(build_chunks(REPLY, "tool_calls"))
    TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
    expected_types = """created in_progress
        output_item.added content_part.added reasoning_text.delta reasoning_text.done
        content_part.done output_item.done
        output_item.added content_part.added output_text.delta output_text.done
        content_part.done output_item.done
        output_item.added function_call_arguments.delta function_call_arguments.done
        output_item.done
        output_item.added custom_tool_call_input.delta custom_tool_call_input.done output_item.done
        output_item.added output_item.done completed"""
    assert list_event_types(events) == expected_types.split()

    response = events[-1]["response"]
    reasoning, message, function_call, custom_call, search_call = response["output"]
    done_items = [e["item"] for e in events if e["type"] == "response.output_item.done"]
    assert done_items == response["output"]
    assert reasoning["content"][0]["text"] == join_deltas(events, 0) == REPLY.reasoning
    assert message["content"][0]["text"] == join_deltas(events, 1) == REPLY.text
    assert function_call["arguments"] == join_deltas(events, 2) == '{"id": 7}'
    assert (function_call["namespace"], function_call["name"]) == ("crm", "find")
    assert custom_call["input"] == join_deltas(events, 3) == 'echo "😀"\n'
    assert search_call["arguments"] == {"query": "mail"}
    assert (response["model"], response["tools"], response["store"]) == ("alias", TOOLS, False)
    assert response["usage"] == {
        "input_tokens": 30,
        "input_tokens_details": {"cached_tokens": 16, "cache_write_tokens": 0},
        "output_tokens": 20,
        "output_tokens_details": {"reasoning_tokens": 3},
        "total_tokens": 50,
    }


def test_truncated_custom_call_is_incomplete_and_is_not_a_shorter_command():
    reply = ScriptedReply("Deleting.", tool_calls=[("run", '{"input": "rm -r build')])
    final_event = encode_stream(build_chunks(reply, "length"))[-1]
    response = final_event["response"]
    assert (final_event["type"], response["status"]) == ("response.incomplete", "incomplete")
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert [item["status"] for item in response["output"]] == ["completed", "incomplete"]
    assert response["output"][1]["input"] == '{"input": "rm -r build'


def test_call_without_arguments_has_an_empty_object():
    events = encode_stream(build_chunks(ScriptedReply(tool_calls=[("undeclared", "")])))
    assert events[-1]["response"]["output"][0]["arguments"] == join_deltas(events, 0) == "{}"


@pytest.mark.parametrize("chunk_count", [0, 8])
def test_failure_ends_the_stream_without_finishing_the_open_item(chunk_count):
    adapter = create_adapter()
    data = adapter.encode_ping() + adapter.encode_events(build_chunks(REPLY)[:chunk_count], False)
    data += adapter.encode_ping() + adapter.encode_error_event(StreamInterruptedError("It failed."))
    events = parse_events(data)
    assert list_event_types(events)[0] == "created"
    assert list_event_types(events)[-3:] == ["in_progress", "error", "failed"]
    response = events[-1]["response"]
    assert events[-2]["code"] == response["error"]["code"] == "stream_interrupted"
    assert "function_call" not in [item["type"] for item in response["output"]]


def test_logprobs_are_attached_to_the_text():
    entry = {"token": "Hi", "logprob": -0.5, "bytes": [72, 105], "top_logprobs": []}
    choice = {"logprobs": {"content": [entry]}, "finish_reason": "stop"}
    events = encode_stream([{"choices": [choice | {"delta": {"content": "Hi"}}]}])
    assert [event["logprobs"] for event in events if "logprobs" in event] == [[entry], [entry]]
    body = json.dumps({"choices": [choice | {"message": {"content": "Hi"}}]}).encode()
    response = Response.model_validate_json(create_adapter().encode_body(body))
    assert response.output[0].content[0].logprobs[0].model_dump() == entry


@settings(max_examples=50, deadline=None)
@given(st.text(), st.booleans(), st.integers(1, 7))
def test_custom_input_fragments_join_to_the_text(text, is_ascii, fragment_length):
    arguments = json.dumps({"input": text, "other": "x"}, ensure_ascii=is_ascii)
    decoder = CustomInputDecoder()
    fragments = [
        decoder.decode_fragment(arguments[start : start + fragment_length])
        for start in range(0, len(arguments), fragment_length)
    ]
    assert "".join(fragments) == decode_custom_input(arguments) == text


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("ls -l", "ls -l"),
        ('{"other": 1, "input": "ls"}', "ls"),
        ('{"input": "a\nb"}', "a\nb"),
        ('{"input": "\\ud83d"}', "?"),
    ],
)
def test_irregular_custom_arguments_are_decoded(arguments, expected):
    events = encode_stream(build_chunks(ScriptedReply(tool_calls=[("run", arguments)])))
    assert events[-1]["response"]["output"][0]["input"] == join_deltas(events, 0) == expected
