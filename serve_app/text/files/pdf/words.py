"""Corrects a page's words before layout analysis: strikethrough, line numbers, rotated labels."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import attrgetter
from statistics import fmean

from serve_app.text.files.model import mark_struck_text
from serve_app.text.files.pdf.lines import build_lines, join_in_content_order
from serve_app.text.files.pdf.model import Rule, Word

# The height of a strikethrough above the baseline, in em.
_MIN_STRIKE_HEIGHT, _MAX_STRIKE_HEIGHT = 0.15, 0.45
# The number of lines on a page of a pleading or a transcript, and the fraction of it they cover.
_LINE_COUNTS, _MIN_NUMBERED_FRACTION = range(24, 29), 0.65
# In points.
_MAX_PITCH_VARIATION = 2
# PDFium separates two lines with two characters, and the first may end in a space.
_MAX_LABEL_GAP_CHARS = 3


def _iter_crossed_words(
    words: Sequence[Word], rules: Sequence[Rule]
) -> Iterator[tuple[Rule, Word]]:
    """Yield each of the sorted `rules` with each word whose lowercase letters it crosses."""
    positions = [rule.position for rule in rules]
    for word in words:
        start = bisect_left(positions, word.baseline - _MAX_STRIKE_HEIGHT * word.size)
        end = bisect_right(positions, word.baseline - _MIN_STRIKE_HEIGHT * word.size)
        for rule in rules[start:end]:
            if rule.start < word.right and word.left < rule.end:
                yield rule, word


def find_strike_rules(words: Sequence[Word], horizontal_rules: Sequence[Rule]) -> list[Rule]:
    """Unlike the line of a chart or a table, a strikethrough starts and ends with its text."""
    crossings = list(_iter_crossed_words(words, horizontal_rules))
    return sorted(
        {rule for rule, word in crossings if rule.start > word.left - word.size}
        & {rule for rule, word in crossings if rule.end < word.right + word.size}
    )


def mark_struck_words(words: Sequence[Word], strike_rules: Sequence[Rule]) -> list[Word]:
    struck_words = {
        word
        for rule, word in _iter_crossed_words(words, strike_rules)
        if rule.start < (word.left + word.right) / 2 < rule.end
    }
    return [
        word._replace(text=mark_struck_text(word.text)) if word in struck_words else word
        for word in words
    ]


def remove_line_numbers(words: list[Word], page_height: float) -> list[Word]:
    """Remove the evenly spaced numbers, from 1, in the left margin of a page of prose."""
    text_left = min((word.left for word in words if not word.text.isdecimal()), default=0)
    numbers = sorted((word for word in words if word.right < text_left), key=attrgetter("baseline"))
    if len(numbers) not in _LINE_COUNTS or any(
        word.text != str(number) for number, word in enumerate(numbers, 1)
    ):
        return words
    pitches = [word.baseline - upper.baseline for upper, word in pairwise(numbers)]
    text_words = [word for word in words if word.right >= text_left]
    lines = build_lines(text_words)
    is_numbered_prose = (
        max(pitches) - min(pitches) <= _MAX_PITCH_VARIATION
        and sum(pitches) >= _MIN_NUMBERED_FRACTION * page_height
        and 2 * sum(len(line.segments) == 1 for line in lines) > len(lines)
    )
    return text_words if is_numbered_prose else words


def merge_vertical_words(words: Sequence[Word], boundaries: Sequence[float]) -> list[Word]:
    """Return one word at the center of each rotated label, so that a table's cell can hold it."""
    labels = [[word] for word in words[:1]]
    for previous, word in pairwise(words):
        is_adjacent = word.order - previous.order - len(previous.text) <= _MAX_LABEL_GAP_CHARS
        columns = {bisect_right(boundaries, (w.left + w.right) / 2) for w in (previous, word)}
        if is_adjacent and len(columns) == 1:
            labels[-1].append(word)
        else:
            labels.append([word])
    return [
        label[0]._replace(
            text=join_in_content_order(label), baseline=fmean(word.baseline for word in label)
        )
        for label in labels
    ]
