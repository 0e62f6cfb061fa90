from unittest.mock import Mock

import pytest

from serve_app.text.shrinking.caches import get_cache_stats
from serve_app.text.shrinking.selection_strategies import EMBEDDER_ADVICE, NO_MATCH_ADVICE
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

ANSWER = "The sailors return at dusk.\n\n"
# Informativeness favours these, so `ANSWER` is not kept by chance.
FIGURES = "".join(f"Profit was {index},125 euros.\n\n" for index in range(40))
DOCUMENT = generate_english(200, 1) + ANSWER + generate_english(200, 2) + FIGURES


def shrink_document(document, question, target_tokens=250, **options):
    messages = [make_user_message(document), make_user_message(question)]
    result = run_shrink(messages, target_tokens, "paragraph_rank", **options)
    return join_texts(*result.messages), result.advice


@pytest.mark.parametrize("question", ["When are the mariners back?", "水手什么时候回来？"])
def test_passage_that_shares_no_term_with_the_question_is_kept(embedder, question):
    text, advice = shrink_document(DOCUMENT, question, embedder=embedder)
    assert (ANSWER in text, advice) == (True, [])
    assert ANSWER not in shrink_document(DOCUMENT, question)[0]


def test_semantic_match_outranks_incidental_term_match(embedder):
    question = "At what hour do the mariners come ashore in winter?"
    assert ANSWER in shrink_document(DOCUMENT, question, embedder=embedder)[0]


@pytest.mark.parametrize("question", ["Where is the beacon ZX4021?", "灯塔 ZX4021 在哪里？"])
def test_exact_identifier_outranks_many_semantic_matches(embedder, question):
    fact = "ZX4021 is in the north yard.\n\n"
    document = generate_english(200, 1) + fact + generate_english(200, 2)
    assert fact in shrink_document(document, question, embedder=embedder)[0]


@pytest.mark.parametrize(
    ("question", "fact"),
    [
        ("What is spent on IT?", "信息技术由总部负责。\n\n"),
        ("Any M&A?", "The board paused all M&A.\n\n"),
    ],
)
def test_abbreviation_that_resembles_a_stop_word_is_matched(embedder, question, fact):
    distractors = "".join(f"Plan M is number {index}.\n\n" for index in range(60))
    document = distractors + DOCUMENT.replace(ANSWER, fact)
    assert fact in shrink_document(document, question, embedder=embedder)[0]


def test_follow_up_is_ranked_by_meaning_of_the_earlier_question(embedder):
    messages = [
        make_user_message(DOCUMENT),
        make_user_message("When are the mariners back?"),
        make_assistant_message("In the evening."),
        make_user_message("Are you sure?"),
    ]
    result = run_shrink(messages, 250, "paragraph_rank", embedder=embedder)
    assert ANSWER in join_texts(*result.messages)


@pytest.mark.parametrize("question", ["Is the firm capital-intensive?", "What was capex?"])
def test_rows_whose_figures_recur_are_kept_for_an_indirect_question(embedder, question):
    def build_table(first_figure):
        rows = [f"| Item {chr(97 + row) * 4} | {first_figure + row},125 |\n" for row in range(4)]
        return f"| Item | Amount |\n| --- | --- |\n{''.join(rows)}\n"

    tables = [build_table(10 * index) + generate_english(20, index) for index in range(1, 20)]
    labels = ["Revenue", "Net income", "Total assets", "Total equity", "Basic EPS"]
    key_rows = "".join(f"| {label} | 9.{index}5 |\n" for index, label in enumerate(labels))
    key_table = f"| Figure | Amount |\n| --- | --- |\n{key_rows}\n"
    document = "".join([key_table, *tables, build_table(120), "The company is small."])
    text, _ = shrink_document(document, question, 400, embedder=embedder)
    assert all(f"| {figure},125 |" in text for figure in range(120, 124))


@pytest.mark.parametrize("document", [DOCUMENT, "12 34 56.\n\n" * 200], ids=["words", "digits"])
def test_unrelated_question_gets_no_match_advice(embedder, document):
    assert shrink_document(document, "收入是多少？", embedder=embedder)[1] == [NO_MATCH_ADVICE]


@pytest.mark.parametrize("status", ["loading", "failed"])
def test_unavailable_model_falls_back_to_lexical_ranking_with_advice(status):
    text, advice = shrink_document(CONTRACT, QUESTION, embedder_status=status)
    assert (FACT in text, advice) == (True, [EMBEDDER_ADVICE[status]])


def test_tokenizer_error_falls_back_to_lexical_ranking_with_advice(embedder, monkeypatch):
    monkeypatch.setattr(embedder, "_encode_text", Mock(side_effect=RuntimeError))
    text, advice = shrink_document(CONTRACT, QUESTION, embedder=embedder)
    assert (FACT in text, advice) == (True, [EMBEDDER_ADVICE["failed"]])


def test_embeddings_are_cached_per_app(embedder):
    def count_misses(question, app):
        initial_misses = get_cache_stats()["embeddings"].misses
        shrink_document(DOCUMENT, question, embedder=embedder, app=app)
        return get_cache_stats()["embeddings"].misses - initial_misses

    cold_misses = count_misses("Which river?", "first")
    assert count_misses("Which stone?", "first") == 1 < cold_misses
    assert count_misses("Which river?", "second") == cold_misses
