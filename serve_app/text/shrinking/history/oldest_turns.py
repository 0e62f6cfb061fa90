"""The `drop_oldest_turns` strategy: drops turns and tool rounds, oldest first."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate, chain, pairwise

from serve_app.text.shrinking.history.conversation import Conversation, HistoryEdit
from serve_app.text.shrinking.turns import MessageGroup


def drop_oldest_turns(
    conversation: Conversation, count_tokens: Callable[[frozenset[int]], int]
) -> HistoryEdit:
    """Drop the messages before the first cut point at which `count_tokens` meets the target.

    The result exceeds the target if a long message must be truncated too.
    """
    target_tokens = conversation.plan.target_tokens
    token_budget = max(target_tokens - conversation.sum_tokens(conversation.system_indices), 1)
    groups = _list_droppable_groups(conversation, token_budget // 2)
    cumulative_tokens = [0, *accumulate(map(conversation.sum_tokens, groups))]
    # Cut points are measured from the start of the conversation, so new turns do not move them and
    # the engine's prefix cache stays valid. A power-of-two step is also stable under small changes
    # of the target.
    step_tokens = 1 << (max(token_budget // 3, 1).bit_length() - 1)
    cut_points = [
        group_count
        for group_count, (previous, current) in enumerate(pairwise(cumulative_tokens), 1)
        if previous // step_tokens < current // step_tokens or group_count == len(groups)
    ]

    def list_dropped(group_count: int) -> frozenset[int]:
        return frozenset(chain.from_iterable(groups[:group_count]))

    first_fit = bisect_left(
        cut_points, True, key=lambda cut: count_tokens(list_dropped(cut)) <= target_tokens
    )
    if first_fit == len(cut_points):
        # A required message must be truncated. Leave it half of the token budget.
        group_count = next(
            cut_point
            for cut_point in (0, *cut_points)
            if cumulative_tokens[-1] - cumulative_tokens[cut_point] <= token_budget / 2
        )
    else:
        group_count = cut_points[first_fit]
        if count_tokens(list_dropped(group_count)) < target_tokens / 2:
            # The last group is large. Keep it for truncation, instead of leaving the target unused.
            group_count -= 1
    return HistoryEdit(list_dropped(group_count))


def _list_droppable_groups(conversation: Conversation, max_turn_tokens: int) -> list[MessageGroup]:
    """Return the droppable groups, oldest first.

    The tool rounds of a required turn, or of one over `max_turn_tokens`, are separate groups.
    """
    required = conversation.find_required_messages(
        [*conversation.latest_indices, *conversation.documents]
    )
    groups = []
    for turn in conversation.turns:
        indices = list(chain(turn.dialogue, *turn.tool_rounds))
        if required.isdisjoint(indices) and conversation.sum_tokens(indices) <= max_turn_tokens:
            groups.append(indices)
        else:
            groups += filter(required.isdisjoint, [*turn.tool_rounds, turn.dialogue])
    return groups
