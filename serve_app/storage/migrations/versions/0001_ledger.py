"""Creates the initial ledger tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _build_columns(column_type: Any, names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, **options) for name in names.split()]


def upgrade() -> None:
    timestamp_type = sa.DateTime(timezone=True)
    labels = "app department endpoint model pool finish_reason error"
    token_columns = (
        "original_tokens input_tokens prompt_tokens output_tokens summary_tokens charged_tokens"
    )

    router = op.create_table(
        "router",
        *_build_columns(sa.Integer, "id", primary_key=True, autoincrement=False),
        *_build_columns(sa.BigInteger, "epoch", nullable=False),
        *_build_columns(sa.Text, "last_good_config"),
    )
    op.bulk_insert(router, [{"id": 1, "epoch": 0}])
    op.create_table(
        "holders",
        *_build_columns(sa.Text, "id", primary_key=True),
        *_build_columns(sa.BigInteger, "last_settlement", nullable=False),
        *_build_columns(sa.Boolean, "live", nullable=False),
        *_build_columns(timestamp_type, "seen_at", nullable=False),
    )
    op.create_table(
        "requests",
        *_build_columns(sa.Text, "id", primary_key=True),
        *_build_columns(sa.Text, "holder state request_id", nullable=False),
        *_build_columns(timestamp_type, "started_at", nullable=False, index=True),
        *_build_columns(sa.Text, f"{labels} user"),
        *_build_columns(sa.Integer, "status", nullable=False),
        *_build_columns(sa.BigInteger, f"{token_columns} reserved_tokens"),
        *_build_columns(sa.JSON, "timings_ms decisions", nullable=False),
    )
    unsettled = sa.text("state <> 'settled'")
    op.create_index(
        "ix_requests_unsettled",
        "requests",
        ["state"],
        sqlite_where=unsettled,
        postgresql_where=unsettled,
    )
    op.create_table(
        "rollups",
        *_build_columns(sa.Date, "day", primary_key=True),
        *_build_columns(sa.Text, labels, primary_key=True),
        *_build_columns(sa.BigInteger, f"requests {token_columns}", nullable=False),
    )
    op.create_table(
        "window_spend",
        *_build_columns(sa.Text, "app", primary_key=True),
        *_build_columns(sa.BigInteger, "bucket_end_ms", primary_key=True),
        *_build_columns(sa.BigInteger, "tokens", nullable=False),
    )
    op.create_table(
        "month_spend",
        *_build_columns(sa.Text, "department month", primary_key=True),
        *_build_columns(sa.BigInteger, "tokens", nullable=False),
    )
