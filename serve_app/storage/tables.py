"""The database tables, as of migration `SCHEMA_REVISION`."""

import sqlalchemy as sa

SCHEMA_REVISION = "0004"

# A request's token counts. `rollups` stores their daily sums.
TOKEN_COLUMNS = (
    "original_tokens", "input_tokens", "prompt_tokens", "output_tokens", "summary_tokens",
    "charged_tokens",
)  # fmt: skip
ROLLUP_KEYS = ("app", "department", "endpoint", "model", "pool", "finish_reason", "error")
# The inputs of the health signals and their diagnosis.
DIAGNOSTIC_COLUMNS = (
    "chunk_calls",
    "nul_chars",
    "control_chars",
    "replacement_chars",
    "repeated_blocks",
)

# Reports group by `LABELS` and sum `MEASURES`.
LABELS = ("app", "user", "department", "endpoint", "model", "finish", "error")
MEASURES = (
    "requests", "charged_tokens", "prompt_tokens", "output_tokens", "summary_tokens",
    "saved_tokens", "shrunk", "refusals", "errors",
    "overflows", "over_budget", "throttled", "out_of_quota",
    "input", "output", "documents", "chunk_calls",
    "stop", "length", "tool_calls", "content_filter", "empty", "other",
    "any_nul_chars", "any_control_chars", "any_replacement_chars", "any_repeated_blocks",
    "empty_nul_chars", "empty_control_chars", "empty_replacement_chars", "empty_repeated_blocks",
)  # fmt: skip

# A query uses a partial index only if it contains the index's condition verbatim.
IS_UNAGGREGATED = sa.text("NOT summed")
IS_REJECTED = sa.text("status BETWEEN 400 AND 498")
# Excludes previews and rejected requests: they reach no engine, so `prompt_tokens` is 0.
IS_SHRUNK = sa.text("input_tokens < original_tokens AND prompt_tokens > 0")


def _build_partial_index(name: str, condition: sa.TextClause, *columns: str) -> sa.Index:
    return sa.Index(
        f"ix_requests_{name}", *columns, sqlite_where=condition, postgresql_where=condition
    )


metadata = sa.MetaData()

router = sa.Table(
    "router",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    sa.Column("last_good_config", sa.Text),
    sa.Column("rollups_summed_to", sa.Date),
)

holders = sa.Table(
    "holders",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("last_settlement", sa.BigInteger, nullable=False),
    sa.Column("live", sa.Boolean, nullable=False),
    sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
)

requests = sa.Table(
    "requests",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("holder", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("request_id", sa.Text, nullable=False),
    sa.Column("started_at", sa.DateTime(timezone=True), nullable=False, index=True),
    *(sa.Column(name, sa.Text) for name in (*ROLLUP_KEYS, "user")),
    sa.Column("status", sa.Integer, nullable=False),
    *(sa.Column(name, sa.BigInteger) for name in (*TOKEN_COLUMNS, "reserved_tokens")),
    sa.Column("timings_ms", sa.JSON, nullable=False),
    sa.Column("decisions", sa.JSON, nullable=False),
    *(
        sa.Column(name, sa.Integer, nullable=False, server_default="0")
        for name in DIAGNOSTIC_COLUMNS
    ),
    sa.Column("empty", sa.Boolean, nullable=False, server_default=sa.false()),
    *(sa.Column(name, sa.Text) for name in ("strategies", "rollouts", "rule")),
    sa.Column("summed", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Index("ix_requests_app", "app", "started_at"),
    sa.Index("ix_requests_request_id", "request_id", "started_at"),
    _build_partial_index("unsettled", sa.text("state <> 'settled'"), "state"),
    _build_partial_index("unsummed", IS_UNAGGREGATED, "started_at"),
    _build_partial_index("refused", IS_REJECTED, "app", "started_at"),
    _build_partial_index("shrunk", IS_SHRUNK, "app", "started_at"),
)

sums = sa.Table(
    "sums",
    metadata,
    sa.Column("grain", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("start", sa.BigInteger, primary_key=True, autoincrement=False),
    *(sa.Column(name, sa.Text, primary_key=True) for name in LABELS),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in MEASURES),
    sqlite_with_rowid=False,
)

rollups = sa.Table(
    "rollups",
    metadata,
    sa.Column("day", sa.Date, primary_key=True),
    *(sa.Column(name, sa.Text, primary_key=True) for name in ROLLUP_KEYS),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("requests", *TOKEN_COLUMNS)),
)

window_spend = sa.Table(
    "window_spend",
    metadata,
    sa.Column("app", sa.Text, primary_key=True),
    sa.Column("bucket_end_ms", sa.BigInteger, primary_key=True),
    sa.Column("tokens", sa.BigInteger, nullable=False),
)

month_spend = sa.Table(
    "month_spend",
    metadata,
    sa.Column("department", sa.Text, primary_key=True),
    sa.Column("month", sa.Text, primary_key=True),
    sa.Column("tokens", sa.BigInteger, nullable=False),
)

policy_versions = sa.Table(
    "policy_versions",
    metadata,
    sa.Column("app", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("at", sa.DateTime(timezone=True), nullable=False),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("source", "author", "note")),
    *(sa.Column(name, sa.JSON, nullable=False) for name in ("policy", "file_policy")),
)

# The state of console grants, circuit breaker trips and rollouts.
controls = sa.Table(
    "controls",
    metadata,
    *(sa.Column(name, sa.Text, primary_key=True) for name in ("kind", "name")),
    sa.Column("state", sa.JSON, nullable=False),
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("at", sa.DateTime(timezone=True), nullable=False, index=True),
    sa.Column("app", sa.Text),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("kind", "author", "message")),
    sa.Index("ix_events_app_at", "app", "at"),
)

sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("token_sha256", sa.Text, primary_key=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("key_sha256", "person")),
    sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
)
