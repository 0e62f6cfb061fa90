"""One app's token spend over a sliding window."""

import math
from collections.abc import Iterable

# Spend expires at most one bucket late, and never early.
_BUCKET_COUNT = 500


class SlidingWindow:
    def __init__(self, buckets: Iterable[tuple[int, int]] = ()) -> None:
        # Tokens by bucket end time in milliseconds, oldest first.
        self._buckets = dict(sorted(buckets))
        self._changed_buckets: set[int] = set()
        self.spent_tokens = sum(self._buckets.values())

    def add_tokens(self, tokens: int, now: float, window_s: float) -> None:
        bucket_width_ms = max(1, int(window_s * 1000 / _BUCKET_COUNT))
        # Keep the buckets ordered even if the clock steps back or `window_s` changes.
        bucket_end_ms = max(
            math.ceil(now * 1000 / bucket_width_ms) * bucket_width_ms,
            next(reversed(self._buckets), 0),
        )
        self._buckets[bucket_end_ms] = self._buckets.get(bucket_end_ms, 0) + tokens
        self._changed_buckets.add(bucket_end_ms)
        self.spent_tokens += tokens

    def expire_buckets(self, now: float, window_s: float) -> None:
        while (
            self._buckets
            and (oldest_end_ms := next(iter(self._buckets))) <= (now - window_s) * 1000
        ):
            self.spent_tokens -= self._buckets.pop(oldest_end_ms)
            self._changed_buckets.add(oldest_end_ms)

    def compute_release_delay(self, tokens: int, now: float, window_s: float) -> float:
        """Returns the seconds until `tokens` of the spent tokens have expired."""
        if tokens <= 0 or not self._buckets:
            return 0
        last_end_ms = next(reversed(self._buckets))
        if tokens < self.spent_tokens:
            for last_end_ms, bucket_tokens in self._buckets.items():  # noqa: B007
                if (tokens := tokens - bucket_tokens) <= 0:
                    break
        return last_end_ms / 1000 + window_s - now

    def drain_changes(self) -> dict[int, int]:
        """Returns the buckets changed since the last call. An expired bucket has the value 0."""
        changed_buckets, self._changed_buckets = self._changed_buckets, set()
        return {end_ms: self._buckets.get(end_ms, 0) for end_ms in changed_buckets}
