import pytest

from serve_app.text.shrinking.request_classification import is_request
from tests.unit.text.shrinking.prompts import (
    CONTRACT,
    FACT,
    QUESTION,
    generate_english,
    join_texts,
    make_system_message,
    make_user_message,
    run_shrink,
)

CLOSING_PARAGRAPH = (
    f"{generate_english(3)}If the yellow lamp travels to the winter market, please write."
)
PROMPTS = {
    "between documents": [
        make_user_message(f"{generate_english(200)}{QUESTION}\n\n{CONTRACT}{CLOSING_PARAGRAPH}")
    ],
    "in the system text": [
        make_system_message(QUESTION),
        make_user_message(CONTRACT + CLOSING_PARAGRAPH),
    ],
    "keywords with a role-only system message": [
        make_system_message("You are a lawyer."),
        make_user_message(f"{CONTRACT}Termination fee"),
    ],
}


@pytest.mark.parametrize("layout", PROMPTS)
def test_detected_question_takes_precedence_over_request_phrase_in_document(layout):
    result = run_shrink(PROMPTS[layout], 400, "paragraph_rank")
    assert FACT in join_texts(*result.messages)
    assert not result.advice


def test_question_between_documents_is_protected():
    assert QUESTION in join_texts(
        *run_shrink(PROMPTS["between documents"], 400, "head_tail").messages
    )


@pytest.mark.parametrize("text", ["股东的出资期限是几年", "合同是否可以解除", "Count the days."])
def test_request_is_detected_without_question_mark(text):
    assert is_request(text)
