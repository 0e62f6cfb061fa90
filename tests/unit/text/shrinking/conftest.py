import pytest

from serve_app.common.cache import AppScopedCache
from serve_app.text.shrinking import caches


@pytest.fixture(autouse=True)
def empty_caches(monkeypatch):
    for name in (
        "LAYOUT_CACHE",
        "INDEX_CACHE",
        "EMBEDDING_CACHE",
        "TOKEN_COUNT_CACHE",
        "SUMMARY_CACHE",
        "DIGEST_CACHE",
        "REPLAY_CACHE",
    ):
        monkeypatch.setattr(caches, name, AppScopedCache(2**24, lambda value: 0))
