"""Runs an app's strategies in order until the prompt fits, or explains why it cannot fit."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import takewhile

import numpy as np

from serve_app.config.policy import ShrinkStrategy
from serve_app.protocol.prompt import Message
from serve_app.text.embedding.model import EmbeddingError
from serve_app.text.shrinking.deduplication import estimate_unique_fractions, find_duplicates
from serve_app.text.shrinking.history.compaction import compact_history
from serve_app.text.shrinking.history.conversation import Conversation, HistoryEdit
from serve_app.text.shrinking.history.oldest_turns import drop_oldest_turns
from serve_app.text.shrinking.message_texts import is_system_message, join_message_text
from serve_app.text.shrinking.omission_notice import NoticeCounter, OmissionNotice
from serve_app.text.shrinking.passage_table import PassageTable
from serve_app.text.shrinking.plan import (
    PromptCounter,
    PromptDoesNotFitError,
    ShrinkPlan,
    ShrunkPrompt,
)
from serve_app.text.shrinking.protection import ProtectedContent, find_protected_content
from serve_app.text.shrinking.selection_strategies import EMBEDDER_ADVICE
from serve_app.text.shrinking.tasks.detection import build_full_text_task_error, find_full_text_task
from serve_app.text.shrinking.truncation import (
    build_minimal_prompt,
    deduplicate_prompt,
    truncate_prompt,
)

HISTORY_ADVICE: dict[ShrinkStrategy, str] = {
    "compact_history": "Earlier messages were shortened or dropped. Resend any content that is "
    "still needed.",
    "drop_oldest_turns": "The oldest turns were dropped. Resend any content that is still needed.",
}
# Allows for the error of an estimated token count.
_ESTIMATE_MARGIN = 1.1


def shrink_messages(
    messages: list[Message], counter: PromptCounter, plan: ShrinkPlan
) -> ShrunkPrompt:
    """Return a prompt of at most `plan.target_tokens` tokens, without modifying `messages`.

    Raises `PromptDoesNotFitError` if the plan's strategies cannot reach the target.
    """
    try:
        return _apply_plan(messages, counter, plan)
    except EmbeddingError:
        return _apply_plan(
            messages, counter, replace(plan, embedder=None, embedder_status="failed")
        )


def _apply_plan(messages: list[Message], counter: PromptCounter, plan: ShrinkPlan) -> ShrunkPrompt:
    protection = find_protected_content(messages, counter, plan)
    if task := find_full_text_task(messages, protection, plan):
        protection = replace(protection, request_spans=protection.request_spans + task.spans)
    notice = OmissionNotice(messages, plan.is_continuation)
    create_shrinker = partial(_PromptShrinker, messages, counter, plan)

    shrinker = create_shrinker(protection, notice)
    result = shrinker.apply_strategies()
    # Neither `history_spans` nor the notice may be the cause of a refusal.
    if not result and protection.history_spans:
        protection = replace(protection, history_spans=[])
        shrinker = create_shrinker(protection, notice)
        result = shrinker.apply_strategies()
    if not result and shrinker.can_fit_without_notice():
        shrinker = create_shrinker(protection, None)
        result = shrinker.apply_strategies()
    if not result:
        raise build_full_text_task_error(task, plan) if task else shrinker.build_error()
    return result


class _PromptShrinker:
    def __init__(
        self,
        messages: list[Message],
        counter: PromptCounter,
        plan: ShrinkPlan,
        protection: ProtectedContent,
        notice: OmissionNotice | None,
    ) -> None:
        self._messages, self._plan = messages, plan
        self._protection, self._notice = protection, notice
        self._plain_counter = counter
        self._counter = NoticeCounter(counter, notice) if notice else counter
        # The token count after the most recent strategy.
        self._token_count = plan.original_tokens

    @cached_property
    def _conversation(self) -> Conversation:
        return Conversation(self._messages, self._protection, self._counter, self._plan)

    def apply_strategies(self) -> ShrunkPrompt | None:
        result = next(filter(None, self._iter_results()), None)
        if result and self._notice and result.strategies != ["deduplicate"]:
            return replace(result, messages=self._notice.add_notice(result.messages))
        return result

    def can_fit_without_notice(self) -> bool:
        notice_tokens = self._counter.count_texts([self._notice.text])[0] if self._notice else 0
        # The tokens at the end of the notice may merge with the text after it.
        return self._token_count - notice_tokens - 1 <= self._plan.target_tokens

    def build_error(self) -> PromptDoesNotFitError:
        table = self._build_passage_table(self._conversation.build_minimal_edit())
        protected_tokens = build_minimal_prompt(table, self._counter).token_count
        if protected_tokens > self._plan.target_tokens:
            return _build_protected_text_error(table, protected_tokens, self._counter, self._plan)
        return _build_strategies_exhausted_error(self._token_count, self._plan)

    def _iter_results(self) -> Iterator[ShrunkPrompt | None]:
        strategies = self._plan.strategies
        leading_strategies = list(takewhile(lambda name: name not in HISTORY_ADVICE, strategies))
        history_strategies = list(filter(HISTORY_ADVICE.__contains__, strategies))
        # The last strategy always runs, because an error reports its exact token count.
        if not history_strategies or self._may_fit(leading_strategies):
            yield self._shrink_message_texts(HistoryEdit(), leading_strategies)
        for name in history_strategies:
            yield self._shrink_history(name, "deduplicate" in leading_strategies)

    def _shrink_history(self, name: ShrinkStrategy, deduplicate: bool) -> ShrunkPrompt | None:
        conversation = self._conversation
        edit = (
            compact_history(conversation)
            if name == "compact_history"
            else drop_oldest_turns(conversation, cache(partial(self._count_tokens, deduplicate)))
        )
        result = self._apply_edit(name, edit)
        # If the remainder is too long even when truncated, drop all that can be dropped.
        latest_indices = conversation.latest_indices
        for kept_indices in ([*conversation.documents, *latest_indices], latest_indices, ()):
            if not result and edit != (edit := conversation.build_minimal_edit(kept_indices)):
                result = self._apply_edit(name, edit)
        return result

    def _count_tokens(self, deduplicate: bool, dropped_indices: frozenset[int]) -> int:
        edit = HistoryEdit(dropped_indices)
        if deduplicate:
            table = self._build_passage_table(edit, deduplicate=True)
            return deduplicate_prompt(table, self._counter, self._plan).token_count
        return self._counter.count_prompt(edit.apply_edit(self._messages))

    def _may_fit(self, strategies: list[ShrinkStrategy]) -> bool:
        """A pre-filter for `_shrink_message_texts`, which must parse every message."""
        if strategies != ["deduplicate"]:
            return True
        conversation = self._conversation
        unique_tokens = estimate_unique_fractions(conversation.texts) @ conversation.token_estimates
        return bool(unique_tokens <= _ESTIMATE_MARGIN * self._plan.target_tokens)

    def _apply_edit(self, name: ShrinkStrategy, edit: HistoryEdit) -> ShrunkPrompt | None:
        """Apply the result of the history strategy `name`, then truncate if that is not enough."""
        conversation, plan = self._conversation, self._plan
        removed = conversation.list_removed_ranges(edit)
        if removed:
            self._token_count = conversation.count_edited_prompt(edit)
        strategies = [strategy for strategy in plan.strategies if strategy not in HISTORY_ADVICE]
        result: ShrunkPrompt | None
        if removed and self._token_count <= plan.target_tokens:
            result = ShrunkPrompt(edit.apply_edit(self._messages), self._token_count, [], [], [])
        elif _filter_truncating_strategies(strategies):
            result = self._shrink_message_texts(edit, strategies)
        else:
            # The strategy may drop any earlier message, so it may also keep a part of one.
            frozen = edit.frozen | conversation.essential_indices | conversation.system_indices
            result = self._shrink_message_texts(
                replace(edit, frozen=frozen), [*strategies, "paragraph_rank"]
            )
        if not result:
            return None
        applied_names = {name if step not in strategies else step for step in result.strategies}
        advice = []
        if removed:
            applied_names.add(name)
            advice.append(HISTORY_ADVICE[name])
            if name == "compact_history" and plan.embedder_status in EMBEDDER_ADVICE:
                advice.append(EMBEDDER_ADVICE[plan.embedder_status])
        return replace(
            result,
            strategies=[strategy for strategy in plan.strategies if strategy in applied_names],
            removed=sorted(removed + result.removed, key=lambda removed: removed.message),
            advice=list(dict.fromkeys(advice + result.advice)),
        )

    def _shrink_message_texts(
        self, edit: HistoryEdit, strategies: list[ShrinkStrategy]
    ) -> ShrunkPrompt | None:
        if not strategies:
            return None
        # `deduplicate` has an effect only if it precedes the truncating strategies.
        table = self._build_passage_table(edit, deduplicate=strategies[0] == "deduplicate")
        if table.duplicate_mask.any():
            # Deduplication alone omits nothing, so it needs no notice.
            counter = self._counter if edit.dropped or edit.stubs else self._plain_counter
            result = deduplicate_prompt(table, counter, self._plan)
            self._token_count = result.token_count
            if result.token_count <= self._plan.target_tokens:
                return result
        if strategy_names := _filter_truncating_strategies(strategies):
            minimal_prompt = build_minimal_prompt(table, self._counter)
            self._token_count = minimal_prompt.token_count
            if minimal_prompt.token_count <= self._plan.target_tokens:
                return truncate_prompt(
                    table, minimal_prompt, strategy_names, self._counter, self._plan
                )
        return None

    def _build_passage_table(self, edit: HistoryEdit, *, deduplicate: bool = False) -> PassageTable:
        texts = [text for text in self._protection.texts if text.message_index not in edit.frozen]
        table = PassageTable(
            edit.insert_stubs(self._messages),
            edit.dropped,
            replace(self._protection, texts=texts),
            self._counter,
            self._plan.app,
        )
        if deduplicate:
            table.duplicate_sources = find_duplicates(table)
        return table


def _filter_truncating_strategies(strategies: list[ShrinkStrategy]) -> list[ShrinkStrategy]:
    return [strategy for strategy in strategies if strategy != "deduplicate"]


def _build_protected_text_error(
    table: PassageTable, token_count: int, counter: PromptCounter, plan: ShrinkPlan
) -> PromptDoesNotFitError:
    system_indices = [
        index for index, message in enumerate(table.messages) if is_system_message(message)
    ]
    system_mask = np.isin(table.message_indices, system_indices)
    system_texts = [
        join_message_text(table.messages[index])
        for index in set(system_indices).difference(table.message_indices.tolist())
    ]
    question_label = "the end of the text" if plan.is_continuation else "the question"
    tokens_by_source = {
        "system text": sum(counter.count_texts(system_texts))
        + int(table.token_counts[table.question_mask & system_mask].sum()),
        question_label: int(table.token_counts[table.question_mask & ~system_mask].sum()),
        "always_keep matches": int(
            table.token_counts[table.always_keep_mask & ~table.question_mask].sum()
        ),
    }
    tokens_by_source["tool definitions, tool calls, images and the template"] = token_count - sum(
        tokens_by_source.values()
    )
    sorted_sources = sorted(tokens_by_source.items(), key=lambda item: -item[1])
    breakdown = "; ".join(f"{name}, {count} tokens" for name, count in sorted_sources if count > 0)
    return PromptDoesNotFitError(
        f"Protected content alone has {_format_excess(token_count, plan)}: {breakdown}. "
        "Shorten the largest of these, or use a model with a larger window."
    )


def _build_strategies_exhausted_error(token_count: int, plan: ShrinkPlan) -> PromptDoesNotFitError:
    strategy_names = ", ".join(plan.strategies) or "none"
    return PromptDoesNotFitError(
        f"After the app's shrinking strategies ({strategy_names}), the prompt has "
        f"{_format_excess(token_count, plan)}. Shorten the prompt, or add a strategy to "
        "truncate_policy.order."
    )


def _format_excess(token_count: int, plan: ShrinkPlan) -> str:
    target_tokens = plan.target_tokens
    return f"{token_count} tokens, {token_count - target_tokens} over the target of {target_tokens}"
