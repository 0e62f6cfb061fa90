"""Finds the earlier questions that the current question may continue."""

from collections.abc import Iterator
from itertools import islice

from serve_app.protocol.prompt import Message
from serve_app.text.shrinking.message_texts import (
    MessageSpan,
    MessageText,
    count_images,
    join_message_text,
)
from serve_app.text.shrinking.plan import IMAGE_TOKEN_ESTIMATE, PromptCounter, ShrinkPlan
from serve_app.text.shrinking.question_detection import (
    DetectedQuestion,
    QuestionDetector,
    get_latest_input,
)
from serve_app.text.shrinking.request_classification import extract_search_terms

_MAX_QUESTIONS, _MAX_SCANNED_INPUTS = 8, 64
# The fraction of the target that the earlier questions may use.
_MAX_TARGET_FRACTION = 1 / 3
# A question with more search terms than this is assumed to be self-contained.
_MAX_FOLLOW_UP_TERMS = 5
_MIN_DOCUMENT_CHARS = 1000


def find_earlier_questions(
    messages: list[Message],
    user_texts: list[MessageText],
    current_query: str,
    counter: PromptCounter,
    plan: ShrinkPlan,
) -> tuple[tuple[str, ...], list[MessageSpan]]:
    """Return the queries of the earlier questions, newest first, and their spans.

    Wording does not reliably show whether a question is a follow-up, so the previous question is
    always included. The chain ends at a self-contained question, unless the conversation has a
    document: ranking then weighs each question by how well it matches that document.
    """
    has_document = any(len(text.text) >= _MIN_DOCUMENT_CHARS for text in user_texts)
    queries: list[str] = []
    spans: list[MessageSpan] = []
    remaining_tokens = _MAX_TARGET_FRACTION * plan.target_tokens
    for question in islice(_iter_earlier_questions(user_texts, counter, plan), _MAX_SCANNED_INPUTS):
        # A repeated message, such as "continue", adds nothing to the latest one.
        is_repeated = question.query and question.query in (current_query, *queries)
        if is_repeated or (question.is_inferred and not question.spans):
            continue
        question_spans = question.spans + question.inline_spans
        texts = [
            join_message_text(messages[index])[start:end] for index, start, end in question_spans
        ]
        remaining_tokens -= sum(counter.count_texts(texts)) + sum(
            IMAGE_TOKEN_ESTIMATE * count_images(messages[span.message_index])
            for span in question_spans
        )
        if remaining_tokens < 0:
            break
        spans += question_spans
        queries += filter(None, [question.query])
        is_self_contained = extract_search_terms(question.query).size > _MAX_FOLLOW_UP_TERMS
        if len(queries) == _MAX_QUESTIONS or (is_self_contained and not has_document):
            break
    return tuple(queries), spans


def _iter_earlier_questions(
    user_texts: list[MessageText], counter: PromptCounter, plan: ShrinkPlan
) -> Iterator[DetectedQuestion]:
    while user_texts := user_texts[: -len(get_latest_input(user_texts))]:
        yield QuestionDetector(get_latest_input(user_texts), "", counter, plan).detect_question()
