from tests.unit.text.shrinking.prompts import (
    generate_english,
    join_texts,
    make_user_message,
    run_shrink,
)

OPENINGS = ["Borealis supplies tools.", "Cygnus is at 4 Mill Street.", "Draco supplies parts."]
FEES = [f"The termination fee is {amount} euros." for amount in (100, 200, 300)]


def shrink_agreements(question):
    messages = [
        make_user_message(
            f"{opening}\n\n{generate_english(40, seed)}{fee}\n\n{generate_english(40, seed + 3)}"
        )
        for seed, (opening, fee) in enumerate(zip(OPENINGS, FEES, strict=True))
    ]
    result = run_shrink([*messages, make_user_message(question)], 220, "paragraph_rank")
    return [join_texts(message) for message in result.messages[:3]]


def test_named_document_gets_the_token_budget():
    *other_texts, text = shrink_agreements("Consider Draco's agreement. What is the fee?")
    assert FEES[2] in text
    assert len(text) > len("".join(other_texts))


def test_partial_match_of_a_name_does_not_exclude_other_documents():
    texts = shrink_agreements("Consider Street Stream's agreement. What is the termination fee?")
    assert all(fee in text for fee, text in zip(FEES, texts, strict=True))
