"""Lexical relevance: a weighted sum of BM25, structural and relevance feedback signals."""

from typing import NamedTuple

import numpy as np

from serve_app.common.arrays import BoolArray, IntArray
from serve_app.text.language.terms import extract_terms
from serve_app.text.parsing.model import BlockType, PassageKind
from serve_app.text.shrinking.passage_table import PassageTable
from serve_app.text.shrinking.ranking.bm25 import (
    compute_idf,
    propagate_scores,
    score_blocks,
    score_passages,
    score_windows,
    sum_weighted_rows,
)
from serve_app.text.shrinking.ranking.cross_references import score_citations, score_definitions
from serve_app.text.shrinking.ranking.postings import (
    Postings,
    Scores,
    broadcast_group_max,
    normalize_scores,
    rescale_scores,
    sum_by_group,
)
from serve_app.text.shrinking.ranking.query import WeightedQuery, build_weighted_query
from serve_app.text.shrinking.ranking.section_scope import score_section_scope

# Each signal is in [0, 1]. docs/benchmarks.md describes how the weights were fitted.
_SIGNAL_WEIGHTS = {
    "passage_bm25": 1.2,
    "synonym_bm25": 1.2,
    "phrase_bm25": 0.5,
    "heading_match": 0.8,
    "definition_match": 1.4,
    "is_definition": -0.8,
    "narrow_window_bm25": 0.5,
    "section_bm25": 0.4,
    "block_max_bm25": 1.1,
    "propagated_score": 1.3,
    "widest_window_bm25": 0.7,
    "turn_length": 2.5,
    "paragraph_length": -0.9,
    "transcript_window_bm25": 9.0,
    "passage_feedback": 0.6,
    "paragraph_feedback": 0.9,
    "section_feedback": 0.9,
    "section_scope": 1.3,
    "scoped_passage_bm25": 1.5,
    "row_section_bm25": 1.5,
    "row_bm25": 0.8,
    "obligation_match": 0.5,
    "clause_max_score": 1.2,
    "citation_score": 1.8,
}
_MIN_DIRECT_MATCH_SCORE = 0.1
_SYNONYM_WEIGHT = 0.4
# Distances in terms.
_NARROW_RADIUS, _WIDE_RADIUS, _MAX_RADIUS, _DECAY_LENGTH = 40, 500, 1500, 400
_FEEDBACK_PASSAGES = 15
# Added to each passage's norm or length, so that very short passages do not get inflated scores.
_LENGTH_SMOOTHING = 8
# A text is a transcript if more than this fraction of its paragraphs are speaker turns.
_MIN_TRANSCRIPT_TURN_FRACTION = 0.3

_OBLIGATION_WORDS = "shall will must may agree 应当 不得 有权 可以"


class LexicalScores(NamedTuple):
    # The weighted sum of the signals.
    scores: Scores
    # Passages that match query terms in their own text or in an ancestor heading.
    direct_match_mask: BoolArray


def score_lexically(table: PassageTable, postings: Postings, question: str) -> LexicalScores | None:
    """Return None if no query term or synonym occurs in any passage."""
    if (query := build_weighted_query(postings, question)) is None:
        return None
    signals = _compute_signals(table, postings, query)
    direct_scores = np.maximum(
        signals["block_max_bm25"] * (signals["passage_bm25"] > 0), signals["heading_match"]
    )
    return LexicalScores(_sum_signals(signals), direct_scores >= _MIN_DIRECT_MATCH_SCORE)


def _compute_signals(
    table: PassageTable, postings: Postings, query: WeightedQuery
) -> dict[str, Scores]:
    lengths = postings.lengths
    paragraph_count = np.sum(table.block_types >= BlockType.PARAGRAPH).clip(1)
    turn_fraction = np.sum(table.block_types == BlockType.SPEAKER_TURN) / paragraph_count
    is_transcript = bool(turn_fraction > _MIN_TRANSCRIPT_TURN_FRACTION)
    scope_scores, weights = score_section_scope(table, query, lengths, is_transcript)
    counts = query.term_counts + _SYNONYM_WEIGHT * query.synonym_counts
    term_presence = np.minimum(counts, 1)
    term_weights = weights * compute_idf(term_presence.sum(1), table.passage_count)

    passage_scores = normalize_scores(score_passages(counts, weights, lengths))
    narrow_scores = normalize_scores(score_windows(counts, weights, lengths, _NARROW_RADIUS))
    wide_scores = normalize_scores(score_windows(counts, weights, lengths, _WIDE_RADIUS))
    phrase_scores = normalize_scores(
        score_passages(query.phrase_counts, np.ones(len(query.phrase_counts)), lengths)
    )
    heading_scores = normalize_scores(_score_headings(table, term_presence, term_weights))
    clause_ids = table.get_block_ids(BlockType.CLAUSE)
    paragraph_ids = table.get_block_ids(BlockType.PARAGRAPH)
    section_scores = normalize_scores(score_blocks(counts, weights, lengths, clause_ids))
    initial_scores = normalize_scores(
        passage_scores + narrow_scores + (phrase_scores + heading_scores) / 2
    )

    def compute_feedback_signals(seed_scores: Scores) -> dict[str, Scores]:
        similarity = normalize_scores(_score_similarity(postings, seed_scores))
        return {
            "passage_feedback": similarity,
            "paragraph_feedback": _compute_block_means(paragraph_ids, similarity, lengths),
            "section_feedback": _compute_block_means(clause_ids, similarity, lengths),
        }

    definition_mask, definition_scores = score_definitions(table, query, term_weights)
    turn_ids = table.get_block_ids(BlockType.SPEAKER_TURN)
    # A row is a short label and numbers, so it contains few query terms and gets extra signals.
    row_mask = table.kinds >= PassageKind.TABLE_HEADER
    signals = {
        "passage_bm25": passage_scores,
        "synonym_bm25": normalize_scores(score_passages(query.synonym_counts, weights, lengths)),
        "phrase_bm25": phrase_scores,
        "heading_match": heading_scores,
        "definition_match": normalize_scores(broadcast_group_max(paragraph_ids, definition_scores)),
        "is_definition": broadcast_group_max(paragraph_ids, definition_mask.astype(np.float64)),
        "narrow_window_bm25": narrow_scores,
        "section_bm25": section_scores,
        "block_max_bm25": broadcast_group_max(turn_ids, passage_scores),
        "propagated_score": normalize_scores(
            propagate_scores(initial_scores**4, lengths, _DECAY_LENGTH, _DECAY_LENGTH // 2)
        ),
        "widest_window_bm25": normalize_scores(
            score_windows(counts, weights, lengths, _MAX_RADIUS)
        ),
        # A transcript has long topic segments and no headings to mark them.
        "transcript_window_bm25": wide_scores * is_transcript,
        "turn_length": normalize_scores(np.log1p(table.sum_group_tokens(turn_ids))) * is_transcript,
        "paragraph_length": normalize_scores(np.log1p(table.sum_group_tokens(paragraph_ids))),
        **compute_feedback_signals(initial_scores),
        "section_scope": scope_scores,
        "scoped_passage_bm25": scope_scores**3 * passage_scores,
        "row_section_bm25": row_mask * section_scores,
        "row_bm25": row_mask * passage_scores,
        "obligation_match": np.sqrt(np.maximum(section_scores, wide_scores))
        * (postings.count_terms(extract_terms(_OBLIGATION_WORDS).tolist()) > 0),
    }
    partial_scores = rescale_scores(_sum_signals(signals))
    is_numbered = broadcast_group_max(
        clause_ids, (table.block_types == BlockType.CLAUSE).astype(np.float64)
    )
    signals["clause_max_score"] = is_numbered * broadcast_group_max(clause_ids, partial_scores) ** 2
    signals["citation_score"] = score_citations(table, partial_scores)
    # Second round of pseudo-relevance feedback: the combined score selects better seed passages.
    return signals | compute_feedback_signals(rescale_scores(_sum_signals(signals)) ** 2)


def _sum_signals(signals: dict[str, Scores]) -> Scores:
    return sum((_SIGNAL_WEIGHTS[name] * signal for name, signal in signals.items()), np.zeros(1))


def _compute_block_means(block_ids: IntArray, scores: Scores, lengths: IntArray) -> Scores:
    return normalize_scores(
        sum_by_group(block_ids, scores * lengths)
        / (sum_by_group(block_ids, lengths) + _LENGTH_SMOOTHING)
    )[block_ids]


def _score_headings(table: PassageTable, term_presence: Scores, term_weights: Scores) -> Scores:
    """Sum `term_weights` over the query terms in each passage's ancestor headings and captions."""
    title_mask = np.isin(table.kinds, (PassageKind.HEADING, PassageKind.CAPTION))
    # A query has at most 64 terms, so a uint64 bit set represents them.
    bits = np.uint64(1) << np.arange(len(term_presence), dtype=np.uint64)[:, None]
    passage_bits = np.bitwise_or.reduce(bits * ((term_presence > 0) & title_mask), axis=0)
    return sum_weighted_rows(term_weights, table.merge_ancestor_bits(passage_bits) & bits > 0)


def _score_similarity(postings: Postings, seed_scores: Scores) -> Scores:
    """Pseudo-relevance feedback: IDF-weighted cosine similarity to the top-scoring passages.

    This finds relevant passages that do not contain the query terms.
    """
    term_weights = np.log(postings.passage_count / postings.document_frequencies) ** 2
    norms = np.sqrt(postings.sum_by_passage(term_weights)) + _LENGTH_SMOOTHING
    top_indices = np.argsort(-seed_scores, kind="stable")[:_FEEDBACK_PASSAGES]
    centroid_weights = np.zeros(postings.passage_count)
    centroid_weights[top_indices] = seed_scores[top_indices] ** 2 / norms[top_indices]
    dot_products = postings.sum_by_passage(postings.sum_by_term(centroid_weights) * term_weights)
    # Subtract each seed passage's similarity to itself.
    return (
        np.maximum(dot_products - centroid_weights * (norms - _LENGTH_SMOOTHING) ** 2, 0).round(9)
        / norms
    )
