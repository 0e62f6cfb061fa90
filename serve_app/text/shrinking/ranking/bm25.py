"""BM25 scoring of passages, blocks and sliding windows.

`term_counts` is a term frequency matrix with one row per query term and one column per passage.
`lengths` and distances are measured in terms.
"""

import numpy as np

from serve_app.common.arrays import BoolArray, IntArray
from serve_app.text.shrinking.ranking.postings import Scores, find_run_starts

BM25_K1 = 1.5
BM25_B = 0.85


def compute_idf(document_frequency: Scores | IntArray, document_count: float) -> Scores:
    return np.log1p((document_count - document_frequency + 0.5) / (document_frequency + 0.5))


def score_passages(term_counts: Scores, weights: Scores, lengths: IntArray) -> Scores:
    length_norm = BM25_K1 * (1 + BM25_B * (lengths / lengths.mean() - 1))
    idf_weights = weights * compute_idf(np.minimum(term_counts, 1).sum(1), lengths.size)
    return sum_weighted_rows(idf_weights, term_counts / (term_counts + length_norm))


def score_blocks(
    term_counts: Scores, weights: Scores, lengths: IntArray, block_ids: IntArray
) -> Scores:
    block_starts = find_run_starts(block_ids)
    block_counts = np.add.reduceat(term_counts, block_starts, axis=1)
    return score_passages(block_counts, weights, np.add.reduceat(lengths, block_starts))[block_ids]


def score_windows(term_counts: Scores, weights: Scores, lengths: IntArray, radius: int) -> Scores:
    """Score the window of `radius` terms around each passage, with IDF computed over windows."""
    window_counts = sum_windows(term_counts, lengths, radius)
    window_total = lengths.sum() / (2 * radius) + 1
    idf_weights = weights * compute_idf(
        np.minimum(window_counts, 1).mean(1) * window_total, window_total
    )
    scores = sum_weighted_rows(idf_weights, window_counts / (window_counts + BM25_K1))
    # Apply a moving average to smooth the window edges.
    score_sums, length_sums = sum_windows(
        np.array([scores * lengths, lengths]), lengths, radius // 2
    )
    smoothed_scores: Scores = score_sums / np.maximum(length_sums, 1)
    return smoothed_scores


def propagate_scores(
    scores: Scores, lengths: IntArray, forward_decay: int, backward_decay: int
) -> Scores:
    """Propagate scores to neighbouring passages with exponential decay.

    `forward_decay` and `backward_decay` are the distances at which a score falls to 1/e.
    """
    midpoints = _compute_midpoints(lengths)
    log_scores = np.log(scores + 1e-12)

    def accumulate_decayed_scores(log_scores: Scores, positions: Scores) -> Scores:
        return np.exp(np.logaddexp.accumulate(log_scores + positions) - positions)

    backward_scores = accumulate_decayed_scores(log_scores[::-1], -midpoints[::-1] / backward_decay)
    forward_scores = accumulate_decayed_scores(log_scores, midpoints / forward_decay)
    return forward_scores + backward_scores[::-1] - scores


def sum_weighted_rows(weights: Scores, rows: Scores | BoolArray) -> Scores:
    # Avoid a matrix product: its rounding depends on the BLAS thread count.
    return (weights[:, None] * rows).sum(0)


def _compute_midpoints(lengths: IntArray) -> Scores:
    return np.cumsum(lengths) - lengths / 2


def sum_windows(rows: Scores, lengths: IntArray, radius: int) -> Scores:
    midpoints = _compute_midpoints(lengths)
    prefix_sums = np.zeros((rows.shape[0], rows.shape[1] + 1))
    np.cumsum(rows, axis=1, out=prefix_sums[:, 1:])
    starts = midpoints.searchsorted(midpoints - radius)
    stops = midpoints.searchsorted(midpoints + radius, "right")
    return np.maximum(prefix_sums.take(stops, axis=1) - prefix_sums.take(starts, axis=1), 0)
