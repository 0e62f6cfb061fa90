"""Adds the health signal columns, and the control plane and session tables."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    timestamp_type = sa.DateTime(timezone=True)
    # Server defaults let the previous Router keep inserting rows during a rolling upgrade.
    for name in (
        "chunk_calls",
        "nul_chars",
        "control_chars",
        "replacement_chars",
        "repeated_blocks",
    ):
        op.add_column("requests", sa.Column(name, sa.Integer, nullable=False, server_default="0"))
    op.add_column(
        "requests", sa.Column("empty", sa.Boolean, nullable=False, server_default=sa.false())
    )
    for name in ("strategies", "rollouts"):
        op.add_column("requests", sa.Column(name, sa.Text))

    op.create_table(
        "policy_versions",
        sa.Column("app", sa.Text, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("at", timestamp_type, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("source", "author", "note")),
        *(sa.Column(name, sa.JSON, nullable=False) for name in ("policy", "file_policy")),
    )
    op.create_table(
        "controls",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("kind", "name")),
        sa.Column("state", sa.JSON, nullable=False),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("at", timestamp_type, nullable=False, index=True),
        sa.Column("app", sa.Text),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("kind", "author", "message")),
        sa.Index("ix_events_app_at", "app", "at"),
    )
    op.create_table(
        "sessions",
        sa.Column("token_sha256", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("key_sha256", "person")),
        sa.Column("expires_at", timestamp_type, nullable=False),
    )
