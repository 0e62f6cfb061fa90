"""Scores the messages of a chat by their relevance to the question."""

from collections.abc import Callable
from functools import partial

import numpy as np

from serve_app.common.cache import hash_text
from serve_app.text.language.terms import TermVocabulary, build_term_index, concatenate_indexes
from serve_app.text.shrinking import caches
from serve_app.text.shrinking.plan import ShrinkPlan
from serve_app.text.shrinking.question_detection import DetectedQuestion
from serve_app.text.shrinking.ranking.bm25 import (
    BM25_K1,
    compute_idf,
    propagate_scores,
    sum_weighted_rows,
)
from serve_app.text.shrinking.ranking.postings import Postings, Scores, normalize_scores
from serve_app.text.shrinking.ranking.semantic import compute_similarities
from serve_app.text.shrinking.request_classification import (
    extract_search_terms,
)

# Relative to the score of the question's embedding.
_BM25_WEIGHT = 1.5
# Relative to a message's own score. A reply often lacks the terms of the message that it answers.
_FEEDBACK_WEIGHT, _REPLY_WEIGHT, _TOPIC_WEIGHT = 0.4, 0.2, 0.5
_FEEDBACK_MESSAGES, _FEEDBACK_CHARS = 5, 400
# A message that resembles the whole chat, by its names and pleasantries, resembles every query.
# This much of its similarity to a sample of the chat is subtracted.
_QUERY_BACKGROUND_WEIGHT, _FEEDBACK_BACKGROUND_WEIGHT = 0.3, 0.8
_BACKGROUND_MESSAGES, _BACKGROUND_CHARS = 40, 100
_TOPIC_DECAY_MESSAGES = 4
# Lower than for passages: a short message is usually an acknowledgement, not a dense match.
_BM25_B = 0.3
_EARLIER_QUESTION_DECAY, _MIN_QUERY_WEIGHT = 0.5, 0.1
_MAX_QUERY_TERMS = 64


def score_messages(texts: list[str], question: DetectedQuestion, plan: ShrinkPlan) -> Scores:
    """Return a score in [0, 1] for each of `texts`, which are in conversation order."""
    scores = np.zeros(len(texts))
    if not (queries := _weigh_queries(question)):
        return scores
    postings = _build_postings(texts, plan.app)
    score_meaning = _build_semantic_scorer(texts, plan)
    for query, weight in queries.items():
        scores += weight * normalize_scores(
            _BM25_WEIGHT * _score_terms(postings, query)
            + score_meaning(query, _QUERY_BACKGROUND_WEIGHT)
        )
    if not (scores := normalize_scores(scores)).any():
        return scores
    # Pseudo-relevance feedback finds the other messages on the subject of the best matches.
    top_indices = np.argsort(-scores, kind="stable")[:_FEEDBACK_MESSAGES]
    feedback = " ".join(texts[index][:_FEEDBACK_CHARS] for index in top_indices if scores[index])
    scores = normalize_scores(
        scores + _FEEDBACK_WEIGHT * score_meaning(feedback, _FEEDBACK_BACKGROUND_WEIGHT)
    )
    topic_scores = propagate_scores(
        scores**4, np.ones(scores.size, np.int64), _TOPIC_DECAY_MESSAGES, _TOPIC_DECAY_MESSAGES
    )
    reply_scores = np.append(0, scores[:-1])
    return normalize_scores(
        scores + _REPLY_WEIGHT * reply_scores + _TOPIC_WEIGHT * normalize_scores(topic_scores)
    )


def _weigh_queries(question: DetectedQuestion) -> dict[str, float]:
    """The fewer search terms a question has, the more it depends on the previous one."""
    weights: dict[str, float] = {}
    weight = 1.0
    for query in (question.query, *question.earlier_questions):
        if weight >= _MIN_QUERY_WEIGHT and (term_count := extract_search_terms(query).size):
            weights.setdefault(query, weight)
            weight *= _EARLIER_QUESTION_DECAY**term_count
    return weights


def _build_postings(texts: list[str], app: str) -> Postings:
    vocabulary = TermVocabulary()
    indexes = [
        caches.INDEX_CACHE.get_or_compute(
            app, ("message", hash_text(text)), partial(build_term_index, [text], vocabulary)
        )
        for text in texts
    ]
    return Postings(concatenate_indexes(indexes), np.zeros(len(texts), np.bool_))


def _score_terms(postings: Postings, query: str) -> Scores:
    terms = dict.fromkeys(extract_search_terms(query).tolist())
    matching_terms = list(filter(postings.get_document_frequency, terms))[:_MAX_QUERY_TERMS]
    if not matching_terms:
        return np.zeros(postings.passage_count)
    counts = np.array([postings.count_terms([term]) for term in matching_terms])
    length_norm = BM25_K1 * (1 + _BM25_B * (postings.lengths / postings.lengths.mean() - 1))
    idf = compute_idf(np.count_nonzero(counts, axis=1), postings.passage_count)
    return normalize_scores(sum_weighted_rows(idf, counts / (counts + length_norm)))


def _build_semantic_scorer(texts: list[str], plan: ShrinkPlan) -> Callable[[str, float], Scores]:
    """Return a function of a query and a background weight. Without a model, it returns zeros."""
    if not plan.embedder:
        return lambda _query, _weight: np.zeros(len(texts))
    compare = partial(compute_similarities, plan.embedder, plan.app, texts=texts)
    sample = texts[:: len(texts) // _BACKGROUND_MESSAGES + 1]
    background = compare(" ".join(text[:_BACKGROUND_CHARS] for text in sample))

    def score_meaning(query: str, background_weight: float) -> Scores:
        if not (similarities := compare(query)).any():
            return similarities
        similarities = similarities - background_weight * background
        return normalize_scores((similarities - np.median(similarities)).clip(0))

    return score_meaning
