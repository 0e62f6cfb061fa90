import pytest

from serve_app.text.shrinking.plan import PromptDoesNotFitError
from tests.unit.text.shrinking.prompts import (
    CONTRACT,
    FACT,
    IMAGE,
    QUESTION,
    TRUNCATING_STRATEGIES,
    FakePromptCounter,
    generate_chinese,
    generate_english,
    join_texts,
    make_assistant_message,
    make_system_message,
    make_tool_round,
    make_user_message,
    run_shrink,
)

LAYOUTS = {
    "after": [make_user_message(f"{CONTRACT}{QUESTION}")],
    "before": [make_user_message(f"{QUESTION}\n\n{CONTRACT}")],
    "on the same line": [make_user_message(f"{CONTRACT} {QUESTION}".replace("\n", " "))],
    "before its options": [
        make_user_message(f"{CONTRACT}{QUESTION}\n\nA) None\nB) Some\n\nAnswer in French.")
    ],
    "next message": [make_user_message(CONTRACT), make_user_message(QUESTION)],
    "previous message": [make_user_message(QUESTION), make_user_message(CONTRACT)],
    "previous turn": [
        make_user_message(QUESTION),
        make_assistant_message("Paste it."),
        make_user_message(CONTRACT),
    ],
    "separate part": [make_user_message([{"type": "text", "text": CONTRACT}, IMAGE, QUESTION])],
    "tool result": [make_user_message(QUESTION), *make_tool_round("a", CONTRACT)],
    "several documents": [
        make_user_message(generate_english(300, 3)),
        make_user_message(CONTRACT),
        make_user_message(generate_english(300)),
        make_user_message(QUESTION),
    ],
}


@pytest.mark.parametrize("strategy", TRUNCATING_STRATEGIES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_system_messages_and_question_are_never_removed(layout, strategy):
    system_messages = [
        make_system_message(generate_english(12)),
        {"role": "developer", "content": generate_english(4)},
    ]
    result = run_shrink([*system_messages, *LAYOUTS[layout]], 350, strategy)
    assert result.messages[:2] == system_messages
    assert QUESTION in join_texts(*result.messages)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_answer_is_kept_for_every_question_position(layout):
    assert FACT in join_texts(*run_shrink(LAYOUTS[layout], 300, "paragraph_rank").messages)


def test_explicit_query_is_used_for_ranking():
    result = run_shrink(
        [make_user_message(CONTRACT)], 200, "paragraph_rank", query="termination fee"
    )
    assert FACT in join_texts(*result.messages)


@pytest.mark.parametrize("strategy", TRUNCATING_STRATEGIES)
def test_completion_suffix_is_protected(strategy):
    text = f"{CONTRACT}And then the keeper of the"
    result = run_shrink([make_user_message(text)], 300, strategy, is_continuation=True)
    assert result.messages[0]["content"].endswith(text[-100:])


@pytest.mark.parametrize("strategy", TRUNCATING_STRATEGIES)
def test_always_keep_applies_to_every_strategy(strategy):
    text = f"{generate_chinese(200)}存在重大风险。{generate_chinese(200, 1)}\n\n请总结全文。"
    result = run_shrink(
        [make_user_message(text)], 300, strategy, paragraph_rank={"always_keep": ["重大风险"]}
    )
    assert "存在重大风险。" in join_texts(*result.messages)


@pytest.mark.parametrize(
    ("expected_source", "preceding_messages", "question", "options"),
    [
        ("system text", [make_system_message(generate_english(40))], QUESTION, {}),
        ("tool definitions", [], QUESTION, {"counter": FakePromptCounter(tool_tokens=400)}),
        ("always_keep matches", [], QUESTION, {"paragraph_rank": {"always_keep": ["river"]}}),
        ("the question", [], f"请问{'山水' * 60}？", {}),
    ],
)
def test_error_names_largest_protected_content(
    expected_source, preceding_messages, question, options
):
    with pytest.raises(
        PromptDoesNotFitError, match=rf"\d+ over the target of 100: {expected_source}"
    ):
        run_shrink(
            [*preceding_messages, make_user_message(CONTRACT + question)],
            100,
            "paragraph_rank",
            **options,
        )


@pytest.mark.parametrize(
    "request_text",
    ["I need the termination fee", "Termination fee, in euros", "Is there a termination fee"],
)
def test_request_without_question_mark_is_used_as_query(request_text):
    kept_text = join_texts(
        *run_shrink([make_user_message(CONTRACT + request_text)], 300, "paragraph_rank").messages
    )
    assert FACT in kept_text
    assert kept_text.endswith(request_text)


def test_question_inside_transcript_is_not_used_as_query():
    text = f"Summarize this meeting.\n\n{CONTRACT}Chair: is the window open?"
    assert (
        "Ask a specific question"
        in run_shrink([make_user_message(text)], 300, "paragraph_rank").advice[0]
    )


def test_first_speaker_turn_is_not_used_as_query():
    turns = "".join(f"Chair: {generate_english(3, seed)}\n" for seed in range(100))
    text = f"Chair: is the zebra here?\n{turns}Chair: the zebra left.\n{turns}{FACT}\n\n{QUESTION}"
    kept_text = join_texts(*run_shrink([make_user_message(text)], 300, "paragraph_rank").messages)
    assert FACT in kept_text
    assert "zebra" not in kept_text
