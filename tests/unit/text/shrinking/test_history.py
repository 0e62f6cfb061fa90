import pytest

from serve_app.text.shrinking.plan import PromptDoesNotFitError
from tests.unit.text.shrinking.prompts import (
    CONTRACT,
    FACT,
    IMAGE,
    QUESTION,
    generate_chat,
    generate_english,
    join_texts,
    make_assistant_message,
    make_system_message,
    make_tool_round,
    make_user_message,
    run_shrink,
)

DROP_OLDEST_TURNS = "drop_oldest_turns"


def test_oldest_turns_are_dropped_from_long_chat():
    messages = generate_chat(100)
    result = run_shrink(messages, 1000, DROP_OLDEST_TURNS)
    kept_messages = result.messages[1:]
    assert result.messages[0] == messages[0]
    assert kept_messages == messages[-len(kept_messages) :]
    assert kept_messages[0]["role"] == "user"
    assert result.token_count > 650
    assert result.strategies == [DROP_OLDEST_TURNS]
    assert [gap.message for gap in result.removed] == list(
        range(1, len(messages) - len(kept_messages))
    )


def test_cut_point_is_stable_as_chat_grows():
    first_contents = [
        run_shrink(generate_chat(turn_count), 2000, DROP_OLDEST_TURNS).messages[1]["content"]
        for turn_count in range(60, 120)
    ]
    assert len(set(first_contents)) <= 7


@pytest.mark.parametrize("target_tokens", range(200, 1200, 90))
def test_tool_call_and_results_are_dropped_together(target_tokens):
    messages = []
    for index in range(12):
        messages += [
            make_user_message(f"Look up {index}."),
            *make_tool_round(index, generate_english(3), generate_english(2)),
            make_assistant_message("Ok"),
        ]
    kept_messages = run_shrink(
        [*messages, make_user_message("And now?")], target_tokens, DROP_OLDEST_TURNS
    ).messages
    call_ids = [call["id"] for message in kept_messages for call in message.get("tool_calls", [])]
    assert call_ids == [
        message["tool_call_id"] for message in kept_messages if message["role"] == "tool"
    ]
    assert kept_messages[0]["role"] == "user"


@pytest.mark.parametrize(
    "final_messages", [[], [make_assistant_message("Half done."), make_user_message("Go on.")]]
)
def test_agent_loop_keeps_task_and_latest_tool_rounds(final_messages):
    rounds = [
        message
        for index in range(60)
        for message in make_tool_round(index, generate_english(4, index))
    ]
    messages = [
        make_system_message("Use tools."),
        make_user_message("Fix the build."),
        *rounds,
        *final_messages,
    ]
    kept_messages = run_shrink(messages, 1000, DROP_OLDEST_TURNS).messages
    assert kept_messages[:2] == messages[:2]
    assert "tool_calls" in kept_messages[2]
    assert kept_messages[-8:] == messages[-8:]


def test_turn_with_always_keep_match_is_not_dropped():
    messages = generate_chat(100)
    kept_messages = run_shrink(
        messages, 1000, DROP_OLDEST_TURNS, paragraph_rank={"always_keep": [r"^Turn 3\."]}
    ).messages
    assert kept_messages[1:3] == messages[7:9]


def test_image_is_dropped_with_its_turn():
    messages = [
        make_user_message([IMAGE, "Look."]),
        make_assistant_message("A cat."),
        make_user_message("Why?"),
    ]
    assert run_shrink(messages, 50, DROP_OLDEST_TURNS).messages == [make_user_message("Why?")]


@pytest.mark.parametrize(
    "intervening_messages",
    [
        [],
        [make_assistant_message("Got it.")],
        [make_assistant_message("Ok"), *generate_chat(4)[1:-1]],
    ],
)
def test_relevant_document_is_ranked_instead_of_dropped(intervening_messages):
    result = run_shrink(
        [make_user_message(CONTRACT), *intervening_messages, make_user_message(QUESTION)],
        600,
        DROP_OLDEST_TURNS,
        "paragraph_rank",
    )
    assert FACT in join_texts(*result.messages)
    assert result.strategies == ["paragraph_rank"]


def test_document_is_shrunk_even_if_it_shares_no_terms_with_question():
    messages = [
        make_user_message(CONTRACT),
        make_assistant_message("Ok"),
        *generate_chat(3)[1:-1],
        make_user_message("Who painted Guernica?"),
    ]
    result = run_shrink(messages, 600, DROP_OLDEST_TURNS, "paragraph_rank")
    assert result.messages[1:] == messages[1:]
    assert result.token_count > 550


def test_next_strategy_runs_when_last_message_exceeds_target():
    messages = [*generate_chat(40)[:-1], make_user_message(f"{CONTRACT}{QUESTION}")]
    result = run_shrink(messages, 800, DROP_OLDEST_TURNS, "paragraph_rank")
    assert result.strategies == [DROP_OLDEST_TURNS, "paragraph_rank"]
    assert FACT in result.messages[-1]["content"]


def test_turns_are_dropped_when_gap_markers_exceed_target():
    assert run_shrink(generate_chat(200), 500, "paragraph_rank", DROP_OLDEST_TURNS).strategies == [
        DROP_OLDEST_TURNS
    ]


def test_error_names_exhausted_strategies():
    with pytest.raises(
        PromptDoesNotFitError, match=r"\(drop_oldest_turns\), .* over the target of 500"
    ):
        run_shrink([make_user_message(f"{CONTRACT}{QUESTION}")], 500, DROP_OLDEST_TURNS)


@pytest.mark.parametrize("strategy", [DROP_OLDEST_TURNS, "compact_history"])
def test_result_before_final_assistant_message_is_truncated(strategy):
    reply = make_assistant_message("The fee is")
    messages = [make_user_message(QUESTION), *make_tool_round("read", CONTRACT), reply]
    result = run_shrink(messages, 500, strategy)
    assert result.messages[-1] == reply
    assert FACT in join_texts(*result.messages)


@pytest.mark.parametrize("strategy", [DROP_OLDEST_TURNS, "compact_history"])
def test_round_before_final_assistant_message_is_dropped_if_its_call_cannot_fit(strategy):
    question, reply = make_user_message(QUESTION), make_assistant_message("The fee is")
    messages = [question, *make_tool_round("read", *["Nothing."] * 20), reply]
    assert run_shrink(messages, 100, strategy).messages == [question, reply]
