import pytest
from pydantic import ValidationError

from serve_app.config.policy import TruncatePolicy
from serve_app.text.shrinking.plan import PromptDoesNotFitError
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


def shrink_system_text(content, *strategies):
    messages = [make_system_message(content), make_user_message(QUESTION)]
    return run_shrink(messages, 300, *strategies, shrinkable_system_tags=["context", "资料"])


@pytest.mark.parametrize(
    "segments",
    [
        ["Use the <context> below. Be exact.\n<context>", CONTRACT, "</context>\nAdmit doubt."],
        ['只根据资料回答。<资料 id="1">', CONTRACT, "</资料>不知道就直说。"],
        ["<context>", generate_english(99), "</context> Be kind. <资料>", CONTRACT, "</资料>"],
        ["Be exact. <context>", f"<资料>{CONTRACT}</资料>{generate_english(99)}", "</context>"],
    ],
    ids=["mentioned", "chinese", "several", "nested"],
)
@pytest.mark.parametrize("as_parts", [False, True])
def test_only_tag_content_is_shrunk(segments, as_parts):
    content = segments if as_parts else "".join(segments)
    result = shrink_system_text(content, "compact_history", "paragraph_rank")
    kept_text = join_texts(result.messages[0])
    assert all(text in kept_text for text in (FACT, *segments[::2]))
    assert {removed.message for removed in result.removed} == {0}


@pytest.mark.parametrize(
    "template", ["<context>{}", "<contexts>{}</contexts>", "{}<context>a</context>"]
)
def test_other_system_text_is_protected(template):
    with pytest.raises(PromptDoesNotFitError, match="target of 300: system text"):
        shrink_system_text(template.format(CONTRACT), "paragraph_rank")


def test_history_strategy_alone_does_not_shrink_system_text():
    with pytest.raises(PromptDoesNotFitError, match="add a strategy"):
        shrink_system_text(f"<context>{CONTRACT}</context>", "compact_history")


def test_tag_name_with_brackets_is_rejected():
    with pytest.raises(ValidationError, match="is not a tag name"):
        TruncatePolicy(shrinkable_system_tags=["<context>"])
