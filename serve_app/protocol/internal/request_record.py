"""One request's metadata and usage. It never contains prompt or response text."""

from msgspec import Struct, field

# The `endpoint` of an internal call that summarises part of another request's prompt.
SUMMARY_ENDPOINT = "summary"


class RequestRecord(Struct):
    id: str = field(name="id")
    request_id: str = field(name="request_id")
    started_at: float = field(name="started_at")
    endpoint: str = field(name="endpoint")
    app: str | None = field(name="app", default=None)
    department: str | None = field(name="department", default=None)
    user: str | None = field(name="user", default=None)
    model: str | None = field(name="model", default=None)
    pool: str | None = field(name="pool", default=None)
    status: int = field(name="status", default=200)
    error: str | None = field(name="error", default=None)
    finish_reason: str | None = field(name="finish_reason", default=None)
    original_tokens: int | None = field(name="original_tokens", default=None)
    input_tokens: int | None = field(name="input_tokens", default=None)
    # The tokens that engines processed, which are the tokens charged.
    prompt_tokens: int = field(name="prompt_tokens", default=0)
    output_tokens: int = field(name="output_tokens", default=0)
    summary_tokens: int = field(name="summary_tokens", default=0)
    # Comma-separated names of the strategies and rollouts applied to the request.
    strategies: str | None = field(name="strategies", default=None)
    rollouts: str | None = field(name="rollouts", default=None)
    # The routing rule that matched, for a span of `/v1/analyze`.
    rule: str | None = field(name="rule", default=None)
    chunk_calls: int = field(name="chunk_calls", default=0)
    # Whether the response contained only whitespace.
    empty: bool = field(name="empty", default=False)
    # Anomaly counts of the original prompt.
    nul_chars: int = field(name="nul_chars", default=0)
    control_chars: int = field(name="control_chars", default=0)
    replacement_chars: int = field(name="replacement_chars", default=0)
    repeated_blocks: int = field(name="repeated_blocks", default=0)
    timings_ms: dict[str, float] = field(name="timings_ms", default_factory=dict)
    decisions: dict[str, list[str]] = field(name="decisions", default_factory=dict)

    @property
    def is_billable(self) -> bool:
        """False for a summary call: its parent request reserves the budget and is charged."""
        return self.endpoint != SUMMARY_ENDPOINT

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens + self.summary_tokens
