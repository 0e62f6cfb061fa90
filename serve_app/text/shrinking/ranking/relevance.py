"""Fuses lexical and semantic scores, weighted by how well the query's terms match the text."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from serve_app.common.arrays import BoolArray
from serve_app.text.embedding.model import StaticEmbedder
from serve_app.text.shrinking.passage_table import PassageTable
from serve_app.text.shrinking.ranking.bm25 import sum_weighted_rows
from serve_app.text.shrinking.ranking.figure_priors import FigurePriors, compute_figure_priors
from serve_app.text.shrinking.ranking.lexical import score_lexically
from serve_app.text.shrinking.ranking.postings import (
    Postings,
    Scores,
    normalize_scores,
    rescale_scores,
)
from serve_app.text.shrinking.ranking.query import compute_term_coverage
from serve_app.text.shrinking.ranking.semantic import SemanticIndex

# Each signal's weight at lexical confidence 0 and 1. docs/benchmarks.md describes the fit.
_FUSION_WEIGHTS = {
    "lexical": (0.15, 1.0),
    "cosine": (1.2, 0.2),
    "soft_passage_bm25": (0.6, 0.0),
    "soft_window_bm25": (0.7, 0.0),
    "soft_section_bm25": (0.7, 0.0),
    "ancestor_similarity": (0.7, 0.0),
    "figure_row_cosine": (0.8, 1.2),
    "figure_recurrence": (0.5, 1.0),
    "is_new_label": (0.5, 0.2),
    "is_key_figure": (1.0, 0.3),
    "nearby_key_figures": (1.0, 1.6),
}
# Lexical confidence rises from 0 to 1 over this range of `compute_term_coverage`.
_COVERAGE_RANGE = (0.2, 0.5)
# Fusion never lowers this many top lexical matches: embeddings cannot match an identifier.
_EXACT_MATCH_COUNT = 3
# The previous question's weight at the current question's lexical confidence 0 and 1.
_PREVIOUS_QUESTION_WEIGHTS = (1.0, 0.8)
_OLDER_QUESTION_DECAY = 0.85
# Favours a passage that matches several of the questions.
_SHARED_MATCH_WEIGHT = 0.3


class RelevanceScores(NamedTuple):
    # In [0, 1].
    scores: Scores
    # Passages that match query terms in their own text or in an ancestor heading.
    direct_match_mask: BoolArray


class RelevanceScorer:
    def __init__(
        self, table: PassageTable, postings: Postings, embedder: StaticEmbedder | None, app: str
    ) -> None:
        self._table, self._postings, self._app = table, postings, app
        self._semantic_index = SemanticIndex(table, embedder, app) if embedder else None

    def score_figure_rows(self) -> Scores:
        """Return scores in [0, 1] for a question that matches nothing, such as an abbreviation."""
        return normalize_scores(_sum_signals(self._figure_priors.signals, 0))

    @cached_property
    def _figure_priors(self) -> FigurePriors:
        return compute_figure_priors(self._table, self._postings, self._app)

    def score_conversation(self) -> RelevanceScores | None:
        """Score by the question and those that it continues. Return None if nothing matches."""
        table = self._table
        # Each scoring pass has a cost, so the older questions share one.
        previous, *older = table.earlier_questions or [""]
        questions = [table.query, previous, "\n".join(reversed(older))]
        confidences = [self._compute_confidence(question) for question in questions]
        previous_weight = float(np.interp(confidences[0], (0, 1), _PREVIOUS_QUESTION_WEIGHTS))
        weights = [1, previous_weight, previous_weight * _OLDER_QUESTION_DECAY]
        results = [
            RelevanceScores(weight * result.scores, result.direct_match_mask)
            for question, confidence, weight in zip(questions, confidences, weights, strict=True)
            if question and (result := self._score_question(question, confidence))
        ]
        if len(results) <= 1:
            return next(iter(results), None)
        scores = np.array([result.scores for result in results])
        return RelevanceScores(
            rescale_scores(scores.max(0) + _SHARED_MATCH_WEIGHT * scores.sum(0)),
            np.any([result.direct_match_mask for result in results], axis=0),
        )

    def _compute_confidence(self, question: str) -> float:
        coverage = compute_term_coverage(self._postings, question)
        return float(np.interp(coverage, _COVERAGE_RANGE, (0, 1)))

    def _score_question(self, question: str, confidence: float) -> RelevanceScores | None:
        signals: dict[str, Scores] = {}
        if self._semantic_index and (signals := self._semantic_index.compute_signals(question)):
            signals["figure_row_cosine"] = self._figure_priors.row_weights * signals["cosine"]
        direct_match_mask = np.zeros(self._table.passage_count, np.bool_)
        if lexical_scores := score_lexically(self._table, self._postings, question):
            signals["lexical"], direct_match_mask = lexical_scores
        if not signals:
            return None
        if self._semantic_index:
            signals |= self._figure_priors.signals
        scores = rescale_scores(_sum_signals(signals, confidence))
        if lexical_scores:
            exact_scores = rescale_scores(lexical_scores.scores) * direct_match_mask
            top_indices = np.argsort(-exact_scores, kind="stable")[:_EXACT_MATCH_COUNT]
            scores[top_indices] = np.maximum(scores, exact_scores)[top_indices]
        return RelevanceScores(scores, direct_match_mask)


def _sum_signals(signals: dict[str, Scores], confidence: float) -> Scores:
    weights = [np.interp(confidence, (0, 1), _FUSION_WEIGHTS[name]) for name in signals]
    return sum_weighted_rows(np.array(weights), np.array(list(signals.values())))
