"""Ranks selection units: scores all of them, then optionally reranks the top ones."""

import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from serve_app.common.arrays import IntArray
from serve_app.common.logging import log_exception
from serve_app.config.spans import BUILTIN_SPAN_TYPES
from serve_app.text.parsing.model import NO_PARENT
from serve_app.text.shrinking.message_texts import MessageSpan
from serve_app.text.shrinking.passage_table import PassageTable
from serve_app.text.shrinking.patterns import find_pattern_spans
from serve_app.text.shrinking.plan import ShrinkPlan
from serve_app.text.shrinking.ranking.informativeness import (
    find_key_figure_rows,
    score_informativeness,
)
from serve_app.text.shrinking.ranking.postings import Postings, Scores, normalize_scores
from serve_app.text.shrinking.ranking.relevance import RelevanceScorer
from serve_app.text.shrinking.units import SelectionUnits
from serve_app.text.spans.detection import find_span_matches
from serve_app.text.spans.model_client import SpanModelClient

# Relative to the top score. A unit at or above it is relevant, and is selected before summaries.
_MIN_RELEVANT_SCORE = 0.05
# Stricter thresholds that apply if `summarize_first` sets `target_ratio` or `summary_model`: one
# for units that contain a query term, one for all others.
_MIN_DIRECT_SCORE, _MIN_INDIRECT_SCORE = 0.3, 0.75
# The reranker's shortlist covers this multiple of the token budget. The two limits below bound the
# size of the call.
_SHORTLIST_BUDGET_FACTOR = 2.5
_MAX_SHORTLIST_SIZE = 2048
_MAX_RERANKER_INPUT_CHARS, _MAX_PARENT_CHARS = 1500, 200
_RERANKER_WEIGHT = 0.3

NO_RERANKER_ADVICE = "The reranker returned no scores in time, so passages were ranked without it."


@dataclass(frozen=True, slots=True)
class RelevanceRanking:
    order: IntArray
    # The units of `order` that reach the relevance threshold.
    relevant_units: IntArray
    advice: list[str]


class UnitRanker:
    def __init__(self, table: PassageTable, units: SelectionUnits, plan: ShrinkPlan) -> None:
        self._table, self._units, self._plan = table, units, plan
        self._postings = Postings(table.term_index, table.query_mask | table.duplicate_mask)
        self._weights, self.advice = _compute_unit_weights(table, units, plan)
        self.has_query = bool(table.query or table.earlier_questions)

    @cached_property
    def informativeness_order(self) -> IntArray:
        """The selectable units, most informative first."""
        scores = self._units.aggregate_scores(score_informativeness(self._table, self._postings))
        # Scores are at most 1, so this ranks the key figures first.
        scores[self.find_key_figure_units()] = 2
        return self._units.rank_units(scores * self._weights)

    @cached_property
    def fallback_order(self) -> IntArray:
        """The selectable units, for a request that has no question or matches no passage."""
        order = self.informativeness_order
        if not (order.size and self.has_query and self._plan.embedder):
            return order
        scores = self._units.aggregate_scores(self._scorer.score_figure_rows())
        # Add the reciprocal rank by informativeness.
        scores[order] += 1 / (1 + np.arange(order.size))
        return self._units.rank_units(scores * self._weights)

    @cached_property
    def _scorer(self) -> RelevanceScorer:
        return RelevanceScorer(self._table, self._postings, self._plan.embedder, self._plan.app)

    def find_key_figure_units(self) -> IntArray:
        unit_ids = self._units.unit_ids[find_key_figure_rows(self._table)]
        return unit_ids[self._weights[unit_ids] >= 1]

    def rank_by_relevance(self, token_budget: int) -> RelevanceRanking | None:
        """Return None if there is no query or every unit scores zero."""
        table, units = self._table, self._units
        if not (table.passage_count and self.has_query):
            return None
        relevance = self._scorer.score_conversation()
        scores = (
            np.zeros(units.starts.size)
            if relevance is None
            else units.aggregate_scores(relevance.scores)
        )
        advice = []
        if self._plan.reranker:
            order = (
                self.fallback_order
                if relevance is None
                else units.rank_units(scores * self._weights)
            )
            if not self._apply_reranker(scores, order, token_budget):
                advice.append(NO_RERANKER_ADVICE)
        if not scores.any():
            return None
        scores = normalize_scores(scores) * self._weights
        order = units.rank_units(scores)
        if order.size:
            # Give the top score to the whole clause of the top unit, if that clause fits the
            # budget.
            scores[units.build_clause_mask(order[0], token_budget)] = scores[order[0]]
            order = units.rank_units(scores)
        relevant_mask = scores >= _MIN_RELEVANT_SCORE
        summary_settings = self._plan.policy.summarize_first
        if summary_settings.target_ratio or summary_settings.summary_model:
            direct_mask = units.build_unit_mask(relevance.direct_match_mask) if relevance else False
            relevant_mask = scores >= np.where(direct_mask, _MIN_DIRECT_SCORE, _MIN_INDIRECT_SCORE)
        return RelevanceRanking(order, order[relevant_mask[order]], advice)

    def _apply_reranker(self, scores: Scores, order: IntArray, token_budget: int) -> bool:
        """Add a rank-based bonus to `scores` in place. Return False if the reranker failed."""
        token_counts = self._units.count_tokens()[order]
        preceding_tokens = np.cumsum(token_counts) - token_counts
        max_tokens = _SHORTLIST_BUDGET_FACTOR * token_budget
        shortlist = order[preceding_tokens <= max_tokens][:_MAX_SHORTLIST_SIZE]
        query = "\n".join([*reversed(self._table.earlier_questions), self._table.query])
        model_scores = _call_reranker(
            self._plan, query, [self._build_reranker_input(unit) for unit in shortlist]
        )
        if model_scores.size:
            # Use ranks, because score scales differ between models.
            ranks = np.sort(-model_scores).searchsorted(-model_scores, "right") - 1
            scores[shortlist[: model_scores.size]] += (
                _RERANKER_WEIGHT * (1 - ranks / model_scores.size) ** 2
            )
        return bool(model_scores.size or not shortlist.size)

    def _build_reranker_input(self, unit: int) -> str:
        """Join the unit to its parent passage, collapsing whitespace to save model tokens."""
        table, start = self._table, self._units.starts[unit]
        heading = "" if (parent := table.parents[start]) == NO_PARENT else table.passages[parent]
        lines = [heading[:_MAX_PARENT_CHARS], *table.passages[start : self._units.stops[unit]]]
        return " ".join(" ".join(lines).split())[:_MAX_RERANKER_INPUT_CHARS]


def _call_reranker(plan: ShrinkPlan, query: str, passages: list[str]) -> Scores:
    if plan.reranker and passages:
        timeout_s = plan.policy.paragraph_rank.rerank_deadline
        try:
            raw_scores = plan.reranker.score_passages(
                plan.app, query[-_MAX_RERANKER_INPUT_CHARS:], passages, timeout_s
            )
            scores = np.array(raw_scores, np.float64)[: len(passages)]
        except Exception as error:
            log_exception("reranker", error)
        else:
            if np.isfinite(scores).all():
                return scores
    return np.empty(0)


def _compute_unit_weights(
    table: PassageTable, units: SelectionUnits, plan: ShrinkPlan
) -> tuple[Scores, list[str]]:
    """Return each unit's product of matching `paragraph_rank.weights`, and span model warnings."""
    weights = np.ones(units.starts.size)
    spans_by_type, advice = _find_weighted_spans(table, plan)
    for rule in plan.policy.paragraph_rank.weights:
        if rule.pattern:
            # A match in a heading applies to everything under that heading.
            match_mask = table.build_overlap_mask(find_pattern_spans(table.texts, rule.pattern))
            covered_mask = table.merge_ancestor_bits(match_mask)
        else:
            covered_mask = table.build_overlap_mask(spans_by_type.get(rule.type or "", []))
        weights[units.build_unit_mask(covered_mask)] *= rule.weight
    return weights, advice


def _find_weighted_spans(
    table: PassageTable, plan: ShrinkPlan
) -> tuple[dict[str, list[MessageSpan]], list[str]]:
    """Find the spans of each weighted type. Overlaps are kept, so that every weight applies."""
    settings = plan.policy.paragraph_rank
    type_names = {rule.type for rule in settings.weights}
    types = {
        name: span_type
        for name, span_type in {**BUILTIN_SPAN_TYPES, **plan.span_types}.items()
        if name in type_names
    }
    model_client = SpanModelClient(
        plan.app, plan.query_model, time.monotonic() + settings.rerank_deadline
    )
    spans_by_type: dict[str, list[MessageSpan]] = {name: [] for name in types}
    for text in table.texts if types else ():
        for match in find_span_matches(text.text, types, model_client):
            spans_by_type[match.type].append(text.make_span(match.start, match.end))
    return spans_by_type, model_client.warnings
