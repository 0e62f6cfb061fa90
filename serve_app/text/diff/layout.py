"""Normalizes whitespace, wrapping and hyphenation, and records paragraph and cell boundaries."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from serve_app.common.preemption import check_preemption
from serve_app.text.diff.cells import CellSeparator, find_cell_separators
from serve_app.text.language.sentences import HAN, is_complete_sentence

OffsetRange = tuple[int, int]

_WHITESPACE = r"\s\ufeff\u200b-\u200d\u2060\xad"
# An underline or horizontal rule, including a fragment split off by line wrapping.
HORIZONTAL_RULE = re.compile(r"(?:={1,2} )?[-=_~─━═]{3,}+(?: ={1,2}(?!\S))?")
_WIDE_SPACE = re.compile(r"[\t\u3000]|  ")
_CJK_CHARACTER = re.compile(r"[\u3001-\u9fff\uff00-\uffef]")
# Skips a single space between ASCII characters: the most common case, which needs no change.
_WHITESPACE_RUN = re.compile(f"[{_WHITESPACE}](?!(?<=[!-~] )[!-~])[{_WHITESPACE}]*")
# A no-break or thin space before three digits is a thousands separator.
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d)[\xa0\u2009\u202f]\d{3}(?!\d)")
_NEWLINE = re.compile(r"\r\n|[\n\r\f\v\x85\u2028\u2029]")
_FIRST_WORD = re.compile(r"[!-~]{1,80}|.")
_HYPHENATED = re.compile(r"(?:\S|(?<=-)\s+){1,80}")
_UNBREAKABLE = re.compile(r"[!-~]{30,}")
_CLOSING_PUNCTUATION = frozenset("。，；：、！？）》”’.,;:)")
# Within this distance of Chinese text, a line may wrap anywhere, even inside a number.
_HAN_CONTEXT_CHARS = 60
_MIN_SPLIT_WORD_CHARS = 10
# Equal-length lines shorter than this are a table column, not wrapped prose.
_MIN_WRAP_WIDTH = 12

_WORD = re.compile(r"[A-Za-zÀ-ɏ]++")
_LINE_END_HYPHEN = re.compile(r"[-\xad][ \t]*+[\r\n]\s*+")
_HYPHENATED_WORD = re.compile(rf"\b{_WORD.pattern}(?:{_LINE_END_HYPHEN.pattern}{_WORD.pattern})+")
_COMPOUND = re.compile(rf"\b({_WORD.pattern})-(?= ?({_WORD.pattern}))")


@dataclass(frozen=True, slots=True)
class NormalizedText:
    """A single line with collapsed spaces, none next to Chinese. Offsets refer to `text`."""

    text: str
    # Offsets after hard line breaks, as opposed to breaks inserted by wrapping.
    paragraph_starts: list[int]
    # Offsets after line breaks that may or may not represent a space.
    ambiguous_breaks: list[int]
    # Offsets of digits that a tab or a wide space separates from a preceding number.
    number_boundaries: list[int]
    cell_separators: dict[int, CellSeparator]
    # From `shift_offsets[i]` onward, the source offset is larger by `shifts[i]`.
    shift_offsets: list[int]
    shifts: list[int]

    def to_source_range(self, start: int, end: int) -> OffsetRange:
        first, last = (
            offset + self.shifts[bisect_right(self.shift_offsets, offset) - 1]
            for offset in (start, end - 1)
        )
        return first, last + 1


class _LineBreak(NamedTuple):
    # The length of the preceding line, including indentation.
    length: int
    next_word_length: int
    ends_sentence: bool
    has_blank_line: bool
    # The line is mostly one token, such as a URL, which can exceed any wrap width.
    is_unbreakable: bool


class _WrapLayout(NamedTuple):
    max_line_length: int
    # Zero if the text is not wrapped.
    width: int = 0
    is_double_spaced: bool = False
    # Lines wrap at exactly `width`, even inside a word.
    splits_words: bool = False
    # Lengths shared by consecutive lines of one sentence. They indicate partly wrapped text.
    repeated_lengths: frozenset[int] = frozenset()


def normalize_layout(text: str) -> NormalizedText:
    breaks = _find_line_breaks(text)
    lines = list(breaks.values())
    max_length = max((line.length for line in lines if not line.is_unbreakable), default=len(text))
    lines = [line for line in lines if line.length <= max_length]
    layout = _infer_wrap_layout(lines)._replace(repeated_lengths=_find_repeated_lengths(lines))
    parts: list[str] = []
    paragraph_starts, ambiguous_breaks, shift_offsets, shifts = [], [], [0], [0]
    source_separators, cell_separators, number_boundaries = find_cell_separators(text), {}, []
    offset = 0
    for whitespace in _WHITESPACE_RUN.finditer(text):
        start, end = whitespace.span()
        is_interior = start > 0 and end < len(text)
        has_space = is_interior and not (
            _CJK_CHARACTER.match(text, start - 1) or _CJK_CHARACTER.match(text, end)
        )
        has_space = has_space and bool(whitespace[0].strip("\ufeff\u200b\u200c\u200d\u2060\xad"))
        is_ambiguous = is_hard_break = False
        if (line := breaks.get(start)) and text[start] == "\xad":
            has_space = False
        elif line:
            is_continuation = text[end] in _CLOSING_PUNCTUATION or (
                text[end].islower() and not line.ends_sentence
            )
            is_hard_break = not is_continuation and _is_hard_break(line, layout)
            if has_space:
                is_ambiguous, has_space = _infer_break_spacing(
                    text, whitespace, line, layout, is_hard_break
                )
        elif has_space and whitespace[0] == " ":
            continue
        elif _THOUSANDS_SEPARATOR.match(text, start):
            is_ambiguous, has_space = True, False
        parts.append(text[offset:start] + " " * has_space)
        offset = end
        shifts.append(shifts[-1] + end - start - has_space)
        shift_offsets.append(end - shifts[-1])
        if is_hard_break:
            paragraph_starts.append(shift_offsets[-1])
        if is_ambiguous:
            ambiguous_breaks.append(shift_offsets[-1])
        if end in source_separators:
            cell_separators[shift_offsets[-1]] = source_separators[end]
        if (
            has_space
            and not line
            and _WIDE_SPACE.search(whitespace[0])
            and (text[start - 1] + text[end]).isdigit()
        ):
            number_boundaries.append(shift_offsets[-1])
    return NormalizedText(
        "".join(parts) + text[offset:],
        paragraph_starts,
        ambiguous_breaks,
        number_boundaries,
        cell_separators,
        shift_offsets,
        shifts,
    )


def _find_line_breaks(text: str) -> dict[int, _LineBreak]:
    breaks, line_start = {}, 0
    for whitespace in _WHITESPACE_RUN.finditer(text):
        if whitespace[0] == " " or not (newlines := list(_NEWLINE.finditer(whitespace[0]))):
            continue
        start, end = whitespace.span()
        if start and (word := _FIRST_WORD.match(text, end)):
            tail = text[max(0, start - 4) : start]
            ends_sentence = is_complete_sentence(tail) or tail[-1] in ":："
            length = start + newlines[0].start() - line_start
            long_words = _UNBREAKABLE.findall(text, line_start, start)
            is_unbreakable = any(2 * len(long_word) > length for long_word in long_words)
            breaks[start] = _LineBreak(
                length, len(word[0]), ends_sentence, len(newlines) > 1, is_unbreakable
            )
        line_start = start + newlines[-1].end()
    return breaks


def _infer_wrap_layout(breaks: list[_LineBreak]) -> _WrapLayout:
    continued_lines = [line for line in breaks if not line.ends_sentence]
    is_double_spaced = _is_double_spaced(breaks)
    lengths = sorted(
        line.length for line in continued_lines if is_double_spaced or not line.has_blank_line
    )
    max_line_length = max((line.length for line in breaks), default=0)
    if not lengths:
        return _WrapLayout(max_line_length)
    width = lengths[len(lengths) * 3 // 4]
    if 3 * len(lengths) < len(breaks) - len(continued_lines):
        # Few lines end in mid-sentence, so they may be headings unless they are near the maximum
        # length.
        width = lengths[-1]
        if width < 0.85 * max_line_length:
            return _WrapLayout(max_line_length)
    overlong_count = sum(line.length > 1.5 * width for line in breaks)
    if overlong_count > sum(0.85 * width <= length <= 1.15 * width for length in lengths):
        # The unterminated lines are rows of a table or a form, and the prose is not wrapped.
        return _WrapLayout(max_line_length)
    splits_words = lengths.count(width) > max(2, 0.7 * len(lengths))
    return _WrapLayout(max_line_length, width, is_double_spaced, splits_words)


def _find_repeated_lengths(breaks: list[_LineBreak]) -> frozenset[int]:
    return frozenset(
        a.length for a, b in pairwise(breaks) if a.length == b.length and not a.ends_sentence
    )


def _is_short_line(line: _LineBreak, layout: _WrapLayout) -> bool:
    is_full_width = line.length in layout.repeated_lengths or 0 < 0.85 * layout.width <= line.length
    return 2 * line.length < layout.max_line_length and not (
        is_full_width and line.length >= _MIN_WRAP_WIDTH
    )


def _is_double_spaced(breaks: list[_LineBreak]) -> bool:
    """Whether blank lines occur in mid-sentence, after lines that reach the wrap width."""
    lengths = sorted(line.length for line in breaks)
    spaced_lengths = [
        line.length for line in breaks if line.has_blank_line and not line.ends_sentence
    ]
    continued_count = sum(not line.ends_sentence for line in breaks)
    if len(spaced_lengths) < 2 or 2 * len(spaced_lengths) <= continued_count:
        return False
    # Headings and page numbers also lack terminal punctuation, but they are short.
    wrap_width = lengths[len(lengths) * 19 // 20]
    full_width_count = sum(
        0.6 * wrap_width <= length <= 1.1 * wrap_width for length in spaced_lengths
    )
    return 3 * full_width_count >= len(spaced_lengths) or spaced_lengths.count(lengths[-1]) > 1


def _is_hard_break(line: _LineBreak, layout: _WrapLayout) -> bool:
    check_preemption()
    if not layout.width or (line.has_blank_line and not layout.is_double_spaced):
        return True
    remaining_width = layout.width * (0.85 if line.ends_sentence else 0.6) - line.length
    return remaining_width > line.next_word_length or (
        line.ends_sentence and line.length > 1.5 * layout.width
    )


def _infer_break_spacing(
    text: str, whitespace: re.Match[str], line: _LineBreak, layout: _WrapLayout, is_hard_break: bool
) -> tuple[bool, bool]:
    """Returns (is_ambiguous, has_space) for a line break that may be inside a word."""
    start, end = whitespace.span()
    if _is_short_line(line, layout) and (text[start - 1] + text[end]).isdigit():
        # The line is too short to have wrapped, so the digits belong to two cells or rows.
        return False, True
    if text[start - 1] in "-–—" or HAN.search(
        text, max(0, start - _HAN_CONTEXT_CHARS), end + _HAN_CONTEXT_CHARS
    ):
        return True, is_hard_break
    if line.length < layout.width or not layout.width or whitespace[0][0] == " ":
        return False, True
    if layout.splits_words:
        return True, whitespace[0][-1] == " "
    # A word longer than the wrap width must have been split.
    last_word = text[max(0, start - 80) : start].split()[-1]
    continuation = _HYPHENATED.match(text, end)
    word_length = len(last_word) + len(continuation[0] if continuation else "")
    return word_length > max(layout.width, _MIN_SPLIT_WORD_CHARS), True


def mark_soft_hyphens(a: str, b: str) -> tuple[str, str]:
    """Replaces a line-end hyphen with U+00AD if the other text has the unhyphenated word.

    This distinguishes hyphens inserted by line wrapping from hyphens in compound words.
    """
    if not _LINE_END_HYPHEN.search(a) and not _LINE_END_HYPHEN.search(b):
        return a, b
    compounds = set(_COMPOUND.findall(f"{a}\n{b}".lower()))
    return _mark_soft_hyphens_in_text(a, b, compounds), _mark_soft_hyphens_in_text(b, a, compounds)


def _mark_soft_hyphens_in_text(text: str, other_text: str, compounds: set[tuple[str, str]]) -> str:
    known_words = set(_WORD.findall(_LINE_END_HYPHEN.sub("", other_text).lower()))

    def replace_hyphens(word: re.Match[str]) -> str:
        parts = tuple(_LINE_END_HYPHEN.split(word[0].lower()))
        is_soft_hyphen = "".join(parts) in known_words and parts not in compounds
        return word[0].replace("-", "\xad") if is_soft_hyphen else word[0]

    return _HYPHENATED_WORD.sub(replace_hyphens, text)
