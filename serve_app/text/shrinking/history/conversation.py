"""A conversation's message sizes, and the messages that the history strategies must keep."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from statistics import median_low

from serve_app.protocol.context_report import RemovedRange
from serve_app.protocol.prompt import Message
from serve_app.text.shrinking.message_texts import (
    count_images,
    format_tool_calls,
    is_system_message,
    join_message_text,
)
from serve_app.text.shrinking.passage_table import GAP_MARKER
from serve_app.text.shrinking.plan import IMAGE_TOKEN_ESTIMATE, PromptCounter, ShrinkPlan
from serve_app.text.shrinking.protection import ProtectedContent
from serve_app.text.shrinking.question_detection import MAX_SHORT_MESSAGE_TOKENS
from serve_app.text.shrinking.turns import MessageGroup, split_turns

# Template overhead. Estimates only guide the selection: an exact count decides whether it fits.
MESSAGE_TOKENS = 5
_TOOL_CALL_TOKENS, _MAX_ROUND_OVERHEAD_TOKENS = 10, 100
# A document is this many times longer than the conversation's median user message.
_DOCUMENT_LENGTH_FACTOR = 4
# The latest documents are kept, as long as each can get this many tokens.
_MIN_DOCUMENT_TOKENS = 128


@dataclass(frozen=True, slots=True)
class HistoryEdit:
    dropped: frozenset[int] = frozenset()
    # Shortened messages, by the index of the original.
    stubs: Mapping[int, Message] = field(default_factory=dict)
    # Kept messages that a truncating strategy must not change. It includes the stubs.
    frozen: frozenset[int] = frozenset()

    def insert_stubs(self, messages: list[Message]) -> list[Message]:
        return [self.stubs.get(index, message) for index, message in enumerate(messages)]

    def apply_edit(self, messages: list[Message]) -> list[Message]:
        return [
            message
            for index, message in enumerate(self.insert_stubs(messages))
            if index not in self.dropped
        ]


@dataclass(slots=True)
class MessageSelection:
    kept_indices: set[int] = field(default_factory=set)
    stubs: dict[int, Message] = field(default_factory=dict)
    # Kept messages that exceed the budget, and must be truncated.
    oversized_indices: set[int] = field(default_factory=set)
    token_count: int = 0


class Conversation:
    def __init__(
        self,
        messages: list[Message],
        protection: ProtectedContent,
        counter: PromptCounter,
        plan: ShrinkPlan,
    ) -> None:
        self.messages, self.protection = messages, protection
        self.counter, self.plan = counter, plan
        self.texts = [join_message_text(message) for message in messages]
        self.token_estimates = self.estimate_tokens(messages)
        self.turns = split_turns(messages, protection.result_indices)
        self.tool_rounds = [group for turn in self.turns for group in turn.tool_rounds]
        # The latest turn without its earlier tool rounds: what the model responds to.
        self.latest_indices = {
            index
            for turn in self.turns[-1:]
            for group in (turn.dialogue, *turn.tool_rounds[-1:])
            for index in group
        }
        # The same, but without a tool round to which the assistant has begun to reply.
        self.essential_indices = self.latest_indices
        if self.turns and len(messages) - 1 in self.turns[-1].dialogue:
            self.essential_indices = set(self.turns[-1].dialogue)
        self.system_indices = {
            index for index, message in enumerate(messages) if is_system_message(message)
        }
        self._pinned_indices = {span.message_index for span in protection.spans}
        self.documents = self._find_documents()
        self._counts: dict[tuple[int, ...], int] = {}
        self._last_count: tuple[HistoryEdit, int] | None = None

    def estimate_tokens(self, messages: list[Message]) -> list[int]:
        token_counts = self.counter.count_texts(
            [join_message_text(message) + format_tool_calls(message) for message in messages]
        )
        return [
            token_count
            + MESSAGE_TOKENS
            + _TOOL_CALL_TOKENS * len(message.get("tool_calls") or ())
            + IMAGE_TOKEN_ESTIMATE * count_images(message)
            for token_count, message in zip(token_counts, messages, strict=True)
        ]

    def sum_tokens(self, indices: Iterable[int]) -> int:
        return sum(self.token_estimates[index] for index in indices)

    def count_prompt(self, indices: Collection[int]) -> int:
        """Return the exact token count of the prompt that has only these messages."""
        key = tuple(sorted(indices))
        if key not in self._counts:
            self._counts[key] = self.counter.count_prompt([self.messages[index] for index in key])
        return self._counts[key]

    def measure_round_overhead(self) -> int:
        """Return the template's tokens for the first tool round, beyond the estimate."""
        turn = next(turn for turn in self.turns if turn.tool_rounds)
        group = turn.tool_rounds[0]
        # In most runs these are the required messages, which are already counted.
        context = [index for index in (*self.system_indices, *turn.dialogue) if index < group[0]]
        added_tokens = self.count_prompt(context + group) - self.count_prompt(context)
        return min(max(added_tokens - self.sum_tokens(group), 0), _MAX_ROUND_OVERHEAD_TOKENS)

    def count_edited_prompt(self, edit: HistoryEdit) -> int:
        if not self._last_count or self._last_count[0] is not edit:
            self._last_count = edit, self.counter.count_prompt(edit.apply_edit(self.messages))
        return self._last_count[1]

    def find_required_messages(self, extra_indices: Iterable[int] = ()) -> set[int]:
        """Return the protected messages and `extra_indices`, with the messages that they need.

        A tool round is required whole, and requires the dialogue of its turn.
        """
        required = {*self._pinned_indices, *self.system_indices, *extra_indices}
        for turn in self.turns:
            groups = [group for group in turn.tool_rounds if not required.isdisjoint(group)]
            if groups or turn is self.turns[-1] or not required.isdisjoint(turn.dialogue):
                required.update(turn.dialogue, *groups)
        return required

    def find_truncatable_messages(self, indices: set[int]) -> set[int]:
        """Return those of `indices` that have unprotected text."""
        spans = set(self.protection.spans)
        return {
            text.message_index
            for text in self.protection.texts
            if text.message_index in indices
            and (text.message_index, 0, len(self.texts[text.message_index])) not in spans
        }

    def drop_all_except(self, kept_indices: Collection[int]) -> frozenset[int]:
        return frozenset(range(len(self.messages))).difference(kept_indices)

    def build_minimal_edit(self, extra_indices: Iterable[int] = ()) -> HistoryEdit:
        """Drop every message that is not protected, essential or in `extra_indices`."""
        required = self.find_required_messages([*self.essential_indices, *extra_indices])
        return HistoryEdit(self.drop_all_except(required))

    def list_removed_ranges(self, edit: HistoryEdit) -> list[RemovedRange]:
        return [
            RemovedRange(
                index,
                0,
                len(self.texts[index]),
                None,
                self.token_estimates[index] - MESSAGE_TOKENS,
                "dropped"
                if index in edit.dropped or edit.stubs[index].get("content") == GAP_MARKER
                else "summarized",
            )
            for index in sorted({*edit.dropped, *edit.stubs})
        ]

    def _find_documents(self) -> MessageGroup:
        """Return the long user messages, which are truncated instead of dropped.

        No term overlap with the question is required: a follow-up, a paraphrase or a question in
        another language has none.
        """
        results = self.protection.result_indices
        user_indices = [
            index
            for index, message in enumerate(self.messages)
            if message["role"] == "user" and index not in results
        ]
        token_budget = max(self.plan.target_tokens - self.sum_tokens(self.system_indices), 1)
        median_tokens = median_low([self.token_estimates[index] for index in user_indices] or [0])
        min_tokens = min(
            max(
                min(MAX_SHORT_MESSAGE_TOKENS, token_budget // 4),
                _DOCUMENT_LENGTH_FACTOR * median_tokens,
            ),
            token_budget // 2,
        )
        return [
            index
            for index in user_indices
            if self.token_estimates[index]
            - IMAGE_TOKEN_ESTIMATE * count_images(self.messages[index])
            > min_tokens
        ][-max(token_budget // _MIN_DOCUMENT_TOKENS, 1) :]
