"""Selects the earlier messages of a chat: instructions, recent ones and relevant ones."""

import re
from functools import cached_property

import numpy as np

from serve_app.common.preemption import check_preemption
from serve_app.text.shrinking.history.conversation import (
    MESSAGE_TOKENS,
    Conversation,
    MessageSelection,
)
from serve_app.text.shrinking.history.message_ranking import score_messages
from serve_app.text.shrinking.passage_table import GAP_MARKER
from serve_app.text.shrinking.turns import MessageGroup

# The fractions of the token budget for the latest messages, and for standing instructions.
_RECENT_FRACTION, _INSTRUCTIONS_FRACTION = 0.08, 0.3
_MARKER_TOKENS = MESSAGE_TOKENS + 3
# Relative to the top score. A tool result below it is left to `replay_tool_rounds`.
_MIN_RESULT_SCORE = 0.6
# A sentence that applies to later turns too. It shares no terms with the questions that it governs.
_STANDING_INSTRUCTION = re.compile(
    r"(?:^|[.!:;,]\s|\band )(?:please )?(?:(?:always|never)(?! been| \w+(?:s|ed)\b)|do not"
    r"|don['’]t (?:ever|use|give|include)"
    r"|only|remember(?: that|:)|make sure|(?:answer|reply|respond|write|speak) (?:only|in|with)"
    r"|call me|you (?:must(?! have| be| feel)|are to|should (?:always|never|not)))\b"
    r"|\b(?:from (?:now|here) on|going forward|for the rest of|(?:all|every) (?:of )?(?:your )?"
    r"(?:answers?|repl(?:y|ies)|responses?))\b"
    r"|从现在|從現在|今[后後]|[以之往][后後].{0,12}[都请請别]|接下[来來]|始[终終]|一律|[务務]必|[记記]住"
    r"|(?:^|[，。；：请請])(?:不要|不得|禁止|只用|永[远遠])",
    re.IGNORECASE | re.MULTILINE,
)
_MAX_INSTRUCTION_CHARS = 2000


class TurnRecall:
    """Selects single messages, and reduces the rest of their turns to gap markers.

    The markers keep the roles alternating, which some chat templates require.
    """

    def __init__(self, conversation: Conversation, required: set[int]) -> None:
        self._conversation, self._required = conversation, required
        # The dialogue that a message needs around it, and the messages that are selected with it.
        self._dialogues: dict[int, MessageGroup] = {}
        self._groups: dict[int, MessageGroup] = {}
        max_dialogue_length = conversation.plan.target_tokens / 2 / _MARKER_TOKENS
        for turn in conversation.turns[:-1]:
            # The markers for the rest of such a dialogue would displace all other messages.
            if len(turn.dialogue) > max_dialogue_length and turn.dialogue[0] not in required:
                continue
            for group in turn.tool_rounds:
                self._dialogues[group[-1]], self._groups[group[-1]] = turn.dialogue, group
            is_divisible = conversation.protection.result_indices.isdisjoint(turn.dialogue)
            for index in turn.dialogue:
                self._dialogues[index] = turn.dialogue
                self._groups[index] = [index] if is_divisible else turn.dialogue

    def select_messages(self, token_budget: int) -> MessageSelection:
        conversation, selection = self._conversation, MessageSelection()
        results = conversation.protection.result_indices
        indices = sorted(self._groups.keys() - self._required - results)
        for index in self._list_instructions(indices):
            self._try_add_message(selection, index, _INSTRUCTIONS_FRACTION * token_budget)
        token_limit = selection.token_count + _RECENT_FRACTION * token_budget
        for index in reversed(indices):
            if not self._try_add_message(selection, index, token_limit):
                break
        rejected_indices: list[int] = []
        token_limit = token_budget
        for rank, index in enumerate(self._ranking):
            if not self._try_add_message(selection, index, token_limit) and index not in results:
                rejected_indices.append(index)
                if not rank:
                    # Leave half of the budget for the passages of the most relevant message.
                    token_limit = token_budget / 2
        if rejected_indices and selection.token_count <= token_budget / 2:
            self._try_add_message(selection, rejected_indices[0], np.inf)
            selection.oversized_indices.update(self._groups[rejected_indices[0]])
        return selection

    @cached_property
    def _ranking(self) -> list[int]:
        """The selectable messages, most relevant first. Ties go to the later message."""
        conversation = self._conversation
        indices = sorted(self._groups.keys() - self._required, reverse=True)
        if not indices:
            return []
        scores = score_messages(
            [conversation.texts[index] for index in reversed(indices)],
            conversation.protection.question,
            conversation.plan,
        )[::-1]
        return [
            indices[position]
            for position in np.argsort(-scores, kind="stable")
            if indices[position] not in conversation.protection.result_indices
            or scores[position] >= _MIN_RESULT_SCORE
        ]

    def _list_instructions(self, indices: list[int]) -> list[int]:
        """Return the first user message, then the standing instructions, newest first."""
        conversation = self._conversation
        user_indices = [
            index for index in indices if conversation.messages[index]["role"] == "user"
        ]
        return user_indices[:1] + [
            index
            for index in reversed(user_indices)
            if _STANDING_INSTRUCTION.search(conversation.texts[index], 0, _MAX_INSTRUCTION_CHARS)
        ]

    def _try_add_message(self, selection: MessageSelection, index: int, token_limit: float) -> bool:
        check_preemption()
        if index in selection.kept_indices and index not in selection.stubs:
            return True
        conversation, group, dialogue = (
            self._conversation,
            self._groups[index],
            self._dialogues[index],
        )
        is_turn_kept = dialogue[0] in selection.kept_indices or dialogue[0] in self._required
        others = [] if is_turn_kept else [other for other in dialogue if other not in group]
        # Keep a message whole if a marker saves nothing, or if a tool result needs its call.
        marked_indices = [
            other
            for other in others
            if conversation.token_estimates[other] > _MARKER_TOKENS
            and len(self._groups[other]) == 1
        ]
        token_cost = (
            conversation.sum_tokens([*group, *others])
            - conversation.sum_tokens(marked_indices)
            + _MARKER_TOKENS * (len(marked_indices) - (index in selection.stubs))
        )
        if selection.token_count + token_cost > token_limit:
            return False
        selection.token_count += token_cost
        selection.kept_indices.update(group, others)
        selection.stubs.pop(index, None)
        for other in marked_indices:
            selection.stubs[other] = conversation.messages[other] | {"content": GAP_MARKER}
        return True
