"""Finds the text that no strategy may remove, in addition to system messages."""

from dataclasses import dataclass

from serve_app.protocol.prompt import Message
from serve_app.text.language.sentences import normalize_newlines
from serve_app.text.shrinking.follow_ups import find_earlier_questions
from serve_app.text.shrinking.message_texts import (
    MessageSpan,
    MessageText,
    is_system_message,
    join_message_text,
    list_shrinkable_texts,
)
from serve_app.text.shrinking.patterns import find_pattern_spans
from serve_app.text.shrinking.plan import PromptCounter, ShrinkPlan
from serve_app.text.shrinking.question_detection import DetectedQuestion, QuestionDetector
from serve_app.text.shrinking.request_classification import is_generic_request
from serve_app.text.shrinking.system_tags import find_instruction_spans
from serve_app.text.shrinking.turns import find_tool_results

# For a continuation: the suffix that is protected, and the suffix that is used as the query.
_PROTECTED_SUFFIX_CHARS = 100
_QUERY_SUFFIX_CHARS = 1000
# The fractions of the target for an agent's task, and for the user's later instructions.
_MAX_TASK_FRACTION, _MAX_INSTRUCTIONS_FRACTION = 0.5, 0.2
# The minimum cost of keeping a turn, besides its user message.
_TURN_TOKENS = 16


@dataclass(frozen=True, slots=True)
class ProtectedContent:
    texts: list[MessageText]
    question: DetectedQuestion
    # These spans pin every passage that they overlap. Passages are instead split at
    # `question.spans`.
    request_spans: list[MessageSpan]
    always_keep_spans: list[MessageSpan]
    # An agent's task, and the system text around shrinkable tags.
    instruction_spans: list[MessageSpan]
    # Earlier questions and an agent's other instructions. They may be unrelated to the question, so
    # they are protected only if the prompt can fit with them.
    history_spans: list[MessageSpan]
    result_indices: set[int]

    @property
    def context_spans(self) -> list[MessageSpan]:
        """Passages are split at these spans, as they are at `question.spans`."""
        return self.instruction_spans + self.history_spans

    @property
    def spans(self) -> list[MessageSpan]:
        return (
            self.question.spans + self.request_spans + self.always_keep_spans + self.context_spans
        )


def find_protected_content(
    messages: list[Message], counter: PromptCounter, plan: ShrinkPlan
) -> ProtectedContent:
    instruction_spans = find_instruction_spans(messages, plan.policy.shrinkable_system_tags)
    texts = list_shrinkable_texts(messages, {span.message_index for span in instruction_spans})
    result_indices = find_tool_results(messages)
    user_texts = [
        text._replace(text=normalize_newlines(text.text))
        for text in texts
        if messages[text.message_index]["role"] == "user"
        and text.message_index not in result_indices
    ]
    if plan.is_continuation:
        question = DetectedQuestion(query=texts[-1].text[-_QUERY_SUFFIX_CHARS:] if texts else "")
    else:
        system_text = _join_system_instructions(messages, instruction_spans)
        question = QuestionDetector(user_texts, system_text, counter, plan).detect_question()
    question.earlier_questions, history_spans = find_earlier_questions(
        messages, user_texts, question.query, counter, plan
    )
    if result_indices:
        task_spans, other_spans = _find_agent_instructions(
            user_texts, result_indices, counter, plan
        )
        instruction_spans += task_spans
        history_spans += other_spans

    request_spans = question.inline_spans.copy()
    # The model also continues a final assistant message.
    if (
        texts
        and texts[-1].message_index == len(messages) - 1
        and (plan.is_continuation or messages[-1]["role"] == "assistant")
    ):
        suffix_start = max(0, len(texts[-1].text) - _PROTECTED_SUFFIX_CHARS)
        request_spans.append(texts[-1].make_span(suffix_start))
    if query := (plan.query or "").strip():
        question.is_inferred, question.earlier_questions = False, ()
        question.query = "" if is_generic_request(query) else query
        for text in reversed(texts):
            if (
                messages[text.message_index]["role"] == "user"
                and (offset := text.text.find(query)) >= 0
            ):
                request_spans.append(text.make_span(offset, offset + len(query)))
                break
    always_keep_spans = [
        span
        for pattern in plan.policy.paragraph_rank.always_keep
        for span in find_pattern_spans(texts, pattern)
    ]
    return ProtectedContent(
        texts,
        question,
        request_spans,
        always_keep_spans,
        instruction_spans,
        history_spans,
        result_indices,
    )


def _join_system_instructions(messages: list[Message], spans: list[MessageSpan]) -> str:
    """Join the system messages, reducing each one that has `spans` to those spans."""
    texts = {
        index: join_message_text(message)
        for index, message in enumerate(messages)
        if is_system_message(message)
    }
    parts: dict[int, list[str]] = {}
    for index, start, end in spans:
        parts.setdefault(index, []).append(texts[index][start:end])
    return "\n".join("".join(parts.get(index, [text])) for index, text in texts.items()).strip()


def _find_agent_instructions(
    user_texts: list[MessageText],
    result_indices: set[int],
    counter: PromptCounter,
    plan: ShrinkPlan,
) -> tuple[list[MessageSpan], list[MessageSpan]]:
    """Return the spans of the task and of the user's other messages, within their token limits.

    The task is the last user message before the first tool result.
    """
    first_result_index = min(result_indices)
    task_index = max(
        (text.message_index for text in user_texts if text.message_index < first_result_index),
        default=None,
    )

    def select_spans(texts: list[MessageText], fraction: float) -> list[MessageSpan]:
        spans, remaining_tokens = [], fraction * plan.target_tokens
        token_counts = counter.count_texts([text.text for text in texts])
        for text, token_count in zip(texts, token_counts, strict=True):
            if (cost := token_count + _TURN_TOKENS) <= remaining_tokens:
                spans.append(text.make_span())
                remaining_tokens -= cost
        return spans

    task_texts = [text for text in user_texts if text.message_index == task_index]
    other_texts = [text for text in reversed(user_texts) if text.message_index != task_index]
    return (
        select_spans(task_texts, _MAX_TASK_FRACTION),
        select_spans(other_texts, _MAX_INSTRUCTIONS_FRACTION),
    )
