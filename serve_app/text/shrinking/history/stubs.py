"""Shortens a tool round to a stub that keeps its paths, identifiers and errors."""

import json
import math
import re
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

from serve_app.protocol.prompt import Message
from serve_app.text.shrinking.message_texts import join_message_text

_MAX_IDENTIFIERS = 200
_MAX_IDENTIFIER_CHARS = 160
_MAX_ERROR_LINES, _MAX_LINE_CHARS = 4, 200
# A longer text or argument of an assistant message is reduced to this many characters.
_MAX_CALL_CHARS = 200
_ELLIPSIS = "[…]"

_WORD = re.compile(r"[\w./~@:-]{4,}")
_ASCII_WORD = re.compile(_WORD.pattern, re.ASCII)
_FILE_PATH = re.compile(r"/.*\.[A-Za-z]\w{0,4}\Z")
# A path, a dotted, snake case or camel case name, or an ID with digits.
_IDENTIFIER = re.compile(r"[A-Za-z]\w*[/_.]\w*[A-Za-z]|[a-z][A-Z]|[A-Za-z][-_]?\d|\d[A-Za-z]|\d{5}")
_SUBWORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}")
_ERROR = re.compile(
    r"(?:Error|Exception)(?::|$)|\b(?:ERROR|FAIL|FAILED|FATAL)\b|\b(?:[Ee]rror|[Ff]atal|panic)[:\[\"]"
    r"|\b(?:[Ff]ailed|denied|refused|not found|No such|timed out)\b|错误|失败|异常|錯誤|失敗"
    r"|\b(?:exit|status|return) ?(?:code|status)\W{1,3}[1-9]",
)
# A numbered line of a file is source code, even if it mentions an error.
_LISTING = re.compile(r"\d+(?:\t| \| )")
# Agents that send results with the user role also put the user's own words in them.
_USER_FEEDBACK = re.compile(r"<(feedback|answer|user_message)>[^<]{1,2000}</\1>")


class TextDigest(NamedTuple):
    # Most useful first.
    identifiers: tuple[str, ...]
    key_lines: tuple[str, ...]


def extract_subwords(text: str) -> frozenset[str]:
    return frozenset(map(str.lower, _SUBWORD.findall(text)))


def extract_identifiers(text: str) -> Counter[str]:
    """`text` may be JSON, in which an escaped newline separates words."""
    counts: Counter[str] = Counter()
    for word, count in Counter(_WORD.findall(text.replace("\\n", " "))).items():
        # Chinese has no spaces, so only a file path may contain its characters.
        is_whole = word.isascii() or _FILE_PATH.search(word[:_MAX_IDENTIFIER_CHARS])
        for part in [word] if is_whole else _ASCII_WORD.findall(word):
            if len(part) <= _MAX_IDENTIFIER_CHARS and _IDENTIFIER.search(part):
                counts[part.rstrip(".:-").lstrip(":-")] += count
    return counts


def build_digest(text: str, task_subwords: frozenset[str]) -> TextDigest:
    """Rank identifiers by their frequency and by their overlap with the words of the task."""

    def score_identifier(item: tuple[str, int]) -> float:
        identifier, count = item
        subwords = extract_subwords(identifier)
        overlap = len(subwords & task_subwords) / (len(subwords) + 1)
        return math.log1p(count) + 3 * overlap + bool(_FILE_PATH.search(identifier))

    ranked_items = sorted(extract_identifiers(text).items(), key=score_identifier, reverse=True)
    lines = dict.fromkeys(line.strip()[:_MAX_LINE_CHARS] for line in text.splitlines())
    error_lines = [line for line in lines if _ERROR.search(line) and not _LISTING.match(line)]
    # The first error is often the cause, and the last ones state the outcome.
    del error_lines[1 : 1 - _MAX_ERROR_LINES]
    return TextDigest(
        tuple(identifier for identifier, _ in ranked_items[:_MAX_IDENTIFIERS]),
        (*(match[0] for match in _USER_FEEDBACK.finditer(text)), *error_lines),
    )


def select_items(
    items: Iterable[str], max_chars: float, excluded: Container[str] = ()
) -> list[str]:
    """Return the longest prefix of `items`, without `excluded`, that fits in `max_chars`."""
    selected_items = []
    for item in items:
        if item not in excluded:
            if (max_chars := max_chars - len(item) - 1) < 0:
                break
            selected_items.append(item)
    return selected_items


def format_stub(label: str, identifiers: list[str], lines: list[str]) -> str:
    header = f"[{label}: {' '.join(identifiers)}]" if identifiers else f"[{label}]"
    return "\n".join([header, *lines])


def clip_text(text: str, max_chars: int) -> str:
    """Replace the middle of `text` with a marker, at line ends if it has any."""
    if len(text) <= max_chars + len(_ELLIPSIS):
        return text
    head, tail = text[: max_chars * 2 // 3], text[len(text) - max_chars // 3 :]
    head_end, tail_start = head.rfind("\n") + 1, tail.find("\n")
    return (head[:head_end] or head) + _ELLIPSIS + tail[max(tail_start, 0) :]


def clip_tool_call(message: Message) -> Message:
    """Clip the long text and arguments of an assistant message. Arguments remain valid JSON."""
    clipped_message = message.copy()
    if (clipped_text := clip_text(text := join_message_text(message), _MAX_CALL_CHARS)) != text:
        clipped_message["content"] = clipped_text
    if calls := message.get("tool_calls"):
        clipped_message["tool_calls"] = list(map(_clip_arguments, calls))
    return clipped_message


def _clip_arguments(call: dict[str, Any]) -> dict[str, Any]:
    arguments = call["function"].get("arguments")
    if not isinstance(arguments, str) or len(arguments) <= _MAX_CALL_CHARS:
        return call
    try:
        clipped_arguments = json.dumps(_clip_strings(json.loads(arguments)), ensure_ascii=False)
        clipped_arguments.encode()  # Raises if `arguments` has an escaped lone surrogate.
    except ValueError:
        return call
    return call | {"function": call["function"] | {"arguments": clipped_arguments}}


def _clip_strings(value: object) -> object:
    match value:
        case str():
            return clip_text(value, _MAX_CALL_CHARS)
        case list():
            return list(map(_clip_strings, value))
        case dict():
            return {key: _clip_strings(item) for key, item in value.items()}
    return value
