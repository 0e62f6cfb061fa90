"""Alembic runs this file inside the transaction of `database.migrate_schema`."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
