from serve_app.common.cache import AppScopedCache


def test_value_is_computed_once_per_app():
    cache = AppScopedCache(10_000, len)
    values = [cache.get_or_compute(app, "key", lambda app=app: app * 2) for app in "aba"]
    assert values == ["aa", "bb", "aa"]
    assert (cache.get_stats().hits, cache.get_stats().misses) == (1, 2)


def test_entry_expires_after_ttl():
    now = [0]
    cache = AppScopedCache(10_000, len, ttl_s=60, clock=lambda: now[0])
    cache.put("app", "key", "value")
    now[0] = 61
    assert cache.get("app", "key") is None
    assert cache.get_stats().size_bytes == 0


def test_cache_evicts_to_max_bytes_and_skips_oversize_value():
    cache = AppScopedCache(10_000, len)
    for key in range(20):
        cache.put("app", key, "x" * 2000)
    cache.put("app", "huge", "x" * 20_000)
    assert 0 < cache.get_stats().size_bytes <= 10_000
    assert [key for key in (0, 19, "huge") if cache.get("app", key)] == [19]
