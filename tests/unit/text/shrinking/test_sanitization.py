import pytest

from serve_app.text.shrinking.sanitization import sanitize_messages
from tests.unit.text.shrinking.prompts import IMAGE, make_system_message, make_user_message


def test_control_characters_are_counted_and_removed():
    messages = [
        make_system_message("Be\x00 brief"),
        make_user_message(["\ufeffa\x7f", IMAGE, {"type": "text", "text": "\x9b"}]),
    ]
    expected = [
        make_system_message("Be brief"),
        make_user_message(["a", IMAGE, {"type": "text", "text": ""}]),
    ]
    assert sanitize_messages(messages) == (expected, 4)
    assert messages[0] == make_system_message("Be\x00 brief")


def test_whitespace_joiners_and_numbers_are_preserved():
    messages = [make_user_message("a\tb\r\n\f👩\u200d🔬\ufe0f می\u200cشود 1\u202f200,50 ½ −3%")]
    sanitized_messages, removed_chars = sanitize_messages(messages)
    assert sanitized_messages is messages
    assert removed_chars == 0


def test_control_character_between_digits_becomes_space():
    messages = [make_user_message("12\x02\x0334 1\ufeff0")]
    assert sanitize_messages(messages) == ([make_user_message("12 34 10")], 3)


@pytest.mark.parametrize("text", ["12\ufeff\x0134", "12.\x0134", "12\x01.5", "12,\x00345"])
def test_numbers_are_not_merged_across_separator_or_bom(text):
    assert " " in sanitize_messages([make_user_message(text)])[0][0]["content"]
