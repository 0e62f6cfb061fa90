"""Loads arrivals and engine timings from a ledger, over a read-only connection."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import timedelta
from statistics import median_low
from typing import Any

import sqlalchemy as sa

from serve_app.cli.planner.rate_fitting import EngineTiming
from serve_app.cli.planner.traffic import RequestArrival
from serve_app.cli.terminal import CommandError
from serve_app.config.pools import POOLING_PATHS
from serve_app.protocol.adapters import ADAPTERS_BY_ENDPOINT
from serve_app.storage.database import LedgerError
from serve_app.storage.read_only import format_database_location, open_read_only_ledger
from serve_app.storage.tables import requests

_ENDPOINTS = [endpoint for endpoint in ADAPTERS_BY_ENDPOINT if endpoint not in POOLING_PATHS]
_COLUMNS = (
    "started_at", "app", "model", "pool", "status", "error", "original_tokens", "prompt_tokens",
    "output_tokens", "timings_ms",
)  # fmt: skip
_OVER_BUDGET_STATUS = 429


@dataclass(frozen=True, slots=True)
class TrafficHistory:
    arrivals: list[RequestArrival]
    timings: dict[str, list[EngineTiming]]
    # Requests with no output, whose `output_tokens` is imputed from their app's median.
    no_output_count: int


def read_history(database_url: str, days: float) -> TrafficHistory:
    """Reads the `days` before the latest request, excluding uncounted and over-budget ones."""
    row_filter = sa.and_(
        requests.c.endpoint.in_(_ENDPOINTS),
        requests.c.state != "open",
        requests.c.original_tokens.is_not(None),
        requests.c.status != _OVER_BUDGET_STATUS,
    )
    try:
        with open_read_only_ledger(database_url) as engine, engine.connect() as connection:
            latest_started_at = connection.scalar(
                sa.select(sa.func.max(requests.c.started_at)).where(row_filter)
            )
            if latest_started_at is None:
                raise CommandError(
                    f"{format_database_location(engine)} has no request with a token count yet"
                )
            query = (
                sa.select(*(requests.c[name] for name in _COLUMNS))
                .where(
                    row_filter, requests.c.started_at >= latest_started_at - timedelta(days=days)
                )
                .order_by(requests.c.started_at, requests.c.id)
            )
            return _build_history(connection.execution_options(yield_per=5000).execute(query))
    except LedgerError as error:
        raise CommandError(str(error)) from None


def _build_history(rows: Any) -> TrafficHistory:
    arrivals, first_started_at = [], None
    timings, output_lengths = defaultdict(list), defaultdict(list)
    for row in rows:
        first_started_at = first_started_at or row.started_at
        arrival_s = (row.started_at - first_started_at).total_seconds()
        output_tokens = row.output_tokens or 0
        arrivals.append(
            RequestArrival(arrival_s, row.original_tokens, output_tokens, row.app, row.model)
        )
        if output_tokens:
            output_lengths[row.app].append(output_tokens)
            if row.status == 200 and not row.error and (timing := _extract_timing(row)):
                timings[row.pool].append(timing)

    median_by_app = {app: median_low(lengths) for app, lengths in output_lengths.items()}
    overall_median = median_low(median_by_app.values() or [1])
    imputed_arrivals = [
        arrival
        if arrival.output_tokens
        else replace(arrival, output_tokens=median_by_app.get(arrival.app, overall_median))
        for arrival in arrivals
    ]
    return TrafficHistory(
        imputed_arrivals, dict(timings), sum(not arrival.output_tokens for arrival in arrivals)
    )


def _extract_timing(row: Any) -> EngineTiming | None:
    timings_ms = row.timings_ms
    if not (row.prompt_tokens and "relay" in timings_ms and "total" in timings_ms):
        return None
    # `first_token` and `total` are measured from arrival, and `relay` is the last stage.
    ttft_ms = (
        timings_ms["first_token"] - (timings_ms["total"] - timings_ms["relay"])
        if "first_token" in timings_ms
        else None
    )
    return EngineTiming(
        row.prompt_tokens, row.output_tokens, timings_ms["relay"] / 1e3, ttft_ms and ttft_ms / 1e3
    )
