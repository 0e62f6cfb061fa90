"""Console sessions: random tokens mapped to a key hash. Only token hashes are stored."""

import secrets
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from serve_app.config.api_keys import hash_api_key
from serve_app.storage.tables import sessions

SESSION_TTL = timedelta(hours=12)
MAX_SESSIONS_PER_KEY = 50


class SessionStore:
    """Each method is one blocking transaction."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def create_session(self, key_sha256: str, display_name: str) -> str:
        token, now = secrets.token_urlsafe(32), datetime.now(UTC)
        newest_first = sa.select(sessions.c.token_sha256).order_by(sessions.c.expires_at.desc())
        is_over_limit = sessions.c.token_sha256.in_(
            newest_first.where(sessions.c.key_sha256 == key_sha256).offset(MAX_SESSIONS_PER_KEY)
        )
        with self._engine.begin() as connection:
            connection.execute(
                sessions.insert().values(
                    token_sha256=hash_api_key(token),
                    key_sha256=key_sha256,
                    person=display_name,
                    expires_at=now + SESSION_TTL,
                )
            )
            connection.execute(
                sessions.delete().where(is_over_limit | (sessions.c.expires_at <= now))
            )
        return token

    def find_session(self, token: str) -> tuple[str, str] | None:
        """Returns the key hash and display name, or None if `token` is unknown or expired."""
        query = sa.select(sessions.c.key_sha256, sessions.c.person).where(
            sessions.c.token_sha256 == hash_api_key(token),
            sessions.c.expires_at > datetime.now(UTC),
        )
        with self._engine.begin() as connection:
            row = connection.execute(query).first()
        return (row.key_sha256, row.person) if row else None

    def delete_session(self, token: str) -> None:
        with self._engine.begin() as connection:
            connection.execute(
                sessions.delete().where(sessions.c.token_sha256 == hash_api_key(token))
            )
