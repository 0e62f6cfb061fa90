"""Segments two texts consistently into blocks: numbered clauses, items and paragraphs."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise, starmap
from typing import NamedTuple

from serve_app.common.preemption import check_preemption
from serve_app.protocol.errors import BadRequestError
from serve_app.text.diff.label_filter import filter_plausible_labels
from serve_app.text.diff.layout import (
    NormalizedText,
    OffsetRange,
    mark_soft_hyphens,
    normalize_layout,
)
from serve_app.text.diff.numbering import (
    LETTER_LABEL,
    ClauseAddress,
    ClauseLabel,
    LabelLevel,
    parse_label,
)
from serve_app.text.language.numerals import CHINESE_DIGITS
from serve_app.text.language.sentences import SENTENCE_END
from serve_app.text.parsing.headers_footers import PAGE_NUMBER

_INLINE_ITEM_PREFIX = re.compile(
    r"(?:[:：] ?|; (?:and|or) )"
    rf"(?=[(（①⑴]|1）|一、|\d{{1,2}}[.、][\u3400-\u9fff]|(?=[a-z]){LETTER_LABEL})"
)
_PAGE_BREAK = re.compile(rf"(?:{PAGE_NUMBER}|\d{{1,3}}) (?=\d{{1,3}}\.)")
_LABEL_CANDIDATE = re.compile(
    r"第|一、|（一）|(?<![\d.])\d|(?<= )(?:Section|Article|SECTION|ARTICLE)"
)
_TITLE = re.compile(
    r"[#* ]*(?:[A-Z][\w'’/-]*[,;*]* (?:(?:of|and|&) )?){1,12}|[\u3400-\u9fff、]{1,24}"
)
_PLAIN_TITLE = re.compile(r"[A-Z][\w'’ ,-]{1,60} ")
_CITATION_PREFIX = re.compile(
    r"(?i)(?:section|article|clause|exhibit|schedule|version)s? $|§ ?$|[法照据见反于按]$"
)
_CITABLE_LABEL = re.compile(r"第.*[条條]|附件|(?i:section|article|clause|schedule|exhibit|annex)")
_ALPHANUMERIC = re.compile(r"[^\W_]")
_UP_TO_DIGIT = re.compile(r"^.*\d")
_CONTEXT_CHARS = 20
# A longer paragraph is segmented by sentence.
_MAX_BLOCK_CHARS = 4000

# Size limits that reject a text whose comparison would take minutes.
MAX_BLOCKS = 10_000
MAX_LINES = 100_000
_LINE_OR_SENTENCE = re.compile(r"(?:[\n\r。！？；]|[.!?;]\s|[:：] ?[(（])\s*+")


class TextBlock(NamedTuple):
    start: int
    end: int
    # The offset after the label.
    body_start: int
    level: LabelLevel | None
    # The index of the clause's first block. In unnumbered text, this block's own index.
    clause_index: int
    # Empty in unnumbered text.
    name: str
    address: ClauseAddress


@dataclass(frozen=True, slots=True)
class SegmentedText:
    normalized: NormalizedText
    blocks: list[TextBlock]
    # `normalized.text` with each label replaced by spaces.
    unlabelled_text: str

    def get_range(self, block_range: range) -> OffsetRange:
        return self.blocks[block_range[0]].start, self.blocks[block_range[-1]].end

    def get_source_range(self, block_range: range) -> OffsetRange:
        return self.normalized.to_source_range(*self.get_range(block_range))

    def get_text(self, block_range: range, include_labels: bool = True) -> str:
        text = self.normalized.text if include_labels else self.unlabelled_text
        return text[slice(*self.get_range(block_range))]

    def get_labels(self, block_range: range) -> list[str]:
        blocks = (
            self.blocks[index] for index in block_range if self.blocks[index].level is not None
        )
        return [
            self.normalized.text[block.start : block.body_start].replace(" ", "")
            for block in blocks
        ]


def segment_texts(a: str, b: str) -> tuple[SegmentedText, SegmentedText]:
    """Applies either text's paragraph boundaries to both, so that layout causes no difference."""
    _check_line_count(a)
    _check_line_count(b)
    normalized_texts = [normalize_layout(text) for text in mark_soft_hyphens(a, b)]
    _check_block_count(max(len(normalized.paragraph_starts) for normalized in normalized_texts))
    paragraph_starts = [
        (normalized.text, offset)
        for normalized in normalized_texts
        for offset in normalized.paragraph_starts
    ]
    boundary_contexts = list(starmap(_get_context, paragraph_starts))
    clause_prefixes = set(starmap(_get_text_after_label, paragraph_starts))
    boundaries = [
        _find_shared_paragraph_starts(normalized, boundary_contexts)
        | _find_shared_clause_starts(normalized.text, clause_prefixes)
        for normalized in normalized_texts
    ]
    candidates = [
        _find_label_candidates(normalized.text, offsets)
        for normalized, offsets in zip(normalized_texts, boundaries, strict=True)
    ]
    labels = _reconcile_labels([normalized.text for normalized in normalized_texts], candidates)
    first, second = map(_segment_text, normalized_texts, boundaries, labels, strict=True)
    return first, second


def _find_label_candidates(text: str, paragraph_starts: set[int]) -> dict[int, ClauseLabel]:
    starts = sorted({0, *paragraph_starts, *_find_sentence_starts(text)})
    labels = dict(islice(_scan_labels(text, starts), MAX_BLOCKS + 1))
    _check_block_count(len(labels))
    leading_offsets = {offset for offset in labels if offset in paragraph_starts or not offset}
    citable_names = {
        labels[offset].name
        for offset in leading_offsets
        if _CITABLE_LABEL.match(labels[offset].name)
    }
    # Inside a paragraph, the label of a clause that starts another paragraph is a citation.
    accepted_offsets = leading_offsets | set(_find_run_in_clauses(labels, leading_offsets))
    return {
        offset: label
        for offset, label in labels.items()
        if offset in accepted_offsets or label.name not in citable_names
    }


def _find_run_in_clauses(
    labels: dict[int, ClauseLabel], leading_offsets: set[int]
) -> Iterator[int]:
    """Yields the offsets of labels that are next in sequence, even if an annex reuses them."""
    # An empty name marks a division, after which numbering may restart.
    names = [
        (offset, label.name * (label.level is LabelLevel.CLAUSE))
        for offset, label in labels.items()
        if label.level is LabelLevel.DIVISION or _CITABLE_LABEL.match(label.name)
    ]
    # Labels that start a paragraph define the sequence, for any numbering style.
    sequence = [name for offset, name in names if offset in leading_offsets and name]
    transitions, previous_name, is_division_start = set(pairwise(["", *sequence])), "", True
    known_names = set(sequence)
    anchors = [(offset, name) for offset, name in names if offset in leading_offsets or not name]
    for (offset, name), (next_offset, next_name) in pairwise([*names, (0, "")]):
        index = bisect_right(anchors, (offset, name))
        is_next = (previous_name, name) in transitions or (
            is_division_start and ("", name) in transitions
        )
        # If the next anchor has this name, this is a citation, unless it starts a sequence.
        starts_sequence = (
            is_division_start
            and next_offset not in leading_offsets
            and (name, next_name) in transitions
        )
        is_citation = index < len(anchors) and anchors[index][1] == name and not starts_sequence
        if not name:
            is_division_start = True
        elif offset in leading_offsets or name not in known_names or (is_next and not is_citation):
            previous_name, is_division_start = name, False
            yield offset


def _reconcile_labels(
    texts: list[str], candidates: list[dict[int, ClauseLabel]]
) -> Iterator[dict[int, ClauseLabel]]:
    """Accepts a candidate if its key (name and following text) passes either text's filter."""

    def build_label_key(text: str, label: ClauseLabel) -> tuple[str, str]:
        return label.name, _get_context(text, label.end)[1]

    accepted_keys = {
        build_label_key(text, label)
        for text, labels in zip(texts, candidates, strict=True)
        for label in filter_plausible_labels(text, labels).values()
    }
    for text, labels in zip(texts, candidates, strict=True):
        yield {
            offset: label
            for offset, label in labels.items()
            if build_label_key(text, label) in accepted_keys
        }


def _get_context(text: str, offset: int) -> tuple[str, str]:
    check_preemption()
    before = text[max(0, offset - 2 * _CONTEXT_CHARS) : offset].replace(" ", "")
    after = text[offset : offset + 2 * _CONTEXT_CHARS].replace(" ", "")
    return before[-_CONTEXT_CHARS:], after[:_CONTEXT_CHARS]


def _get_text_after_label(text: str, offset: int) -> str:
    label = parse_label(text, offset)
    return _get_context(text, label.end)[1] if label else ""


def _find_shared_clause_starts(text: str, clause_prefixes: set[str]) -> set[int]:
    """Finds clause starts by their first words, since the number may have changed."""
    return {
        offset
        for offset in (match.start() for match in _LABEL_CANDIDATE.finditer(text))
        if len(prefix := _get_text_after_label(text, offset)) == _CONTEXT_CHARS
        and prefix in clause_prefixes
        and not _CITATION_PREFIX.search(text, max(0, offset - 12), offset)
    }


def _find_sentence_starts(text: str) -> list[int]:
    return [match.end() for match in SENTENCE_END.finditer(text) if match.end() < len(text)]


def _find_shared_paragraph_starts(
    normalized: NormalizedText, boundary_contexts: list[tuple[str, str]]
) -> set[int]:
    text, boundaries = normalized.text, set(normalized.paragraph_starts)
    tails, heads = {tail for tail, _ in boundary_contexts}, {head for _, head in boundary_contexts}
    # At a sentence boundary, one matching context suffices: the other may have been edited.
    for offset in _find_sentence_starts(text):
        tail, head = _get_context(text, offset)
        if tail in tails or head in heads:
            boundaries.add(offset)
    context_pairs = {(_strip_through_last_digit(tail), head) for tail, head in boundary_contexts}
    unspaced, space_offsets = text.replace(" ", ""), list(accumulate(map(len, text.split(" "))))
    for offset in range(1, len(unspaced)):
        head = unspaced[offset : offset + _CONTEXT_CHARS]
        if (
            head in heads
            and (
                _strip_through_last_digit(unspaced[max(0, offset - _CONTEXT_CHARS) : offset]),
                head,
            )
            in context_pairs
        ):
            boundaries.add(offset + bisect_right(space_offsets, offset))
    return boundaries


def _strip_through_last_digit(tail: str) -> str:
    """Keeps only the text after the last digit, since a heading may have been renumbered."""
    return _UP_TO_DIGIT.sub("", tail) or tail


def _segment_text(
    normalized: NormalizedText, paragraph_starts: set[int], labels: dict[int, ClauseLabel]
) -> SegmentedText:
    text = normalized.text
    label_offsets = {
        offset for start, label in labels.items() for offset in range(start + 1, label.end + 1)
    }
    boundaries = sorted({0, *(paragraph_starts - label_offsets), *labels, len(text)})
    for start, end in list(pairwise(boundaries)):
        if end - start > _MAX_BLOCK_CHARS:
            sentence_starts = (start + offset for offset in _find_sentence_starts(text[start:end]))
            boundaries += (offset for offset in sentence_starts if offset not in label_offsets)
    # A block with no alphanumerics, such as a horizontal rule, joins the previous block.
    boundaries = [
        offset
        for offset, end in pairwise(sorted(boundaries))
        if not offset or _ALPHANUMERIC.search(text, offset, end)
    ]
    boundaries += [len(text)] * bool(text)
    ranges = [(start, end - (text[end - 1] == " ")) for start, end in pairwise(boundaries)]
    _check_block_count(len(ranges))
    blocks = list(_build_blocks(text, ranges, labels))
    unlabelled_parts = (
        " " * (block.body_start - block.start) + text[block.body_start : end]
        for block, end in zip(blocks, boundaries[1:], strict=True)
    )
    return SegmentedText(normalized, blocks, "".join(unlabelled_parts))


def _scan_labels(text: str, starts: list[int]) -> Iterator[tuple[int, ClauseLabel]]:
    scanned_end = 0
    page_starts = (match.end() for offset in starts if (match := _PAGE_BREAK.match(text, offset)))
    item_starts = (match.end() for match in _INLINE_ITEM_PREFIX.finditer(text))
    for offset in sorted({*starts, *page_starts, *item_starts}):
        label = parse_label(text, offset) if offset >= scanned_end else None
        while label:
            yield offset, label
            scanned_end = label.end
            offset, label = _find_first_subclause(text, label)


def _find_first_subclause(text: str, heading: ClauseLabel) -> tuple[int, ClauseLabel | None]:
    """Finds a subclause that follows the title of `heading` with no period between them."""
    match = _LABEL_CANDIDATE.search(text, heading.end, heading.end + 120)
    if not match or heading.level is LabelLevel.ITEM:
        return 0, None
    title = text[heading.end : match.start()]
    label = parse_label(text, match.start())
    if not label or _CITATION_PREFIX.search(title):
        return 0, None
    # If the next label is the heading's first subclause, title case is not required.
    is_plain_title = label.value == f"{heading.value}.1" and _PLAIN_TITLE.fullmatch(title)
    # A heading may have been renumbered without the clauses under it.
    is_stale = label.value.endswith(".1") and _is_nearby_number(label.value, heading.value)
    is_first = is_stale or label.value == "1" or label.value.startswith(f"{heading.value}.")
    is_subclause = is_first or (not label.is_digits_only and heading.level is LabelLevel.DIVISION)
    return match.start(), label if is_subclause and (
        is_plain_title or _TITLE.fullmatch(title)
    ) else None


def _is_nearby_number(number: str, other: str) -> bool:
    first, second = number.partition(".")[0], other.partition(".")[0]
    return first.isdecimal() and second.isdecimal() and abs(int(first) - int(second)) <= 2


def _build_blocks(
    text: str, ranges: list[OffsetRange], labels: dict[int, ClauseLabel]
) -> Iterator[TextBlock]:
    clause_index, name, address = None, "", ClauseAddress("")
    # The clause that contains a list numbered from 1, and the numbers seen in that list.
    outer_clause, list_numbers, style = (name, address), set[int](), ""
    for index, (start, end) in enumerate(ranges):
        enclosing_index = index if clause_index is None else clause_index
        if not (label := labels.get(start)):
            yield TextBlock(start, end, start, None, enclosing_index, name, address)
            continue
        body_start = min(label.end, end)
        if label.level is LabelLevel.ITEM:
            item = ClauseAddress(address.clause, label.value)
            # Without parentheses, item "1)" of clause "2" would be named "21)".
            item_label = f"({label.value})" if label.name[0].isdecimal() else label.name
            item_name = name + item_label if label.value else name
            yield TextBlock(start, end, body_start, label.level, enclosing_index, item_name, item)
            continue
        next_label = labels.get(ranges[index + 1][0]) if index + 1 < len(ranges) else None
        opens_list = (
            next_label is not None
            and next_label.value == "1"
            and _get_numbering_style(next_label) != ""
        )
        number = int(label.value) if _get_numbering_style(label) == style != "" else None
        clause_index, name, address = index, label.name, ClauseAddress(label.value)
        # A list may be out of order, but never takes the number of the next outer clause.
        resumes_outer = (
            number and number - 1 not in list_numbers and str(number - 1) == outer_clause[1].clause
        )
        if (
            outer_clause[0]
            and number
            and number not in list_numbers
            and not (opens_list or resumes_outer)
        ):
            name, address = (
                f"{outer_clause[0]}.{number}",
                ClauseAddress(f"{outer_clause[1].clause}.{number}"),
            )
            list_numbers.add(number)
        else:
            has_nested_list = opens_list and label.level is LabelLevel.CLAUSE and label.value != "0"
            outer_clause, list_numbers, style = (
                (name if has_nested_list else "", address),
                {0},
                _get_numbering_style(next_label),
            )
        yield TextBlock(start, end, body_start, label.level, index, name, address)
        if label.level is LabelLevel.DIVISION:
            clause_index, name = None, ""


def _get_numbering_style(label: ClauseLabel | None) -> str:
    """Returns "1" or "一" for the two styles that can restart inside a clause, or else ""."""
    if not label or label.level is not LabelLevel.CLAUSE or not label.value.isdecimal():
        return ""
    return "1" if label.is_digits_only else "一" * label.name.startswith((*CHINESE_DIGITS, "十"))


def _check_line_count(text: str) -> None:
    """A pre-check that is much cheaper than segmenting `text` into blocks."""
    if next(islice(_LINE_OR_SENTENCE.finditer(text), MAX_LINES, None), None):
        raise _build_limit_error(f"{MAX_LINES:,} lines and sentences")


def _check_block_count(block_count: int) -> None:
    if block_count > MAX_BLOCKS:
        raise _build_limit_error(f"{MAX_BLOCKS:,} clauses and paragraphs")


def _build_limit_error(limit: str) -> BadRequestError:
    return BadRequestError(f"A contract may have at most {limit}. Compare it in parts.")
