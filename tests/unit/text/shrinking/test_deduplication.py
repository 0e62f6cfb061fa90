import pytest

from serve_app.text.shrinking.deduplication import estimate_unique_fractions
from serve_app.text.shrinking.plan import PromptDoesNotFitError
from tests.unit.text.shrinking.prompts import (
    CONTRACT,
    FACT,
    QUESTION,
    generate_english,
    join_texts,
    make_assistant_message,
    make_user_message,
    run_shrink,
)

APPENDIX = f"Appendix A Standard Terms\n\n{generate_english(40, 99)}"


def test_repeated_appendix_is_replaced_by_back_reference():
    messages = [
        make_user_message(f"Order {index} is for lamps.\n\n{APPENDIX}") for index in range(100)
    ]
    result = run_shrink([*messages, make_user_message(QUESTION)], 5000, "deduplicate")
    text = join_texts(*result.messages)
    assert result.messages[0] == messages[0]
    assert text.count(APPENDIX) == 1
    assert text.count('[Same as above: "Appendix A Standard Terms') == len(result.removed) == 99
    assert all(f"Order {index} is" in text for index in range(100))
    assert {join_texts(messages[gap.message])[gap.start : gap.end] for gap in result.removed} == {
        APPENDIX
    }
    assert result.strategies == ["deduplicate"]


def test_near_duplicate_keeps_sentence_with_changed_number():
    changed_fact = FACT.replace("4,200", "4,300")
    messages = [
        make_user_message(CONTRACT),
        make_user_message(CONTRACT.replace(FACT, changed_fact)),
        make_user_message(QUESTION),
    ]
    assert changed_fact in run_shrink(messages, 4500, "deduplicate").messages[1]["content"]


def test_identical_rows_under_different_header_are_not_duplicates():
    rows = "".join(f"| part {index} | {index} |\n" for index in range(50))
    text = f"| Item | 2023 |\n|-|-|\n{rows}\n| Item | 2024 |\n|-|-|\n{rows}"
    with pytest.raises(PromptDoesNotFitError, match=r"After .* strategies \(deduplicate\)"):
        run_shrink([make_user_message(text), make_user_message(QUESTION)], 500, "deduplicate")


def test_paragraph_rank_does_not_select_duplicates():
    messages = [
        make_user_message(CONTRACT),
        make_user_message(CONTRACT),
        make_user_message(QUESTION),
    ]
    result = run_shrink(messages, 400, "deduplicate", "paragraph_rank")
    assert join_texts(*result.messages).count(FACT) == 1
    assert result.strategies == ["deduplicate", "paragraph_rank"]


def test_back_reference_never_refers_to_dropped_turn():
    turns = [
        [make_user_message(f"{generate_english(8, index)}{APPENDIX}"), make_assistant_message("Ok")]
        for index in range(30)
    ]
    messages = [message for turn in turns for message in turn] + [make_user_message(QUESTION)]
    result = run_shrink(messages, 1500, "deduplicate", "drop_oldest_turns")
    assert result.strategies == ["deduplicate", "drop_oldest_turns"]
    assert APPENDIX in result.messages[0]["content"]
    assert len(result.messages) > 10


@pytest.mark.parametrize(
    ("old_line", "new_line"),
    [
        ("        return total\n", "    return total\n"),
        ("    retries: 3\n", "retries: 3\n"),
        ("\treturn total\n", "    return total\n"),
        ("41:         return total\n", "41:     return total\n"),
    ],
)
def test_change_of_indentation_is_not_duplicate(old_line, new_line):
    code = "".join(f"    rate_{index} = lookup({index})\n" for index in range(30))
    messages = [make_user_message(APPENDIX + code + line) for line in (old_line, new_line)]
    result = run_shrink([*messages, make_user_message(QUESTION)], 1100, "deduplicate")
    assert result.messages[1]["content"].endswith(f")\n{new_line}")


def test_unique_fraction_ignores_line_wrapping():
    text, other_text = generate_english(80, 1), generate_english(80, 2)
    fractions = estimate_unique_fractions([text, "", text.replace(" ", "\n") + other_text])
    assert fractions == pytest.approx([1, 1, 0.5], abs=0.1)
