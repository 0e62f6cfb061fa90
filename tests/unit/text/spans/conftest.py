import pytest

from serve_app.common.cache import AppScopedCache
from serve_app.text.spans import job


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    monkeypatch.setattr(job, "SPAN_CACHE", AppScopedCache(2**24, len))
