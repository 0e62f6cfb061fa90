"""Removes the control characters and byte-order marks (BOMs) that text extractors emit."""

import re
from typing import Any

import numpy as np
from msgspec.structs import replace

from serve_app.common.arrays import IntArray
from serve_app.protocol.context_report import RemovedRange
from serve_app.protocol.prompt import Message, get_part_text, iter_message_texts
from serve_app.text.shrinking.message_texts import replace_part_text

# Excludes tabs, line endings, form feeds and the zero-width joiners of emoji and scripts.
_CONTROL_CHARS = r"\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f"
_BOM_CHARS = r"\ufeff\ufffe\uffff"
_NOISE = re.compile(f"[{_CONTROL_CHARS}{_BOM_CHARS}]")
# A control character between digits becomes a space: deleting it would merge "12" and "34" into
# a number that is not in the source. A BOM has zero width, so digits around it are one number.
_NOISE_RUN = rf"[{_CONTROL_CHARS}{_BOM_CHARS}]*+"
_NOISE_BETWEEN_DIGITS = re.compile(
    rf"[{_CONTROL_CHARS}{_BOM_CHARS}]"
    rf"(?:(?<=\d.)(?={_NOISE_RUN}[.,]?{_NOISE_RUN}\d)|(?<=\d[.,].)(?={_NOISE_RUN}\d))"
    rf"(?:(?<=[{_CONTROL_CHARS}])|(?=[{_BOM_CHARS}]*+[{_CONTROL_CHARS}]))"
)


def sanitize_messages(messages: list[Message]) -> tuple[list[Message], int]:
    """Return the sanitized messages and the count of removed characters.

    Returns `messages` itself if there is nothing to remove.
    """
    noise_counts = [
        sum(map(_count_noise_chars, iter_message_texts(message))) for message in messages
    ]
    if not any(noise_counts):
        return messages, 0
    sanitized_messages = [
        message | {"content": _sanitize_content(message["content"])} if noise_count else message
        for message, noise_count in zip(messages, noise_counts, strict=True)
    ]
    return sanitized_messages, sum(noise_counts)


def restore_original_offsets(
    removed_ranges: list[RemovedRange], messages: list[Message]
) -> list[RemovedRange]:
    """Map `removed_ranges` from offsets in the sanitized text to offsets in `messages`."""
    deletions = {
        index: _find_deletion_offsets(messages[index])
        for index in {removed.message for removed in removed_ranges}
    }

    def shift_offsets(removed: RemovedRange) -> RemovedRange:
        # Deleted characters at either edge of a range are included in it.
        start = removed.start + int(deletions[removed.message].searchsorted(removed.start, "left"))
        end = removed.end + int(deletions[removed.message].searchsorted(removed.end, "right"))
        return replace(removed, start=start, end=end)

    return [shift_offsets(removed) for removed in removed_ranges]


def _find_deletion_offsets(message: Message) -> IntArray:
    """Return the offset in the sanitized text of each deleted character."""
    text = "".join(map(_separate_digits, iter_message_texts(message)))
    offsets = np.fromiter((match.start() for match in _NOISE.finditer(text)), np.int64)
    return offsets - np.arange(offsets.size)


def _separate_digits(text: str) -> str:
    return _NOISE_BETWEEN_DIGITS.sub(" ", text)


def _count_noise_chars(text: str) -> int:
    return _NOISE.subn("", text)[1]


def _sanitize_content(content: str | list[Any]) -> Any:
    if isinstance(content, str):
        return _NOISE.sub("", _separate_digits(content))
    return [
        part
        if (text := get_part_text(part)) is None
        else replace_part_text(part, _sanitize_content(text))
        for part in content
    ]
