"""The data that one request accumulates: its ledger record and its response headers."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from serve_app.config.gateway import AppConfig
from serve_app.config.rollout import RolloutConfig
from serve_app.protocol.errors import ApiError, ClientDisconnectedError
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.routing import ReplicaFailure
from serve_app.text.tokenization.input_anomalies import InputAnomalies


@dataclass(slots=True)
class RequestContext:
    """Performs no I/O: `RequestPipeline` admits and settles the request."""

    record: RequestRecord
    # Whether the request's log line, and its settlement with the Router, are still due.
    needs_log_line: bool = True
    needs_settlement: bool = False
    headers: dict[str, str] = field(default_factory=dict)
    # A replica failure that has not been reported to the Router yet.
    failure: ReplicaFailure | None = None
    # The engine's `prompt_tokens` minus the gateway's exact count.
    count_drift: int | None = None
    # An internal call's timeout, to distinguish its cancellation from a client disconnect.
    deadline: asyncio.Timeout | None = None
    started_at: float = field(default_factory=time.perf_counter)

    @contextmanager
    def time_stage(self, stage: str) -> Iterator[None]:
        started_at = time.perf_counter()
        try:
            yield
        finally:
            timings = self.record.timings_ms
            timings[stage] = round(
                timings.get(stage, 0) + (time.perf_counter() - started_at) * 1e3, 2
            )

    def record_elapsed_time(self, event_name: str) -> None:
        self.record.timings_ms[event_name] = round((time.perf_counter() - self.started_at) * 1e3, 2)

    def add_decision(self, stage: str, *decisions: str) -> None:
        self.record.decisions.setdefault(stage, []).extend(decisions)

    def record_token_counts(self, pool: str, original_tokens: int, input_tokens: int) -> None:
        record = self.record
        record.pool = pool
        record.original_tokens, record.input_tokens = original_tokens, input_tokens
        self.headers |= {
            "x-context-pool": pool,
            "x-context-original-tokens": str(original_tokens),
            "x-context-input-tokens": str(input_tokens),
        }

    def record_anomalies(self, anomalies: InputAnomalies) -> None:
        record = self.record
        record.nul_chars, record.control_chars = anomalies.nul_chars, anomalies.control_chars
        record.replacement_chars = anomalies.replacement_chars
        record.repeated_blocks = anomalies.repeated_blocks

    def record_app(self, app: AppConfig) -> None:
        self.record.app, self.record.department = app.app, app.department

    def record_rollouts(self, rollouts: Sequence[RolloutConfig]) -> None:
        if rollouts:
            self.record.rollouts = ",".join(rollout.name for rollout in rollouts)

    def record_error(self, error: ApiError | type[ApiError | ClientDisconnectedError]) -> None:
        self.record.status, self.record.error = error.status, error.code
