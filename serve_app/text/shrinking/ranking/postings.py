"""An inverted index from terms to passages, and grouped array reductions."""

import numpy as np
from numpy.typing import NDArray

from serve_app.common.arrays import BoolArray, IntArray
from serve_app.text.language.terms import TermArray, TermIndex

Scores = NDArray[np.float64]

_SCORE_FLOOR = 0.05


class Postings:
    """One posting per distinct (term, passage) pair, sorted by term.

    Passages in `ignore_mask` are treated as empty.
    """

    def __init__(self, index: TermIndex, ignore_mask: BoolArray) -> None:
        self.passage_count = index.lengths.size
        self.lengths: IntArray = index.lengths * ~ignore_mask
        # All term occurrences in text order, and the passage index of each.
        self.term_sequence: TermArray = index.terms[np.repeat(~ignore_mask, index.lengths)]
        self.sequence_passages = np.repeat(
            np.arange(self.passage_count, dtype=np.uint32), self.lengths
        )

        keys = self.term_sequence.astype(np.uint64)
        keys <<= np.uint64(32)
        keys |= self.sequence_passages
        keys.sort()
        entry_starts = find_run_starts(keys)
        self.term_counts = np.diff(entry_starts, append=keys.size).astype(np.int32)
        keys = keys[entry_starts]
        self.passage_indices: IntArray = keys.astype(np.uint32).astype(np.int64)
        keys >>= np.uint64(32)
        self._term_offsets = np.append(find_run_starts(keys), keys.size)
        # The sorted distinct terms, and the number of passages that contain each.
        self.terms: TermArray = keys[self._term_offsets[:-1]].astype(np.uint32)
        self.document_frequencies: IntArray = np.diff(self._term_offsets)

    def _get_term_slice(self, term: int) -> slice:
        index = int(self.terms.searchsorted(np.uint32(term)))
        is_present = index < self.terms.size and self.terms[index] == term
        return (
            slice(self._term_offsets[index], self._term_offsets[index + 1])
            if is_present
            else slice(0)
        )

    def get_document_frequency(self, term: int) -> int:
        return self.term_counts[self._get_term_slice(term)].size

    def count_terms(self, terms: list[int]) -> Scores:
        """Return the combined frequency of `terms` in each passage."""
        counts = np.zeros(self.passage_count)
        for entries in map(self._get_term_slice, terms):
            counts[self.passage_indices[entries]] += self.term_counts[entries]
        return counts

    def sum_by_passage(self, term_weights: Scores | BoolArray) -> Scores:
        """Return, for each passage, the sum of `term_weights` over its distinct terms."""
        return sum_by_group(
            self.passage_indices,
            np.repeat(term_weights, self.document_frequencies),
            self.passage_count,
        )

    def sum_by_occurrence(self, term_weights: NDArray[np.floating] | BoolArray) -> Scores:
        """Like `sum_by_passage`, but a term that occurs several times is added each time."""
        weights = np.repeat(term_weights, self.document_frequencies) * self.term_counts
        return sum_by_group(self.passage_indices, weights, self.passage_count)

    def get_first_passages(self) -> IntArray:
        """Return, for each term, the index of the first passage that contains it."""
        return self.passage_indices[self._term_offsets[:-1]]

    def sum_by_term(self, passage_weights: Scores | BoolArray) -> Scores:
        """Return, for each term, the sum of `passage_weights` over its postings."""
        return np.add.reduceat(
            passage_weights[self.passage_indices], self._term_offsets[:-1], dtype=np.float64
        )


def sum_by_group(group_ids: IntArray, values: NDArray[np.generic], min_length: int = 0) -> Scores:
    return np.bincount(group_ids, values.astype(np.float64, copy=False), min_length).astype(
        np.float64
    )


def broadcast_group_max(group_ids: IntArray, scores: Scores) -> Scores:
    """Return each passage's group maximum. `group_ids` must be consecutive runs from 0."""
    return np.maximum.reduceat(scores, find_run_starts(group_ids))[group_ids]


def normalize_scores(scores: Scores) -> Scores:
    return scores / (scores.max(initial=0) or 1)


def rescale_scores(scores: Scores) -> Scores:
    """Map `scores` to (0, 1]. They stay positive, so that a policy's weights have an effect."""
    return normalize_scores(scores - scores.min() + _SCORE_FLOOR)


def find_run_starts(values: NDArray[np.integer]) -> IntArray:
    start_mask = np.ones(values.size, np.bool_)
    start_mask[1:] = values[1:] != values[:-1]
    return np.flatnonzero(start_mask)
