"""Reads one page, and arranges its text into blocks in reading order."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import pypdfium2 as pdfium

from serve_app.text.files.pdf.aligned_tables import iter_aligned_tables
from serve_app.text.files.pdf.characters import PageCharacters
from serve_app.text.files.pdf.columns import split_columns
from serve_app.text.files.pdf.graphics import read_graphics
from serve_app.text.files.pdf.lines import CJK_CHAR, build_lines, join_in_content_order
from serve_app.text.files.pdf.model import Block, Line, Rule, Table, Word
from serve_app.text.files.pdf.paragraphs import ParagraphBuilder
from serve_app.text.files.pdf.ruled_tables import find_ruled_tables, merge_rules
from serve_app.text.files.pdf.words import (
    find_strike_rules,
    mark_struck_words,
    merge_vertical_words,
    remove_line_numbers,
)

# Images over this fraction of a page, or this many curves, may be the page's real text.
_MIN_SCAN_COVERAGE, _MIN_OUTLINE_CURVES = 0.5, 500
# Images over this fraction of a page may be a table or a chart. A logo is smaller.
_MIN_FIGURE_COVERAGE = 0.05
_MIN_VERTICAL_CHARS = 20
# A stamp, such as a court's or a signing service's, is within this fraction of the page's height
# from its edge, or else is rotated and short.
_STAMP_MARGIN_FRACTION, _MAX_ROTATED_STAMP_CHARS = 0.08, 200


@dataclass(slots=True)
class Page:
    top: float
    bottom: float
    # The text outside `ruled_tables`.
    lines: list[Line]
    ruled_tables: list[Table]
    horizontal_rules: list[Rule]
    # Text that is not horizontal, in the order of the content stream.
    other_text: str
    has_images: bool
    has_figures: bool
    resembles_scan: bool
    is_undecodable: bool

    def count_chars(self) -> int:
        cells = (cell for table in self.ruled_tables for row in table.rows for cell in row)
        texts = [self.other_text, *(line.text for line in self.lines), *(c.text for c in cells)]
        return sum(map(len, texts))

    def count_stamp_chars(self) -> int:
        margin = _STAMP_MARGIN_FRACTION * (self.bottom - self.top)
        count = len(self.other_text) if len(self.other_text) <= _MAX_ROTATED_STAMP_CHARS else 0
        return count + sum(
            len(line.text)
            for line in self.lines
            if not self.top + margin < line.baseline < self.bottom - margin
        )

    def list_regions(self) -> list[list[Block]]:
        """Return the blocks of each column. A paragraph may continue from one to the next."""
        regions: list[list[Block]] = []
        tables = sorted(self.ruled_tables, key=lambda table: table.top)
        columns = list(split_columns(self.lines))
        for index, lines in enumerate(columns):
            is_last = index + 1 == len(columns)
            inner_tables = [table for table in tables if is_last or _is_within(table, lines)]
            tables = [table for table in tables if all(table is not t for t in inner_tables)]
            regions.append(list(self._iter_blocks(lines, inner_tables)))
        return regions or [list(tables)]

    def _iter_blocks(self, lines: list[Line], ruled_tables: list[Table]) -> Iterator[Block]:
        builder, baselines = ParagraphBuilder(lines), [line.baseline for line in lines]
        splits = [bisect_left(baselines, table.top) for table in ruled_tables]
        for index, (run_start, run_end) in enumerate(pairwise([0, *splits, len(lines)])):
            run, offset = lines[run_start:run_end], 0
            for start, end, table in iter_aligned_tables(run, self.horizontal_rules):
                yield from builder.iter_paragraphs(run[offset:start])
                yield table
                offset = end
            yield from builder.iter_paragraphs(run[offset:])
            yield from ruled_tables[index : index + 1]


def read_page(page: pdfium.PdfPage) -> Page:
    characters = PageCharacters(page)
    graphics = read_graphics(page, characters.transform)
    left, top, right, bottom = characters.transform.on_rect(*page.get_bbox())
    horizontal_rules = merge_rules(graphics.horizontal_rules)
    vertical_rules = merge_rules(graphics.vertical_rules)
    is_undecodable = characters.is_undecodable()
    boundaries = [rule.position for rule in vertical_rules]
    words, vertical_words, other_words = (
        ([], [], []) if is_undecodable else characters.read_words(boundaries)
    )
    if strike_rules := find_strike_rules(words, horizontal_rules):
        # An insertion may follow a deletion with no space, so words are split where a rule ends.
        rule_ends = [x for rule in strike_rules for x in (rule.start, rule.end)]
        split_words, _, _ = characters.read_words(sorted(boundaries + rule_ends))
        words = mark_struck_words(split_words, strike_rules)
    labels = set(merge_vertical_words(vertical_words, boundaries))
    words = [*remove_line_numbers(words, bottom - top), *labels]
    tables, words = find_ruled_tables(words, horizontal_rules, vertical_rules)
    other_words += labels.intersection(words)
    words = [word for word in words if word not in labels]
    if _is_vertical_writing(words):
        words, other_words = [], words + other_words
    page_area = (right - left) * (bottom - top)
    return Page(
        top,
        bottom,
        build_lines(words),
        tables,
        horizontal_rules,
        join_in_content_order(other_words),
        has_images=graphics.image_area > 0,
        has_figures=graphics.image_area >= _MIN_FIGURE_COVERAGE * page_area,
        resembles_scan=graphics.image_area >= _MIN_SCAN_COVERAGE * page_area
        or graphics.curve_count >= _MIN_OUTLINE_CURVES,
        is_undecodable=is_undecodable,
    )


def _is_within(table: Table, lines: list[Line]) -> bool:
    """Whether `table` starts above the end of a column, and not right of it."""
    return table.top < lines[-1].baseline and table.column_edges[0] < max(
        line.right for line in lines
    )


def _is_vertical_writing(words: Sequence[Word]) -> bool:
    stacked_count = sum(
        len(word.text) == 1
        and abs(word.left - previous.left) < word.size / 2
        and CJK_CHAR.match(word.text) is not None
        for previous, word in pairwise(words)
    )
    return stacked_count >= max(_MIN_VERTICAL_CHARS, len(words) / 2)
