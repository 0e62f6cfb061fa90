import pytest

from tests.unit.text.shrinking.prompts import (
    CONTRACT,
    FACT,
    QUESTION,
    generate_chat,
    generate_chinese,
    generate_english,
    join_texts,
    make_assistant_message,
    make_system_message,
    make_user_message,
    run_shrink,
)

CHINESE_FACT = "违约金为四千二百元。"
CHINESE_CONTRACT = f"{generate_chinese(150, 1)}\n\n{CHINESE_FACT}\n\n{generate_chinese(150, 2)}\n\n"
# A document, a question about it, follow-ups, and the answer's evidence.
CHATS = {
    "english": (CONTRACT, QUESTION, ["Really?", "Double-check and quote it exactly."], FACT),
    "chinese": (
        CHINESE_CONTRACT,
        "违约金是多少？",
        ["确定吗", "麻烦把原话找出来给我看看"],
        CHINESE_FACT,
    ),
}
ORDERS = [
    ["paragraph_rank"],
    ["compact_history"],
    ["drop_oldest_turns"],
    ["deduplicate", "compact_history", "paragraph_rank"],
    ["drop_oldest_turns", "paragraph_rank"],
]


def append_follow_ups(messages, follow_ups, answer="See above."):
    for follow_up in follow_ups:
        messages = [*messages, make_assistant_message(answer), make_user_message(follow_up)]
    return messages


@pytest.mark.parametrize("order", ORDERS, ids="+".join)
@pytest.mark.parametrize("is_separate", [False, True])
@pytest.mark.parametrize("language", CHATS)
def test_follow_up_keeps_earlier_question_and_its_evidence(language, is_separate, order):
    document, question, follow_ups, fact = CHATS[language]
    contents = [document, question] if is_separate else [document + question]
    messages = append_follow_ups(list(map(make_user_message, contents)), follow_ups)
    result = run_shrink(messages, 500, *order)
    kept_text = join_texts(*result.messages)
    assert all(text in kept_text for text in (fact, question, *follow_ups))
    assert result.token_count > 400
    assert set(result.strategies) <= set(order)


@pytest.mark.parametrize("strategy", ["compact_history", "drop_oldest_turns"])
def test_document_outlasts_later_turns(strategy):
    document = f"{generate_english(20, 1)}{FACT}\n\n{generate_english(20, 2)}"
    messages = append_follow_ups(
        [make_user_message(document)],
        [f"And item {index}?" for index in range(60)],
        generate_english(3),
    )
    result = run_shrink(append_follow_ups(messages, ["Cost of leaving?"]), 1400, strategy)
    assert result.messages[0] == messages[0]


@pytest.mark.parametrize("strategy", ["compact_history", "drop_oldest_turns"])
def test_long_answer_is_truncated_instead_of_leaving_target_unused(strategy):
    messages = [make_user_message("Draft a lease."), make_assistant_message(CONTRACT)]
    messages += [
        make_user_message("Thanks, and what colour should the cover of the printed binder be?")
    ]
    result = run_shrink(append_follow_ups(messages, [QUESTION]), 600, strategy)
    assert FACT in join_texts(*result.messages)
    assert result.token_count > 500


@pytest.mark.parametrize("strategy", ["compact_history", "drop_oldest_turns"])
@pytest.mark.parametrize("follow_up", ["more", "接着写"])
def test_task_outlasts_repeated_follow_up(follow_up, strategy):
    task = make_user_message("Tell a story about a lighthouse.")
    messages = append_follow_ups(
        [*generate_chat(5)[:-1], task], [follow_up] * 30, generate_english(8)
    )
    assert task in run_shrink(messages, 800, strategy).messages


def test_earlier_question_does_not_cause_refusal():
    messages = append_follow_ups(
        [
            make_system_message(generate_english(24)),
            make_user_message(f"{generate_english(8)}Why?"),
        ],
        ["Who painted Guernica?"],
    )
    kept_messages = run_shrink(messages, 320, "drop_oldest_turns").messages
    assert (kept_messages[0], kept_messages[-1]) == (messages[0], messages[-1])


@pytest.mark.parametrize(
    "element",
    [
        "<user_query>\ntermination fee\n</user_query>",
        '<Question lang="en">The fee on termination, for my notes.</Question>',
        "<用户问题>termination fee</用户问题>",
    ],
)
@pytest.mark.parametrize("template", ["{0}\n\n{1}{2}", "{0}\n\n{2}\n\n{1}", "{0}\n\n{1}{2}\n\n{3}"])
def test_query_tag_guides_ranking(template, element):
    instruction = "Answer the <user_query> from the yellow river lamp sources. Please cite them."
    text = template.format(instruction, CONTRACT, element, generate_english(60, 5))
    kept_text = join_texts(*run_shrink([make_user_message(text)], 200, "paragraph_rank").messages)
    assert FACT in kept_text
    assert element in kept_text


def test_repeated_question_tag_is_document_content():
    entries = "<question>Zebra feeding</question>\n<answer>Hay.</answer>\n" * 3
    text = f"{generate_english(100)}{entries}\n{CONTRACT}I need the termination fee."
    assert FACT in join_texts(
        *run_shrink([make_user_message(text)], 150, "paragraph_rank").messages
    )
