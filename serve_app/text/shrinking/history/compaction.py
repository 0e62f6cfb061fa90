"""The `compact_history` strategy: divides the token budget between dialogue and tool rounds."""

from itertools import chain

from serve_app.text.shrinking.history.conversation import Conversation, HistoryEdit
from serve_app.text.shrinking.history.recall import TurnRecall
from serve_app.text.shrinking.history.replay import replay_tool_rounds

# The fraction of the token budget that the history gets if a document must be truncated.
_HISTORY_FRACTION = 0.3
# Budgets are rounded to these many steps, so that a short new message does not change them.
_BUDGET_STEPS, _SHARE_STEPS = 32, 4
# The fractions of the budget to try until the exact count fits, as templates differ in overhead.
_BUDGET_FRACTIONS = (1, 0.95, 0.85, 0.7, 0.5, 0.25)


def compact_history(conversation: Conversation) -> HistoryEdit:
    """The result exceeds the target if a long message must be truncated too."""
    target_tokens = conversation.plan.target_tokens
    required = conversation.find_required_messages(conversation.documents)
    token_budget = target_tokens - conversation.count_prompt(required)
    shrinkable_tokens = conversation.sum_tokens(conversation.find_truncatable_messages(required))
    history_tokens = conversation.sum_tokens(conversation.drop_all_except(required))
    min_budget = min(int(_HISTORY_FRACTION * (token_budget + shrinkable_tokens)), history_tokens)
    needs_truncation = token_budget < max(min_budget // 2, 0)
    if needs_truncation:
        token_budget = min_budget
    recall = TurnRecall(conversation, required)
    for fraction in _BUDGET_FRACTIONS:
        edit, oversized_indices = _select_messages(
            conversation, recall, required, max(int(fraction * token_budget), 0)
        )
        if needs_truncation or oversized_indices:
            break
        if conversation.count_edited_prompt(edit) <= target_tokens:
            break
    return edit


def _select_messages(
    conversation: Conversation, recall: TurnRecall, required: set[int], token_budget: int
) -> tuple[HistoryEdit, set[int]]:
    """Return the edit, and the messages that it keeps although they exceed `token_budget`."""
    round_tokens = conversation.sum_tokens(set(chain(*conversation.tool_rounds)) - required)
    share_tokens = max(token_budget // _SHARE_STEPS, 1)
    round_shares = min(-(-round_tokens // share_tokens), _SHARE_STEPS - 1)
    dialogue = recall.select_messages(token_budget - round_shares * share_tokens)

    kept_indices = required | dialogue.kept_indices
    round_budget = token_budget - dialogue.token_count
    step_tokens = 1 << (max(token_budget // _BUDGET_STEPS, 1).bit_length() - 1)
    rounds = replay_tool_rounds(
        conversation,
        [
            group
            for turn in conversation.turns
            if turn.dialogue[0] in kept_indices
            for group in turn.tool_rounds
            if group[0] not in kept_indices
        ],
        round_budget // step_tokens * step_tokens,
    )
    kept_indices |= rounds.kept_indices
    oversized_indices = dialogue.oversized_indices | rounds.oversized_indices
    edit = HistoryEdit(
        conversation.drop_all_except(kept_indices),
        dialogue.stubs | rounds.stubs,
        frozenset(kept_indices - required - oversized_indices),
    )
    return edit, oversized_indices
