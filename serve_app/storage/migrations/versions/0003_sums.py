"""Adds `sums` and the report indexes. The Router backfills `sums` in batches."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_LABELS = "app user department endpoint model finish error"
_MEASURES = """
    requests charged_tokens prompt_tokens output_tokens summary_tokens saved_tokens shrunk refusals
    errors overflows over_budget throttled out_of_quota input output documents chunk_calls
    stop length tool_calls content_filter empty other
    any_nul_chars any_control_chars any_replacement_chars any_repeated_blocks
    empty_nul_chars empty_control_chars empty_replacement_chars empty_repeated_blocks
"""


def upgrade() -> None:
    # The server default makes rows from the previous Router eligible for aggregation.
    op.add_column(
        "requests", sa.Column("summed", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("router", sa.Column("rollups_summed_to", sa.Date))
    op.create_table(
        "sums",
        sa.Column("grain", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("start", sa.BigInteger, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text, primary_key=True) for name in _LABELS.split()),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in _MEASURES.split()),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_requests_app", "requests", ["app", "started_at"])
    op.create_index("ix_requests_request_id", "requests", ["request_id", "started_at"])
    for name, columns, condition in (
        ("unsummed", "started_at", "NOT summed"),
        ("refused", "app started_at", "status BETWEEN 400 AND 498"),
        ("shrunk", "app started_at", "input_tokens < original_tokens AND prompt_tokens > 0"),
    ):
        where = sa.text(condition)
        op.create_index(
            f"ix_requests_{name}",
            "requests",
            columns.split(),
            sqlite_where=where,
            postgresql_where=where,
        )
