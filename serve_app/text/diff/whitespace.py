"""Resolves ambiguous line breaks and tabs from the same position in the other text."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from serve_app.text.diff.segmentation import SegmentedText
from serve_app.text.diff.sequences import find_matching_runs

# The maximum length of a cell's excerpt in a summary.
_CELL_EXCERPT_CHARS = 24


class _PassageWhitespace:
    """A passage's characters, each with its preceding whitespace and whether that is ambiguous."""

    def __init__(self, side: SegmentedText, block_range: range, include_labels: bool) -> None:
        start, text = side.get_range(block_range)[0], side.get_text(block_range, include_labels)
        ambiguous_breaks, number_boundaries = _get_break_offsets(side, block_range)
        self.offsets = [offset for offset, char in enumerate(text, start) if char != " "]
        self.characters = text.replace(" ", "")
        self.spaces = [
            "\t"
            if offset in number_boundaries
            else " " * (offset > start and text[offset - start - 1] == " ")
            for offset in self.offsets
        ]
        self.ambiguous_flags = [offset in ambiguous_breaks for offset in self.offsets]

    def __str__(self) -> str:
        pairs = zip(self.spaces, self.characters, strict=True)
        return "".join(space + character for space, character in pairs)


def reconcile_whitespace(
    a: SegmentedText, left: range, b: SegmentedText, right: range, *, include_labels: bool = False
) -> tuple[str, str]:
    """Returns both passages, with each ambiguous break spaced as in the other passage."""
    if not any((*_get_break_offsets(a, left), *_get_break_offsets(b, right))):
        old, new = a.get_text(left, include_labels), b.get_text(right, include_labels)
        return " ".join(old.split()), " ".join(new.split())
    passage_a, passage_b = (
        _PassageWhitespace(a, left, include_labels),
        _PassageWhitespace(b, right, include_labels),
    )
    for i, j in _match_characters(passage_a, passage_b, skip_count=1):
        spaces = passage_a.spaces[i], passage_b.spaces[j]
        if "\t" in spaces and all(spaces):
            passage_a.spaces[i] = passage_b.spaces[j] = "\t"
        elif passage_b.ambiguous_flags[j]:
            passage_b.spaces[j] = passage_a.spaces[i]
        elif passage_a.ambiguous_flags[i]:
            passage_a.spaces[i] = passage_b.spaces[j]
    return str(passage_a).strip(), str(passage_b).strip()


def find_shifted_cell(a: SegmentedText, left: range, b: SegmentedText, right: range) -> str:
    """Returns an excerpt of the first tab-separated cell that changed column, or ""."""
    if not a.normalized.cell_separators or not b.normalized.cell_separators:
        return ""
    passage_a, passage_b = _PassageWhitespace(a, left, True), _PassageWhitespace(b, right, True)
    removed_offset = added_offset = 0
    for i, j in _match_characters(passage_a, passage_b, skip_count=0):
        offset = passage_b.offsets[j]
        old, new = (
            a.normalized.cell_separators.get(passage_a.offsets[i]),
            b.normalized.cell_separators.get(offset),
        )
        if old and new:
            is_comparable = old.is_row_start == new.is_row_start and (old.in_table or new.in_table)
            if is_comparable and old.tab_count != new.tab_count:
                return _get_cell_excerpt(b, offset)
        elif (separator := old or new) and separator.in_table and not separator.is_row_start:
            # Replacing every tab with spaces is a layout change. Moving a tab is not.
            removed_offset, added_offset = (
                removed_offset or offset * bool(old),
                added_offset or offset * bool(new),
            )
    return (
        _get_cell_excerpt(b, min(removed_offset, added_offset))
        if removed_offset and added_offset
        else ""
    )


def _get_cell_excerpt(side: SegmentedText, start: int) -> str:
    ends = (
        offset
        for offset in range(start + 1, start + _CELL_EXCERPT_CHARS)
        if offset in side.normalized.cell_separators
    )
    return side.normalized.text[start : next(ends, start + _CELL_EXCERPT_CHARS)].strip()


def _match_characters(
    passage_a: _PassageWhitespace, passage_b: _PassageWhitespace, skip_count: int
) -> Iterator[tuple[int, int]]:
    for run in find_matching_runs(passage_a.characters, passage_b.characters):
        yield from ((run.a + offset, run.b + offset) for offset in range(skip_count, run.size))


def _get_break_offsets(side: SegmentedText, block_range: range) -> tuple[set[int], set[int]]:
    """Returns the `ambiguous_breaks` and `number_boundaries` within `block_range`."""
    start, end = side.get_range(block_range)
    ambiguous_breaks, number_boundaries = (
        set(offsets[bisect_right(offsets, start) : bisect_left(offsets, end)])
        for offsets in (side.normalized.ambiguous_breaks, side.normalized.number_boundaries)
    )
    return ambiguous_breaks, number_boundaries
