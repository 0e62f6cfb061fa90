"""Builds `head_tail`, `paragraph_rank` and `summarize_first` as priority orders over units."""

import math
from dataclasses import dataclass, field

import numpy as np

from serve_app.common.arrays import BoolArray, IntArray
from serve_app.text.shrinking.passage_table import PassageTable
from serve_app.text.shrinking.plan import PromptCounter, ShrinkPlan
from serve_app.text.shrinking.ranking.ranker import UnitRanker
from serve_app.text.shrinking.rendering import TextInsertion
from serve_app.text.shrinking.selection import PassageSelection, SelectionStage
from serve_app.text.shrinking.summary.chunking import assign_chunks
from serve_app.text.shrinking.summary.generation import generate_summaries
from serve_app.text.shrinking.units import SelectionUnits

# A follow-up question depends on the last few messages even if it shares no terms with them.
_RECENT_MESSAGES = 4
_MAX_RECENT_MESSAGE_FRACTION = 0.1
# The fraction of `target_tokens` for the text that precedes a completion's protected suffix.
_SUFFIX_FRACTION = 0.5
# A summary is skipped unless more than this fraction of the token budget remains.
_MIN_SUMMARY_FRACTION = 0.02

NO_QUESTION_ADVICE = "Ask a specific question, so that the passages which answer it are kept."
NO_MATCH_ADVICE = (
    "No passage matches a term of the question, so the most informative passages were kept. "
    "Use the document's terms and language in the question or in context_budget.query."
)
EMBEDDER_ADVICE = {
    status: f"The embedding model {cause}, so passages were ranked by lexical matching only."
    for status, cause in (("loading", "is still loading"), ("failed", "failed"))
}


@dataclass(slots=True)
class SelectionStrategy:
    table: PassageTable
    units: SelectionUnits
    preferred_mask: BoolArray
    stages: list[SelectionStage] = field(default_factory=list)
    preserve_order: bool = True
    advice: list[str] = field(default_factory=list)

    def select_passages(self, token_budget: int) -> PassageSelection:
        selection = PassageSelection(self.table, self.units)
        selection.add_preferred_passages(self.preferred_mask, token_budget // 2)
        for stage in self.stages:
            selection.apply_stage(stage, token_budget)
        return selection


def build_head_tail_strategy(table: PassageTable, token_budget: int) -> SelectionStrategy:
    """Order units by distance from the nearer end of their message: short messages rank first."""
    # A clause is one unit only if it fits in the budget share of one end of a long message.
    long_message_mask = np.bincount(table.message_indices, table.token_counts) > token_budget
    units = SelectionUnits(table, token_budget // (2 * max(int(long_message_mask.sum()), 1)))
    preceding_tokens = table.compute_prefix_sums(table.token_counts)
    edge_distance = np.minimum(
        preceding_tokens,
        table.sum_group_tokens(table.message_indices) - preceding_tokens - table.token_counts,
    )
    unit_ids = np.arange(units.starts.size)
    sort_keys = (
        -unit_ids,
        np.minimum(unit_ids, unit_ids[::-1]),
        np.minimum.reduceat(edge_distance, units.starts),
    )
    stage = SelectionStage("head_tail", np.lexsort(sort_keys), contiguous=True)
    return SelectionStrategy(table, units, table.candidate_question_mask, [stage])


def build_paragraph_rank_strategy(
    table: PassageTable,
    token_budget: int,
    counter: PromptCounter,
    plan: ShrinkPlan,
    *,
    with_summary: bool,
) -> SelectionStrategy:
    strategy, ranker = _build_base_strategy(table, token_budget, plan)
    strategy.preserve_order = plan.policy.paragraph_rank.preserve_order or plan.is_continuation
    if plan.is_continuation:
        strategy.stages.append(_build_suffix_stage(strategy.units, plan))
    if relevance := ranker.rank_by_relevance(token_budget):
        strategy.stages.append(SelectionStage("paragraph_rank", relevance.relevant_units))
        strategy.advice += relevance.advice
    elif not plan.is_continuation:
        strategy.advice.append(NO_MATCH_ADVICE if ranker.has_query else NO_QUESTION_ADVICE)
    if ranker.has_query and (advice := EMBEDDER_ADVICE.get(plan.embedder_status)):
        strategy.advice.append(advice)

    if with_summary:
        remaining_tokens = token_budget - strategy.select_passages(token_budget).used_tokens
        if remaining_tokens > _MIN_SUMMARY_FRACTION * token_budget:
            strategy.stages += _build_summary_stages(
                strategy, ranker, remaining_tokens, counter, plan, at_message_start=True
            )
    order = relevance.order if relevance else ranker.fallback_order
    strategy.stages.append(SelectionStage("paragraph_rank", order))
    return strategy


def build_summarize_first_strategy(
    table: PassageTable, token_budget: int, counter: PromptCounter, plan: ShrinkPlan
) -> SelectionStrategy:
    strategy, ranker = _build_base_strategy(table, token_budget, plan)
    remaining_tokens = token_budget - strategy.select_passages(token_budget).used_tokens
    strategy.stages += _build_summary_stages(strategy, ranker, remaining_tokens, counter, plan)
    return strategy


def _build_base_strategy(
    table: PassageTable, token_budget: int, plan: ShrinkPlan
) -> tuple[SelectionStrategy, UnitRanker]:
    recent_mask = table.message_indices >= len(table.messages) - _RECENT_MESSAGES
    short_mask = (
        table.sum_group_tokens(table.message_indices)
        <= _MAX_RECENT_MESSAGE_FRACTION * plan.target_tokens
    )
    # `always_keep` matches are already pinned. Including them here adds their headings.
    preferred_mask = (
        table.candidate_question_mask
        | (recent_mask & short_mask & ~table.duplicate_mask)
        | table.always_keep_mask
    )
    reserved_tokens = min(
        int(table.token_counts[preferred_mask & ~table.pinned_mask].sum()), token_budget // 2
    )
    units = SelectionUnits(table, token_budget - reserved_tokens)
    ranker = UnitRanker(table, units, plan)
    return SelectionStrategy(table, units, preferred_mask, advice=[*ranker.advice]), ranker


def _build_summary_stages(
    strategy: SelectionStrategy,
    ranker: UnitRanker,
    token_budget: int,
    counter: PromptCounter,
    plan: ShrinkPlan,
    *,
    at_message_start: bool = False,
) -> list[SelectionStage]:
    """Build the stages for model summaries, key figure rows and the extractive fallback."""
    table, units, settings = strategy.table, strategy.units, plan.policy.summarize_first
    ratio = settings.target_ratio
    max_tokens = ratio * int(table.token_counts[~table.pinned_mask].sum()) if ratio else math.inf
    key_figure_units = ranker.find_key_figure_units()
    summaries = (
        generate_summaries(
            table, int(min(token_budget, max_tokens)), plan.summarizer, counter, plan
        )
        if plan.summarizer
        else []
    )

    summarized_mask = np.zeros(table.passage_count, np.bool_)
    for summary in summaries:
        summarized_mask[summary.covered_passages] = True
    order = ranker.informativeness_order
    order = order[units.build_unit_mask(~summarized_mask)[order]]
    # Select the best unit of each chunk first, so that the summary covers the whole text.
    chunk_ids = assign_chunks(table, table.token_counts, settings.chunk_tokens)[units.starts]
    best_per_chunk = order[np.sort(np.unique(chunk_ids[order], return_index=True)[1])]
    stages = [
        SelectionStage("summarize_first", key_figure_units),
        SelectionStage(
            "summarize_first",
            np.concatenate([best_per_chunk, order]),
            max_tokens - int(units.count_tokens()[key_figure_units].sum()),
            insertions=_move_summaries_to_start(table, summaries)
            if at_message_start
            else summaries,
        ),
    ]
    return stages if key_figure_units.size else stages[1:]


def _move_summaries_to_start(
    table: PassageTable, summaries: list[TextInsertion]
) -> list[TextInsertion]:
    """Move each summary to the first non-question passage of its message."""
    body_indices: IntArray = np.flatnonzero(~table.question_mask)
    body_starts = table.message_indices[body_indices].searchsorted(table.message_indices)
    return [
        summary._replace(passage_index=int(body_indices[body_starts[summary.passage_index]]))
        for summary in summaries
    ]


def _build_suffix_stage(units: SelectionUnits, plan: ShrinkPlan) -> SelectionStage:
    reversed_ids = np.arange(units.starts.size)[::-1]
    order = reversed_ids[
        np.cumsum(units.count_tokens()[reversed_ids]) <= _SUFFIX_FRACTION * plan.target_tokens
    ]
    return SelectionStage("paragraph_rank", order, contiguous=True)
