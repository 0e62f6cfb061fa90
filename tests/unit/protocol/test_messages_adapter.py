import json

import pytest

from serve_app.protocol.adapters.messages.adapter import MessagesAdapter
from serve_app.protocol.errors import BadRequestError, EngineRejectedError

HELLO = [{"role": "user", "content": "Hello"}]
TOOL = {"name": "read", "input_schema": {"type": "object"}}
CALL = {"type": "tool_use", "id": "t1", "name": "read", "input": {"path": "甲"}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
PDF = {
    "type": "document",
    "title": "a.pdf",
    "source": {"type": "base64", "media_type": "application/pdf", "data": "AA"},
}


def make_text_block(text):
    return {"type": "text", "text": text}


def make_message(role, *blocks, **fields):
    return {"role": role, "content": list(blocks)} | fields


def make_result(*blocks, **fields):
    return {"type": "tool_result", "tool_use_id": "t1", "content": list(blocks)} | fields


def translate_request(supports_inline_system=True, **fields):
    """Returns the adapter, and the chat body."""
    body = json.dumps({"model": "m", "max_tokens": 9, "messages": HELLO} | fields).encode()
    adapter = MessagesAdapter()
    adapter.parse_request(body)
    translation = adapter.create_translation(body, lambda: supports_inline_system)
    return adapter, json.loads(adapter.apply_translation(translation).body)


def get_tool_names(**fields):
    return [tool["function"]["name"] for tool in translate_request(**fields)[1].get("tools", [])]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"stop_sequences": ["x"], "top_k": 4, "metadata": {"user_id": "u"}},
            {"stop": ["x"], "top_k": 4, "user": "u", "max_tokens": 9},
        ),
        ({}, {"chat_template_kwargs": {"enable_thinking": False}, "include_reasoning": False}),
        (
            {"thinking": {"type": "enabled", "budget_tokens": 2000}},
            {"chat_template_kwargs": {"enable_thinking": True}, "thinking_token_budget": 2000},
        ),
        (
            {"messages": [*HELLO, make_message("system", output_config={"effort": "low"})]}
            | {"output_config": {"effort": "high"}},
            {"reasoning_effort": "low", "messages": HELLO},
        ),
        (
            {"output_config": {"format": {"type": "json_schema", "schema": {"type": "array"}}}},
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "output", "schema": {"type": "array"}},
                }
            },
        ),
        (
            {"tools": [TOOL], "tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
            {"tool_choice": "required", "parallel_tool_calls": False},
        ),
        (
            {"tools": [], "tool_choice": {"type": "auto"}, "mcp_servers": [], "container": None},
            {"tools": None, "tool_choice": None},
        ),
        (
            {"messages": [*HELLO, {"role": "assistant", "content": "{"}]},
            {"continue_final_message": True, "add_generation_prompt": False},
        ),
        (
            {"messages": [*HELLO, {"role": "assistant", "content": ""}]},
            {"continue_final_message": None, "messages": HELLO},
        ),
        (
            {"messages": [*HELLO, {"role": "assistant", "content": "Hi"}, *HELLO]},
            {"continue_final_message": None},
        ),
    ],
)
def test_fields_are_translated(fields, expected):
    _, chat_body = translate_request(**fields)
    assert {name: chat_body.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [{"content": "a"}]}, "messages[0].role"),
        ({"metadata": {"user_id": 1}}, "metadata.user_id"),
        ({"mcp_servers": [{}]}, "mcp_servers"),
        ({"truncate_prompt_tokens": 5}, "truncate_prompt_tokens"),
        ({"output_config": {"task_budget": {"total": 5}}}, "output_config.task_budget"),
        ({"tools": [TOOL, {"type": "web_search_20250305", "name": "s"}]}, "tools[1].type"),
        ({"tools": [TOOL, TOOL]}, "tools[1]"),
        ({"tools": [{"name": "read"}]}, "tools[0]"),
        ({"tools": [TOOL], "tool_choice": {"type": "tool", "name": "x"}}, "tool_choice.name"),
        ({"tool_choice": {"type": "any"}}, "tool_choice"),
        ({"messages": [*HELLO, make_message("assistant", CALL)]}, "messages[1]"),
        ({"messages": [make_message("user", CALL)]}, "messages[0].content[0]"),
        ({"messages": [make_message("user", {"type": "audio"})]}, "messages[0].content[0].type"),
        (
            {"messages": [make_message("user", PDF | {"source": {"type": "url", "url": "u"}})]},
            "messages[0].content[0].source",
        ),
        (
            {"messages": [make_message("user", make_result(IMAGE | {"source": {"type": "file"}}))]},
            "messages[0].content[0].content[0].source",
        ),
        (
            {"messages": [make_message("user", PDF | {"citations": {"enabled": True}})]},
            "messages[0].content[0].citations",
        ),
    ],
)
def test_unsupported_request_is_refused_by_name(fields, param):
    with pytest.raises(BadRequestError) as error_info:
        translate_request(**fields)
    assert error_info.value.param == param
    assert param.rpartition(".")[2] in error_info.value.message


def test_tool_results_precede_text_and_their_images_follow_them():
    result = make_result(make_text_block("Denied."), IMAGE, PDF, is_error=True)
    _, chat_body = translate_request(
        messages=[
            *HELLO,
            make_message("assistant", CALL),
            make_message("user", make_text_block("Go on."), result),
        ]
    )
    _, assistant, tool, user = chat_body["messages"]
    assert assistant["tool_calls"][0]["function"] == {"name": "read", "arguments": '{"path":"甲"}'}
    assert [part.get("text") for part in tool["content"][:2]] == [
        "The tool call failed.",
        "Denied.",
    ]
    assert tool["content"][-1]["file"] == {
        "filename": "a.pdf",
        "file_data": "data:application/pdf;base64,AA",
    }
    assert user["content"] == [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}},
        make_text_block("Go on."),
    ]


@pytest.mark.parametrize(
    ("supports_inline_system", "expected_roles"),
    [
        (True, ["system", "user", "system", "assistant", "tool", "system"]),
        (False, ["system", "user", "assistant", "tool"]),
    ],
)
def test_inline_system_entries_keep_prefix_stable(supports_inline_system, expected_roles):
    reminder = {"role": "system", "content": "Reminder."}
    first_turn = [*HELLO, reminder]
    second_turn = [
        make_message("user", make_text_block("Hello") | {"cache_control": {"type": "ephemeral"}}),
        reminder,
        make_message("assistant", CALL),
        make_message("user", make_result()),
        reminder,
    ]
    first, second = (
        translate_request(supports_inline_system, system="Rules.", messages=messages)[1]["messages"]
        for messages in (first_turn, second_turn)
    )
    assert second[: len(first)] == first
    assert [message["role"] for message in second] == expected_roles
    assert json.dumps(second).count("Reminder.") == 2


def test_system_entry_is_cleared_at_next_user_message():
    reminder = {"role": "system", "content": "Reminder.", "clear_at": "next_user_message"}
    assert "Reminder." in str(translate_request(messages=[*HELLO, reminder])[1])
    assert "Reminder." not in str(translate_request(messages=[*HELLO, reminder, *HELLO])[1])


def test_deferred_tool_is_offered_once_it_is_referenced():
    tools = [TOOL, TOOL | {"name": "write", "defer_loading": True}]
    found = make_message("user", make_result({"type": "tool_reference", "tool_name": "write"}))
    search_tool = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
    changes = make_message(
        "system",
        {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "write"}},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "read"}},
    )
    assert get_tool_names(tools=tools) == ["read"]
    assert get_tool_names(tools=tools, messages=[found]) == ["read", "write"]
    assert get_tool_names(tools=[search_tool, *tools]) == ["read", "write"]
    assert get_tool_names(tools=tools, messages=[*HELLO, changes]) == ["write"]


def test_removed_ranges_index_client_text():
    header = "x-anthropic-billing-header: 1\n"
    adapter, _ = translate_request(
        system=header + "Rules.",
        messages=[
            make_message("user", make_text_block("abcd"), PDF, make_text_block("ef")),
            {"role": "user", "content": "ghij"},
            make_message("assistant", CALL),
            make_message("user", make_result(make_text_block("Denied."), is_error=True)),
        ],
    )
    prefix_length = len("The tool call failed.")
    removed = [
        {"message": 0, "start": 1, "end": 6, "tokens": 2},
        {"message": 1, "start": 4, "end": 8, "tokens": 5},
        {"message": 1, "start": 70, "end": 90, "tokens": 7, "file_index": 0},
        {"message": 3, "start": 0, "end": prefix_length + 7, "tokens": 9},
    ]
    assert [
        (entry["message"], entry["path"], entry["start"], entry["end"], entry["tokens"])
        for entry in adapter.translate_report({"removed": removed})["removed"]
    ] == [
        (None, "system", len(header) + 1, len(header) + 6, 2),
        (0, "messages[0]", 4, 6, 2),
        (1, "messages[1]", 0, 2, 3),
        (0, "messages[0].content[1]", 70, 90, 7),
        (3, "messages[3].content[0]", 0, 7, 9),
    ]


def test_engine_error_names_client_field():
    adapter, _ = translate_request(stop_sequences=["x"])
    error = adapter.translate_error(EngineRejectedError(400, "stop has too many items", "stop"))
    assert (error.param, error.message) == ("stop_sequences", "stop_sequences has too many items")


@pytest.mark.parametrize(
    ("arguments", "expected_input", "expected_reason"),
    [('{"a": 1}', {"a": 1}, "tool_use"), ('{"a": ', {"INVALID_JSON": '{"a": '}, "stop_sequence")],
)
def test_call_truncated_by_stop_sequence_is_not_tool_use(
    arguments, expected_input, expected_reason
):
    message = {"tool_calls": [{"function": {"name": "read", "arguments": arguments}}]}
    choice = {"message": message, "finish_reason": "stop", "stop_reason": "x"}
    body = json.loads(
        translate_request()[0].encode_body(json.dumps({"choices": [choice]}).encode())
    )
    [block] = body["content"]
    assert (block["input"], body["stop_reason"]) == (expected_input, expected_reason)
    assert block["id"].startswith("toolu_")
