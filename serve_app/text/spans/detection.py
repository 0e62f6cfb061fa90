"""Finds the sentences and entities that match each span type. Matches may overlap."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from serve_app.common.preemption import check_preemption
from serve_app.config.base import compile_pattern
from serve_app.config.spans import SpanTypeConfig
from serve_app.text.spans.model_client import SpanModelClient
from serve_app.text.spans.sentences import SpanSentence, extract_sentences

STRONG_MATCH_SCORE = 0.9
_WEAK_MATCH_SCORE = 0.6
_TITLE_ONLY_SCORE = 0.4
_TITLE_BONUS = 0.1


class SpanMatch(NamedTuple):
    start: int
    end: int
    type: str
    score: float
    weighted_score: float
    is_table: bool
    # The sentence's clause, or None for an entity.
    clause_index: int | None


def find_span_matches(
    text: str, span_types: Mapping[str, SpanTypeConfig], model_client: SpanModelClient
) -> Iterator[SpanMatch]:
    all_sentences = extract_sentences(text)
    for type_name, span_type in span_types.items():
        exclusions = _PatternSet(span_type.unless)
        # Apply exclusions before a model, to save inference. For patterns alone, it is faster to
        # apply them only to the matches.
        sentences = [
            sentence
            for sentence in all_sentences
            if not (span_type.reranker and exclusions.has_match(sentence.text))
        ]
        scores = list(_score_sentences(sentences, span_type))
        if span_type.examples:
            passages = [sentence.text for sentence in sentences]
            for index, score in enumerate(
                model_client.fetch_predictions(type_name, span_type, passages)
            ):
                if score >= span_type.threshold:
                    scores[index] = max(scores[index], score)
        for sentence, score in zip(sentences, scores, strict=True):
            if score and not exclusions.has_match(sentence.text):
                yield _build_match(sentence, type_name, span_type, score)
        if span_type.labels:
            yield from _find_entity_matches(text, sentences, type_name, span_type, model_client)


def _find_entity_matches(
    text: str,
    sentences: list[SpanSentence],
    type_name: str,
    span_type: SpanTypeConfig,
    model_client: SpanModelClient,
) -> Iterator[SpanMatch]:
    predictions = model_client.fetch_predictions(
        type_name, span_type, [text[sentence.start : sentence.end] for sentence in sentences]
    )
    for sentence, entities in zip(sentences, predictions, strict=False):
        for start, end, score in entities:
            # Some tokenizers include the space before a word in its token.
            entity_end = sentence.start + end
            entity_start = entity_end - len(text[sentence.start + start : entity_end].lstrip())
            if score >= span_type.threshold and entity_start < entity_end:
                match = _build_match(sentence, type_name, span_type, score)
                yield match._replace(start=entity_start, end=entity_end, clause_index=None)


def _build_match(
    sentence: SpanSentence, type_name: str, span_type: SpanTypeConfig, score: float
) -> SpanMatch:
    start, end, score = sentence.start, sentence.end, round(score, 4)
    weighted_score = round(score * span_type.weight, 6)
    return SpanMatch(
        start, end, type_name, score, weighted_score, sentence.is_table, sentence.clause_index
    )


class _PatternSet:
    def __init__(self, sources: list[str]) -> None:
        self._compiled = [compile_pattern(source) for source in sources]

    def has_match(self, text: str) -> bool:
        # With bytes, RE2 skips converting its offsets back to characters.
        encoded = text.encode(errors="replace") if self._compiled else b""
        return any(pattern.search(encoded) for pattern in self._compiled)


def _score_sentences(sentences: list[SpanSentence], span_type: SpanTypeConfig) -> Iterator[float]:
    strong_patterns, weak_patterns = (
        _PatternSet(span_type.patterns),
        _PatternSet(span_type.weak_patterns),
    )
    is_matching_title = cache(_PatternSet(span_type.headings).has_match)
    exclusions = _PatternSet(span_type.unless)
    keywords = [keyword.casefold() for keyword in span_type.keywords]

    def score_text(text: str) -> float:
        check_preemption()
        return (
            STRONG_MATCH_SCORE
            if strong_patterns.has_match(text)
            else _WEAK_MATCH_SCORE * weak_patterns.has_match(text)
        )

    @cache
    def score_lead_in(lead_in: str) -> float:
        return 0 if not lead_in or exclusions.has_match(lead_in) else score_text(lead_in)

    for sentence in sentences:
        has_matching_title = any(map(is_matching_title, sentence.titles))
        if score := max(score_text(sentence.text), score_lead_in(sentence.lead_in)):
            yield score + _TITLE_BONUS * has_matching_title
        else:
            yield _TITLE_ONLY_SCORE * (
                has_matching_title and _has_keyword(sentence.text.casefold(), keywords)
            )


def _has_keyword(text: str, keywords: list[str]) -> bool:
    return not keywords or any(keyword in text for keyword in keywords)
