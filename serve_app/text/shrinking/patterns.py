"""Matches a policy's RE2 patterns against message texts, under a CPU time limit."""

import re
from collections.abc import Iterator
from time import thread_time
from typing import Any

import numpy as np

from serve_app.config.base import compile_pattern
from serve_app.protocol.errors import BadRequestError
from serve_app.text.language.sentences import normalize_newlines
from serve_app.text.shrinking.message_texts import MessageSpan, MessageText

# CPU time. One RE2 search is linear, but finding all matches can be quadratic: `a.*z|a` scans to
# the end of the line for each `a`.
_BASE_TIMEOUT_S, _TIMEOUT_PER_CHAR_S, _TIMEOUT_PER_MATCH_S = 3, 1e-6, 1e-4
_CARRIAGE_RETURN = re.compile("\r")
# Group 1 matches an escape for CR. Escapes are consumed left to right, so neither `C:\\reports` nor
# `\QC:\reports\E` contains one.
_ESCAPE = re.compile(r"\\(?:(r|x0[dD]|x\{0*[dD]\}|015)|Q.*?(?:\\E|\Z)|.)", re.DOTALL)


def find_pattern_spans(texts: list[MessageText], pattern: str) -> list[MessageSpan]:
    regex, spans = compile_pattern(pattern), []
    # A pattern that contains an explicit CR is matched against the original line endings.
    iter_offsets = (
        _iter_match_offsets
        if "\r" in pattern or any(_ESCAPE.findall(pattern))
        else _iter_normalized_match_offsets
    )
    deadline = (
        thread_time()
        + _BASE_TIMEOUT_S
        + _TIMEOUT_PER_CHAR_S * sum(len(text.text) for text in texts)
    )
    for text in texts:
        for start, end in iter_offsets(regex, text.text):
            deadline += _TIMEOUT_PER_MATCH_S
            if thread_time() > deadline:
                raise BadRequestError(
                    f"A pattern in the app's policy is too slow on this text: {pattern!r}. "
                    "It scans far ahead for each match. Write its alternatives as separate "
                    "patterns, or bound the repetition, as in .{0,200}."
                )
            if start < end:
                spans.append(text.make_span(start, end))
    return spans


def _iter_normalized_match_offsets(regex: Any, text: str) -> Iterator[tuple[int, int]]:
    """Match with all line endings as LF, the only one that RE2's `^`, `$` and `.` recognize.

    The offsets refer to the original `text`.
    """
    if "\r" not in (text := normalize_newlines(text)):
        yield from _iter_match_offsets(regex, text)
        return
    cr_offsets = np.fromiter((match.start() for match in _CARRIAGE_RETURN.finditer(text)), np.int64)
    deletion_offsets = cr_offsets - np.arange(cr_offsets.size)
    for start, end in _iter_match_offsets(regex, text.replace("\r", "")):
        yield (
            start + int(deletion_offsets.searchsorted(start)),
            end + int(deletion_offsets.searchsorted(end)),
        )


def _iter_match_offsets(regex: Any, text: str) -> Iterator[tuple[int, int]]:
    return (match.span() for match in regex.finditer(text))
