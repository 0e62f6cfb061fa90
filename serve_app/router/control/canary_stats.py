"""Collects the signals of a rollout's canary and baseline groups, and tests for a regression."""

import math
import zlib
from collections import Counter, defaultdict
from operator import truediv

from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.signals import HealthSignals, SignalCounts

_USER_BUCKET_COUNT = 1024
# Rollouts are evaluated repeatedly, so each test needs a very low false positive rate.
_Z_SCORE_THRESHOLD = 3.5
_MIN_EVENT_COUNT = 5
# The minimum increase of each rate that causes a rollback, in `_get_event_counts` order.
_RATE_TOLERANCES = {
    "failed": 0.02,
    "were empty or filtered": 0.02,
    "stopped at their output limit": 0.1,
    "were cancelled by their clients": 0.1,
}
_REGRESSION_FACTOR = 2


class CanaryStats:
    def __init__(self) -> None:
        # The signals of each bucket of users while they were in the baseline group.
        self._history_by_bucket: defaultdict[int, SignalCounts] = defaultdict(SignalCounts)
        self.begin_stage()

    def begin_stage(self) -> None:
        self.canary_counts, self.baseline_counts = SignalCounts(), SignalCounts()
        self.successes_by_pool: Counter[str | None] = Counter()
        # The canary's expected counts, predicted from each user's history.
        self._expected_counts: defaultdict[str, float] = defaultdict(float)

    def add_record(self, record: RequestRecord, is_canary: bool) -> None:
        bucket = (
            zlib.crc32(record.user.encode(errors="replace")) % _USER_BUCKET_COUNT
            if record.user
            else None
        )
        if not is_canary:
            self.baseline_counts.add_record(record)
            if bucket is not None:
                self._history_by_bucket[bucket].add_record(record)
            return
        self.canary_counts.add_record(record)
        self.successes_by_pool[record.pool] += record.status == 200
        if (
            bucket is not None
            and (history := self._history_by_bucket.get(bucket))
            and history["requests"]
        ):
            for name, total in history.items():
                self._expected_counts[name] += total / history["requests"]

    def find_regression(self, baseline: HealthSignals, min_requests: int) -> str | None:
        """Describes the canary's regression, if any.

        Groups consist of whole users, whose workloads differ, so a canary with enough history must
        also regress against that history.
        """
        canary = self.canary_counts.compute_signals()
        regression = _detect_regression(canary, baseline, min_requests)
        if regression and 2 * self._expected_counts["requests"] > canary.requests:
            expected = SignalCounts(
                {name: round(total) for name, total in self._expected_counts.items()}
            ).compute_signals()
            return (
                regression
                if _detect_regression(canary, expected, min(min_requests, expected.answers))
                else None
            )
        return regression


def _detect_regression(
    canary: HealthSignals, baseline: HealthSignals, min_requests: int
) -> str | None:
    for (description, tolerance), canary_rate, baseline_rate in zip(
        _RATE_TOLERANCES.items(),
        _get_event_counts(canary),
        _get_event_counts(baseline),
        strict=True,
    ):
        if _is_significantly_higher(*canary_rate, *baseline_rate, tolerance):
            return (
                f"{truediv(*canary_rate):.0%} of {canary_rate[1]:,} requests {description}, "
                f"against {truediv(*baseline_rate):.0%} of the baseline"
            )
    if min(canary.answers, baseline.answers) < min_requests:
        return None
    if (canary.efficiency or 0) * _REGRESSION_FACTOR < (baseline.efficiency or 0):
        return (
            f"token efficiency was {canary.efficiency or 0:.2g}, against {baseline.efficiency:.2g}"
        )
    # A policy that introduces summaries has no baseline fragmentation.
    if (
        baseline.fragmentation
        and (canary.fragmentation or 0) > _REGRESSION_FACTOR * baseline.fragmentation
    ):
        return (
            f"a document required {canary.fragmentation:.0f} summary calls, "
            f"against {baseline.fragmentation:.0f}"
        )
    return None


def _get_event_counts(signals: HealthSignals) -> list[tuple[int, int]]:
    """Returns each rate as (event count, total)."""
    return [
        (signals.errors, signals.requests),
        (signals.unusable_count, signals.answers),
        (signals.finishes.get("length", 0), signals.answers),
        (signals.abandoned, signals.requests),
    ]


def _is_significantly_higher(
    canary_count: int, canary_total: int, baseline_count: int, baseline_total: int, tolerance: float
) -> bool:
    if canary_count < _MIN_EVENT_COUNT or not baseline_total:
        return False
    pooled_rate = (canary_count + baseline_count) / (canary_total + baseline_total)
    standard_error = math.sqrt(
        pooled_rate * (1 - pooled_rate) * (1 / canary_total + 1 / baseline_total)
    )
    return canary_count / canary_total - baseline_count / baseline_total > max(
        tolerance, _Z_SCORE_THRESHOLD * standard_error
    )
