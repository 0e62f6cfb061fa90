"""A columnar table of all passages of a prompt, from which the strategies select."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from serve_app.common.arrays import BoolArray, IntArray
from serve_app.protocol.prompt import Message
from serve_app.text.language.terms import TermIndex, TermVocabulary, concatenate_indexes
from serve_app.text.parsing.headings import extract_title
from serve_app.text.parsing.levels import TITLE
from serve_app.text.parsing.model import NO_PARENT, BlockType, PassageKind, is_tabular
from serve_app.text.parsing.parser import build_document
from serve_app.text.shrinking.cached_parsing import ParsedPart, parse_parts
from serve_app.text.shrinking.document_links import find_documents, link_documents
from serve_app.text.shrinking.message_texts import MessageSpan, MessageText
from serve_app.text.shrinking.plan import PromptCounter
from serve_app.text.shrinking.protection import ProtectedContent

GAP_MARKER = "[…]\n"
_MAX_PASSAGES = 250_000
_MIN_CHARS_THRESHOLD = 4


class PassageTable:
    """The passages of all messages except `dropped_messages`. Arrays have one entry per passage."""

    def __init__(
        self,
        messages: list[Message],
        dropped_messages: Collection[int],
        protection: ProtectedContent,
        counter: PromptCounter,
        app: str,
    ) -> None:
        self.messages = messages
        self.dropped_messages = dropped_messages
        self.query = protection.question.query
        self.earlier_questions = protection.question.earlier_questions
        self.texts = [
            text for text in protection.texts if text.message_index not in dropped_messages
        ]
        question_spans = protection.question.spans + protection.context_spans
        self._parse_texts(question_spans, counter, app)
        self.gap_tokens = counter.count_texts([GAP_MARKER])[0]

        self.message_start_mask: BoolArray = np.diff(self.message_indices, prepend=-1) != 0
        self.message_end_mask: BoolArray = np.roll(self.message_start_mask, -1)
        lengths = np.fromiter(map(len, self.passages), np.int64, self.passage_count)
        self.starts = self.compute_prefix_sums(lengths)
        self.ends = self.starts + lengths

        self.question_mask = self._include_table_headers(
            self.build_overlap_mask(question_spans + protection.request_spans)
        )
        self.candidate_question_mask = self.build_overlap_mask(protection.question.candidate_spans)
        # Excluded from ranking: the query would match itself best and propagate that score to its
        # neighbours.
        self.query_mask = self.question_mask | (
            self.candidate_question_mask & protection.question.is_inferred
        )
        self.always_keep_mask = self._include_table_headers(
            self.build_overlap_mask(protection.always_keep_spans)
        )
        self.pinned_mask = self.question_mask | self.always_keep_mask
        # Set by the `deduplicate` strategy; see `find_duplicates`.
        self.duplicate_sources: IntArray = np.full(self.passage_count, NO_PARENT)

    def _parse_texts(
        self, question_spans: list[MessageSpan], counter: PromptCounter, app: str
    ) -> None:
        # A minimum passage length bounds the work on a large text of very short lines.
        min_chars = sum(len(text.text) for text in self.texts) // _MAX_PASSAGES
        # Round down to a power of two, so that the cache key does not vary with the question's
        # length.
        min_chars = 1 << (min_chars.bit_length() - 1) if min_chars >= _MIN_CHARS_THRESHOLD else 0
        self.parts: list[ParsedPart] = []
        self.passages: list[str] = []
        message_indices: list[int] = []
        segment_starts: list[int] = []
        part_starts, document_ranges = [], []
        for (message_index, _, text), split_offsets in _find_split_offsets(
            self.texts, question_spans
        ):
            documents = find_documents(text, split_offsets, app)
            index_by_offset = {}
            offsets = sorted({0, len(text), *split_offsets, *chain.from_iterable(documents)})
            for start, end in pairwise(offsets):
                index_by_offset[start] = len(message_indices)
                for part in parse_parts(text[start:end], app, min_chars):
                    part_starts.append(len(message_indices))
                    self.parts.append(part)
                    self.passages += part.passages
                    message_indices += [message_index] * len(part.passages)
            segment_starts += index_by_offset.values()
            index_by_offset[len(text)] = len(message_indices)
            document_ranges += [[index_by_offset[offset] for offset in row] for row in documents]

        self.passage_count = len(message_indices)
        self.message_indices: IntArray = np.array(message_indices, np.int64)
        empty_layout = np.empty((0, 4), np.int64)
        self.token_counts = np.concatenate(
            [empty_layout[:, 0], *(part.get_token_counts(counter) for part in self.parts)]
        )
        layout = np.concatenate([empty_layout, *(part.layout for part in self.parts)])
        document = build_document(self.passages, layout, segment_starts)
        ranges = np.array(document_ranges, np.int64).reshape(-1, 4)
        self.title_indices = link_documents(document, ranges)
        # Titles, and opening and closing tags.
        self.title_mask: BoolArray = document.levels == TITLE
        self.kinds, self.block_types = document.kinds, document.block_types
        self.parents, self.levels = document.parents, document.levels
        # The first passage of each text or document, and of each part (text, chapter or appendix).
        text_starts = np.setdiff1d(segment_starts, ranges[:, 1])
        self.text_start_mask: BoolArray = np.isin(np.arange(self.passage_count), text_starts)
        self.part_start_mask: BoolArray = np.isin(np.arange(self.passage_count), part_starts)

    @cached_property
    def term_index(self) -> TermIndex:
        vocabulary = TermVocabulary()
        return concatenate_indexes([part.get_term_index(vocabulary) for part in self.parts])

    @property
    def duplicate_mask(self) -> BoolArray:
        return np.not_equal(self.duplicate_sources, NO_PARENT)

    def get_block_ids(self, block_type: BlockType) -> IntArray:
        """Return the index of each passage's enclosing block of type `block_type` or greater."""
        return np.cumsum((self.block_types >= block_type) | self.text_start_mask) - 1

    def compute_prefix_sums(self, values: IntArray) -> IntArray:
        """Return the exclusive prefix sum of `values` within each message."""
        prefix_sums: IntArray = np.cumsum(values) - values
        message_offsets: IntArray = np.maximum.accumulate(prefix_sums * self.message_start_mask)
        return prefix_sums - message_offsets

    def sum_group_tokens(self, group_ids: IntArray) -> IntArray:
        """Return, for each passage, the token count of its group."""
        return np.bincount(group_ids, self.token_counts).astype(np.int64)[group_ids]

    def build_overlap_mask(self, spans: list[MessageSpan]) -> BoolArray:
        message_indices, starts, ends = np.array(spans, np.int64).reshape(-1, 3).T
        # Pack message index and offset into one sorted key, so that one search covers all spans.
        passage_keys, span_keys = self.message_indices << 32, message_indices << 32
        start_indices = np.searchsorted(passage_keys + self.ends, span_keys + starts, "right")
        stop_indices = np.searchsorted(passage_keys + self.starts, span_keys + ends, "left")
        deltas = np.bincount(start_indices, minlength=self.passage_count + 1)
        deltas -= np.bincount(stop_indices, minlength=self.passage_count + 1)
        return np.cumsum(deltas[:-1]) > 0

    def iter_runs(self, mask: BoolArray) -> Iterator[tuple[int, int]]:
        """Yield (start, stop) indices for each run of True in `mask` within a message."""
        first_indices = np.flatnonzero(mask & (self.message_start_mask | ~np.roll(mask, 1)))
        last_indices = np.flatnonzero(mask & (self.message_end_mask | ~np.roll(mask, -1)))
        return zip(first_indices.tolist(), (last_indices + 1).tolist(), strict=True)

    def fill_small_gaps(self, keep_mask: BoolArray) -> BoolArray:
        """Keep each gap that has no more tokens than `GAP_MARKER`, modifying `keep_mask`."""
        for start, stop in self.iter_runs(~keep_mask):
            if (
                stop - start <= self.gap_tokens
                and self.token_counts[start:stop].sum() <= self.gap_tokens
            ):
                keep_mask[start:stop] = True
        return keep_mask

    def iter_ancestors(self) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield (descendants, ancestors) index arrays for parents, grandparents and so on."""
        descendants, ancestors = np.arange(self.passage_count), self.parents
        while (has_parent := ancestors != NO_PARENT).any():
            descendants, ancestors = descendants[has_parent], ancestors[has_parent]
            yield descendants, ancestors
            ancestors = self.parents[ancestors]

    def merge_ancestor_bits(self, bits: NDArray[Any]) -> NDArray[Any]:
        """Return the bitwise OR of each passage's entry in `bits` with those of its ancestors."""
        merged_bits = bits.copy()
        for descendants, ancestors in self.iter_ancestors():
            merged_bits[descendants] |= bits[ancestors]
        return merged_bits

    def get_heading(self, passage_index: int) -> str | None:
        while passage_index != NO_PARENT and self.kinds[passage_index] != PassageKind.HEADING.value:
            passage_index = int(self.parents[passage_index])
        return None if passage_index == NO_PARENT else extract_title(self.passages[passage_index])

    def _include_table_headers(self, mask: BoolArray) -> BoolArray:
        table_mask = is_tabular(self.kinds)
        if (row_mask := mask & table_mask).any():
            for descendants, ancestors in self.iter_ancestors():
                mask[ancestors[row_mask[descendants] & table_mask[ancestors]]] = True
        return mask


def _find_split_offsets(
    texts: list[MessageText], spans: list[MessageSpan]
) -> Iterator[tuple[MessageText, list[int]]]:
    """Yield each text with the edges of `spans` in it: no passage may mix question and document."""
    boundaries: defaultdict[int, set[int]] = defaultdict(set)
    for span in spans:
        boundaries[span.message_index] |= {span.start, span.end}
    for text in texts:
        offsets = (position - text.offset for position in boundaries[text.message_index])
        yield text, sorted(offset for offset in offsets if 0 < offset < len(text.text))
