import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from serve_app.protocol.adapters.responses import ResponsesAdapter
from serve_app.protocol.errors import BadRequestError

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER_TOOL = {"type": "function", "name": "get_weather", "parameters": SCHEMA}
PATCH_TOOL = {
    "type": "custom",
    "name": "apply_patch",
    "description": "Edits files.",
    "format": {"type": "grammar", "syntax": "lark", "definition": 'start: "patch"'},
}
NAMESPACE = {
    "type": "namespace",
    "name": "crm",
    "description": "Customer records.",
    "tools": [WEATHER_TOOL, PATCH_TOOL],
}
IMAGE_URL = "data:image/png;base64,AAAA"
HISTORY = [
    {"role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]},
    {"role": "user", "content": "Weather?"},
    {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
    {"type": "function_call", "call_id": "a", "name": "f", "namespace": "crm", "arguments": "{}"},
    {"type": "custom_tool_call", "call_id": "b", "name": "apply_patch", "input": '北京 "x"'},
    {"type": "function_call_output", "call_id": "a", "output": "Rain"},
    {"type": "custom_tool_call_output", "call_id": "b", "output": [{"type": "text", "text": "Ok"}]},
    {"role": "assistant", "content": "Rain."},
    {"role": "developer", "content": "Use Celsius."},
    {"role": "user", "content": "And tomorrow?"},
]


def translate_body(supports_inline_system=True, **fields):
    body = json.dumps({"model": "chat", "input": "Hi"} | fields).encode()
    translation = ResponsesAdapter.create_translation(body, lambda: supports_inline_system)
    return json.loads(translation.chat_body)


def get_functions(chat_body):
    return {tool["function"]["name"]: tool["function"] for tool in chat_body["tools"]}


def make_user_item(*parts):
    return {"role": "user", "content": list(parts)}


def test_history_becomes_one_message_for_each_turn():
    system, user, assistant, *results, answer, reminder, question = translate_body(
        instructions="Help.", input=HISTORY
    )["messages"]
    assert [part["text"] for part in system["content"]] == ["Help.", "Be brief."]
    assert user == {"role": "user", "content": "Weather?"}
    assert (assistant["reasoning"], assistant["content"]) == ("Hm.", "Wait.")
    assert [(call["id"], *call["function"].values()) for call in assistant["tool_calls"]] == [
        ("a", "crm__f", "{}"),
        ("b", "apply_patch", '{"input":"北京 \\"x\\""}'),
    ]
    assert results == [
        {"role": "tool", "content": "Rain", "tool_call_id": "a"},
        {"role": "tool", "content": "Ok", "tool_call_id": "b"},
    ]
    assert [m["role"] for m in (answer, reminder, question)] == ["assistant", "system", "user"]


@pytest.mark.parametrize("supports_inline_system", [True, False])
def test_later_turn_keeps_earlier_messages(supports_inline_system):
    first, second, third = (
        translate_body(supports_inline_system, instructions="Help.", input=items)["messages"]
        for items in (HISTORY[:2], HISTORY[:8], HISTORY[:11])
    )
    assert (third[: len(first)], third[: len(second)]) == (first, second)


def test_reasoning_context_of_current_turn_omits_earlier_reasoning():
    messages = translate_body(input=[*HISTORY, HISTORY[2]], reasoning={"context": "current_turn"})[
        "messages"
    ]
    assert ["reasoning" in message for message in messages] == [False] * 8 + [True]


def test_foreign_reasoning_contributes_only_its_summary():
    summary = [{"type": "summary_text", "text": "Plan."}]
    for fields, expected in (({"summary": summary}, "Plan."), ({"summary": []}, None)):
        items = [HISTORY[1], {"type": "reasoning", "encrypted_content": "x"} | fields, HISTORY[3]]
        assert translate_body(input=items)["messages"][1].get("reasoning") == expected


def test_agent_message_and_refusal_become_text():
    payload = {"type": "encrypted_content", "encrypted_content": "Say hi."}
    items = [
        {"type": "agent_message", "author": "lead", "recipient": "lead/a", "content": [payload]},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
    ]
    assert translate_body(input=items)["messages"] == [
        {"role": "user", "content": "Say hi."},
        {"role": "assistant", "content": "No."},
    ]


def test_images_and_files_become_chat_parts_in_messages_and_tool_outputs():
    file = {"filename": "a.txt", "file_data": "data:text/plain;base64,QQ=="}
    parts = [
        {"type": "input_file"} | file,
        {"type": "input_image", "image_url": IMAGE_URL, "detail": "original", "file_id": None},
    ]
    output = {"type": "function_call_output", "call_id": "a", "output": parts}
    user, _, result, images = translate_body(input=[make_user_item(*parts), HISTORY[4], output])[
        "messages"
    ]
    file_part = {"type": "file", "file": file}
    image_part = {"type": "image_url", "image_url": {"url": IMAGE_URL}}
    assert user["content"] == [file_part, image_part]
    assert (result["content"][0], images["content"]) == (file_part, [image_part])


def test_tools_of_every_codex_type_become_functions():
    search = {"type": "tool_search", "execution": "client", "parameters": SCHEMA}
    tools = [WEATHER_TOOL | {"strict": True}, PATCH_TOOL, NAMESPACE, search, {"type": "web_search"}]
    functions = get_functions(translate_body(tools=tools))
    assert list(functions) == [
        "get_weather",
        "apply_patch",
        "crm__get_weather",
        "crm__apply_patch",
        "tool_search",
    ]
    assert functions["get_weather"]["strict"] is True
    assert functions["crm__get_weather"]["parameters"] == SCHEMA
    assert "Customer records." in functions["crm__get_weather"]["description"]
    assert functions["apply_patch"]["parameters"]["required"] == ["input"]
    assert functions["apply_patch"]["description"].endswith('lark grammar:\nstart: "patch"')


def test_tools_that_items_declare_follow_the_top_level_tools():
    items = [
        {"type": "additional_tools", "role": "developer", "tools": [PATCH_TOOL]},
        HISTORY[1],
        {"type": "tool_search_call", "call_id": "s", "arguments": {"query": "crm"}},
        {"type": "tool_search_output", "call_id": "s", "tools": [NAMESPACE, WEATHER_TOOL]},
    ]
    chat_body = translate_body(input=items, tools=[WEATHER_TOOL])
    expected_names = ["get_weather", "apply_patch", "crm__get_weather", "crm__apply_patch"]
    assert list(get_functions(chat_body)) == expected_names
    _, call, result = chat_body["messages"]
    assert call["tool_calls"][0]["function"]["arguments"] == '{"query":"crm"}'
    assert "crm__get_weather" in result["content"]


@pytest.mark.parametrize(
    ("choice", "expected_name"),
    [
        ({"type": "custom", "name": "apply_patch"}, "apply_patch"),
        ({"type": "function", "name": "get_weather", "namespace": "crm"}, "crm__get_weather"),
        ({"type": "function", "name": "crm.get_weather"}, "crm__get_weather"),
    ],
)
def test_named_tool_choice_selects_its_function(choice, expected_name):
    chat_body = translate_body(tools=[PATCH_TOOL, NAMESPACE], tool_choice=choice)
    assert chat_body["tool_choice"] == {"type": "function", "function": {"name": expected_name}}


def test_allowed_tools_removes_the_other_functions():
    allowed = [{"type": "custom", "name": "apply_patch"}, {"type": "namespace", "name": "crm"}]
    choice = {"type": "allowed_tools", "mode": "required", "tools": allowed}
    chat_body = translate_body(tools=[WEATHER_TOOL, PATCH_TOOL, NAMESPACE], tool_choice=choice)
    assert list(get_functions(chat_body)) == ["apply_patch", "crm__get_weather", "crm__apply_patch"]
    assert chat_body["tool_choice"] == "required"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"max_output_tokens": 9, "temperature": 0}, {"max_tokens": 9, "temperature": 0}),
        ({"reasoning": {"effort": "low", "summary": "auto"}}, {"reasoning_effort": "low"}),
        ({"parallel_tool_calls": False, "seed": 0}, {"parallel_tool_calls": False, "seed": 0}),
        ({"user": "a", "safety_identifier": "b"}, {"user": "b"}),
        ({"include": ["message.output_text.logprobs"]}, {"logprobs": True, "top_logprobs": 0}),
        (
            {"text": {"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}}},
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "n", "schema": SCHEMA},
                }
            },
        ),
        ({"truncation": "disabled"}, {"context_budget": {"shrink": False}}),
        ({"truncation": "auto", "context_management": [{"type": "compaction"}]}, {}),
        ({"store": True, "background": False, "previous_response_id": None, "new": None}, {}),
        ({"tools": [{"type": "web_search"}], "text": {"format": {"type": "text"}}}, {}),
    ],
)
def test_options_become_chat_fields(fields, expected):
    assert translate_body(**fields) == translate_body() | expected


def test_configuration_update_overrides_reasoning_effort():
    items = [{"type": "configuration_update", "reasoning": {"effort": "high"}}, HISTORY[1]]
    assert translate_body(input=items, reasoning={"effort": "low"})["reasoning_effort"] == "high"


@pytest.mark.parametrize(
    ("fields", "param", "expected_text"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "send the whole input"),
        ({"conversation": {"id": "conv_1"}}, "conversation", "send the whole input"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt", "send the whole input"),
        ({"background": True}, "background", "stream it"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "input[0]", "send the whole input"),
        ({"input": [{"id": "a"}]}, "input[0]", "item_reference"),
        ({"input": [{"type": "compaction"}]}, "input[0].type", "'compaction'"),
        ({"input": [{"role": "tool", "content": "a"}]}, "input[0].role", "'tool'"),
        ({"input": [{"type": "function_call"}]}, "input[0]", "call_id"),
        ({"input": ["a"]}, "input[0]", "object"),
        ({"input": []}, "input", "not empty"),
        (
            {"input": [make_user_item({"type": "input_file", "file_url": "http://127.0.0.1/a"})]},
            "input[0].content[0].file_url",
            "file_data",
        ),
        (
            {"input": [make_user_item({"type": "input_image", "file_id": "file_1"})]},
            "input[0].content[0].file_id",
            "image_url",
        ),
        (
            {"input": [make_user_item({"type": "input_audio"})]},
            "input[0].content[0].type",
            "'input_audio'",
        ),
        ({"tools": [{"type": "code_interpreter"}]}, "tools[0].type", "'code_interpreter'"),
        ({"tools": [NAMESPACE, WEATHER_TOOL | {"name": "crm__get_weather"}]}, "tools[1]", "Rename"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice.type", "'web_search'"),
        ({"tool_choice": {"type": "function", "name": "f"}}, "tool_choice", "'f'"),
        ({"tool_choice": "required", "tools": [{"type": "web_search"}]}, "tool_choice", "requires"),
        ({"user": [1]}, "user", "`str"),
        ({"tools": [{"name": "f"}]}, "tools[0].type", "needs a 'type'"),
        ({"max_output_tokens": 0}, "max_output_tokens", ">= 1"),
        ({"reasoning": {"mode": "pro"}}, "reasoning.mode", "'pro'"),
        ({"context_management": [{"type": "other"}]}, "context_management[0].type", "'other'"),
        ({"prompt_cache_options": {"prewarm": True}}, "prompt_cache_options.prewarm", "instead"),
        ({"truncate_prompt_tokens": 5}, "truncate_prompt_tokens", "Omit"),
    ],
)
def test_unsupported_value_is_refused_by_name(fields, param, expected_text):
    with pytest.raises(BadRequestError) as caught:
        translate_body(**fields)
    assert caught.value.param == param
    assert f"'{param.removesuffix('.type')}" in caught.value.message
    assert expected_text in caught.value.message


def iter_containers(value):
    if isinstance(value, (dict, list)) and value:
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from iter_containers(child)


@settings(max_examples=300, deadline=None)
@given(st.data(), st.sampled_from([None, True, 0, "", "a", [], [[]], [{}], {}, {"type": []}]))
def test_replacing_any_value_raises_only_bad_request(data, replacement):
    allowed = {"type": "allowed_tools", "tools": [{"type": "namespace", "name": "crm"}]}
    fields = json.loads(
        json.dumps({"input": HISTORY, "tools": [NAMESPACE], "tool_choice": allowed})
    )
    containers = list(iter_containers(fields))
    container = containers[data.draw(st.integers(0, len(containers) - 1))]
    keys = list(container) if isinstance(container, dict) else range(len(container))
    container[data.draw(st.sampled_from(keys))] = replacement
    try:
        assert translate_body(**fields)["messages"]
    except BadRequestError as error:
        assert error.param
