import pytest

from serve_app.protocol.adapters.output_blocks import OutputSplitter


def make_call_delta(index, arguments, name=None):
    return {"tool_calls": [{"index": index, "function": {"name": name, "arguments": arguments}}]}


def split_deltas(deltas):
    splitter = OutputSplitter()
    events = [
        event for delta in deltas for event in splitter.add_chunk({"choices": [{"delta": delta}]})
    ]
    return splitter, [*events, *splitter.finish_blocks()]


def test_interleaved_tool_calls_make_consecutive_blocks():
    _, events = split_deltas(
        [
            make_call_delta(0, '{"a": {}', "first"),
            make_call_delta(1, '{"b"', "second"),
            make_call_delta(0, "}"),
            make_call_delta(1, ": 2}"),
        ]
    )
    assert [(event.action, event.block.index, event.delta) for event in events] == [
        ("start", 0, ""),
        ("delta", 0, '{"a": {}'),
        ("delta", 0, "}"),
        ("stop", 0, ""),
        ("start", 1, ""),
        ("delta", 1, '{"b"'),
        ("delta", 1, ": 2}"),
        ("stop", 1, ""),
    ]


@pytest.mark.parametrize(
    ("deltas", "expected"),
    [
        ([{"content": "\n"}], [("text", "\n")]),
        ([{"content": ""}], []),
        ([{"content": "\n"}, make_call_delta(0, "{}", "f")], [("tool_call", "{}")]),
        (
            [{"reasoning": "a"}, {"reasoning": "b", "content": "\n"}, {"content": "c"}],
            [("reasoning", "ab"), ("text", "\nc")],
        ),
    ],
)
def test_whitespace_makes_block_only_in_otherwise_empty_response(deltas, expected):
    splitter, _ = split_deltas(deltas)
    assert [(block.kind, block.text) for block in splitter.blocks] == expected
