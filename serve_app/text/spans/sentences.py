"""Splits a text into self-contained sentences, the units from which spans are built."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from serve_app.common.preemption import iter_preemptibly
from serve_app.text.parsing.headings import extract_clause_number, extract_title
from serve_app.text.parsing.model import NO_PARENT, BlockType, ParsedDocument, PassageKind
from serve_app.text.parsing.parser import parse_document
from serve_app.text.spans.page_breaks import mask_page_breaks

# A sentence, table or list that exceeds its limit continues in another `SpanSentence`.
MAX_SPAN_CHARS = 2000
_MAX_LIST_CHARS = 800
# A title or lead-in applies to this many characters, since its section's end may be undetected.
_TITLE_SCOPE_CHARS = 4000
_MAX_TITLE_CHARS = 100
_MAX_PASSAGES = 100_000

_INCOMPLETE_ENDING = re.compile(r"(?:[;:,；：，、]|[;,] (?:and|or))$")
_MID_WORD_LINE_BREAK = re.compile(
    r"(?<=[\u3000-\u9fff，；：]) *+(?:\r\n?|\n) ?(?=[\u3400-\u9fff](?![^\n]{0,12}[:：]))"
)
_RUN_IN_TITLE = re.compile(
    r"[A-Z][\w-]{2,20}(?:[,;]? (?:[A-Z][\w-]{1,20}|of|and|on|for|&)){0,6}(?=[.:](?: |$))"
    r"|[\u3400-\u9fff]{2,10}(?=[：:】 ])"
)
# A preamble introduces the whole contract, so it must not give its type to the clauses.
_PREAMBLE = re.compile(r"(?i)\bagreed? as follows|[达達]成|[订訂]立|[签簽][订訂]本|[条條]款如下")
_TITLE_DELIMITERS = " .:：、-–—*【】"


class SpanSentence(NamedTuple):
    """A sentence with the heading directly above it and the list it introduces, or a table."""

    start: int
    end: int
    # Whitespace is collapsed.
    text: str
    titles: tuple[str, ...]
    # The list's lead-in, for an item that is not in the same `SpanSentence` as the lead-in.
    lead_in: str
    # Equal for all sentences of one clause.
    clause_index: int
    is_table: bool


def extract_sentences(text: str) -> list[SpanSentence]:
    if not text.strip():
        return []
    text = mask_page_breaks(text)
    document = parse_document(text, len(text) // _MAX_PASSAGES)
    offsets = [0, *accumulate(map(len, document.passages))]
    lead_ins = _find_lead_ins(document)
    sentences: list[SpanSentence] = []
    clause_index, is_numbered, run_in_title = 0, False, ""
    for first, stop in iter_preemptibly(_group_passages(document, offsets)):
        raw_text = text[offsets[first] : offsets[stop]]
        sentence_text = _collapse_whitespace(raw_text)
        if not any(map(str.isalpha, sentence_text)):
            continue
        block_type = document.block_types[first]
        is_table = bool(document.kinds[stop - 1] >= PassageKind.CAPTION)
        parent = int(document.parents[first])
        is_in_scope = offsets[first] - offsets[parent] <= _TITLE_SCOPE_CHARS
        lead_in = lead_ins.get(parent, "") if is_in_scope else ""
        if block_type >= BlockType.CLAUSE:
            is_numbered = block_type == BlockType.CLAUSE
        # In unnumbered text each paragraph is a clause, but "甲方：" and "乙方：" stay together.
        is_new_clause = BlockType.PARAGRAPH <= block_type < BlockType.SPEAKER_TURN and not (
            is_numbered or lead_in
        )
        if block_type >= BlockType.TABLE or is_new_clause:
            clause_index += 1
        if block_type >= BlockType.PARAGRAPH:
            run_in_title = (
                match[0] if (match := _RUN_IN_TITLE.match(_strip_numbering(sentence_text))) else ""
            )
        start = offsets[stop] - len(raw_text.lstrip())
        end = offsets[first] + len(raw_text.rstrip())
        titles = tuple(
            filter(None, (run_in_title, *_find_ancestor_titles(document, offsets, stop - 1)))
        )
        sentences.append(
            SpanSentence(start, end, sentence_text, titles, lead_in, clause_index, is_table)
        )
    return sentences


def _collapse_whitespace(raw_text: str) -> str:
    return " ".join(_MID_WORD_LINE_BREAK.sub("", raw_text).split())


def _find_lead_ins(document: ParsedDocument) -> dict[int, str]:
    """Maps the index of each passage that introduces a list to its text."""
    parent_texts = {
        index: _collapse_whitespace(document.passages[index])
        for index in set(document.parents.tolist()) - {NO_PARENT}
        if document.kinds[index] == PassageKind.PROSE
    }
    return {index: text for index, text in parent_texts.items() if not _PREAMBLE.search(text)}


def _group_passages(document: ParsedDocument, offsets: list[int]) -> Iterator[tuple[int, int]]:
    """Yields the half-open range of passage indices of each sentence."""
    kinds, block_types = document.kinds.tolist(), document.block_types.tolist()

    def is_continuation(index: int) -> bool:
        previous_kind, kind = kinds[index - 1], kinds[index]
        if (
            kind in (PassageKind.HEADING, PassageKind.HEADER_FOOTER)
            or previous_kind == PassageKind.HEADER_FOOTER
        ):
            return False
        if previous_kind == PassageKind.HEADING:
            return bool(block_types[index] < BlockType.CLAUSE)
        if max(previous_kind, kind) >= PassageKind.CAPTION:
            return bool(
                previous_kind == PassageKind.CAPTION
                or (previous_kind > PassageKind.CAPTION and not block_types[index])
            )
        if block_types[index] and offsets[index] - offsets[first] > _MAX_LIST_CHARS:
            return False
        suffix = " ".join(document.passages[index - 1].rstrip()[-12:].split())
        return bool(block_types[index] < BlockType.CLAUSE and _INCOMPLETE_ENDING.search(suffix))

    first = 0
    for index in range(1, len(kinds) + 1):
        if (
            index == len(kinds)
            or offsets[index + 1] - offsets[first] > MAX_SPAN_CHARS
            or not is_continuation(index)
        ):
            if kinds[first] != PassageKind.HEADER_FOOTER and not _is_standalone_title(
                document, first, index
            ):
                yield first, index
            first = index


def _is_standalone_title(document: ParsedDocument, first: int, stop: int) -> bool:
    """A childless heading may instead be a short numbered clause that lacks a period."""
    if document.kinds[stop - 1] != PassageKind.HEADING:
        return False
    has_children = stop < len(document.passages) and document.parents[stop] == first
    title_text = _strip_numbering(extract_title(document.passages[first]))
    return bool(has_children or title_text.isascii() or len(title_text) < 10)


def _find_ancestor_titles(
    document: ParsedDocument, offsets: list[int], passage_index: int
) -> Iterator[str]:
    min_offset = offsets[passage_index] - _TITLE_SCOPE_CHARS
    while passage_index != NO_PARENT and offsets[passage_index] >= min_offset:
        if document.kinds[passage_index] in (PassageKind.HEADING, PassageKind.CAPTION):
            yield _strip_numbering(
                " ".join(document.passages[passage_index][:_MAX_TITLE_CHARS].split())
            )
        passage_index = int(document.parents[passage_index])


def _strip_numbering(line: str) -> str:
    line = extract_title(line[: 2 * _MAX_TITLE_CHARS])
    return line.removeprefix(extract_clause_number(line)).strip(_TITLE_DELIMITERS)
