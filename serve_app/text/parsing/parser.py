"""Parses text into a `ParsedDocument`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise

import numpy as np

from serve_app.common.arrays import IntArray
from serve_app.text.language.sentences import normalize_newlines
from serve_app.text.parsing import binary_data, levels
from serve_app.text.parsing.block_starts import INDENT, LINE_END
from serve_app.text.parsing.headers_footers import find_headers_footers
from serve_app.text.parsing.headings import ARTICLE_ITEM_LEVEL, ARTICLE_LEVEL, MAJOR_HEADING
from serve_app.text.parsing.model import (
    NO_PARENT,
    BlockType,
    ParsedDocument,
    PassageKind,
    PassageLayout,
)
from serve_app.text.parsing.scanner import scan_passages
from serve_app.text.parsing.tables import MAX_HEADER_ROWS, split_cells

_MAJOR_HEADING_OR_FENCE = re.compile(
    rf"\n(?={INDENT}(?:{MAJOR_HEADING}){LINE_END})|\n {{0,8}}(```|~~~)"
)
_MIN_PART_CHARS = 1500
# Hoisted out of the loop in `build_document`, where enum member lookup would dominate the cost.
_PROSE, _CAPTION = int(PassageKind.PROSE), int(PassageKind.CAPTION)
_TABLE_TRAILER = int(PassageKind.TABLE_TRAILER)
_PARENT_KINDS = frozenset({PassageKind.HEADING, PassageKind.CAPTION, PassageKind.TABLE_HEADER})
_LIST_BLOCK_TYPES = frozenset({BlockType.ITEM, BlockType.SUBCLAUSE})


def parse_document(text: str, min_chars: int = 0) -> ParsedDocument:
    headers_footers = find_headers_footers(text)
    part_layouts = [
        (part, compute_layout(part, headers_footers, min_chars)) for part in split_parts(text)
    ]
    passages = [
        passage for part, layout in part_layouts for passage in split_passages(part, layout)
    ]
    return build_document(passages, np.concatenate([layout for _, layout in part_layouts]))


def split_parts(text: str) -> Iterator[str]:
    """Split `text` at chapters and appendices.

    Each part is parsed independently, so texts that share a part share its cache entries.
    """
    starts, in_code = [], text.startswith(("```", "~~~"))
    for match in _MAJOR_HEADING_OR_FENCE.finditer(normalize_newlines(text)):
        if match[1]:
            in_code = not in_code
        elif not in_code:
            starts.append(match.end())
    long_part_starts = [
        start for start, end in pairwise([*starts, len(text)]) if end - start >= _MIN_PART_CHARS
    ]
    return (text[start:end] for start, end in pairwise([0, *long_part_starts, len(text)]))


def compute_layout(part: str, headers_footers: Sequence[str], min_chars: int) -> IntArray:
    """Return an array with one row per passage and one column per `PassageLayout` field."""
    text = normalize_newlines(part)
    binary_ranges = binary_data.find_binary_ranges(text)
    layouts: Iterable[PassageLayout] = scan_passages(
        binary_data.remove_ranges(text, binary_ranges), headers_footers, min_chars
    )
    if binary_ranges:
        layouts = binary_data.insert_binary_passages(layouts, binary_ranges)
    return np.fromiter(chain.from_iterable(layouts), np.int64).reshape(-1, 4)


def split_passages(part: str, layout: IntArray) -> list[str]:
    return [part[start:end] for start, end in pairwise([0, *layout[:, 0].tolist()])]


def build_document(
    passages: list[str], layout: IntArray, text_starts: Iterable[int] = ()
) -> ParsedDocument:
    """Assign each passage its parent, and rejoin tables that a page break split.

    `text_starts` are the indices of passages that start a new text. No parent link crosses them.
    """
    starts = set(text_starts)
    kinds, block_types, passage_levels = (layout[:, column].tolist() for column in (1, 2, 3))
    header_continuations = set(_iter_header_continuations(passage_levels))
    parents: list[int] = []
    # (level, passage index) of each open ancestor, outermost first.
    stack = [(0, NO_PARENT)]
    for index, (kind, level) in enumerate(zip(kinds, passage_levels, strict=True)):
        if index in starts:
            del stack[1:]
        if level == levels.REMAINDER:
            parents.append(index - 2)
            continue
        closing_level = level
        if index in header_continuations:
            closing_level = level + 1
        elif level == levels.HEADER:
            closing_level = _get_header_closing_level(passages, kinds, stack, index)
            level = max(level, closing_level)
            if closing_level == levels.CONTINUATION_HEADER:
                _promote_subheaders(stack)
        elif kind == _CAPTION and stack[-1][0] >= levels.HEADER:
            closing_level = levels.CAPTION
        while stack[-1][0] >= closing_level:
            stack.pop()
        parents.append(stack[-1][1])
        if kind == _TABLE_TRAILER:
            # Insert the trailer between its header and that header's parent.
            header = stack[-1][1]
            parents[index], parents[header] = parents[header], index
        elif kind in _PARENT_KINDS:
            stack.append((level, index))
        elif (
            kind == _PROSE
            and stack[-1][0] < levels.PARAGRAPH
            and _is_list_introduction(passages, block_types, index)
        ):
            stack.append((levels.PARAGRAPH, index))
    adjusted_block_types = _demote_article_items(layout[:, 2], layout[:, 3], list(starts))
    return ParsedDocument(
        passages, layout[:, 1], adjusted_block_types, layout[:, 3], np.array(parents, np.int64)
    )


def _iter_header_continuations(passage_levels: list[int]) -> Iterator[int]:
    """Yield the index of each subheader that forms one header with the previous subheader.

    A run of more than `MAX_HEADER_ROWS` is data, such as rows whose first cell is empty.
    """
    for level, run in groupby(range(len(passage_levels)), passage_levels.__getitem__):
        if level == levels.SUBHEADER and len(indices := list(run)) <= MAX_HEADER_ROWS:
            yield from indices[1:]


def _demote_article_items(
    block_types: IntArray, passage_levels: IntArray, text_starts: list[int]
) -> IntArray:
    """Demote article items that parsed as headings to subclauses.

    A hard-wrapped item can match as a heading, and would otherwise end its article.
    """
    indices = np.arange(block_types.size)
    is_outer = (passage_levels < ARTICLE_ITEM_LEVEL) | np.isin(indices, text_starts)
    in_article = passage_levels[np.maximum.accumulate(indices * is_outer)] == ARTICLE_LEVEL
    return np.where(
        in_article & ~is_outer & (block_types == BlockType.SECTION),
        int(BlockType.SUBCLAUSE),
        block_types,
    )


def _promote_subheaders(stack: list[tuple[int, int]]) -> None:
    """Keep the subheaders of a table's first header open, so that they apply after a page break."""
    table_levels = [level for level, _ in stack if level >= levels.HEADER]
    if set(table_levels[1:]) == {levels.SUBHEADER}:
        start = len(stack) - len(table_levels)
        stack[start:] = [(levels.HEADER, index) for _, index in stack[start:]]


def _is_list_introduction(passages: list[str], block_types: list[int], index: int) -> bool:
    return (
        index + 1 < len(passages)
        and block_types[index + 1] in _LIST_BLOCK_TYPES
        and passages[index].rstrip().endswith((":", "："))
    )


def _get_header_closing_level(
    passages: list[str], kinds: list[int], stack: list[tuple[int, int]], index: int
) -> int:
    """Return the level that the table header at `index` closes.

    A table that follows a page break, with no caption and the same column count, continues the
    previous table.
    """
    previous_header = next((passage for level, passage in stack if level == levels.HEADER), None)
    if previous_header is None:
        return levels.HEADER
    if kinds[index - 1] != PassageKind.HEADER_FOOTER:
        return levels.CAPTION
    previous_cells = split_cells(passages[previous_header])
    current_cells = split_cells(passages[index])
    if len(previous_cells) != len(current_cells):
        return levels.CAPTION
    return levels.HEADER if previous_cells == current_cells else levels.CONTINUATION_HEADER
