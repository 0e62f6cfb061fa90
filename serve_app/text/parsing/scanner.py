"""Splits text into `PassageLayout` records in a single pass."""

import re
from collections.abc import Iterator, Sequence

from serve_app.text.language.sentences import (
    TARGET_PASSAGE_BYTES,
    is_complete_sentence,
    split_long_sentence,
)
from serve_app.text.parsing import delimited, json_values, layout_tables, levels, tables
from serve_app.text.parsing.block_starts import (
    LINE_END,
    BlockStartFinder,
    find_unmarked_table_end,
    match_block_start,
)
from serve_app.text.parsing.headings import MAX_HEADING_LEVEL, get_heading_block_type
from serve_app.text.parsing.model import BlockType, PassageKind, PassageLayout
from serve_app.text.parsing.prose import parse_prose

_BLANK_LINES = re.compile(r"\s{0,200}\n")
_FENCE = re.compile(rf"^ {{0,8}}(?:```|~~~){LINE_END}", re.MULTILINE)
_MAX_CAPTION_CHARS = 160
# Users often wrap a whole document in a code fence to separate it from the question.
_DOCUMENT_FENCE = re.compile(
    r"\W++(?:text|txt|plain\w*|markdown|md|csv|tsv|json|html|log)?\s*", re.IGNORECASE
)
_MIN_FENCED_DOCUMENT_CHARS = 3000


def scan_passages(
    text: str, headers_footers: Sequence[str] = (), min_chars: int = 0, *, in_fence: bool = False
) -> list[PassageLayout]:
    """Split `text` into passages. `headers_footers` are the running lines of its pages.

    The mean passage length is at least about `min_chars`, which bounds the passage count for a
    large text of very short lines.
    """
    layouts: list[PassageLayout] = []
    offset = search_offset = 0
    finder = BlockStartFinder(text)
    while match := finder.find_next_block(search_offset):
        start, end = _find_block_range(text, match, headers_footers, offset)
        search_offset = max(end, start + min_chars) if len(layouts) * min_chars > start else end
        if start == end:
            search_offset = max(search_offset, match.end(), start + 1)
            continue
        if _is_mid_sentence_page_break(text, match, offset, start, end):
            continue
        if layout_table := _find_layout_table(text, match, end, offset):
            start, end, has_header = layout_table
        layouts += parse_prose(text, offset, start, min_chars)
        if layout_table:
            is_continuation = not has_header and _follows_page_break_in_table(layouts)
            _mark_captions(text, layouts)
            layouts += layout_tables.parse_rows(
                text, start, end, min_chars, is_continuation=is_continuation
            )
        elif match.lastgroup == "json":
            layouts += json_values.parse_value(text, start, match.end(), end, min_chars)
        elif match.lastgroup in ("table", "html", "columns", "figures"):
            _mark_captions(text, layouts)
            layouts += _parse_table_rows(text, match, end, min_chars)
        elif match.lastgroup == "code" and not in_fence and _is_fenced_document(match, end):
            layouts.append(
                PassageLayout(match.end(), PassageKind.CODE, BlockType.PARAGRAPH, levels.PARAGRAPH)
            )
            inner_layouts = scan_passages(
                text[match.end() : end], headers_footers, min_chars, in_fence=True
            )
            layouts += [layout._replace(end=match.end() + layout.end) for layout in inner_layouts]
        elif match.lastgroup == "code":
            layouts += _parse_code_block(text, start, end, min_chars)
        elif match.lastgroup == "page":
            layouts.append(
                PassageLayout(end, PassageKind.HEADER_FOOTER, BlockType.NONE, levels.HEADER_FOOTER)
            )
        else:
            level = match.lastindex or MAX_HEADING_LEVEL
            block_type = get_heading_block_type(level, match[0])
            layouts.append(PassageLayout(end, PassageKind.HEADING, block_type, level))
        offset = _skip_blank_lines(text, end)
        search_offset = max(search_offset, offset)
        layouts[-1] = layouts[-1]._replace(end=offset)
    return _mark_headers_footers(
        text, layouts + parse_prose(text, offset, len(text), min_chars), headers_footers
    )


def _is_unmarked_table(match: re.Match[str]) -> bool:
    """Whether `match` may start a table that has neither pipe delimiters nor HTML tags."""
    return match.lastgroup == "columns" or (match.lastgroup == "table" and "|" not in match[0])


def _find_layout_table(
    text: str, match: re.Match[str], end: int, min_start: int
) -> layout_tables.TableRange | None:
    start = match.start()
    is_aligned = match.lastgroup == "figures" or (
        _is_unmarked_table(match)
        and "\t" not in match[0]
        and delimited.find_table_end(text, start) != end
    )
    return layout_tables.find_table_range(text, start, end, min_start) if is_aligned else None


def _follows_page_break_in_table(layouts: list[PassageLayout]) -> bool:
    kinds = [layout.kind for layout in layouts[-2:]]
    return kinds == [PassageKind.TABLE_ROW, PassageKind.HEADER_FOOTER]


def _parse_table_rows(
    text: str, match: re.Match[str], end: int, min_chars: int
) -> Iterator[PassageLayout]:
    start = match.start()
    is_delimited = _is_unmarked_table(match) and delimited.find_table_end(text, start) == end
    parse_rows = delimited.parse_rows if is_delimited else tables.parse_rows
    return parse_rows(text, start, end, min_chars)


def _find_block_range(
    text: str, match: re.Match[str], headers_footers: Sequence[str], min_start: int
) -> tuple[int, int]:
    start, end = match.span()
    if match.lastgroup == "code":
        return start, fence.end() if (fence := _FENCE.search(text, end)) else len(text)
    if match.lastgroup == "json":
        value_end = json_values.find_value_end(text, end)
        return start, value_end if value_end - end > json_values.MAX_WHOLE_VALUE_CHARS else start
    if match.lastgroup == "columns":
        return start, find_unmarked_table_end(text, start)
    if _is_unmarked_table(match):
        # Extend the match, so that a row with an empty or non-numeric cell does not start a new
        # table.
        return start, max(end, find_unmarked_table_end(text, start))
    if match.lastgroup == "page":
        # Include a running header or footer on either side of the page number.
        preceding_text = text[max(min_start, start - TARGET_PASSAGE_BYTES) : start]
        if (line := preceding_text.rstrip().rpartition("\n")[2]).strip() in headers_footers:
            start -= len(preceding_text) - preceding_text.rindex(line)
        following_text = text[end : end + TARGET_PASSAGE_BYTES]
        if (line := following_text.lstrip().partition("\n")[0]).strip() in headers_footers:
            end = min(len(text), end + following_text.index(line) + len(line) + 1)
    return start, end


def _is_fenced_document(fence: re.Match[str], end: int) -> bool:
    return (
        end - fence.end() >= _MIN_FENCED_DOCUMENT_CHARS
        and _DOCUMENT_FENCE.fullmatch(fence[0]) is not None
    )


def _is_mid_sentence_page_break(
    text: str, match: re.Match[str], offset: int, start: int, end: int
) -> bool:
    """Whether `match` is a page break inside a sentence, which must remain one passage."""
    if match.lastgroup != "page":
        return False
    next_block = match_block_start(text, _skip_blank_lines(text, end))
    if next_block and (
        next_block.lastgroup != "columns"
        or find_unmarked_table_end(text, next_block.start()) > next_block.start()
    ):
        return False
    preceding_text = text[max(offset, start - TARGET_PASSAGE_BYTES) : start]
    return bool(preceding_text.strip()) and not is_complete_sentence(preceding_text)


def _skip_blank_lines(text: str, offset: int) -> int:
    return match.end() if (match := _BLANK_LINES.match(text, offset)) else offset


def _parse_code_block(text: str, start: int, end: int, min_chars: int) -> list[PassageLayout]:
    return [
        PassageLayout(part_end, PassageKind.CODE, BlockType.NONE, levels.INLINE)
        if index
        else PassageLayout(part_end, PassageKind.CODE, BlockType.PARAGRAPH, levels.PARAGRAPH)
        for index, part_end in enumerate(split_long_sentence(text, start, end, min_chars))
    ]


def _mark_captions(text: str, layouts: list[PassageLayout]) -> None:
    """Mark short lines before a table as captions, if they state a unit or are not sentences."""
    recent_indices = range(len(layouts))[: -2 * levels.MAX_CAPTIONS : -1]
    candidate_indices = [
        index for index in recent_indices if layouts[index].kind is not PassageKind.HEADER_FOOTER
    ]
    for level, index in zip(
        range(levels.HEADER - 1, levels.CAPTION - 1, -1), candidate_indices, strict=False
    ):
        layout = layouts[index]
        line = text[layouts[index - 1].end if index else 0 : layout.end]
        if layout.kind is not PassageKind.PROSE or layout.block_type is BlockType.CLAUSE:
            return
        if not tables.UNIT_CAPTION.search(line) and (
            is_complete_sentence(line) or len(" ".join(line.split())) > _MAX_CAPTION_CHARS
        ):
            return
        layouts[index] = layout._replace(kind=PassageKind.CAPTION, level=level)


def _mark_headers_footers(
    text: str, layouts: list[PassageLayout], headers_footers: Sequence[str]
) -> list[PassageLayout]:
    """Mark the running headers and footers that are not adjacent to a page number."""
    start = 0
    for index, layout in enumerate(layouts if headers_footers else ()):
        if (
            layout.kind in (PassageKind.PROSE, PassageKind.CAPTION)
            and text[start : layout.end].strip() in headers_footers
        ):
            layouts[index] = PassageLayout(
                layout.end, PassageKind.HEADER_FOOTER, BlockType.NONE, levels.HEADER_FOOTER
            )
        start = layout.end
    return layouts
