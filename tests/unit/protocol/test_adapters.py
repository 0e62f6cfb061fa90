import json

import pytest

from serve_app.protocol.adapters import ChatAdapter, CompletionsAdapter
from serve_app.protocol.errors import BadRequestError, StreamInterruptedError


def parse_fields(adapter_type, **fields):
    return adapter_type().parse_request(json.dumps({"model": "m", **fields}).encode())


@pytest.mark.parametrize(
    ("adapter_type", "fields", "is_vllm", "expected"),
    [
        (ChatAdapter, {}, True, {}),
        (ChatAdapter, {}, False, {"max_tokens": 100}),
        (ChatAdapter, {"max_tokens": 500}, True, {"max_tokens": 100}),
        (ChatAdapter, {"max_completion_tokens": 500}, True, {"max_completion_tokens": 100}),
        (ChatAdapter, {"max_completion_tokens": 500}, False, {"max_tokens": 100}),
        (CompletionsAdapter, {"max_tokens": 0}, True, {"max_tokens": 0}),
        (CompletionsAdapter, {"max_completion_tokens": 500}, True, {"max_tokens": 100}),
    ],
)
def test_output_limit_field_depends_on_protocol_and_engine(adapter_type, fields, is_vllm, expected):
    request = parse_fields(adapter_type, **fields)
    field = request.adapter.build_output_limit_field(
        request, 100, is_chat_default=is_vllm, supports_max_completion_tokens=is_vllm
    )
    assert field == expected


def test_chat_rejects_zero_max_tokens():
    with pytest.raises(BadRequestError, match="max_tokens"):
        parse_fields(ChatAdapter, max_tokens=0)


def test_only_a_complete_stream_ends_with_done_marker():
    adapter = ChatAdapter()
    assert adapter.encode_events([{"id": 1}], is_final=False) == b'data: {"id":1}\n\n'
    assert adapter.encode_events([], is_final=True) == b"data: [DONE]\n\n"
    error_event = adapter.encode_error_event(StreamInterruptedError("failed"))
    assert json.loads(error_event.removeprefix(b"data: "))["error"]["code"] == "stream_interrupted"
