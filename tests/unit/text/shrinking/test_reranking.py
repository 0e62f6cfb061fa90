import math

import pytest

from serve_app.text.shrinking.ranking.ranker import NO_RERANKER_ADVICE
from tests.unit.text.shrinking.prompts import (
    CONTRACT,
    FACT,
    QUESTION,
    generate_english,
    join_texts,
    make_user_message,
    run_shrink,
)

ANSWER_PASSAGE = "A lamp on the cliff is what guides the sailors home at night.\n\n"


class FakePassageScorer:
    def __init__(self, compute_scores):
        self.compute_scores, self.calls = compute_scores, []

    def score_passages(self, app, query, passages, timeout_s):
        self.calls.append((app, query, passages, timeout_s))
        return self.compute_scores(passages)


def shrink_with_reranker(text, question, target_tokens, reranker):
    settings = {"rerank_deadline": "3s"}
    messages = [make_user_message(text), make_user_message(question)]
    return run_shrink(
        messages, target_tokens, "paragraph_rank", reranker=reranker, paragraph_rank=settings
    )


def test_reranker_receives_one_shortlist_in_rank_order():
    reranker = FakePassageScorer(lambda passages: [0.0] * len(passages))
    shrink_with_reranker(CONTRACT, QUESTION, 300, reranker)
    [(app, query, passages, timeout_s)] = reranker.calls
    assert (app, query, timeout_s) == ("app", QUESTION, 3)
    assert FACT in passages[0]
    assert len("".join(passages)) < len(CONTRACT) / 3


def test_reranker_promotes_passage_that_lexical_ranking_drops():
    question = "Which river is yellow?"
    empty_reranker = FakePassageScorer(lambda passages: [])
    lexical_text = join_texts(
        *shrink_with_reranker(generate_english(400), question, 300, empty_reranker).messages
    )
    dropped_passage = next(
        passage for passage in empty_reranker.calls[0][2] if passage not in lexical_text
    )
    reranker = FakePassageScorer(
        lambda passages: [float(passage == dropped_passage) for passage in passages]
    )
    assert dropped_passage in join_texts(
        *shrink_with_reranker(generate_english(400), question, 300, reranker).messages
    )


def test_reranker_finds_answer_for_cross_language_query():
    reranker = FakePassageScorer(
        lambda passages: [float("sailors" in passage) for passage in passages]
    )
    result = shrink_with_reranker(
        generate_english(40) + ANSWER_PASSAGE + generate_english(40, 1),
        "水手靠什么回家？",
        300,
        reranker,
    )
    assert ANSWER_PASSAGE in join_texts(*result.messages)
    assert result.advice == []


@pytest.mark.parametrize("compute_scores", [lambda _: [], lambda _: 1 / 0, lambda _: [math.nan]])
def test_reranker_failure_falls_back_to_lexical_ranking_with_advice(compute_scores):
    result = shrink_with_reranker(CONTRACT, QUESTION, 300, FakePassageScorer(compute_scores))
    assert result.messages == shrink_with_reranker(CONTRACT, QUESTION, 300, None).messages
    assert result.advice == [NO_RERANKER_ADVICE]
