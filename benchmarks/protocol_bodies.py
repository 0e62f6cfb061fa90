"""Builds one conversation as a request in each chat protocol."""

import json
from dataclasses import dataclass

import msgspec

from benchmarks.texts import generate_english
from tests.support.gateway_harness import CHAT_PATH

_TOOL_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
_ARGUMENTS = {"path": "notes.txt"}


@dataclass
class Conversation:
    text: str
    # (name, description) pairs, and the outputs of successive calls to the first tool.
    tools: tuple | list = ()
    tool_outputs: tuple | list = ()
    max_tokens: int = 256
    is_streaming: bool = False


def generate_agent_conversation(tool_count=10, step_count=20):
    return Conversation(
        generate_english(1000),
        [(f"read_{index}", generate_english(300)) for index in range(tool_count)],
        [generate_english(2000) for _ in range(step_count)],
    )


def build_protocol_body(path, conversation):
    fields = {"model": "chat", "stream": conversation.is_streaming}
    fields |= BODY_BUILDERS[path](conversation)
    return msgspec.json.encode({name: value for name, value in fields.items() if value})


def _build_chat_fields(conversation):
    messages = [{"role": "user", "content": conversation.text}]
    for index, output in enumerate(conversation.tool_outputs):
        function = {"name": conversation.tools[0][0], "arguments": json.dumps(_ARGUMENTS)}
        call = {"id": f"call_{index}", "type": "function", "function": function}
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": output},
        ]
    tools = [{"type": "function", "function": tool} for tool in _list_tools(conversation)]
    return {"messages": messages, "tools": tools, "max_tokens": conversation.max_tokens}


def _build_messages_fields(conversation):
    messages = [{"role": "user", "content": conversation.text}]
    for index, output in enumerate(conversation.tool_outputs):
        call = {"id": f"call_{index}", "name": conversation.tools[0][0], "input": _ARGUMENTS}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": output}
        messages += [
            {"role": "assistant", "content": [{"type": "tool_use"} | call]},
            {"role": "user", "content": [result]},
        ]
    tools = _list_tools(conversation, schema_key="input_schema")
    return {"messages": messages, "tools": tools, "max_tokens": conversation.max_tokens}


def _build_responses_fields(conversation):
    items = [{"role": "user", "content": conversation.text}]
    for index, output in enumerate(conversation.tool_outputs):
        function = {"name": conversation.tools[0][0], "arguments": json.dumps(_ARGUMENTS)}
        items += [
            {"type": "function_call", "call_id": f"call_{index}"} | function,
            {"type": "function_call_output", "call_id": f"call_{index}", "output": output},
        ]
    tools = [{"type": "function"} | tool for tool in _list_tools(conversation)]
    return {"input": items, "tools": tools, "max_output_tokens": conversation.max_tokens}


def _list_tools(conversation, schema_key="parameters"):
    return [
        {"name": name, "description": description, schema_key: _TOOL_SCHEMA}
        for name, description in conversation.tools
    ]


BODY_BUILDERS = {
    CHAT_PATH: _build_chat_fields,
    "/v1/messages": _build_messages_fields,
    "/v1/responses": _build_responses_fields,
}
