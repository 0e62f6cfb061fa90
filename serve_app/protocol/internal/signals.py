"""An app's health signals, aggregated from its request records."""

from collections import Counter, deque

from msgspec import Struct, field

from serve_app.protocol.internal.request_record import RequestRecord

FINISH_CATEGORIES = ("stop", "length", "tool_calls", "content_filter", "empty", "other")
ANOMALY_DESCRIPTIONS = {
    "nul_chars": "NUL characters",
    "control_chars": "control characters",
    "replacement_chars": "replacement characters",
    "repeated_blocks": "repeated blocks",
}
MAX_LOOKBACK_S = 86400
# Client and budget errors, which are independent of the policy and the pool.
_IGNORED_ERROR_CODES = ("invalid_request", "rate_limit_exceeded", "insufficient_quota")
_BUCKETS_PER_WINDOW = 20
_MAX_BUCKETS = 200


def classify_finish(record: RequestRecord) -> str | None:
    """Returns one of `FINISH_CATEGORIES`, or None if the response did not complete."""
    if record.status != 200 or record.finish_reason is None:
        return None
    if record.empty and record.finish_reason != "content_filter":
        return "empty"
    return record.finish_reason if record.finish_reason in FINISH_CATEGORIES else "other"


class HealthSignals(Struct, frozen=True):
    requests: int = field(name="requests", default=0)
    errors: int = field(name="errors", default=0)
    answers: int = field(name="answers", default=0)
    # Output tokens over input tokens, of completed requests. Summary tokens count as input.
    efficiency: float | None = field(name="efficiency", default=None)
    # Summary calls per summarised document.
    fragmentation: float | None = field(name="fragmentation", default=None)
    # Keyed by `FINISH_CATEGORIES`.
    finishes: dict[str, int] = field(name="finishes", default_factory=dict)
    # Requests whose client disconnected. They are not counted in `errors`.
    abandoned: int = field(name="abandoned", default=0)

    @property
    def unusable_count(self) -> int:
        return self.finishes.get("empty", 0) + self.finishes.get("content_filter", 0)


class SignalCounts(Counter[str]):
    """Sums by signal name.

    For each KIND in `ANOMALY_DESCRIPTIONS`, "any KIND" counts the responses whose prompt had that
    anomaly, and "empty KIND" those of them that were empty or filtered.
    """

    def add_record(self, record: RequestRecord) -> None:
        if record.error in _IGNORED_ERROR_CODES:
            return
        self["requests"] += 1
        if record.chunk_calls:
            self["documents"] += 1
            self["chunk_calls"] += record.chunk_calls
        if (finish := classify_finish(record)) is None:
            self["abandoned" if record.error == "client_left" else "errors"] += record.status != 200
            return
        self["answers"] += 1
        self[finish] += 1
        self["input"] += record.prompt_tokens + record.summary_tokens
        self["output"] += record.output_tokens
        for kind in ANOMALY_DESCRIPTIONS:
            if getattr(record, kind):
                self[f"any {kind}"] += 1
                self[f"empty {kind}"] += finish in ("empty", "content_filter")

    def compute_signals(self) -> HealthSignals:
        return HealthSignals(
            self["requests"],
            self["errors"],
            self["answers"],
            self["output"] / self["input"] if self["input"] else None,
            self["chunk_calls"] / self["documents"] if self["documents"] else None,
            {finish: self[finish] for finish in FINISH_CATEGORIES if self[finish]},
            self["abandoned"],
        )


class SignalWindow:
    """Sums over a sliding window."""

    def __init__(self) -> None:
        self._buckets: deque[tuple[float, SignalCounts]] = deque()
        self._closed_bucket_counts = SignalCounts()

    def add_record(self, record: RequestRecord, now: float, window_s: float) -> None:
        if not self._buckets or now - self._buckets[-1][0] >= window_s / _BUCKETS_PER_WINDOW:
            if self._buckets:
                self._closed_bucket_counts.update(self._buckets[-1][1])
            self._buckets.append((now, SignalCounts()))
        self._buckets[-1][1].add_record(record)

    def get_counts(self, now: float, window_s: float, min_responses: int) -> SignalCounts:
        """Extends `window_s`, up to `MAX_LOOKBACK_S`, until it contains `min_responses`."""
        while self._buckets and (age_s := now - self._buckets[0][0]) >= window_s:
            oldest, newest = self._buckets[0][1], self._buckets[-1][1]
            remaining_responses = (
                self._closed_bucket_counts["answers"] + newest["answers"] - oldest["answers"]
            )
            if (
                remaining_responses < min_responses
                and age_s < MAX_LOOKBACK_S
                and len(self._buckets) < _MAX_BUCKETS
            ):
                break
            self._buckets.popleft()
            if self._buckets:
                self._closed_bucket_counts.subtract(oldest)
        total = SignalCounts(self._closed_bucket_counts)
        if self._buckets:
            total.update(self._buckets[-1][1])
        return total
