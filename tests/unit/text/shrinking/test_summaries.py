import re

import pytest

from serve_app.config.policy import TruncatePolicy
from serve_app.text.shrinking.summary.request import build_summary_messages, compute_summary_budget
from serve_app.text.shrinking.summary.validation import drop_unsupported_sentences
from tests.unit.text.shrinking.prompts import (
    CONTRACT,
    FACT,
    QUESTION,
    FakePromptCounter,
    FakeSummarizer,
    generate_english,
    join_texts,
    make_user_message,
    run_shrink,
)

SETTINGS = {"summary_model": "small", "chunk_tokens": 600}
SUMMARY_REQUEST = make_user_message("Summarize this.")


def shrink_with_summarizer(
    text, target_tokens, model, *later_strategies, question=SUMMARY_REQUEST, app="app", **settings
):
    return run_shrink(
        [make_user_message(text), question],
        target_tokens,
        "summarize_first",
        *later_strategies,
        app=app,
        summarizer=model,
        summarize_first=SETTINGS | settings,
    )


def test_chunks_are_sized_by_summarizer_tokenizer_and_window():
    model = FakeSummarizer(context_tokens=900, token_multiplier=3)
    result = shrink_with_summarizer(generate_english(400), 1500, model, chunk_tokens=4000)
    assert len(model.chunks) > 10
    assert all(
        model.count_texts([text])[0] + max_tokens <= 900 for text, max_tokens in model.chunks
    )
    assert "[Summary: " in join_texts(*result.messages)
    assert {gap.how for gap in result.removed} == {"summarized"}
    assert result.advice == []


def test_chunks_start_at_clause_boundaries():
    model = FakeSummarizer()
    shrink_with_summarizer(
        "".join(f"{index}.1 {generate_english(7, index)}\n" for index in range(1, 50)),
        900,
        model,
    )
    assert len(model.chunks) > 3
    assert all(re.match(r"\d+\.1 ", text) for text, _ in model.chunks)


def test_table_rows_are_kept_verbatim_and_not_summarized():
    header = "| Item | Sum |\n|---|---|\n"
    rows = "".join(f"| part {index} | {index * 31}.50 |\n" for index in range(100))
    model = FakeSummarizer()
    result = shrink_with_summarizer(
        f"{generate_english(200)}{header}{rows}\n{generate_english(200, 1)}", 1200, model
    )
    lines = [line for line in join_texts(*result.messages).splitlines(True) if "|" in line]
    assert model.chunks
    assert not any("|" in text for text, _ in model.chunks)
    assert "".join(lines[:2]) == header
    assert len(lines) > 10
    assert set(lines[2:]) <= set(rows.splitlines(True))


def test_shared_appendix_is_summarized_once_per_app():
    appendix = f"Appendix A Standard Terms\n\nZebras graze. {generate_english(40, 99)}"
    model = FakeSummarizer()
    for app, seed in [("one", 1), ("one", 2), ("one", 3), ("two", 4)]:
        shrink_with_summarizer(
            generate_english(100 + 4 * seed, seed) + appendix, 400, model, app=app
        )
    assert sum("Zebras graze." in text for text, _ in model.chunks) == 2


def test_summaries_over_budget_are_summarized_again():
    model = FakeSummarizer(
        lambda text, max_tokens: "Gist of the whole matter here. " * (max_tokens // 7)
    )
    result = shrink_with_summarizer(generate_english(1200), 300, model)
    assert any(text.startswith("Gist") for text, _ in model.chunks)
    assert "[Summary: Gist" in join_texts(*result.messages)
    assert result.advice == []


def raise_connection_error(text, max_tokens):
    raise ConnectionError


@pytest.mark.parametrize(
    "generate_summary",
    [raise_connection_error, lambda text, max_tokens: None, lambda text, max_tokens: "It is 99."],
)
def test_model_failure_falls_back_to_extractive_summary_with_advice(generate_summary):
    result = shrink_with_summarizer(generate_english(400), 800, FakeSummarizer(generate_summary))
    assert "[Summary" not in join_texts(*result.messages)
    assert result.token_count > 700
    assert "no usable summary" in result.advice[0]
    assert "extractive summary" in result.advice[1]


def test_only_failed_chunks_get_extractive_summary():
    model = FakeSummarizer(lambda text, max_tokens: None if FACT in text else "The gist.")
    result = shrink_with_summarizer(CONTRACT, 800, model)
    assert FACT in join_texts(*result.messages)
    assert "[Summary: The gist.]" in join_texts(*result.messages)
    assert "did not summarize" in result.advice[0]


def test_summaries_precede_ranked_passages():
    result = shrink_with_summarizer(
        CONTRACT, 900, FakeSummarizer(), "paragraph_rank", question=make_user_message(QUESTION)
    )
    text = join_texts(*result.messages)
    assert text.startswith("[Summary: ")
    assert text.rindex("[Summary: ") < text.index(FACT)
    assert result.strategies == ["summarize_first", "paragraph_rank"]


@pytest.mark.parametrize(
    ("sentence", "is_kept"),
    [
        ("Sales were 1200.5 million.", True),
        ("Sales were 1,200.5 billion.", False),
        ("Sales were 200.5 million.", False),
        ("They rose 12 percent.", True),
        ("They rose 21%.", False),
        ("罚款三十万元，３天内付清。", True),
        ("罚款五十万元。", False),
        ("And then the", False),
    ],
)
def test_summary_sentence_with_unsupported_number_is_dropped(sentence, is_kept):
    chunk = "Sales rose 12% to 1,200.5 million. 罚款三十万元，3天内付清。"
    assert (
        drop_unsupported_sentences(f"1. All is well. {sentence}", chunk)
        == "All is well." + is_kept * f" {sentence}"
    )


def test_instruction_uses_language_of_chunk():
    assert build_summary_messages("公司收入增长。", 60)[0]["content"].startswith("请")
    assert build_summary_messages("Sales rose.", 60)[0]["content"].startswith("Summarize")


@pytest.mark.parametrize("target_tokens", [200, 1500, 6000])
def test_summary_budget_covers_model_input_and_output(target_tokens):
    model, text = (
        FakeSummarizer(lambda text, max_tokens: "word " * max_tokens),
        generate_english(800),
    )
    shrink_with_summarizer(text, target_tokens, model)
    used_tokens = sum(
        model.count_texts([text])[0] + max_tokens + 100 for text, max_tokens in model.chunks
    )
    policy = TruncatePolicy(order=["summarize_first"], summarize_first=SETTINGS)
    assert (
        0
        < used_tokens
        <= compute_summary_budget(policy, FakePromptCounter().count_texts([text])[0], target_tokens)
    )
    assert (
        compute_summary_budget(TruncatePolicy(order=["summarize_first"]), 10_000, target_tokens)
        == 0
    )
