"""Removes text within messages until an exact token count meets the target."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from serve_app.common.arrays import BoolArray
from serve_app.config.policy import ShrinkStrategy
from serve_app.protocol.context_report import RemovedRange
from serve_app.protocol.prompt import Message
from serve_app.text.parsing.model import PassageKind
from serve_app.text.shrinking import selection_strategies
from serve_app.text.shrinking.deduplication import build_back_references
from serve_app.text.shrinking.passage_table import PassageTable
from serve_app.text.shrinking.plan import PromptCounter, ShrinkPlan, ShrunkPrompt
from serve_app.text.shrinking.rendering import TextInsertion, render_messages
from serve_app.text.shrinking.selection_strategies import SelectionStrategy
from serve_app.text.shrinking.summary.chunking import assign_chunks

# The fraction of the token budget to aim for, indexed by the number of overflows so far.
_TARGET_FRACTIONS = (0.998, 0.995, 0.98, 0.9, 0.7, 0.5, 0.25)
_MIN_FILL_FRACTION = 0.98

EXTRACTIVE_SUMMARY_ADVICE = (
    "An extractive summary was used: it consists of sentences and rows of the original text."
)
PARTLY_EXTRACTIVE_ADVICE = (
    "An extractive summary was used for the chunks that the model did not summarize."
)
NO_SUMMARY_ADVICE = (
    "The summary model returned no usable summary within its deadline and the token budget."
)
MIDDLE_REMOVED_ADVICE = (
    "The middle was removed without ranking. Use paragraph_rank to keep the relevant passages."
)


@dataclass(frozen=True, slots=True)
class CandidatePrompt:
    messages: list[Message]
    token_count: int
    keep_mask: BoolArray
    selected_units: dict[int, ShrinkStrategy] = field(default_factory=dict)
    summaries: list[TextInsertion] = field(default_factory=list)


def build_minimal_prompt(table: PassageTable, counter: PromptCounter) -> CandidatePrompt:
    """Build the prompt that contains only protected content."""
    keep_mask = table.fill_small_gaps(table.pinned_mask.copy())
    messages = render_messages(table, keep_mask)
    return CandidatePrompt(messages, counter.count_prompt(messages), keep_mask)


def deduplicate_prompt(
    table: PassageTable, counter: PromptCounter, plan: ShrinkPlan
) -> ShrunkPrompt:
    """Remove only the duplicates. The result may exceed `plan.target_tokens`."""
    candidate = _build_candidate(table, ~table.duplicate_mask, counter)
    return ShrunkPrompt(
        candidate.messages,
        candidate.token_count,
        strategies=["deduplicate"],
        removed=_list_removed_ranges(table, candidate, plan),
        advice=[],
    )


def truncate_prompt(
    table: PassageTable,
    minimal_prompt: CandidatePrompt,
    strategy_names: list[ShrinkStrategy],
    counter: PromptCounter,
    plan: ShrinkPlan,
) -> ShrunkPrompt:
    """Apply the first of `strategy_names`. `minimal_prompt` must fit the target.

    `summarize_first` directly followed by `paragraph_rank` runs as one combined strategy.
    """
    is_combined_strategy = strategy_names[:2] == ["summarize_first", "paragraph_rank"]
    if strategy_names[0] == "head_tail":
        token_budget = plan.target_tokens - minimal_prompt.token_count
        strategy = selection_strategies.build_head_tail_strategy(table, token_budget)
    elif strategy_names[0] == "paragraph_rank" or is_combined_strategy:
        token_budget = _compute_token_budget(
            table, plan.policy.paragraph_rank.keep_ratio, minimal_prompt, plan
        )
        strategy = selection_strategies.build_paragraph_rank_strategy(
            table, token_budget, counter, plan, with_summary=is_combined_strategy
        )
    else:
        token_budget = _compute_token_budget(
            table, plan.policy.summarize_first.target_ratio, minimal_prompt, plan
        )
        strategy = selection_strategies.build_summarize_first_strategy(
            table, token_budget, counter, plan
        )

    candidate = _fit_selection_to_budget(strategy, minimal_prompt, token_budget, counter)
    applied_names = set(candidate.selected_units.values())
    if candidate.summaries:
        applied_names.add("summarize_first")
    reported_names: list[str] = [name for name in strategy_names if name in applied_names] or [
        strategy_names[0]
    ]
    advice = strategy.advice + _build_summary_advice(table, candidate, plan)
    if "head_tail" in reported_names:
        advice.append(MIDDLE_REMOVED_ADVICE)
    if (table.duplicate_mask & ~candidate.keep_mask).any():
        reported_names.insert(0, "deduplicate")
    return ShrunkPrompt(
        candidate.messages,
        candidate.token_count,
        reported_names,
        _list_removed_ranges(table, candidate, plan),
        advice,
    )


def _compute_token_budget(
    table: PassageTable, ratio: float | None, minimal_prompt: CandidatePrompt, plan: ShrinkPlan
) -> int:
    """Return the number of tokens that may be added to `minimal_prompt`."""
    if ratio is None:
        return plan.target_tokens - minimal_prompt.token_count
    # Protected content counts against `ratio`, but the other text keeps at least half of its share,
    # so that a long system prompt cannot use the whole budget.
    min_budget = ratio * int(table.token_counts[~minimal_prompt.keep_mask].sum()) / 2
    ratio_budget = max(ratio * plan.original_tokens - minimal_prompt.token_count, min_budget)
    return int(min(plan.target_tokens - minimal_prompt.token_count, ratio_budget))


def _fit_selection_to_budget(
    strategy: SelectionStrategy,
    minimal_prompt: CandidatePrompt,
    token_budget: int,
    counter: PromptCounter,
) -> CandidatePrompt:
    """Search for the selection that best fills `token_budget`, by the exact prompt count.

    Per-passage counts do not sum exactly to the prompt's count, so each iteration corrects the
    selection budget by linear interpolation.
    """
    best_candidate, budget, overflow_count = minimal_prompt, token_budget, 0
    # (estimated tokens, exact tokens added) for the latest selection that fit, and for the latest
    # that overflowed.
    lower_bound, upper_bound = (0, 0), None
    for _ in _TARGET_FRACTIONS:
        selection = strategy.select_passages(budget)
        rank_order = () if strategy.preserve_order else selection.selected_units
        candidate = _build_candidate(
            strategy.table, selection.build_keep_mask(), counter, selection.insertions, rank_order
        )
        added_tokens = candidate.token_count - minimal_prompt.token_count
        target_tokens = _TARGET_FRACTIONS[overflow_count] * token_budget
        if added_tokens > token_budget:
            upper_bound, overflow_count = (selection.used_tokens, added_tokens), overflow_count + 1
        elif candidate.token_count <= best_candidate.token_count:
            break
        else:
            best_candidate = replace(
                candidate, selected_units=selection.selected_units, summaries=selection.insertions
            )
            lower_bound = (budget, added_tokens)
            if added_tokens >= _MIN_FILL_FRACTION * token_budget:
                break
        slope = (
            (upper_bound[0] - lower_bound[0]) / (upper_bound[1] - lower_bound[1])
            if upper_bound
            else 1
        )
        budget = lower_bound[0] + int(slope * (target_tokens - lower_bound[1]))
    return best_candidate


def _build_candidate(
    table: PassageTable,
    keep_mask: BoolArray,
    counter: PromptCounter,
    insertions: Iterable[TextInsertion] = (),
    rank_order: Iterable[int] = (),
) -> CandidatePrompt:
    messages = render_messages(
        table, keep_mask, [*insertions, *build_back_references(table, keep_mask)], rank_order
    )
    return CandidatePrompt(messages, counter.count_prompt(messages), keep_mask)


def _get_extracted_passages(candidate: CandidatePrompt) -> list[int]:
    return [
        passage
        for passage, strategy_name in candidate.selected_units.items()
        if strategy_name == "summarize_first"
    ]


def _build_summary_advice(
    table: PassageTable, candidate: CandidatePrompt, plan: ShrinkPlan
) -> list[str]:
    extracted_passages = _get_extracted_passages(candidate)
    if candidate.summaries:
        return (
            [PARTLY_EXTRACTIVE_ADVICE]
            if (table.kinds[extracted_passages] == PassageKind.PROSE).any()
            else []
        )
    if not extracted_passages:
        return []
    return (
        [NO_SUMMARY_ADVICE, EXTRACTIVE_SUMMARY_ADVICE]
        if plan.policy.summarize_first.summary_model
        else [EXTRACTIVE_SUMMARY_ADVICE]
    )


def _list_removed_ranges(
    table: PassageTable, candidate: CandidatePrompt, plan: ShrinkPlan
) -> list[RemovedRange]:
    summarized_mask = np.zeros(table.passage_count, np.bool_)
    if extracted_passages := _get_extracted_passages(candidate):
        chunk_ids = assign_chunks(
            table, table.token_counts, plan.policy.summarize_first.chunk_tokens
        )
        summarized_mask = np.isin(chunk_ids, chunk_ids[extracted_passages])
    for summary in candidate.summaries:
        summarized_mask[summary.covered_passages] = True
    return [
        RemovedRange(
            message=int(table.message_indices[start]),
            start=int(table.starts[start]),
            end=int(table.ends[stop - 1]),
            heading=table.get_heading(start),
            tokens=int(table.token_counts[start:stop].sum()),
            how="summarized" if summarized_mask[start:stop].any() else "dropped",
        )
        for start, stop in table.iter_runs(~candidate.keep_mask)
    ]
