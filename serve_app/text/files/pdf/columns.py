"""Splits a page that is set in several columns into regions, in reading order."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from serve_app.text.files.pdf.lines import build_lines
from serve_app.text.files.pdf.model import Line, Segment

_MIN_COLUMN_LINES = 4
# In em.
_MIN_COLUMN_WIDTH, _GUTTER_WIDTH = 9, 0.5
_MAX_GUTTER_CANDIDATES = 3
# The content stream of a table alternates between its columns at every row.
_MAX_ALTERNATIONS = 2


def split_columns(lines: list[Line]) -> Iterator[list[Line]]:
    edge_counts = Counter(
        round(segment.left)
        for line in lines
        for segment in line.segments
        if _is_prose(segment, line)
    )
    min_edge = min(edge_counts, default=0) + _MIN_COLUMN_WIDTH * (lines[0].size if lines else 0)
    edges = [
        edge
        for edge, count in edge_counts.most_common()
        if edge > min_edge and count >= _MIN_COLUMN_LINES - 1
    ]
    for edge in edges[:_MAX_GUTTER_CANDIDATES]:
        gutter = edge - _GUTTER_WIDTH * lines[0].size
        if band := _find_band(lines, gutter):
            words = [word for line in lines[band] for word in line.words]
            for region in (
                lines[: band.start],
                build_lines(word for word in words if word.left < gutter),
                build_lines(word for word in words if word.left >= gutter),
                lines[band.stop :],
            ):
                yield from split_columns(region)
            return
    if lines:
        yield lines


def _is_prose(segment: Segment, line: Line) -> bool:
    return segment.right - segment.left >= _MIN_COLUMN_WIDTH * line.size


def _find_band(lines: list[Line], gutter: float) -> slice | None:
    """Return the first run of lines that `gutter` divides into two columns of prose."""
    start = 0
    for is_crossed, group in groupby(
        lines, lambda line: any(part.left < gutter < part.right for part in line.segments)
    ):
        band = list(group)
        if not is_crossed and _has_two_columns(band, gutter):
            return slice(start, start + len(band))
        start += len(band)
    return None


def _has_two_columns(lines: Sequence[Line], gutter: float) -> bool:
    prose_counts = Counter(
        segment.left < gutter
        for line in lines
        for segment in line.segments
        if _is_prose(segment, line)
    )
    if prose_counts[True] < _MIN_COLUMN_LINES or prose_counts[False] < _MIN_COLUMN_LINES - 1:
        return False
    sides = sorted((word.order, word.left < gutter) for line in lines for word in line.words)
    alternation_count = sum(first[1] != second[1] for first, second in pairwise(sides))
    return alternation_count <= _MAX_ALTERNATIONS + len(lines) // 10
