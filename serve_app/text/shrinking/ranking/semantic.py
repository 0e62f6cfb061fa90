"""Semantic signals: matches a query to passages by static embeddings, in any language."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from serve_app.common.cache import hash_text
from serve_app.common.preemption import iter_preemptibly
from serve_app.text.embedding.model import EmbeddedTexts, FloatArray, StaticEmbedder
from serve_app.text.language.terms import TermArray, concatenate_indexes
from serve_app.text.parsing.model import BlockType
from serve_app.text.shrinking import caches
from serve_app.text.shrinking.passage_table import PassageTable
from serve_app.text.shrinking.ranking.bm25 import score_blocks, score_passages, score_windows
from serve_app.text.shrinking.ranking.postings import (
    Postings,
    Scores,
    normalize_scores,
    sum_by_group,
)
from serve_app.text.shrinking.ranking.query import get_max_query_terms
from serve_app.text.shrinking.request_classification import remove_function_words

_MAX_QUERY_TOKENS, _MAX_QUERY_CHARS = 32, 4000
# Unrelated texts, and unrelated tokens, rarely exceed this cosine.
_MIN_SIMILARITY = 0.25
# A query token's best match counts as a full occurrence, unless it is weaker than this.
_MIN_FULL_MATCH = 0.3
_WINDOW_RADIUS_TOKENS = 40


class _QueryMatch(NamedTuple):
    # The query's distinct tokens, and their dot products with each token of the text.
    token_ids: TermArray
    dot_products: FloatArray
    # The dot product of the query's unit vector with each token of the text.
    projections: FloatArray


class SemanticIndex:
    def __init__(self, table: PassageTable, embedder: StaticEmbedder, app: str) -> None:
        self._table, self._embedder = table, embedder
        parts = [
            _embed_with_cache(embedder, app, part.cache_key, part.passages) for part in table.parts
        ]
        self._norms = np.concatenate([part.norms for part in parts])
        self._postings = Postings(
            concatenate_indexes([part.tokens for part in parts]),
            table.query_mask | table.duplicate_mask,
        )

    def compute_signals(self, question: str) -> dict[str, Scores]:
        """Return signals in [0, 1], or none if no passage is similar to `question`."""
        table, postings, lengths = self._table, self._postings, self._postings.lengths
        max_tokens = min(get_max_query_terms(table.passage_count), _MAX_QUERY_TOKENS)
        match = _match_query(self._embedder, question, postings.terms, max_tokens)
        cosines = postings.sum_by_occurrence(match.projections) / self._norms.clip(1e-6)
        if cosines.max() < _MIN_SIMILARITY:
            return {}
        cosine_scores = normalize_scores((cosines - np.median(cosines[lengths > 0])).clip(0))
        counts = self._count_soft_matches(match)
        weights = self._embedder.token_norms[match.token_ids].astype(np.float64)
        passage_scores = normalize_scores(score_passages(counts, weights, lengths))

        ancestor_scores, own_scores = np.zeros(table.passage_count), cosine_scores + passage_scores
        for descendants, ancestors in table.iter_ancestors():
            ancestor_scores[descendants] = np.maximum(
                ancestor_scores[descendants], own_scores[ancestors] / 2
            )
        clause_ids = table.get_block_ids(BlockType.CLAUSE)
        return {
            "cosine": cosine_scores,
            "soft_passage_bm25": passage_scores,
            "soft_window_bm25": normalize_scores(
                score_windows(counts, weights, lengths, _WINDOW_RADIUS_TOKENS)
            ),
            "soft_section_bm25": normalize_scores(
                score_blocks(counts, weights, lengths, clause_ids)
            ),
            "ancestor_similarity": ancestor_scores,
        }

    def _count_soft_matches(self, match: _QueryMatch) -> Scores:
        """Return a term frequency matrix in which a similar token is a partial occurrence."""
        token_norms = self._embedder.token_norms
        query_norms, text_norms = token_norms[match.token_ids], token_norms[self._postings.terms]
        # A frequent token has a small norm. The lower bound weakens its matches.
        cosines = match.dot_products / np.outer(
            query_norms.clip(1e-6), text_norms.clip(np.median(text_norms) / 2 + 1e-6)
        )
        strengths = (cosines - _MIN_SIMILARITY).clip(0) / (1 - _MIN_SIMILARITY)
        strengths /= strengths.max(1, keepdims=True).clip(_MIN_FULL_MATCH)
        return np.array(
            [self._postings.sum_by_occurrence(row**2) for row in iter_preemptibly(strengths)]
        )


def compute_similarities(
    embedder: StaticEmbedder, app: str, query: str, texts: Sequence[str]
) -> Scores:
    """Return the cosine of each text to `query`. Each text is cached separately."""
    parts = [
        _embed_with_cache(embedder, app, b"message" + hash_text(text), [text]) for text in texts
    ]
    tokens = concatenate_indexes([part.tokens for part in parts])
    vocabulary, token_indices = np.unique(tokens.terms, return_inverse=True)
    projections = _match_query(embedder, query, vocabulary, _MAX_QUERY_TOKENS).projections
    text_indices = np.repeat(np.arange(len(texts)), tokens.lengths)
    norms = np.array([part.norms[0] for part in parts])
    return sum_by_group(text_indices, projections[token_indices], len(texts)) / norms.clip(1e-6)


def _embed_with_cache(
    embedder: StaticEmbedder, app: str, cache_key: bytes, texts: Sequence[str]
) -> EmbeddedTexts:
    return caches.EMBEDDING_CACHE.get_or_compute(
        app, (cache_key, embedder.name), lambda: embedder.embed_texts(texts)
    )


def _match_query(
    embedder: StaticEmbedder, question: str, vocabulary: TermArray, max_tokens: int
) -> _QueryMatch:
    """Compare the `max_tokens` query tokens of greatest weight with each token of `vocabulary`."""
    query = embedder.embed_texts([remove_function_words(question[-_MAX_QUERY_CHARS:])])
    token_ids, counts = np.unique(query.tokens.terms, return_counts=True)
    top_indices = np.argsort(-counts * embedder.token_norms[token_ids], kind="stable")[:max_tokens]
    token_ids, counts = token_ids[top_indices], counts[top_indices].astype(np.float32)
    query_norm = np.sqrt(
        max(counts @ embedder.compute_dot_products(token_ids, token_ids) @ counts, 1e-12)
    )
    dot_products = embedder.compute_dot_products(token_ids, vocabulary)
    return _QueryMatch(
        token_ids, dot_products, (counts[:, None] * dot_products).sum(0) / query_norm
    )
