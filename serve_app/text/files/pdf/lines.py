"""Groups words into lines and segments, and joins the text of wrapped lines."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import attrgetter

from serve_app.text.files.model import merge_struck_text
from serve_app.text.files.pdf.model import Line, Segment, Word
from serve_app.text.files.tables import is_figure

# Distances in em.
_MAX_BASELINE_SHIFT = 0.45
_MIN_SEGMENT_GAP, _MIN_FIGURE_GAP = 0.9, 0.4
_MIN_SPACE_GAP, _MIN_CJK_SPACE_GAP = 0.25, 0.6
_MIN_SUPERSCRIPT_SHIFT = 0.2

CJK_CHAR = re.compile("[\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef]")
LIST_LABEL = re.compile(
    r"[•●▪◦·■◆➢–*-]|[(（]?(?:\d{1,3}|[a-zA-Z]|[ivxIVX]{1,5})[.)）、．]|\d{1,3}(?:\.\d{1,3})+\.?"
    r"|[(（]?[一二三四五六七八九十]{1,3}[)）、]|第.{1,8}?[章节節条條]|[①-⑳]|\[\d{1,3}\]"
    r"|(?i:section|article|clause) [\dIVX]{1,6}(?:\.\d{1,3})*\.?"
)
_RIGHT_TO_LEFT_CHAR = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_CURRENCY_SIGN = re.compile(r"\(?(?:[A-Z]{0,2}\$|[€£¥￥])\(?")
_FIGURE_SUFFIX = re.compile(r"\)?%|%?\)")
# Four dots are an ellipsis and a period, unless a figure follows.
_DOT_LEADER = re.compile(r"(?: ?[.·]){5,}|(?: ?[.·]){4}(?=[ $(]*\d[\d,.)]*$)|…{3,}")
_PUNCTUATED_NUMBER = re.compile(
    r"[-(]?(?:\d{1,3}(?:,\d{3})+(?:\.\d*)?|\d+\.\d*)[%)]?|\d{4}[-/.]\d\d?[-/.]\d\d?"
)
_TRAILING_HYPHEN = re.compile(r"\w[-/—]$")


def build_lines(words: Iterable[Word]) -> list[Line]:
    groups: list[list[Word]] = []
    anchor = None
    for word in sorted(words, key=attrgetter("baseline")):
        if anchor and word.baseline - anchor.baseline <= _MAX_BASELINE_SHIFT * min(
            max(word.size, anchor.size), 1.5 * min(word.size, anchor.size)
        ):
            groups[-1].append(word)
            # A superscript comes first, but the main text defines the baseline.
            anchor = word if word.size > anchor.size else anchor
        else:
            groups.append([word])
            anchor = word
    return [line for group in groups if (line := _build_line(group))]


def _build_line(words: list[Word]) -> Line | None:
    words.sort(key=attrgetter("left"))
    if not (segments := _build_segments(words)):
        return None
    if len(segments) == 2 and LIST_LABEL.fullmatch(segments[0].text):
        label, item = segments
        if not is_figure(item.text):
            segments = [Segment(f"{label.text} {item.text}", label.left, item.right)]
    main_word = max(words, key=lambda word: len(word.text))
    return Line(
        words,
        segments,
        " ".join(segment.text for segment in segments),
        segments[0].left,
        segments[-1].right,
        main_word.baseline,
        main_word.size,
    )


def _build_segments(words: list[Word]) -> list[Segment]:
    groups = [words[:1]]
    for previous, word in pairwise(words):
        if _starts_segment(groups[-1], previous, word):
            groups.append([])
        groups[-1].append(word)
    segments = []
    for group in groups:
        text = join_words(group)
        # A currency sign is often at the far left of its column.
        has_sign = len(group) > 1 and _CURRENCY_SIGN.fullmatch(group[0].text)
        left, right = group[1 if has_sign else 0].left, group[-1].right
        if _DOT_LEADER.search(text):
            segments += _split_at_dot_leader(text, left, right)
        else:
            segments.append(Segment(text, left, right))
    return segments


def _starts_segment(group: list[Word], previous: Word, word: Word) -> bool:
    gap = (word.left - previous.right) / max(word.size, previous.size)
    if gap < _MIN_SPACE_GAP / 2 or _FIGURE_SUFFIX.fullmatch(word.text):
        return False
    if len(group) == 1 and _CURRENCY_SIGN.fullmatch(previous.text) and is_figure(word.text):
        return False
    if gap >= _MIN_SEGMENT_GAP:
        return True
    # The columns of a dense table are closer than other segments.
    if _CURRENCY_SIGN.fullmatch(word.text):
        return is_figure(previous.text)
    return gap >= _MIN_FIGURE_GAP and is_figure(word.text) and is_figure(previous.text)


def _split_at_dot_leader(text: str, left: float, right: float) -> list[Segment]:
    char_width = (right - left) / len(text)
    leaders = [offset for match in _DOT_LEADER.finditer(text) for offset in match.span()]
    offsets = [0, *leaders, len(text)]
    return [
        Segment(part, left + start * char_width, left + end * char_width)
        for start, end in zip(offsets[::2], offsets[1::2], strict=True)
        if (part := text[start:end].strip())
    ]


def join_words(words: Sequence[Word]) -> str:
    """Join words that are in left-to-right order."""
    pieces = [words[0].text]
    for previous, word in pairwise(words):
        pieces += (_get_separator(previous, word), word.text)
    text = merge_struck_text("".join(pieces))
    return join_in_content_order(words) if _RIGHT_TO_LEFT_CHAR.search(text) else text


def join_in_content_order(words: Iterable[Word]) -> str:
    ordered_words = sorted(words, key=attrgetter("order"))
    return "".join(" " * word.follows_space + word.text for word in ordered_words).lstrip()


def _get_separator(previous: Word, word: Word) -> str:
    gap = (word.left - previous.right) / previous.size
    if word.follows_explicit_space:
        return " "
    is_raised = previous.baseline - word.baseline > _MIN_SUPERSCRIPT_SHIFT * previous.size
    if is_raised and previous.text[-1].isdigit() and word.text[0].isdigit():
        # A footnote mark or an exponent must not become another digit.
        return "^"
    if CJK_CHAR.match(previous.text[-1]) or CJK_CHAR.match(word.text):
        return " " if gap > _MIN_CJK_SPACE_GAP else ""
    return " " if gap > (0.05 if word.follows_space else _MIN_SPACE_GAP) else ""


def get_line_separator(text: str, next_text: str) -> str:
    """Return what replaces the line break between `text` and its continuation."""
    if not (text and next_text) or _TRAILING_HYPHEN.search(text[-2:]):
        return ""
    return "" if CJK_CHAR.match(text[-1]) or CJK_CHAR.match(next_text) else " "


def join_cell_texts(texts: Sequence[str]) -> str:
    """Unlike prose, a narrow cell can wrap in the middle of a number."""
    if is_wrapped_number(texts):
        return "".join(texts)
    return "".join(
        get_line_separator(previous, text) + text for previous, text in pairwise(["", *texts])
    )


def is_wrapped_number(texts: Sequence[str]) -> bool:
    return _PUNCTUATED_NUMBER.fullmatch("".join(texts)) is not None
