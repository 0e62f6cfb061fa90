"""Opens a ledger in read-only mode, for CLI commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import sqlalchemy as sa

from serve_app.config.applications import validate_database_url
from serve_app.storage.database import LedgerError, open_existing_database
from serve_app.storage.tables import requests


@contextmanager
def open_read_only_ledger(ledger_url: str) -> Iterator[sa.Engine]:
    """Converts database errors to `LedgerError`, both on opening and inside the block."""
    try:
        engine = open_existing_database(validate_database_url(ledger_url), read_only=True)
    except sa.exc.ArgumentError, ValueError:
        raise LedgerError(
            "the ledger URL must be sqlite:///FILE or postgresql://USER@HOST/NAME"
        ) from None
    try:
        if not sa.inspect(engine).has_table(requests.name):
            raise LedgerError(
                f"{format_database_location(engine)} is not a ledger: it has no table of requests"
            )
        yield engine
    except sa.exc.DBAPIError as error:
        raise LedgerError(
            f"{format_database_location(engine)} could not be read: {error.orig}"
        ) from None
    finally:
        engine.dispose()


def build_sqlite_url(path: Path) -> str:
    return f"sqlite:///{quote(str(path.resolve()))}"


def format_database_location(engine: sa.Engine) -> str:
    """Returns the file path or URL for error messages, with the password masked."""
    if engine.dialect.name == "sqlite":
        return str(engine.url.database)
    return str(engine.url.set(drivername="postgresql", query={}))
