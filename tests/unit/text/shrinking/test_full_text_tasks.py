import pytest

from serve_app.text.shrinking.plan import PromptDoesNotFitError
from tests.unit.text.shrinking.prompts import (
    CONTRACT,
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
from tests.unit.text.shrinking.test_compaction import make_round

DOCUMENT = make_user_message(CONTRACT)
ACKNOWLEDGEMENT = make_assistant_message("Sure.")
TRANSLATOR = make_system_message("You are a professional legal translator.")
STRATEGIES = ("deduplicate", "compact_history", "paragraph_rank")

REFUSED_PROMPTS = {
    "before the text": [make_user_message(f"Translate this into French.\n\n{CONTRACT}")],
    "after the text": [make_user_message(f"{CONTRACT}请把以上内容翻译成中文")],
    "text that ends with a question": [make_user_message(f"Fix the typos:\n\n{CONTRACT}Why not?")],
    "separate message": [DOCUMENT, make_user_message("Proofread it.")],
    "later turn": [DOCUMENT, ACKNOWLEDGEMENT, make_user_message("Translate it into French.")],
    "earlier turn": [make_user_message("Proofread what I send next."), ACKNOWLEDGEMENT, DOCUMENT],
    "continued": [
        make_user_message(f"Translate this into French.\n\n{CONTRACT}"),
        make_assistant_message("La rivière"),
        make_user_message("Continue."),
    ],
    "system instruction": [make_system_message("Translate the user's text to French."), DOCUMENT],
    "system role": [TRANSLATOR, DOCUMENT],
    "total after an answer": [
        make_user_message(CONTRACT + QUESTION),
        make_assistant_message("It is 4,200 euros."),
        make_user_message("Add up all the amounts."),
    ],
    "instruction of two lines": [
        DOCUMENT,
        ACKNOWLEDGEMENT,
        make_user_message("Translate the document into French.\nKeep the layout."),
    ],
    "later result that the task names": [
        make_user_message("Translate lease.txt."),
        *make_round(".", "lease.txt"),
        *make_round("lease.txt", CONTRACT),
    ],
    "tool result": [make_user_message("Translate a.txt."), *make_tool_round("read", CONTRACT)],
}
SHRUNK_PROMPTS = {
    "title that names a translation": [
        make_user_message(f"English Translation of the Lease\n\n{CONTRACT}\n\n{QUESTION}")
    ],
    "link before a summarized page": [
        make_user_message(f"Edit this page\n\n{CONTRACT}"),
        make_user_message("Summarize it."),
    ],
    "question to a translator": [TRANSLATOR, DOCUMENT, make_user_message(QUESTION)],
    "language of answers": [
        make_system_message("Translate your answers into French. If asked, rewrite the text."),
        DOCUMENT,
        make_user_message(QUESTION),
    ],
    "question after a task": [
        make_user_message(f"Translate this into French.\n\n{CONTRACT}"),
        make_assistant_message("La rivière"),
        make_user_message(QUESTION),
    ],
    "translation of an answer": [
        make_user_message(CONTRACT + QUESTION),
        make_assistant_message("It is 4,200 euros."),
        make_user_message("Translate that into French."),
    ],
    "agent that fixes one typo": [
        make_user_message("Fix the typo in README"),
        *make_round("README", CONTRACT),
    ],
    "result that the task does not name": [
        make_user_message("Translate lease.txt."),
        *make_round("lease.txt", "The rent is due."),
        *make_round("build.txt", CONTRACT),
    ],
    "total of an answer": [
        make_user_message(CONTRACT + QUESTION),
        make_assistant_message("There are two: 4,200 and 300 euros."),
        make_user_message("Add these up."),
    ],
    "agent that rewrites": [
        make_user_message("Rewrite this file to use pathlib."),
        *make_tool_round("read", CONTRACT),
    ],
}


@pytest.mark.parametrize("name", REFUSED_PROMPTS)
def test_full_text_task_is_refused_unless_policy_allows_shrinking(name):
    with pytest.raises(PromptDoesNotFitError, match=r"needs every line.*on_full_text_task"):
        run_shrink(REFUSED_PROMPTS[name], 500, *STRATEGIES)
    assert run_shrink(REFUSED_PROMPTS[name], 500, *STRATEGIES, on_full_text_task="shrink").removed


@pytest.mark.parametrize("name", SHRUNK_PROMPTS)
def test_prompt_that_does_not_need_every_line_is_shrunk(name):
    assert run_shrink(SHRUNK_PROMPTS[name], 500, *STRATEGIES).removed


@pytest.mark.parametrize("strategy", ["drop_oldest_turns", "compact_history", "paragraph_rank"])
def test_old_turns_are_removed_if_text_to_translate_fits(strategy):
    request = f"Translate this into French:\n\n{generate_english(30, 5)}"
    messages = [*generate_chat(14)[:-1], make_user_message(request)]
    assert request in join_texts(*run_shrink(messages, 600, strategy).messages)


def test_repeats_outside_text_to_translate_are_deduplicated():
    request = make_user_message(f"Translate this into French:\n\n{generate_english(8, 5)}")
    messages = [DOCUMENT, ACKNOWLEDGEMENT, DOCUMENT, ACKNOWLEDGEMENT, request]
    assert run_shrink(messages, 4500, *STRATEGIES).strategies == ["deduplicate"]
