"""Splits a conversation into turns and tool rounds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from serve_app.protocol.prompt import Message
from serve_app.text.shrinking.message_texts import is_system_message, join_message_text
from serve_app.text.shrinking.request_classification import is_explicit_request, is_request
from serve_app.text.shrinking.user_inputs import split_paragraphs

_EDGE_CHARS = 300
_RESULT_WORD = r"(?:results?|outputs?|observations?|responses?|结果|結果|输出|輸出|观察|返回值?)"
# A label on the first line, as in "[read_file for 'a.py'] Result:" or "<tool_response>".
_RESULT_LABEL = re.compile(
    rf"\s*(?:<[\w-]{{0,20}}(?:{_RESULT_WORD}|returncode|stdout)[\s>]"
    rf"|\[[^\n]{{1,200}}\] ?{_RESULT_WORD}[:：]"
    rf"|[\[【#* ]{{0,4}}(?:[\w`'-]{{1,30}} ?){{0,2}}?{_RESULT_WORD}"
    rf"(?: (?:of|from|for) [^\n]{{1,100}}?)?[:：\]】]"
    r"|exit ?code\b)",
    re.IGNORECASE,
)
# A reply that ends with an XML element, or contains a ReAct action or a JSON call.
_CLOSING_TAG = re.compile(r"</[\w:.-]{1,60}>\s*\Z")
_ACTION = re.compile(
    r"^(?:Action|行动|动作)(?: ?\d+)?[:：]"
    r'|"(?:arguments|args|parameters|action|tool|tool_name)"\s*:',
    re.MULTILINE,
)

# The indices of messages that must be dropped together.
MessageGroup = list[int]


@dataclass(slots=True)
class Turn:
    """A user message and all responses to it."""

    # The user message and the assistant's replies.
    dialogue: MessageGroup = field(default_factory=list)
    # Each is a tool call followed by all of its results.
    tool_rounds: list[MessageGroup] = field(default_factory=list)


def find_tool_results(messages: list[Message]) -> set[int]:
    """Return the indices of the tool results, including those sent with the user role."""
    return {
        index
        for index, message in enumerate(messages)
        if message["role"] in ("tool", "function")
        or (index > 1 and _is_result_of_text_call(message, messages[index - 1]))
    }


def split_turns(messages: list[Message], result_indices: set[int]) -> list[Turn]:
    turns: list[Turn] = []
    for exchange in _iter_exchanges(messages, result_indices):
        has_user_message = any(
            messages[index]["role"] == "user" and index not in result_indices for index in exchange
        )
        if has_user_message or not turns:
            turns.append(Turn(exchange))
        elif exchange[-1] in result_indices:
            turns[-1].tool_rounds.append(exchange)
        else:
            turns[-1].dialogue += exchange
    return turns


def _is_result_of_text_call(message: Message, previous_message: Message) -> bool:
    if (previous_message["role"], message["role"]) != ("assistant", "user"):
        return False
    text, reply = join_message_text(message), join_message_text(previous_message)
    has_call = bool(_CLOSING_TAG.search(reply[-_EDGE_CHARS:]) or _ACTION.search(reply))
    if _RESULT_LABEL.match(text[:_EDGE_CHARS]):
        # A user also writes "Result: …", but not in reply to code or to a call.
        return has_call or text.lstrip().startswith(("<", "[")) or bool(re.search(r"[`({]", reply))
    # A single short line or a final question is the user's own message.
    text = text.strip()
    if text.endswith(("?", "？")):
        return False
    is_long = len(text) > _EDGE_CHARS or text.startswith("{")
    if has_call:
        return is_long or "\n" in text
    # A final code block may be a command to run, or only the answer to a question about code.
    return (
        reply.rstrip().endswith("```")
        and (is_long or text.count("\n") > 1)
        and not (is_request(text[:_EDGE_CHARS]) or "```" in text or _ends_with_request(text))
    )


def _ends_with_request(text: str) -> bool:
    """Whether the last paragraph of `text` is a request, as when a user pastes a log and asks."""
    _, *paragraphs = split_paragraphs(text[-_EDGE_CHARS:])
    return any(map(is_explicit_request, paragraphs[-1:]))


def _iter_exchanges(messages: list[Message], result_indices: set[int]) -> Iterator[MessageGroup]:
    """Yield one group per non-system message, merging a tool call with all of its results."""
    index_by_call_id: dict[str, int] = {}
    last_result_indices = list(range(len(messages)))
    caller_index = 0
    for index, message in enumerate(messages):
        if index in result_indices:
            call_id = message.get("tool_call_id") or ""
            last_result_indices[index_by_call_id.get(call_id, caller_index)] = index
        elif not is_system_message(message):
            caller_index = index
            index_by_call_id |= {
                str(call.get("id")): index for call in message.get("tool_calls") or ()
            }

    exchange, end_index = [], 0
    for index, message in enumerate(messages):
        end_index = max(end_index, last_result_indices[index])
        if not is_system_message(message):
            exchange.append(index)
        if index == end_index and exchange:
            yield exchange
            exchange = []
