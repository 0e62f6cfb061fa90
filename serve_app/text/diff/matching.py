"""Matches the blocks of two texts one-to-one, in passes of decreasing confidence."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from serve_app.common.preemption import check_preemption
from serve_app.text.diff.numbering import LabelLevel
from serve_app.text.diff.segmentation import SegmentedText
from serve_app.text.diff.sequences import (
    find_longest_increasing_pairs,
    find_matching_runs,
    find_unique_pairs,
)
from serve_app.text.language.terms import build_term_index

_NON_ALPHANUMERIC = re.compile(r"[\W_]+")
# The term similarity required for a match: anywhere, and between the same matched neighbours.
_MIN_SIMILARITY, _MIN_GAP_SIMILARITY = 0.5, 0.25
# With fewer distinct terms, similarity may be coincidental.
_MIN_DISTINCT_TERMS = 5
# These bound the candidate search for each block.
_MAX_RARE_TERMS, _MAX_POSTING_LENGTH, _MAX_CANDIDATES = 16, 24, 5


class BlockFeatures:
    """Each block's terms, and its key: the body without spaces, case or punctuation."""

    def __init__(self, side: SegmentedText) -> None:
        bodies = [side.unlabelled_text[block.body_start : block.end] for block in side.blocks]
        term_index = build_term_index(bodies)
        terms, ends = term_index.terms.tolist(), term_index.lengths.cumsum().tolist()
        self.blocks = side.blocks
        self.keys = [_NON_ALPHANUMERIC.sub("", body).casefold() for body in bodies]
        self.addressed_keys = [
            (key, block.address) for key, block in zip(self.keys, side.blocks, strict=True)
        ]
        self.terms: list[list[int]] = [terms[start:end] for start, end in pairwise([0, *ends])]
        self.term_sets = [frozenset(block_terms) for block_terms in self.terms]


def match_blocks(a: BlockFeatures, b: BlockFeatures) -> dict[int, int]:
    matcher = _BlockMatcher(a, b)
    for i, j in find_unique_pairs(a.keys, b.keys):
        if len(a.term_sets[i]) >= _MIN_DISTINCT_TERMS:
            matcher.add_pair(i, j)
    matcher.match_similar_blocks(include_duplicates=False)
    matcher.match_equal_neighbours()
    matcher.match_equal_blocks_in_gaps(a.addressed_keys, b.addressed_keys)
    matcher.match_equal_blocks_in_gaps(a.keys, b.keys)
    matcher.match_similar_blocks_in_gaps()
    matcher.match_similar_blocks(include_duplicates=True)
    matcher.match_unique_blocks()
    matcher.match_equal_neighbours()
    matcher.undo_swaps()
    return matcher.a_to_b


class _BlockMatcher:
    def __init__(self, a: BlockFeatures, b: BlockFeatures) -> None:
        self.a, self.b = a, b
        self.a_to_b: dict[int, int] = {}
        self.b_to_a: dict[int, int] = {}

    def add_pair(self, i: int, j: int) -> bool:
        if i in self.a_to_b or j in self.b_to_a:
            return False
        self.a_to_b[i], self.b_to_a[j] = j, i
        return True

    def match_equal_neighbours(self) -> None:
        """Extends matches to equal neighbours, so that repeated text moves with its clause."""
        for step in (1, -1):
            for i, j in sorted(self.a_to_b.items()):
                while self._can_extend_match(i + step, j + step, step) and self.add_pair(
                    i + step, j + step
                ):
                    i, j = i + step, j + step

    def _can_extend_match(self, i: int, j: int, step: int) -> bool:
        if not (0 <= i < len(self.a.keys) and 0 <= j < len(self.b.keys)):
            return False
        is_same_clause = self.a.blocks[i].clause_index == self.a.blocks[i - step].clause_index
        return is_same_clause and self.a.keys[i] == self.b.keys[j]

    def match_equal_blocks_in_gaps(
        self, keys_a: Sequence[object], keys_b: Sequence[object]
    ) -> None:
        for left, right in self._find_gaps():
            for match in find_matching_runs([keys_a[i] for i in left], [keys_b[j] for j in right]):
                for offset in range(match.size):
                    self.add_pair(left[match.a + offset], right[match.b + offset])

    def match_unique_blocks(self) -> None:
        left, right = self._filter_unmatched_blocks(
            range(len(self.a.keys)), range(len(self.b.keys))
        )
        for i, j in find_unique_pairs(
            [self.a.keys[i] for i in left], [self.b.keys[j] for j in right]
        ):
            self.add_pair(left[i], right[j])

    def match_similar_blocks(self, *, include_duplicates: bool) -> None:
        """Skips blocks that have an exact copy in the other text, unless `include_duplicates`."""
        left, right = self._filter_unmatched_blocks(
            range(len(self.a.keys)), range(len(self.b.keys))
        )
        skipped_keys = set() if include_duplicates else set(self.a.keys) & set(self.b.keys)
        left, right = (
            [
                index
                for index in indices
                if features.keys[index] not in skipped_keys
                and len(features.term_sets[index]) >= _MIN_DISTINCT_TERMS
            ]
            for features, indices in ((self.a, left), (self.b, right))
        )
        self._match_best_candidates(left, right, _MIN_SIMILARITY)

    def match_similar_blocks_in_gaps(self) -> None:
        for left, right in self._find_gaps():
            self._match_best_candidates(left, right, _MIN_GAP_SIMILARITY)
        for left, right in self._find_gaps():
            # A title or a value may be replaced entirely, so short blocks match by position.
            if len(left) == len(right):
                for i, j in zip(left, right, strict=True):
                    term_count = max(len(self.a.term_sets[i]), len(self.b.term_sets[j]))
                    if (
                        term_count <= _MIN_DISTINCT_TERMS
                        and self.a.blocks[i].level == self.b.blocks[j].level
                    ):
                        self.add_pair(i, j)

    def undo_swaps(self) -> None:
        """Rematches similar swapped paragraphs by position: each now has a different parent."""
        for i in sorted(self.a_to_b):
            j, expected_j = self.a_to_b[i], self.a_to_b.get(i - 1, -2) + 1
            other_i = self.b_to_a.get(expected_j, i)
            is_swapped = other_i != i and self.a_to_b.get(other_i - 1) == j - 1
            if (
                is_swapped
                and self.a.blocks[i].level is not LabelLevel.CLAUSE
                and self._compute_similarity(i, expected_j) > _MIN_SIMILARITY
            ):
                self.a_to_b |= {i: expected_j, other_i: j}
                self.b_to_a |= {expected_j: i, j: other_i}

    def _match_best_candidates(
        self, left: list[int], right: list[int], min_similarity: float
    ) -> None:
        if not left or not right:
            return
        expected_indices = self._predict_indices(left, right)
        scored_pairs = []
        for i, candidates in self._find_candidates(left, right, expected_indices):
            for j in candidates:
                if (similarity := self._compute_similarity(i, j)) >= min_similarity:
                    # Address and position break ties between near-identical clauses.
                    is_same_address = self.a.blocks[i].address == self.b.blocks[j].address
                    position_bonus = 0.15 / (1 + abs(j - expected_indices[i]))
                    scored_pairs.append(
                        (-similarity - position_bonus - 0.03 * is_same_address, i, j)
                    )
        for _, i, j in sorted(scored_pairs):
            self.add_pair(i, j)

    def _predict_indices(self, left: list[int], right: list[int]) -> dict[int, int]:
        """Predicts each block's index in B from the offset of the preceding match."""
        shift, expected_indices = right[0] - left[0], {}
        for i in range(max(0, left[0] - 1), left[-1] + 1):
            shift = self.a_to_b.get(i, i + shift) - i
            expected_indices[i] = i + shift
        return expected_indices

    def _find_candidates(
        self, left: list[int], right: list[int], expected_indices: dict[int, int]
    ) -> Iterator[tuple[int, set[int]]]:
        inverted_index, unmatched = defaultdict(list), set(right)
        for j in right:
            for term in self.b.term_sets[j]:
                inverted_index[term].append(j)
        for i in left:
            posting_lists = (
                inverted_index[term]
                for term in sorted(self.a.term_sets[i])
                if term in inverted_index
            )
            rare_postings = sorted(
                (postings for postings in posting_lists if len(postings) <= _MAX_POSTING_LENGTH),
                key=len,
            )
            hit_counts = Counter(
                j for postings in rare_postings[:_MAX_RARE_TERMS] for j in postings
            )
            neighbours = unmatched.intersection(
                range(expected_indices[i] - 2, expected_indices[i] + 3)
            )
            yield i, neighbours | {j for j, _ in hit_counts.most_common(_MAX_CANDIDATES)}

    def _compute_similarity(self, i: int, j: int) -> float:
        check_preemption()
        terms_a, terms_b = self.a.term_sets[i], self.b.term_sets[j]
        shared_count, min_count = len(terms_a & terms_b), min(len(terms_a), len(terms_b))
        # One part of a split clause has low similarity to the whole, but high containment.
        containment = shared_count / min_count if min_count >= _MIN_DISTINCT_TERMS else 0
        return max(
            2 * shared_count / (len(terms_a) + len(terms_b) or 1),
            _MIN_SIMILARITY * (containment >= 0.9),
        )

    def _find_gaps(self) -> list[tuple[list[int], list[int]]]:
        """Returns the unmatched blocks between consecutive in-order matches."""
        ends = (len(self.a.keys), len(self.b.keys))
        anchor_pairs = pairwise(
            [(-1, -1), *find_longest_increasing_pairs(list(self.a_to_b.items())), ends]
        )
        gaps = (
            self._filter_unmatched_blocks(range(i + 1, k), range(j + 1, m))
            for (i, j), (k, m) in anchor_pairs
        )
        return [(left, right) for left, right in gaps if left and right]

    def _filter_unmatched_blocks(self, left: range, right: range) -> tuple[list[int], list[int]]:
        return [i for i in left if i not in self.a_to_b], [j for j in right if j not in self.b_to_a]
