"""Sequence matching in near-linear time."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Indel

# Exact matching is quadratic, so it runs on windows of this many items.
_WINDOW_SIZE = 4000


class MatchingRun(NamedTuple):
    a: int
    b: int
    size: int


def find_matching_runs(a: Sequence[Hashable], b: Sequence[Hashable]) -> Iterator[MatchingRun]:
    """Yields runs of equal items, in increasing order in both `a` and `b`."""
    codes: dict[Hashable, int] = {}
    codes_a, codes_b = (
        [codes.setdefault(item, len(codes)) for item in sequence] for sequence in (a, b)
    )
    i = j = 0
    while i < len(codes_a) and j < len(codes_b):
        opcodes = Indel.opcodes(codes_a[i : i + _WINDOW_SIZE], codes_b[j : j + _WINDOW_SIZE])
        runs = [
            MatchingRun(i + item.src_start, j + item.dest_start, item.src_end - item.src_start)
            for item in opcodes
            if item.tag == "equal"
        ]
        if max(len(codes_a) - i, len(codes_b) - j) <= _WINDOW_SIZE:
            yield from runs
            return
        # The window's second half was matched without lookahead, so it is matched again.
        half_window = _WINDOW_SIZE // 2
        runs = [run for run in runs if run.a < i + half_window and run.b < j + half_window]
        yield from runs
        if runs:
            i, j = runs[-1].a + runs[-1].size, runs[-1].b + runs[-1].size
        if sum(run.size for run in runs) < half_window // 8:
            remaining_a, remaining_b = len(codes_a) - i, len(codes_b) - j
            i, j = (
                i + half_window * (remaining_a >= remaining_b),
                j + half_window * (remaining_b >= remaining_a),
            )


def find_unique_pairs(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Returns the index pairs of items that occur exactly once in each sequence."""
    counts_a, counts_b = Counter(a), Counter(b)
    indices_b = {item: index for index, item in enumerate(b) if counts_b[item] == 1}
    return [
        (index, indices_b[item])
        for index, item in enumerate(a)
        if counts_a[item] == 1 and item in indices_b
    ]


def find_longest_increasing_pairs(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Returns a longest subsequence of `pairs` that increases in both components."""
    pairs = sorted(pairs)
    tails: list[int] = []
    lengths = []
    for _, j in pairs:
        lengths.append(length := bisect_left(tails, j))
        tails[length : length + 1] = [j]
    subsequence: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(tails) - len(subsequence) - 1:
            subsequence.append(pair)
    return subsequence[::-1]
