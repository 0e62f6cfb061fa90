"""The per-process caches of parse results, embeddings, token counts and summaries."""

import sys
from typing import NamedTuple

from serve_app.common.arrays import IntArray
from serve_app.common.cache import AppScopedCache, CacheStats
from serve_app.text.embedding.model import EmbeddedTexts
from serve_app.text.language.terms import TermIndex
from serve_app.text.shrinking.history.replay_state import ReplayState
from serve_app.text.shrinking.history.stubs import TextDigest
from serve_app.text.spans.job import SPAN_CACHE

_MIB = 2**20


class CachedSummary(NamedTuple):
    text: str
    # The output limit of the call that generated `text`.
    max_tokens: int


LAYOUT_CACHE = AppScopedCache[IntArray](64 * _MIB, lambda layout: layout.nbytes)
INDEX_CACHE = AppScopedCache[TermIndex](
    128 * _MIB, lambda index: index.terms.nbytes + index.lengths.nbytes
)
EMBEDDING_CACHE = AppScopedCache[EmbeddedTexts](32 * _MIB, lambda texts: texts.size_bytes)
TOKEN_COUNT_CACHE = AppScopedCache[IntArray](32 * _MIB, lambda tokens: tokens.nbytes)
SUMMARY_CACHE = AppScopedCache[CachedSummary](
    32 * _MIB, lambda summary: sys.getsizeof(summary.text)
)
DIGEST_CACHE = AppScopedCache[TextDigest](
    32 * _MIB, lambda digest: sum(map(sys.getsizeof, (*digest.identifiers, *digest.key_lines)))
)
REPLAY_CACHE = AppScopedCache[ReplayState](32 * _MIB, lambda state: state.size_bytes)


def get_cache_stats() -> dict[str, CacheStats]:
    """Return each cache's cumulative hits and misses and its current size in bytes."""
    return {
        "layouts": LAYOUT_CACHE.get_stats(),
        "indexes": INDEX_CACHE.get_stats(),
        "embeddings": EMBEDDING_CACHE.get_stats(),
        "tokens": TOKEN_COUNT_CACHE.get_stats(),
        "summaries": SUMMARY_CACHE.get_stats(),
        "digests": DIGEST_CACHE.get_stats(),
        "replays": REPLAY_CACHE.get_stats(),
        "spans": SPAN_CACHE.get_stats(),
    }
