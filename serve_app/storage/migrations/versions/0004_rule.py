"""Adds `requests.rule`: the rule that matched a span."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("requests", sa.Column("rule", sa.Text))
