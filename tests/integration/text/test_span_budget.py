"""A span job's token budget, with a real tokenizer."""

from serve_app.text.tokenization.counter import get_token_counter
from tests.unit.text.spans.helpers import find_span_texts, find_spans
from tests.unit.text.spans.test_job import APPLES, FRUIT_TYPES, PEARS, PLUMS, TEXT


def test_budget_selects_spans_by_weighted_score(smol_model):
    apple, pear, plum = get_token_counter(smol_model).count_texts([APPLES, PEARS, PLUMS])
    assert [
        span.token_count for span in find_spans(TEXT, FRUIT_TYPES, tokenizer=smol_model).spans
    ] == [
        apple,
        pear,
        plum,
    ]
    for budget, expected_types in [
        (0, []),
        (apple, ["apple"]),
        (apple + plum, ["apple", "plum"]),
        (apple + pear, ["apple", "pear"]),
    ]:
        assert [
            type_name
            for type_name, _ in find_span_texts(
                TEXT, FRUIT_TYPES, tokenizer=smol_model, budget_tokens=budget
            )
        ] == expected_types
