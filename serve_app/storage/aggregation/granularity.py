"""The granularities stored in `sums`. A report reads the coarsest one that has its labels."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Granularity:
    """A row of `sums` stores `number` in `grain`, and "" in each label outside `labels`."""

    number: int
    labels: frozenset[str]
    # If positive, a row's `start` is its first day's ordinal, a multiple of this value. If 0, rows
    # are hourly, and `start` is a Unix timestamp.
    span_days: int

    @property
    def has_expiry(self) -> bool:
        """Hourly and per-user rows expire, because they are nearly as numerous as requests."""
        return not self.span_days or "user" in self.labels


def _build_granularity(number: int, labels: str, span_days: int = 1) -> Granularity:
    return Granularity(number, frozenset(labels.split()), span_days)


_REQUEST_LABELS = "endpoint model finish error"
# The numbers are part of the ledger's format.
GRANULARITIES = (
    _build_granularity(1, "department"),
    _build_granularity(2, "app department"),
    _build_granularity(3, _REQUEST_LABELS),
    _build_granularity(4, f"department {_REQUEST_LABELS}"),
    _build_granularity(5, f"app department {_REQUEST_LABELS}"),
    # A month of daily per-user rows is too slow to read for a page, so longer spans are stored too.
    _build_granularity(6, "app user department", span_days=16),
    _build_granularity(7, "app user department", span_days=4),
    _build_granularity(8, "app user department"),
    _build_granularity(9, "", span_days=0),
    _build_granularity(10, "department", span_days=0),
    _build_granularity(11, "app department", span_days=0),
)
MAX_SPAN_DAYS = max(granularity.span_days for granularity in GRANULARITIES)


def select_granularities(labels: set[str], hourly: bool) -> list[Granularity]:
    """Returns the granularities with the smallest superset of `labels`, longest span first."""
    candidates = [
        granularity
        for granularity in GRANULARITIES
        if labels <= granularity.labels and hourly == (not granularity.span_days)
    ]
    return [granularity for granularity in candidates if granularity.labels == candidates[0].labels]
