"""Joins hard-wrapped lines into paragraphs."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median_low

from serve_app.text.files.pdf.lines import CJK_CHAR, LIST_LABEL, get_line_separator
from serve_app.text.files.pdf.model import Line, Paragraph

# Distances in em.
_MIN_WRAPPED_WIDTH = 8
_DEFAULT_PITCH, _MAX_CJK_PITCH, _MAX_PITCH = 1.4, 2.4, 3
_MIN_INDENT, _MAX_HANGING_INDENT = 0.8, 8
# A pitch above this multiple of the usual one separates paragraphs.
_MAX_PITCH_RATIO = 1.2
_MAX_SIZE_RATIO = 1.15
_COMMAS = ("，", "、")
_SENTENCE_END = re.compile(r"""(?:[.!?:;。！？：；]["'”’)）]?|; (?:and|or))$""")
_LEADING_LABEL = re.compile(rf"(?:{LIST_LABEL.pattern})(?: |(?<![\d*-])(?={CJK_CHAR.pattern}))")
# Unlike "(a)" or "Section 2", these do not occur in the middle of a sentence.
_CERTAIN_LABEL = re.compile(
    r"[•●▪◦■◆➢√☑□☐]|第.{1,8}?[章节節条條] |[\d.]{2,12} [A-Z]"
    r"|[(（]?[一二三四五六七八九十]{1,3}[)）、]"
)
# Marks a hyphen at a line break until `resolve_hyphens` has seen the whole document.
_BREAK_HYPHEN = "\xad"
_HYPHENATED_WORD = re.compile(rf"(?<![^\W\d_])([^\W\d_]*+){_BREAK_HYPHEN}([^\W\d_]*+)")
_WORD = re.compile(rf"[^\W\d_][\w{_BREAK_HYPHEN}]*+")


class ParagraphBuilder:
    """Learns the right margin and the line pitch from all the `lines` of one column."""

    def __init__(self, lines: Sequence[Line]) -> None:
        # One overlong line, such as a URL, must not move the margin.
        right_edges = sorted(line.right for line in lines)
        self._right_margin = right_edges[-1 - len(right_edges) // 15]
        self._left_margin = min(line.left for line in lines)
        pitches = [
            (line.baseline - upper.baseline) / line.size
            for upper, line in pairwise(lines)
            if self._is_full(upper, line) and not _SENTENCE_END.search(upper.text)
        ]
        pitch = median_low(pitches) if pitches else _DEFAULT_PITCH
        self._max_pitch = min(_MAX_PITCH, _MAX_PITCH_RATIO * pitch)

    def iter_paragraphs(self, lines: Sequence[Line]) -> Iterator[Paragraph]:
        start = 0
        for end in range(1, len(lines) + 1):
            if end < len(lines) and self._is_continuation(lines[end - 1], lines[end]):
                continue
            first, last, text = lines[start], lines[end - 1], ""
            for line in lines[start:end]:
                text = join_wrapped_text(text, line.text)
            is_open = self._is_full(last, None) and not _SENTENCE_END.search(last.text)
            is_title = first.left - self._left_margin > _MAX_HANGING_INDENT * first.size
            yield Paragraph(
                text,
                is_open and len(last.segments) == 1,
                can_continue=not (is_title or _CERTAIN_LABEL.match(first.text)),
            )
            start = end

    def _is_full(self, line: Line, next_line: Line | None) -> bool:
        """Whether the next line's first word would not have fitted on `line`."""
        word_width = 4 * line.size
        if next_line:
            word = next_line.words[0]
            word_width = line.size if CJK_CHAR.match(word.text) else word.right - word.left
        return (
            line.right - line.left > _MIN_WRAPPED_WIDTH * line.size
            and line.right + word_width + line.size > self._right_margin
        )

    def _is_continuation(self, upper: Line, line: Line) -> bool:
        is_unfinished = upper.text.endswith(_COMMAS) or (
            CJK_CHAR.match(upper.text[-1]) and not _SENTENCE_END.search(upper.text)
        )
        # Chinese documents often vary their line spacing between paragraphs.
        max_pitch = max(self._max_pitch, _MAX_CJK_PITCH) if is_unfinished else self._max_pitch
        if (
            line.baseline - upper.baseline > max_pitch * line.size
            or max(upper.size, line.size) > _MAX_SIZE_RATIO * min(upper.size, line.size)
            or _CERTAIN_LABEL.match(line.text)
        ):
            return False
        if _SENTENCE_END.search(upper.text):
            is_indented = line.left - upper.left > _MIN_INDENT * line.size
            return self._is_full(upper, line) and not (
                _LEADING_LABEL.match(line.text)
                or (is_indented and not _LEADING_LABEL.match(upper.text))
            )
        # An indented quotation has its own right margin.
        is_wide = upper.right - upper.left > 2 * _MIN_WRAPPED_WIDTH * line.size
        return self._is_full(upper, line) or (
            is_wide
            and (line.text[0].islower() or upper.text.endswith(_COMMAS))
            and not _LEADING_LABEL.match(line.text)
        )


def join_wrapped_text(text: str, next_text: str) -> str:
    separator = get_line_separator(text, next_text)
    if text.endswith("-") and not separator and next_text[0].islower():
        return f"{text[:-1]}{_BREAK_HYPHEN}{next_text}"
    return text + separator + next_text


def resolve_hyphens(pages: list[str]) -> list[str]:
    """Remove each hyphen at a line break, unless the rest of the document suggests a compound."""
    if not any(_BREAK_HYPHEN in page for page in pages):
        return pages
    vocabulary = {word for page in pages for word in _WORD.findall(page.lower())}

    def resolve_hyphen(match: re.Match[str]) -> str:
        head, tail = match[1].lower(), match[2].lower()
        is_compound = head + tail not in vocabulary and (not head or {head, tail} <= vocabulary)
        return f"{match[1]}{'-' * is_compound}{match[2]}"

    return [
        _HYPHENATED_WORD.sub(resolve_hyphen, page).replace(_BREAK_HYPHEN, "-")
        if _BREAK_HYPHEN in page
        else page
        for page in pages
    ]
