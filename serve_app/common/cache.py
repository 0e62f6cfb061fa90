"""A size-bounded TTL cache whose entries are isolated by app, and content hashes for its keys."""

import hashlib
import threading
import time
from collections.abc import Callable, Hashable

from cachetools import TTLCache
from msgspec import Struct, field

DEFAULT_TTL_S = 3600.0
# Memory per entry besides its value: the key, array headers and the cache's internal structures.
_ENTRY_OVERHEAD_BYTES = 750


class CacheStats(Struct, frozen=True):
    hits: int = field(name="hits")
    misses: int = field(name="misses")
    size_bytes: int = field(name="size_bytes")


def hash_text(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


class AppScopedCache[Value]:
    """Thread-safe. Apps share `max_bytes`, but never each other's entries."""

    def __init__(
        self,
        max_bytes: int,
        get_size: Callable[[Value], int],
        ttl_s: float = DEFAULT_TTL_S,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.get_size = get_size
        self._entries: TTLCache[tuple[str, Hashable], Value] = TTLCache(
            max_bytes, ttl_s, clock, lambda value: get_size(value) + _ENTRY_OVERHEAD_BYTES
        )
        self._lock = threading.Lock()
        self._hits = self._misses = 0

    def get(self, app: str, key: Hashable) -> Value | None:
        with self._lock:
            value = self._entries.get((app, key))
            self._hits += value is not None
            self._misses += value is None
            return value

    def put(self, app: str, key: Hashable, value: Value) -> Value:
        with self._lock:
            if self._entries.getsizeof(value) <= self._entries.maxsize:
                self._entries[app, key] = value
        return value

    def get_or_compute(self, app: str, key: Hashable, compute_value: Callable[[], Value]) -> Value:
        value = self.get(app, key)
        return self.put(app, key, compute_value()) if value is None else value

    def get_stats(self) -> CacheStats:
        with self._lock:
            self._entries.expire()
            return CacheStats(self._hits, self._misses, int(self._entries.currsize))
