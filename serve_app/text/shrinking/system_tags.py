"""Finds the instructions around the `shrinkable_system_tags` elements of system messages."""

import re
from itertools import batched

from serve_app.protocol.prompt import Message
from serve_app.text.shrinking.message_texts import MessageSpan, is_system_message, join_message_text


def find_instruction_spans(messages: list[Message], tag_names: list[str]) -> list[MessageSpan]:
    """Return the spans outside the elements' content, for each message that has an element."""
    if not tag_names:
        return []
    tag = re.compile(rf"<(/?)({'|'.join(map(re.escape, tag_names))})(?:\s[^<>]{{0,1000}})?(?<!/)>")
    spans: list[MessageSpan] = []
    for index, message in enumerate(messages):
        text = join_message_text(message) if is_system_message(message) else ""
        if content_ranges := _find_content_ranges(text, tag):
            offsets = [0, *(offset for bounds in content_ranges for offset in bounds), len(text)]
            spans += (MessageSpan(index, *bounds) for bounds in batched(offsets, 2, strict=True))
    return spans


def _find_content_ranges(text: str, tag: re.Pattern[str]) -> list[tuple[int, int]]:
    """Return the sorted, disjoint ranges of the outermost elements' content.

    A closing tag pairs with the nearest opening tag, so an instruction that only mentions a tag,
    as in "use the <context> below", opens no element.
    """
    ranges: list[tuple[int, int]] = []
    starts_by_name: dict[str, int] = {}
    for match in tag.finditer(text):
        if not match[1]:
            starts_by_name[match[2]] = match.end()
        elif (start := starts_by_name.pop(match[2], None)) is not None:
            while ranges and ranges[-1][0] > start:
                ranges.pop()
            # An element that starts inside the previous one is not well nested.
            if start < match.start() and not (ranges and ranges[-1][1] >= start):
                ranges.append((start, match.start()))
    return ranges
