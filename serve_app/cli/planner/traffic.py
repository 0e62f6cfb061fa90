"""Request arrivals, their replay results, and helpers for selecting and summarizing them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal


@dataclass(frozen=True, slots=True)
class RequestArrival:
    arrival_s: float
    prompt_tokens: int
    output_tokens: int
    app: str | None = None
    model: str | None = None


@dataclass(frozen=True, slots=True)
class ReplayResult:
    arrival: RequestArrival
    # "refused" means insufficient capacity. "too long" is independent of the replica count.
    status: Literal["served", "refused", "too long"]
    pool: str | None = None
    is_shrunk: bool = False
    ttft_s: float = math.inf
    # `ttft_s` minus the TTFT on an idle replica.
    wait_s: float = math.inf


def compute_percentile(values: Iterable[float], quantile: float) -> float:
    """Uses the nearest rank, because infinite values cannot be interpolated."""
    sorted_values = sorted(values)
    return sorted_values[math.ceil(quantile * len(sorted_values)) - 1] if sorted_values else 0


def normalize_arrivals(
    arrivals: Iterable[RequestArrival], load_factor: float = 1
) -> list[RequestArrival]:
    """Sorts `arrivals`, shifts them to start at 0, and divides their times by `load_factor`."""
    sorted_arrivals = sorted(arrivals, key=lambda arrival: arrival.arrival_s)
    return [
        replace(arrival, arrival_s=(arrival.arrival_s - sorted_arrivals[0].arrival_s) / load_factor)
        for arrival in sorted_arrivals
    ]


def select_peak_window(
    arrivals: Sequence[RequestArrival], request_count: int
) -> Sequence[RequestArrival]:
    """Returns the `request_count` consecutive arrivals with the most tokens per second."""
    cumulative_tokens = [
        0,
        *accumulate(arrival.prompt_tokens + arrival.output_tokens for arrival in arrivals),
    ]

    def compute_token_rate(start: int) -> float:
        duration_s = arrivals[start + request_count - 1].arrival_s - arrivals[start].arrival_s
        token_count = cumulative_tokens[start + request_count] - cumulative_tokens[start]
        return token_count / max(duration_s, 1)

    start = max(range(len(arrivals) - request_count + 1), key=compute_token_rate, default=0)
    return arrivals[start : start + request_count]
