"""Span detection with real model weights."""

import pytest

from serve_app.common.cache import AppScopedCache
from serve_app.engines.reranker.model import RerankingModel
from serve_app.engines.reranker.tagging import TaggingModel
from serve_app.protocol.internal.reranker import EntityQuery, SimilarityQuery
from serve_app.text.spans import job
from tests.support.tokenizers import download_embedder, download_reranker, download_tagger
from tests.unit.text.spans.helpers import find_span_texts, find_spans
from tests.unit.text.spans.model_samples import (
    ENTITY_TYPES,
    FLOOD,
    FLOOD_ZH,
    SIMILARITY_TYPES,
    TEXT,
)


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    monkeypatch.setattr(job, "SPAN_CACHE", AppScopedCache(2**24, len))


def make_query_function(model):
    return lambda name, *args: model.handle_query(*args)


@pytest.fixture(scope="module")
def tagger():
    return TaggingModel(download_tagger(), device="cpu")


@pytest.mark.parametrize(
    ("kind", "download_model"),
    [("embedding", download_embedder), ("cross-encoder", download_reranker)],
)
def test_examples_match_similar_sentences_in_both_languages(kind, download_model):
    model = RerankingModel(download_model(), kind, device="cpu")
    spans = find_span_texts(TEXT, SIMILARITY_TYPES, query_model=make_query_function(model))
    assert spans == [("act_of_god", FLOOD), ("act_of_god", FLOOD_ZH)]
    assert find_spans(TEXT, ENTITY_TYPES, query_model=make_query_function(model)).warnings


def test_tagger_returns_only_entities_with_requested_labels(tagger):
    text = "😀 Signed today.\n\nMaria Lopez sold the works in Berlin to Siemens AG and Microsoft."
    assert find_span_texts(text, ENTITY_TYPES, query_model=make_query_function(tagger)) == [
        ("company", "Siemens AG"),
        ("company", "Microsoft"),
    ]


def test_tagger_processes_text_longer_than_its_window(tagger):
    text = "It was sold to Microsoft in the spring, as had been planned. " * 60
    (entities,) = tagger.handle_query("app", EntityQuery(["ORG"]), [text], 300)
    assert [text[start:end] for start, end, _ in entities] == ["Microsoft"] * 60


@pytest.mark.parametrize("query", ["Who?", SimilarityQuery(["A firm."]), EntityQuery(["COMPANY"])])
def test_tagger_returns_nothing_for_unsupported_query(tagger, query):
    assert tagger.handle_query("app", query, ["Microsoft"], 300) == []
