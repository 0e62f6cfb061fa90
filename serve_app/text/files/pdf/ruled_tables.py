"""Finds the tables that have grid lines, and assigns words to their cells."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

from serve_app.text.files.pdf.lines import build_lines, is_wrapped_number, join_cell_texts
from serve_app.text.files.pdf.model import Line, Rule, Table, Word
from serve_app.text.files.tables import Cell, Row, is_figure

# Lines that are this close, in points, are one line or touch.
TOLERANCE = 3.0
# Beyond these, the lines are a drawing.
_MAX_RULES, _MAX_GRID_POSITIONS = 1000, 20_000
# A chart's grid has few cells with text.
_MIN_FILLED_FRACTION = 0.08
# A line is full if it leaves less than this, in em, besides the cell's padding.
_MAX_UNUSED_WIDTH, _CELL_PADDING = 1, 12


def merge_rules(rules: Iterable[Rule]) -> list[Rule]:
    """Join collinear rules that touch. The result is sorted by position."""
    groups: list[list[Rule]] = []
    for rule in sorted(rules):
        if not groups or rule.position - groups[-1][0].position > TOLERANCE:
            groups.append([])
        groups[-1].append(rule)
    merged: list[Rule] = []
    for group in groups:
        position = group[len(group) // 2].position
        for index, rule in enumerate(sorted(group, key=lambda rule: rule.start)):
            if index and rule.start <= merged[-1].end + TOLERANCE:
                merged[-1] = Rule(position, merged[-1].start, max(merged[-1].end, rule.end))
            else:
                merged.append(Rule(position, rule.start, rule.end))
    return merged


def find_ruled_tables(
    words: list[Word], horizontal_rules: list[Rule], vertical_rules: list[Rule]
) -> tuple[list[Table], list[Word]]:
    """Return the tables, and the words outside them. The rules come from `merge_rules`."""
    if max(len(horizontal_rules), len(vertical_rules)) > _MAX_RULES:
        return [], words
    grids = [_Grid(*rules) for rules in _iter_connected_rules(horizontal_rules, vertical_rules)]
    tables = []
    # A table within a frame takes its words first.
    for grid in sorted(grids, key=lambda grid: grid.ys[-1] - grid.ys[0]):
        inner_words = [word for word in words if grid.contains_word(word)]
        if table := grid.build_table(inner_words):
            tables.append(table)
            words = [word for word in words if not grid.contains_word(word)]
    return tables, words


def _iter_connected_rules(
    horizontal_rules: list[Rule], vertical_rules: list[Rule]
) -> Iterator[tuple[list[Rule], list[Rule]]]:
    ys = [rule.position for rule in horizontal_rules]
    components: list[tuple[set[Rule], list[Rule]]] = []
    for vertical in vertical_rules:
        start = bisect_left(ys, vertical.start - TOLERANCE)
        horizontals = {
            rule
            for rule in horizontal_rules[start : bisect_right(ys, vertical.end + TOLERANCE)]
            if rule.start - TOLERANCE <= vertical.position <= rule.end + TOLERANCE
        }
        if not horizontals:
            continue
        verticals, other_components = [vertical], []
        for component in components:
            if component[0].isdisjoint(horizontals):
                other_components.append(component)
            else:
                horizontals |= component[0]
                verticals += component[1]
        components = [*other_components, (horizontals, verticals)]
    return ((list(horizontals), verticals) for horizontals, verticals in components)


def _list_edges(rules: list[Rule], crossing_rules: list[Rule]) -> list[float]:
    """A table with no outer border ends where its crossing rules do."""
    edges = sorted({rule.position for rule in rules})
    start = min(rule.start for rule in crossing_rules)
    end = max(rule.end for rule in crossing_rules)
    leading_edges = [start] if start < edges[0] - 2 * TOLERANCE else []
    return leading_edges + edges + ([end] if end > edges[-1] + 2 * TOLERANCE else [])


def _group_by_position(rules: list[Rule]) -> dict[float, list[Rule]]:
    groups = defaultdict(list)
    for rule in rules:
        groups[rule.position].append(rule)
    return groups


def _covers_interval(rules: list[Rule], start: float, end: float) -> bool:
    return any(rule.start <= (start + end) / 2 <= rule.end for rule in rules)


def _get_center(word: Word) -> tuple[float, float]:
    return (word.left + word.right) / 2, word.baseline - word.size / 3


class _Grid:
    def __init__(self, horizontal_rules: list[Rule], vertical_rules: list[Rule]) -> None:
        self.xs = _list_edges(vertical_rules, horizontal_rules)
        self.ys = _list_edges(horizontal_rules, vertical_rules)
        self._rules_by_y = _group_by_position(horizontal_rules)
        self._rules_by_x = _group_by_position(vertical_rules)

    def contains_word(self, word: Word) -> bool:
        x, y = _get_center(word)
        return self.ys[0] < y < self.ys[-1] and self.xs[0] < x < self.xs[-1]

    def build_table(self, words: list[Word]) -> Table | None:
        if len(self.xs) < 3 or not words or len(self.xs) * len(self.ys) > _MAX_GRID_POSITIONS:
            return None
        rows, widths = self._build_cells()
        words_by_cell = defaultdict(list)
        for word in words:
            x, y = _get_center(word)
            cell = rows[bisect_right(self.ys, y) - 1][bisect_right(self.xs, x) - 1]
            words_by_cell[cell].append(word)
        if len(words_by_cell) < _MIN_FILLED_FRACTION * len(widths) or len(widths) < 2:
            return None
        lines_by_cell = {cell: build_lines(words) for cell, words in words_by_cell.items()}
        for cell, lines in lines_by_cell.items():
            cell.text = join_cell_texts([line.text for line in lines])
            cell.is_full = bool(lines) and _fills_width(lines[-1], widths[cell])
        split_rows = [
            split_row
            for row in rows
            for split_row in self._split_stacked_rows(row, lines_by_cell) or [row]
            if any(cell.text for cell in split_row)
        ]
        last_column = self.xs[-2] - self.xs[0], self.xs[-1] - self.xs[0]
        return Table(split_rows, self.xs, self.ys[0], last_column) if split_rows else None

    def _build_cells(self) -> tuple[list[Row], dict[Cell, float]]:
        """Return the grid and each cell's width. Cells merge where no rule separates them."""
        rows: list[Row] = []
        widths: dict[Cell, float] = {}
        for top, bottom in pairwise(self.ys):
            starts = [
                index
                for index, x in enumerate(self.xs[:-1])
                if not index or _covers_interval(self._rules_by_x[x], top, bottom)
            ]
            row: Row = []
            for start, end in pairwise([*starts, len(self.xs) - 1]):
                left, right = self.xs[start], self.xs[end]
                continues_upper_cell = (
                    rows
                    and rows[-1][start] is rows[-1][end - 1]
                    and widths[rows[-1][start]] == right - left
                    and not _covers_interval(self._rules_by_y[top], left, right)
                )
                cell = rows[-1][start] if continues_upper_cell else Cell()
                widths[cell] = right - left
                row += [cell] * (end - start)
            rows.append(row)
        return rows, widths

    def _split_stacked_rows(self, row: Row, lines_by_cell: dict[Cell, list[Line]]) -> list[Row]:
        """Return a row for each line of text, if `row` has several with no rules between them."""
        cell_lines = [lines_by_cell.get(cell, []) for cell in dict.fromkeys(row)]
        if not any(map(_is_figure_stack, cell_lines)):
            return []
        rows = []
        words = [word for lines in cell_lines for line in lines for word in line.words]
        for line in build_lines(words):
            words_by_column = defaultdict(list)
            for word in line.words:
                words_by_column[bisect_right(self.xs, _get_center(word)[0]) - 1].append(word)
            rows.append(
                [
                    Cell(" ".join(part.text for part in build_lines(words_by_column[column])))
                    for column in range(len(row))
                ]
            )
        return rows


def _fills_width(line: Line, width: float) -> bool:
    return line.right - line.left > width - _CELL_PADDING - _MAX_UNUSED_WIDTH * line.size


def _is_figure_stack(lines: list[Line]) -> bool:
    texts = [line.text for line in lines]
    if len(texts) < 2 or is_wrapped_number(texts):
        return False
    figures = [text for text in texts if is_figure(text)]
    # Two lines of bare digits are more often one long code than two amounts.
    min_count = 4 if all(map(str.isdigit, figures)) else 2
    return len(figures) >= max(min_count, 0.6 * len(texts))
