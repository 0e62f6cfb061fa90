"""What the Messages and Responses adapters share."""

import json
import sys
from contextlib import suppress

import pytest

from serve_app.protocol.adapters import conversation_builder
from serve_app.protocol.adapters.messages.adapter import MessagesAdapter
from serve_app.protocol.adapters.responses import ResponsesAdapter, tools
from serve_app.protocol.errors import BadRequestError

HELLO = {"role": "user", "content": "Hello"}
ANSWER = {"role": "assistant", "content": "Hi"}


def encode_body(**fields):
    return json.dumps({"model": "m"} | fields).encode()


def translate_request(adapter_type, **fields):
    """Returns the adapter, and the chat messages."""
    adapter, body = adapter_type(), encode_body(**fields)
    adapter.parse_request(body)
    request = adapter.apply_translation(adapter.create_translation(body))
    return adapter, json.loads(request.body)["messages"]


def make_call(call_id):
    return {"type": "function_call", "call_id": call_id, "name": "f", "arguments": "{}"}


def make_output(call_id):
    return {"type": "function_call_output", "call_id": call_id, "output": call_id}


def map_range(adapter, message, start, end, tokens):
    report = {"removed": [{"message": message, "start": start, "end": end, "tokens": tokens}]}
    return [
        (entry["path"], entry["start"], entry["end"], entry["tokens"])
        for entry in adapter.translate_report(report)["removed"]
    ]


@pytest.mark.parametrize("adapter_type", [MessagesAdapter, ResponsesAdapter])
def test_conversation_key_is_stable_and_distinguishes_conversations(adapter_type):
    def compute_key(items):
        adapter = adapter_type()
        request = adapter.parse_request(encode_body(**{adapter.items_field: items}))
        return adapter.compute_conversation_key(request)

    block = {"type": "text", "text": "Hello", "cache_control": {"type": "ephemeral"}}
    forms = ["Hello", [HELLO], [HELLO | {"content": [block]}], [HELLO, ANSWER, HELLO]]
    assert len(set(map(compute_key, forms))) == 1
    others = ["Hello", "Bye", [{"type": "reasoning"}, HELLO | {"content": "Why?"}], [[]]]
    assert len(set(map(compute_key, others))) == len(others)


@pytest.mark.parametrize("adapter_type", [MessagesAdapter, ResponsesAdapter])
def test_adapter_keeps_no_reference_to_client_body(adapter_type):
    adapter = adapter_type()
    body = encode_body(instructions="Help.", **{adapter.items_field: [HELLO]})
    reference_count = sys.getrefcount(body)
    adapter.parse_request(body)
    assert sys.getrefcount(body) == reference_count


def test_tool_results_move_ahead_of_text_that_follows_their_calls():
    notice = {"role": "developer", "content": "Approved."}
    items = [HELLO, make_call("a"), make_call("b"), notice, make_output("a"), HELLO]
    _, messages = translate_request(
        ResponsesAdapter, input=[*items, make_output("b"), make_call("a"), make_output("a")]
    )
    assert [message.get("tool_call_id") or message["role"] for message in messages] == [
        *("user", "assistant", "a", "b", "system", "user", "assistant", "a")
    ]


def test_dropped_turn_without_text_reports_each_of_its_items():
    reasoning = {"type": "reasoning", "content": [{"text": "Hm."}]}
    adapter, _ = translate_request(
        ResponsesAdapter, input=[HELLO, reasoning, make_call("a"), make_call("b")]
    )
    assert map_range(adapter, 1, 0, 0, 10) == [
        ("input[1]", 0, 0, 4),
        ("input[2]", 0, 0, 3),
        ("input[3]", 0, 0, 3),
    ]


def test_range_has_one_entry_for_each_item_that_it_overlaps():
    item = HELLO | {"content": [{"type": "input_text", "text": text} for text in ("ab", "cd")]}
    adapter, _ = translate_request(ResponsesAdapter, input=[item] * 4)
    assert map_range(adapter, 0, 4, 11, 7) == [("input[1]", 0, 4, 4), ("input[2]", 0, 3, 3)]
    assert map_range(adapter, 0, 15, 16, 1) == [("input[3]", 3, 4, 1)]


def test_file_error_names_the_item_that_has_the_file():
    item = HELLO | {"content": [{"type": "input_file", "file_data": "AA"}]}
    adapter, _ = translate_request(ResponsesAdapter, input=[HELLO, item, item])
    error = adapter.translate_error(BadRequestError("It is damaged.", "messages[0].content[2]"))
    assert error.param == "input[2]"


@pytest.mark.parametrize("finish_reason", ["length", "abort", "repetition"])
def test_truncated_answer_is_not_reported_as_complete(finish_reason):
    choice = {"message": {"content": "One"}, "finish_reason": finish_reason}
    chat_body = json.dumps({"choices": [choice]}).encode()
    adapter, _ = translate_request(MessagesAdapter, messages=[HELLO], max_tokens=9)
    assert json.loads(adapter.encode_body(chat_body))["stop_reason"] == "max_tokens"
    adapter, _ = translate_request(ResponsesAdapter, input=[HELLO])
    assert json.loads(adapter.encode_body(chat_body))["status"] == "incomplete"


def test_item_and_tool_counts_are_limited(monkeypatch):
    monkeypatch.setattr(conversation_builder, "_MAX_SOURCE_COUNT", 2)
    monkeypatch.setattr(tools, "_MAX_DECLARATION_COUNT", 2)
    for fields in (
        {"input": [HELLO] * 3},
        {"input": [make_call("a")] * 3},
        {"input": "Hi", "tools": [{"type": "custom", "name": "run"}] * 3},
    ):
        with pytest.raises(BadRequestError, match="at most 2"):
            translate_request(ResponsesAdapter, **fields)


@pytest.mark.parametrize("depth", [100, 10_000, 30_000, 50_000, 200_000])
def test_deep_nesting_raises_only_bad_request(depth):
    call = {"type": "tool_use", "id": "a", "name": "f", "input": {"a": "NESTED"}}
    messages = [HELLO, ANSWER | {"content": [call]}, HELLO]
    for adapter_type, body in (
        (MessagesAdapter, encode_body(messages=messages, max_tokens=9)),
        (ResponsesAdapter, encode_body(input=[{"type": "NESTED"}])),
    ):
        nested_body = body.replace(b'"NESTED"', b"[" * depth + b"]" * depth)
        with suppress(BadRequestError):
            assert adapter_type.create_translation(nested_body).chat_body
