"""Finds the tables that have no vertical lines, from the alignment of their text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from serve_app.text.files.pdf.lines import join_cell_texts
from serve_app.text.files.pdf.model import Line, Rule, Segment, Table
from serve_app.text.files.tables import Cell, is_figure

# Distances in em. A pitch is the distance between two baselines.
_MAX_ROW_PITCH, _MAX_WRAP_PITCH, _MAX_CENTERED_PITCH = 4.5, 1.45, 0.85
_MAX_HEADER_PITCH = 2.4
_MIN_WRAPPED_LABEL_WIDTH = 10
# The widest gap, in em, between the parts of a column whose cells are aligned differently.
_MAX_COLUMN_SPREAD = 3
_MAX_LABEL_LINES, _MAX_HEADER_LINES, _MAX_COLUMNS = 5, 8, 60
# In justified or typewritten prose, the wide gaps of different lines do not line up.
_MAX_MISALIGNED_FRACTION = 0.3
_YEAR = re.compile(r"(?<![\d,.])(?:19|20)\d\d(?![\d,.]\d)")
_CAPTION = re.compile(r"[单單]位 ?[:：]|[√☑□☐] ?不?[适適]用")
_NOTE_MARK = re.compile(r"\(\d\)")
# A remark on the whole table, such as "(in millions)".
_REMARK = re.compile(r"[(（].{6,}[)）]")
_COLONS = (":", "：")


@dataclass(slots=True)
class _Column:
    left: float
    right: float
    # The indices of the lines that have a segment in this column.
    line_indices: set[int] = field(default_factory=set)
    is_header_only: bool = False

    @property
    def center(self) -> float:
        return (self.left + self.right) / 2

    def get_overlap(self, left: float, right: float) -> float:
        """Return the width that it shares with an interval, or minus the distance between them."""
        return min(self.right, right) - max(self.left, left)


def iter_aligned_tables(
    lines: Sequence[Line], horizontal_rules: Sequence[Rule]
) -> Iterator[tuple[int, int, Table]]:
    """Yield each table, after the index of its first line and the index past its last."""
    start = min_start = 0
    while start < len(lines):
        if not _is_row(lines[start]):
            start += 1
            continue
        end = _find_last_row(lines, start) + 1
        body_start = _find_body_start(lines, start, end)
        if columns := _find_columns(lines[start:end], body_start - start):
            if has_figures := any(map(_has_figures, lines[start:end])):
                start = _find_header_start(lines, start, min_start, columns)
            while end < len(lines) and _is_trailing_wrap(lines[end - 1], lines[end], columns):
                end += 1
            rows = _build_body(lines[body_start:end], columns)
            # A first row with no figures, or with no label, is itself the header.
            if start < body_start or (has_figures and rows[0][0]):
                rows.insert(0, _build_header(lines[start:body_start], columns, horizontal_rules))
            cells = [[Cell(join_cell_texts(texts)) for texts in row] for row in rows]
            last_column = columns[-1].left - columns[0].left, columns[-1].right - columns[0].left
            yield start, end, Table(cells, [], lines[start].baseline, last_column)
            min_start = end
        start = end


def _is_row(line: Line) -> bool:
    return len(line.segments) > 1 and not _CAPTION.search(line.text)


def _has_figures(line: Line) -> bool:
    texts = [segment.text for segment in line.segments[1:]]
    figures = [text for text in texts if is_figure(text)]
    # Among words, "(1)" is a footnote mark.
    return bool(figures) and (figures == texts or not all(map(_NOTE_MARK.fullmatch, figures)))


def _names_periods(line: Line) -> bool:
    return sum(bool(_YEAR.search(segment.text)) for segment in line.segments[-2:]) == 2


def _get_pitch(upper_line: Line, line: Line) -> float:
    return (line.baseline - upper_line.baseline) / line.size


def _find_last_row(lines: Sequence[Line], start: int) -> int:
    last, has_figures = start, _has_figures(lines[start])
    for index in range(start + 1, len(lines)):
        line, pitch = lines[index], _get_pitch(lines[index - 1], lines[index])
        if pitch > _MAX_ROW_PITCH or index - last > _MAX_LABEL_LINES + 1:
            break
        if not _is_row(line):
            # Unlike prose, a label or a wrapped cell does not reach both outer columns.
            first, *_, final = lines[last].segments
            if (line.left < first.right and line.right > final.left) or _CAPTION.search(line.text):
                break
            continue
        follows_gap = index - last > 1 and pitch > _MAX_WRAP_PITCH
        if has_figures and not _has_figures(line) and (_names_periods(line) or follows_gap):
            # This is the header of the next table.
            break
        last, has_figures = index, has_figures or _has_figures(line)
    return last


def _find_body_start(lines: Sequence[Line], start: int, end: int) -> int:
    """The header is the lines above the first figures that have text over the value columns."""
    first_row = next((line for line in lines[start:end] if _has_figures(line)), None)
    if first_row is None:
        return start
    label, value, *_ = first_row.segments
    body_start, has_label = start, False
    for index, line in enumerate(lines[start : start + _MAX_HEADER_LINES], start):
        is_labeled = line.left < label.right
        if line is first_row or (has_label and is_labeled and not _names_periods(line)):
            break
        if _is_row(line) or (not is_labeled and line.right > value.left):
            body_start, has_label = index + 1, has_label or is_labeled
    return body_start


def _find_columns(lines: Sequence[Line], header_count: int) -> list[_Column]:
    """Return the columns from left to right, or none if the lines do not form a table."""
    rows = [(index, line) for index, line in enumerate(lines) if _is_row(line)]
    figure_count = sum(is_figure(part.text) for _, line in rows for part in line.segments[1:])
    widest_row = max(len(line.segments) for _, line in rows)
    min_rows = 1 if figure_count > 1 else 2 if figure_count or widest_row > 2 else 3
    if len(rows) < min_rows or widest_row > _MAX_COLUMNS:
        return []
    columns: list[_Column] = []
    misaligned_rows = set()
    # The body's fullest rows define the columns. Only the last header line can add to them.
    last_header = max((index for index, _ in rows if index < header_count), default=0)
    rows = [(index, line) for index, line in rows if index >= last_header]
    for index, line in sorted(rows, key=lambda row: (row[0] < header_count, -len(row[1].segments))):
        is_header = index < header_count
        for _, left, right in line.segments:
            matches = [column for column in columns if column.get_overlap(left, right) > 0]
            if not matches:
                columns.append(_Column(left, right, {index}, is_header))
            elif len(matches) > 1 or index in matches[0].line_indices:
                misaligned_rows.add(index)
            else:
                column = matches[0]
                column.line_indices.add(index)
                if not is_header:
                    column.left, column.right = min(column.left, left), max(column.right, right)
    if len(misaligned_rows) > _MAX_MISALIGNED_FRACTION * len(rows) + bool(figure_count):
        return []
    columns.sort(key=lambda column: column.left)
    _merge_complementary_columns(columns, _MAX_COLUMN_SPREAD * lines[0].size)
    return columns if len(columns) <= _MAX_COLUMNS else []


def _merge_complementary_columns(columns: list[_Column], max_gap: float) -> None:
    """Merge neighbours that no line uses together, such as a centered header and its figures."""
    while candidates := [
        (second.left - first.right, index)
        for index, (first, second) in enumerate(pairwise(columns))
        if first.line_indices.isdisjoint(second.line_indices)
        and (first.is_header_only or second.is_header_only or second.left - first.right < max_gap)
    ]:
        _, index = min(candidates)
        first, second = columns[index : index + 2]
        columns[index : index + 2] = [
            _Column(first.left, second.right, first.line_indices | second.line_indices)
        ]


def _find_header_start(
    lines: Sequence[Line], start: int, min_start: int, columns: list[_Column]
) -> int:
    """Extend the header upward over single segments, such as "Year Ended December 31,"."""
    table_center = (columns[0].left + columns[-1].right) / 2
    min_start = max(min_start, start - _MAX_HEADER_LINES)
    while start > min_start:
        line = lines[start - 1]
        is_title = abs((line.left + line.right) / 2 - table_center) < 2 * line.size
        if (
            is_title
            or line.left < columns[0].right
            or _CAPTION.search(line.text)
            or _get_pitch(line, lines[start]) > _MAX_HEADER_PITCH
        ):
            break
        start -= 1
    return start


def _find_column(segment: Segment, columns: list[_Column]) -> int:
    """Return the first column that `segment` overlaps, or else the nearest."""
    overlaps = [min(0, column.get_overlap(segment.left, segment.right)) for column in columns]
    return overlaps.index(max(overlaps))


def _build_header(
    lines: Sequence[Line], columns: list[_Column], rules: Sequence[Rule]
) -> list[list[str]]:
    """Return the lines of text above each column. A spanning title is above all its columns."""
    header: list[list[str]] = [[] for _ in columns]
    while lines and not _is_row(lines[-1]) and _REMARK.fullmatch(lines[-1].text):
        *lines, remark = lines
        header[0].append(remark.text)
    if not lines:
        return header
    names = [segment.text for segment in lines[-1].segments]
    has_groups = _names_periods(lines[-1]) or len(set(names)) < len(names)
    for line in lines[:-1]:
        for segment in line.segments:
            for index in _find_spanned_columns(segment, line, columns, rules, has_groups):
                header[index].append(segment.text)
    for segment in lines[-1].segments:
        overlaps = [column.get_overlap(segment.left, segment.right) for column in columns]
        header[overlaps.index(max(overlaps))].append(segment.text)
    return header


def _find_spanned_columns(
    segment: Segment, line: Line, columns: list[_Column], rules: Sequence[Rule], has_groups: bool
) -> Sequence[int]:
    """`has_groups` is whether the last header line is ambiguous without a title above it."""
    index = _find_column(segment, columns)
    if not index and segment.left < columns[0].right:
        return [0]
    for rule in rules:
        if 0 < rule.position - line.baseline < line.size and [segment] == [
            other for other in line.segments if rule.start < other.center < rule.end
        ]:
            indices = range(1, len(columns))
            return [i for i in indices if rule.start < columns[i].center < rule.end] or [index]
    overlapped = [
        i for i, column in enumerate(columns) if column.get_overlap(segment.left, segment.right) > 0
    ]
    if len(overlapped) == 1 and not has_groups:
        return overlapped
    # With no underline, a title is centered over its columns, or else starts at the first.
    position = line.segments.index(segment)
    neighbours = [_find_column(other, columns) for other in line.segments]
    low = neighbours[position - 1] + 1 if position else 1
    high = neighbours[position + 1] if position + 1 < len(neighbours) else len(columns)
    # The groups of one line usually have equal sizes.
    title_count = sum(map(bool, neighbours))
    group_size, remainder = divmod(len(columns) - 1, max(1, title_count))
    if has_groups and not remainder:
        first = 1 + group_size * (position - len(neighbours) + title_count)
        if first <= index < first + group_size and (title_count > 1 or group_size < 4):
            return range(first, first + group_size)
    centered_ranges = [
        range(first, last + 1)
        for first in range(low, index + 1)
        for last in range(index, high)
        if abs((columns[first].left + columns[last].right) / 2 - segment.center) < 2 * line.size
    ]
    return max(centered_ranges, key=len, default=overlapped or [index])


def _is_trailing_wrap(upper_line: Line, line: Line, columns: list[_Column]) -> bool:
    if _is_row(line) or _get_pitch(upper_line, line) > _MAX_WRAP_PITCH:
        return False
    index = _find_column(line.segments[0], columns)
    if index + 1 < len(columns) and line.right > columns[index + 1].left:
        return False
    return index > 0 or line.text[0].islower() or _get_pitch(upper_line, line) < _MAX_CENTERED_PITCH


def _build_body(lines: Sequence[Line], columns: list[_Column]) -> list[list[list[str]]]:
    """Return the lines of text in each cell of each row."""
    rows: list[list[list[str]]] = []
    for index, line in enumerate(lines):
        cells: list[list[str]] = [[] for _ in columns]
        for segment in line.segments:
            cells[_find_column(segment, columns)].append(segment.text)
        if index and _continues_row(rows[-1], cells, lines[index - 1], line, columns):
            for cell, texts in zip(rows[-1], cells, strict=True):
                cell += [" ".join(texts)] if texts else []
        else:
            rows.append([[" ".join(texts)] if texts else [] for texts in cells])
    return rows


def _continues_row(
    row: list[list[str]],
    cells: list[list[str]],
    upper_line: Line,
    line: Line,
    columns: list[_Column],
) -> bool:
    pitch = _get_pitch(upper_line, line)
    has_values, has_new_values = any(row[1:]), any(cells[1:])
    has_conflict = any(
        upper and lower and (is_figure(upper[-1]) or is_figure(lower[0]))
        for upper, lower in zip(row[1:], cells[1:], strict=True)
    )
    if has_conflict or pitch > _MAX_HEADER_PITCH:
        return False
    if pitch < _MAX_CENTERED_PITCH:
        # Values that are centered vertically lie between the lines of their label.
        return True
    if not (row[0] and cells[0]):
        # A total may have no label.
        is_total = any(is_figure(texts[0]) for texts in cells if texts)
        return not cells[0] and not is_total and pitch <= _MAX_WRAP_PITCH
    if row[0][-1].endswith(_COLONS) or (has_values and has_new_values):
        return False
    if cells[0][0][0].islower():
        return pitch <= _MAX_WRAP_PITCH or not has_values
    # A label that fills its column wraps onto the line with its values.
    unused_width = columns[0].right - upper_line.right
    is_long = upper_line.right - upper_line.left > _MIN_WRAPPED_LABEL_WIDTH * line.size
    return not has_values and is_long and unused_width < line.size and pitch <= _MAX_WRAP_PITCH
