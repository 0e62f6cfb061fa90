"""Creates SQLite and PostgreSQL engines, runs schema migrations, and builds upserts."""

import sqlite3
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from importlib import import_module
from itertools import batched
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from serve_app.common.state_directory import (
    expand_user_path,
    get_state_directory,
    is_permission_denied,
)
from serve_app.storage.tables import SCHEMA_REVISION, router

# Detect a dead connection within seconds, so that the ledger writer can reconnect.
_POSTGRES_OPTIONS = {
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}
_UPSERT_BATCH_SIZE = 2000


class LedgerError(Exception):
    pass


def open_database(database_url: str, on_head_node: bool = True) -> sa.Engine:
    """Opens the database for the Router, creating it and migrating its schema if necessary."""
    if database_url.startswith("sqlite") and not on_head_node:
        raise LedgerError(
            "A SQLite ledger is stored on the head node, but this Router is on another node and "
            "would create an empty one. Use PostgreSQL, or leave the Router's "
            "ray_actor_options unset."
        )
    if sqlite_path := _resolve_sqlite_path(database_url):
        sqlite_path.parent.mkdir(parents=True, exist_ok=True)
    engine = _create_engine(database_url, "BEGIN IMMEDIATE")
    try:
        migrate_schema(engine)
        # A read-only database opens without error. This write matches no row, so it locks none.
        with engine.begin() as connection:
            connection.execute(router.update().where(sa.false()).values(epoch=0))
    except sa.exc.DBAPIError as error:
        engine.dispose()
        raise LedgerError(
            f"The database at {engine.url.set(query={})} did not open for writing: {error.orig}"
        ) from None
    return engine


def describe_database_error(error: Exception) -> str:
    """Returns the driver's error, without the SQL that SQLAlchemy adds to it."""
    return f"{getattr(error, 'orig', error)!r:.300}"


def open_existing_database(database_url: str, read_only: bool = False) -> sa.Engine:
    """Opens the database for other processes. Never creates it, and reads take no write lock."""
    if (sqlite_path := _resolve_sqlite_path(database_url)) and not sqlite_path.is_file():
        if is_permission_denied(sqlite_path):
            raise LedgerError(f"The ledger at {sqlite_path} could not be read: permission denied.")
        raise LedgerError(f"There is no ledger at {sqlite_path}.")
    if not read_only:
        return _create_engine(database_url, "BEGIN")
    if not sqlite_path:
        return _create_engine(database_url, "BEGIN").execution_options(postgresql_readonly=True)
    # Skip the usual pragmas: they would modify the file, which may not be a ledger.
    uri = f"{sqlite_path.as_uri()}?mode=ro"
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(sqlite_path)),
        creator=lambda: sqlite3.connect(uri, uri=True, isolation_level=None),
        poolclass=sa.NullPool,
    )
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


def _resolve_sqlite_path(database_url: str) -> Path | None:
    url = sa.make_url(database_url)
    return (
        get_state_directory() / expand_user_path(url.database or "")
        if url.get_backend_name() == "sqlite"
        else None
    )


def _create_engine(database_url: str, sqlite_begin_statement: str) -> sa.Engine:
    url = sa.make_url(database_url)
    engine_options: dict[str, Any] = {
        "json_serializer": lambda value: msgspec.json.encode(value).decode(),
        "hide_parameters": True,
    }
    if sqlite_path := _resolve_sqlite_path(database_url):
        engine = sa.create_engine(url.set(database=str(sqlite_path)), **engine_options)
        sa.event.listen(engine, "connect", _configure_sqlite_connection)
        sa.event.listen(
            engine, "begin", lambda connection: connection.exec_driver_sql(sqlite_begin_statement)
        )
    else:
        url = url.set(drivername="postgresql+psycopg", query=_POSTGRES_OPTIONS | dict(url.query))
        engine = sa.create_engine(url, pool_pre_ping=True, **engine_options)
        sa.event.listen(engine, "connect", _configure_postgres_connection)
    return engine


def _configure_sqlite_connection(connection: Any, _: object) -> None:
    # The driver's implicit transactions do not cover SELECT or DDL, so emit BEGIN explicitly.
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")


def _configure_postgres_connection(connection: Any, _: object) -> None:
    # A Router that hangs in a transaction must not keep the epoch row locked against its successor.
    connection.execute("SET idle_in_transaction_session_timeout = '20s'")
    # JIT-compiling a query with hundreds of SUMs takes seconds; running it takes milliseconds.
    connection.execute("SET jit = off")
    connection.commit()


def get_schema_revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(
        sa.select(sa.column("version_num", sa.Text)).select_from(sa.table("alembic_version"))
    )


def migrate_schema(engine: sa.Engine) -> None:
    with engine.begin() as connection:
        revision = get_schema_revision(connection)
        if revision == SCHEMA_REVISION:
            return
        if revision and revision > SCHEMA_REVISION:
            raise LedgerError(
                f"The database has format {revision}, but this release supports up to "
                f"{SCHEMA_REVISION}. Upgrade the gateway, or configure a separate database."
            )
        # Imported lazily: importing Alembic would slow every Router restart.
        from alembic import command, config

        alembic_config = config.Config(attributes={"connection": connection})
        migrations_directory = str(Path(__file__).with_name("migrations"))
        alembic_config.set_main_option("script_location", migrations_directory.replace("%", "%%"))
        command.upgrade(alembic_config, "head")


def ensure_timezone(timestamp: datetime) -> datetime:
    # SQLite stores no time zone, and all stored timestamps are UTC.
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def upsert_rows(
    connection: sa.Connection,
    table: sa.Table,
    rows: Iterable[Any],
    accumulate: bool = False,
    skip_condition: sa.ColumnElement[bool] | None = None,
) -> None:
    """Inserts `rows`. On a key conflict it overwrites the values, or adds with `accumulate`."""
    # Batching bounds memory use when the backlog of a long outage is flushed.
    for batch in batched(rows, _UPSERT_BATCH_SIZE, strict=False):
        connection.execute(
            _build_upsert(connection.dialect.name, table, accumulate, skip_condition), list(batch)
        )


def build_upsert_from_select(dialect: str, table: sa.Table, query: Any) -> Any:
    """Returns an upsert that adds the rows of `query` to existing rows with the same key."""
    return _build_upsert(dialect, table, True, None).from_select(table.columns.keys(), query)


@cache
def _build_upsert(
    dialect: str, table: sa.Table, accumulate: bool, skip_condition: sa.ColumnElement[bool] | None
) -> Any:
    insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    values = {
        column.name: column + insert.excluded[column.name]
        if accumulate
        else insert.excluded[column.name]
        for column in table.columns
        if not column.primary_key
    }
    where = None if skip_condition is None else ~skip_condition
    return insert.on_conflict_do_update(index_elements=table.primary_key, set_=values, where=where)
