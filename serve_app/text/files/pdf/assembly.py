"""Joins the paragraphs and tables that continue over pages, and renders the document's text."""

import re
from dataclasses import dataclass
from itertools import pairwise

from serve_app.text.files.pdf.lines import is_wrapped_number, join_cell_texts
from serve_app.text.files.pdf.model import Block, Paragraph, Table
from serve_app.text.files.pdf.paragraphs import join_wrapped_text
from serve_app.text.files.pdf.ruled_tables import TOLERANCE
from serve_app.text.files.tables import (
    Cell,
    Row,
    count_header_rows,
    has_figures,
    is_figure,
    is_merged_row,
    render_table,
)

_BLOCK_SEPARATOR = "\n\n"
# The label-only rows of an aligned table look like paragraphs if a page break is next to them.
_MAX_LABEL_ROWS, _MAX_LABEL_CHARS = 3, 80
# In points. The left of an aligned table depends on the indentation of its labels.
_MAX_COLUMN_SHIFT = 30
_MISSING_VALUE = re.compile(r"(?i:n[./]?[am]\.?|nil|none|tb[cd]|不[适適]用|[无無]|\W*)")


@dataclass(slots=True)
class _OpenTable:
    table: Table
    # The page index of each row.
    row_pages: list[int]

    def count_header_rows(self) -> int:
        return count_header_rows(self.table.rows) if self.table.column_edges else 1


class DocumentAssembler:
    def __init__(self, page_count: int) -> None:
        self._page_count = page_count
        # Each paragraph has its page index. One that continues the previous has no separator.
        self._items: list[_OpenTable | tuple[int, Paragraph, bool]] = []

    def add_region(self, page_index: int, blocks: list[Block]) -> None:
        """Add the blocks of the next column or page."""
        for block in blocks[self._continue_table(page_index, blocks) :]:
            if isinstance(block, Table):
                self._add_table(page_index, block)
            else:
                self._items.append((page_index, block, block is blocks[0] and self._join(block)))

    def render_pages(self) -> list[str]:
        """Return the text of each page. Their concatenation is the document."""
        pieces: list[list[str]] = [[] for _ in range(self._page_count)]
        last_page = None
        for item in self._items:
            if isinstance(item, _OpenTable):
                rendered_rows = render_table(item.table.rows, item.count_header_rows())
                texts, is_joined = list(zip(item.row_pages, rendered_rows, strict=True)), False
            else:
                texts, is_joined = [(item[0], item[1].text)], item[2]
            if last_page is not None and not is_joined:
                pieces[last_page].append(_BLOCK_SEPARATOR)
            for last_page, text in texts:
                pieces[last_page].append(text)
        return ["".join(page_pieces) for page_pieces in pieces]

    def _join(self, paragraph: Paragraph) -> bool:
        """Prepare the previous paragraph for `paragraph` to continue it, if it does."""
        previous = self._items[-1] if self._items else None
        if not (isinstance(previous, tuple) and previous[1].is_open and paragraph.can_continue):
            return False
        previous[1].text = join_wrapped_text(previous[1].text, paragraph.text).removesuffix(
            paragraph.text
        )
        return True

    def _add_table(self, page_index: int, table: Table) -> None:
        # A first row that spans the whole table is its title.
        while table.rows and is_merged_row(table.rows[0]):
            self._items.append((page_index, Paragraph(table.rows.pop(0)[0].text), False))
        if table.rows:
            self._items.append(_OpenTable(table, [page_index] * len(table.rows)))

    def _continue_table(self, page_index: int, blocks: list[Block]) -> int:
        """Append a region's leading table to the previous one. Return the blocks consumed."""
        labels = _list_leading_labels(blocks)
        previous_items = self._items[: -_MAX_LABEL_ROWS - 2 : -1]
        trailing_labels = _list_leading_labels(
            [item.table if isinstance(item, _OpenTable) else item[1] for item in previous_items]
        )
        if labels is None or trailing_labels is None:
            return 0
        previous, table = previous_items[len(trailing_labels)], blocks[len(labels)]
        assert isinstance(previous, _OpenTable) and isinstance(table, Table)
        labels = trailing_labels[::-1] + labels
        rows = _get_continuation_rows(previous, table, has_labels=bool(labels))
        if rows is None or previous.row_pages[-1] < page_index - 1:
            return 0
        del self._items[len(self._items) - len(trailing_labels) :]
        label_items = previous_items[: len(trailing_labels)][::-1]
        previous.row_pages += [item[0] for item in label_items if isinstance(item, tuple)]
        width = len(previous.table.rows[0])
        rows = [[Cell(label), *(Cell() for _ in range(width - 1))] for label in labels] + rows
        previous.table.rows += rows
        previous.row_pages += [page_index] * (len(rows) - len(trailing_labels))
        return len(labels) - len(trailing_labels) + 1


def _list_leading_labels(blocks: list[Block]) -> list[str] | None:
    """Return the texts before the first table, or None unless they could be its row labels."""
    labels: list[str] = []
    for block in blocks[: _MAX_LABEL_ROWS + 1]:
        if isinstance(block, Table):
            return labels
        if len(block.text) > _MAX_LABEL_CHARS or block.text.endswith((".", "。")):
            break
        labels.append(block.text)
    return None


def _list_row_texts(row: Row) -> list[str]:
    return ["".join(cell.text.split()) for cell in dict.fromkeys(row) if cell.text]


def _get_continuation_rows(
    previous: _OpenTable, table: Table, has_labels: bool
) -> list[Row] | None:
    """Return the body of `table` in the columns of `previous`, or None if it is another table."""
    first = previous.table
    header = _list_row_texts(table.rows[0])
    left, right = zip(first.last_column, table.last_column, strict=True)
    if header != _list_row_texts(first.rows[0]) and max(left) - min(right) > _MAX_COLUMN_SHIFT:
        return None
    if not table.column_edges:
        if len(table.rows[0]) != len(first.rows[0]) or (header and has_labels):
            return None
        if not header or header == _list_row_texts(first.rows[0]):
            return table.rows[1:]
        # Only figures below it distinguish a new header from another row of text.
        has_figures = any(is_figure(cell.text) for row in table.rows for cell in row[1:])
        return None if has_figures else table.rows
    if has_labels or not first.column_edges or not _align_columns(first, table):
        return None
    rows = table.rows
    for header_row in first.rows[: previous.count_header_rows()]:
        if rows and _list_row_texts(rows[0]) == _list_row_texts(header_row):
            rows = rows[1:]
    if rows and _has_own_header(rows, first.rows[-1]):
        return None
    if rows and _is_row_remainder(first.rows[-1], rows[0]):
        replacements = dict(zip(rows[0], first.rows[-1], strict=True))
        for remainder, cell in replacements.items():
            cell.text = join_cell_texts([text for text in (cell.text, remainder.text) if text])
        rows = [[replacements.get(cell, cell) for cell in row] for row in rows[1:]]
    return rows


def _has_own_header(rows: list[Row], previous_row: Row) -> bool:
    """Whether the first of `rows` has a name between a figure and a column of only figures."""
    if has_figures(rows[0]):
        return False
    body = rows[count_header_rows(rows) :]
    return any(
        cell is not rows[0][0]
        and not _MISSING_VALUE.fullmatch(cell.text)
        and is_figure(previous_row[index].text)
        and {
            is_figure(row[index].text)
            for row in body
            if not (row[index] is row[0] or _MISSING_VALUE.fullmatch(row[index].text))
        }
        == {True}
        for index, cell in enumerate(rows[0])
    )


def _align_columns(first: Table, second: Table) -> bool:
    """Give two ruled tables the same columns, if one's grid lines include the other's."""
    if len(first.column_edges) == len(second.column_edges):
        return True
    coarse, fine = sorted((first, second), key=lambda table: len(table.column_edges))
    # Odd and even pages may have different margins.
    shift = fine.column_edges[0] - coarse.column_edges[0]
    indices = [
        next((i for i, x in enumerate(fine.column_edges) if abs(x - edge - shift) <= TOLERANCE), -1)
        for edge in coarse.column_edges
    ]
    if -1 in indices or indices[-1] != len(fine.column_edges) - 1:
        return False
    spans = [end - start for start, end in pairwise(indices)]
    coarse.rows = [
        [cell for cell, span in zip(row, spans, strict=True) for _ in range(span)]
        for row in coarse.rows
    ]
    coarse.column_edges = fine.column_edges
    return True


def _is_row_remainder(row: Row, next_row: Row) -> bool:
    """Whether a page break divided one row into `row` and `next_row`."""
    pairs = [(cell, rest) for cell, rest in zip(row, next_row, strict=True) if rest.text]
    if any(is_wrapped_number([cell.text, rest.text]) and cell.is_full for cell, rest in pairs):
        return all(cell.text for cell, _ in pairs)
    has_short_cell = any(
        cell.text and not rest.text for cell, rest in zip(row, next_row, strict=True)
    )
    return has_short_cell and all(cell.is_full and not is_figure(rest.text) for cell, rest in pairs)
