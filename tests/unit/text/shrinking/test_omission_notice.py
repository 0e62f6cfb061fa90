import pytest

from serve_app.text.shrinking.omission_notice import CHINESE_NOTICE, ENGLISH_NOTICE, OmissionNotice
from tests.unit.text.shrinking.prompts import (
    CONTRACT,
    IMAGE,
    QUESTION,
    TRUNCATING_STRATEGIES,
    FakePromptCounter,
    generate_chat,
    generate_chinese,
    join_texts,
    make_system_message,
    make_user_message,
    run_shrink,
)


@pytest.mark.parametrize(
    "strategy", [*TRUNCATING_STRATEGIES, "drop_oldest_turns", "compact_history"]
)
def test_notice_is_added_once_without_changing_roles_or_system_text(strategy):
    messages = generate_chat(25)
    result = run_shrink(messages, 600, strategy, keep_notice=True)
    assert result.messages[0] == messages[0]
    assert result.messages[1]["role"] == "user"
    assert result.messages[1]["content"].startswith(ENGLISH_NOTICE)
    assert join_texts(*result.messages).count(ENGLISH_NOTICE) == 1


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([generate_chinese(90), QUESTION], ENGLISH_NOTICE),
        ([f"{CONTRACT}违约金是多少？"], CHINESE_NOTICE),
        (["把 settings.py 里的 retry_ms 改成 retry_delay"], CHINESE_NOTICE),
        (["请看下表,Zoe欠多少钱\nname,amount\n" + "Anna Smith,12\n" * 200], CHINESE_NOTICE),
        (["What does 违约金 mean in this contract?"], ENGLISH_NOTICE),
    ],
)
def test_notice_has_language_of_first_request(texts, expected):
    assert OmissionNotice(list(map(make_user_message, texts)), False).text == expected


@pytest.mark.parametrize("content", [[IMAGE], [IMAGE, {"type": "text", "text": QUESTION}], None])
def test_notice_is_added_to_any_content_form_only_once(content):
    messages = [make_system_message("Be brief."), make_user_message(content)]
    notice = OmissionNotice(messages, False)
    assert join_texts(*notice.add_notice(notice.add_notice(messages))).count(ENGLISH_NOTICE) == 1


def test_completion_keeps_its_start_and_end():
    text = f"<|fim_prefix|>{CONTRACT}<|fim_middle|>"
    result = run_shrink(
        [make_user_message(text)], 400, "head_tail", is_continuation=True, keep_notice=True
    )
    kept_text = join_texts(*result.messages)
    assert kept_text.startswith(text[:100])
    assert kept_text.endswith(text[-100:])
    assert f"{ENGLISH_NOTICE}[…]" in kept_text


@pytest.mark.parametrize("strategy", ["drop_oldest_turns", "compact_history"])
def test_notice_is_left_out_if_only_protected_content_fits(strategy):
    messages = generate_chat(10)
    expected = [messages[0], messages[-1]]
    target_tokens = FakePromptCounter().count_prompt(expected)
    assert run_shrink(messages, target_tokens, strategy, keep_notice=True).messages == expected
