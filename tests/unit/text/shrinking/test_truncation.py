import re

import pytest

from serve_app.text.shrinking.passage_table import GAP_MARKER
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
    make_user_message,
    run_shrink,
)

CONTRACT_MESSAGES = [make_user_message(CONTRACT), make_user_message(QUESTION)]
ORIGINAL_TOKENS = FakePromptCounter().count_prompt(CONTRACT_MESSAGES)


@pytest.mark.parametrize("strategy", TRUNCATING_STRATEGIES)
def test_kept_chinese_text_is_verbatim_and_split_at_sentence_ends(strategy):
    text = generate_chinese(500)
    result = run_shrink([make_user_message(text), make_user_message("春秋如何？")], 1000, strategy)
    kept_runs = list(filter(None, result.messages[0]["content"].split(GAP_MARKER)))
    assert len(kept_runs) >= 2
    assert all(f"。{run}" in f"。{text}" and run.endswith("。") for run in kept_runs)


@pytest.mark.parametrize("strategy", TRUNCATING_STRATEGIES)
def test_budget_search_converges_when_token_counts_are_not_additive(strategy):
    class QuadraticPromptCounter(FakePromptCounter):
        call_count = 0

        def count_prompt(self, messages):
            self.call_count += 1
            return super().count_prompt(messages) ** 2 // 500

    counter = QuadraticPromptCounter()
    assert 500 < run_shrink(CONTRACT_MESSAGES, 2000, strategy, counter=counter).token_count <= 2000
    assert counter.call_count < 12


@pytest.mark.parametrize("strategy", TRUNCATING_STRATEGIES)
@pytest.mark.parametrize("fragment", ["7", " ", "\r\n", "字", "word ", "\ufeff", "|a|\n", "# h\n"])
def test_degenerate_text_fills_budget(fragment, strategy):
    assert (
        run_shrink(
            [make_user_message(fragment * 20_000), make_user_message("Why?")], 1000, strategy
        ).token_count
        > 750
    )


def test_head_tail_removes_middle_of_each_long_message():
    texts = [generate_english(200, 1), generate_english(400, 2)]
    result = run_shrink(
        [*map(make_user_message, texts), make_user_message(QUESTION)], 800, "head_tail"
    )
    for text, message in zip(texts, result.messages, strict=False):
        head, tail = message["content"].split(GAP_MARKER)
        assert text.startswith(head) and text.endswith(tail)
        assert min(len(head), len(tail)) > 500


def test_row_is_kept_with_header_and_headings():
    rows = "".join(f"| 项目{index} | {index * 7} |\n" for index in range(300))
    header = "| 名称 | 金额 |\n| --- | --- |\n"
    text = (
        f"第二节 财务\n{generate_chinese(50)}\n一、费用\n{header}{rows}| 研发投入 | 815 |\n{rows}"
    )
    result = run_shrink(
        [make_user_message(text), make_user_message("研发投入是多少？")], 150, "paragraph_rank"
    )
    expected_lines = ["第二节 财务", "一、费用", header, "| 研发投入 | 815 |"]
    assert re.search(
        ".*".join(map(re.escape, expected_lines)), join_texts(*result.messages), re.DOTALL
    )
    assert result.removed[-1].heading == "一、费用"


def test_informative_passage_is_kept_without_question():
    fact = "Sales rose 12% to 840 million in Peru and Chile."
    text = f"{generate_english(100)}{fact}\n\n{generate_english(100)}"
    result = run_shrink(
        [make_user_message(f"{text}Summarize this document.")], 150, "paragraph_rank"
    )
    assert "840 million" in join_texts(*result.messages)
    assert "Ask a specific question" in result.advice[0]


def test_passages_are_in_rank_order_when_preserve_order_is_false():
    text = f"{generate_english(100)}A fee is due.\n\n{generate_english(200, 1)}{FACT}\n\n{QUESTION}"
    result = run_shrink(
        [make_user_message(text)], 300, "paragraph_rank", paragraph_rank={"preserve_order": False}
    )
    kept_text = join_texts(*result.messages)
    assert kept_text.index(FACT) < kept_text.index("A fee is due.")
    assert kept_text.endswith(QUESTION)


@pytest.mark.parametrize(
    ("strategies", "policy"),
    [
        (["paragraph_rank"], {"paragraph_rank": {"keep_ratio": 0.2}}),
        (["summarize_first"], {"summarize_first": {"target_ratio": 0.2}}),
        (
            ["summarize_first", "paragraph_rank"],
            {"summarize_first": {"target_ratio": 0.05}, "paragraph_rank": {"keep_ratio": 0.2}},
        ),
    ],
)
def test_ratio_limits_output_below_target(strategies, policy):
    result = run_shrink(CONTRACT_MESSAGES, ORIGINAL_TOKENS - 1, *strategies, **policy)
    assert 0.18 * ORIGINAL_TOKENS < result.token_count <= 0.2 * ORIGINAL_TOKENS
    assert result.strategies == strategies


def test_extractive_summary_covers_every_chunk_and_is_reported():
    result = run_shrink(
        CONTRACT_MESSAGES, 1000, "summarize_first", summarize_first={"chunk_tokens": 400}
    )
    assert max(gap.tokens for gap in result.removed) < 800
    assert {gap.how for gap in result.removed} == {"summarized"}
    assert "extractive summary" in result.advice[0]


def test_relevant_passages_take_priority_over_summary():
    result = run_shrink(CONTRACT_MESSAGES, 80, "summarize_first", "paragraph_rank")
    assert FACT in join_texts(*result.messages)
    assert result.strategies == ["paragraph_rank"]


def test_images_are_kept_and_offsets_span_content_parts():
    first_text, second_text = (
        generate_english(200, 1),
        f"{FACT}\n\n{generate_english(200, 2)}",
    )
    parts = [
        {"type": "input_text", "text": first_text},
        IMAGE,
        {"type": "text", "text": second_text},
    ]
    result = run_shrink(
        [make_user_message(parts), make_user_message(QUESTION)], 250, "paragraph_rank"
    )
    first_part, image, second_part = result.messages[0]["content"]
    assert (first_part["type"], image) == ("input_text", IMAGE)
    assert second_part["text"].startswith(FACT)
    assert result.removed[-1].start > len(first_text)
