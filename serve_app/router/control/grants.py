"""Grants: temporary budget increases, created through the console."""

import uuid
from collections.abc import Iterable
from datetime import UTC, datetime

from serve_app.config.budgets import GrantConfig
from serve_app.config.gateway import GatewayConfig
from serve_app.protocol.errors import BadRequestError, NotFoundError
from serve_app.protocol.internal.control import CreateGrantCommand, GrantRecord, RevokeGrantCommand
from serve_app.router.control.pending_changes import GATEWAY_AUTHOR, PendingChanges

CONTROL_KIND = "grant"
_MAX_DURATION_DAYS = 366
_MAX_GRANT_TOKENS = 10**15


class GrantManager:
    def __init__(
        self, pending_changes: PendingChanges, saved_grants: Iterable[GrantRecord] = ()
    ) -> None:
        self.grants_by_id = {grant.id or "": grant for grant in saved_grants}
        self._pending_changes = pending_changes

    def create_grant(self, command: CreateGrantCommand, config: GatewayConfig) -> None:
        if (command.app is None) == (command.department is None):
            raise BadRequestError("A grant needs exactly one of 'app' and 'department'.")
        if command.app not in config.apps_by_name and command.department not in config.departments:
            raise NotFoundError(
                f"No app or department is named {command.app or command.department!r:.80}."
            )
        if not _has_limit(command, config):
            raise BadRequestError(
                f"{_format_grantee(command)} has no token limit for a grant to raise."
            )
        if not 0 < command.tokens <= _MAX_GRANT_TOKENS:
            raise BadRequestError(
                f"'tokens' must be from 1 to 10^15, got {command.tokens}.", "tokens"
            )
        if not 0 < command.expires_at - self._pending_changes.clock() <= _MAX_DURATION_DAYS * 86400:
            raise BadRequestError(
                f"'expires' must be within the next {_MAX_DURATION_DAYS} days, "
                f"got Unix time {command.expires_at:.15g}.",
                "expires",
            )
        grant_id = uuid.uuid4().hex[:12]
        grant = self.grants_by_id[grant_id] = GrantRecord(
            grant_id,
            command.app,
            command.department,
            command.tokens,
            command.expires_at,
            command.author,
        )
        self._pending_changes.set_state(CONTROL_KIND, grant_id, grant)
        self._pending_changes.emit_event(
            "grant_given",
            grant.app,
            f"{_format_grantee(grant)} has {grant.tokens:,} more tokens "
            f"until {_format_expiry(grant)}.",
            command.author,
        )

    def revoke_grant(self, command: RevokeGrantCommand) -> None:
        if (grant := self.grants_by_id.pop(command.id, None)) is None:
            raise NotFoundError(f"No grant has the ID {command.id!r:.80}. It may have expired.")
        self._pending_changes.set_state(CONTROL_KIND, command.id, None)
        self._pending_changes.emit_event(
            "grant_revoked",
            grant.app,
            f"{_format_grantee(grant)} no longer has its grant of {grant.tokens:,} tokens.",
            command.author,
        )

    def remove_expired_grants(self) -> None:
        for grant_id, grant in list(self.grants_by_id.items()):
            if grant.expires_at <= self._pending_changes.clock():
                del self.grants_by_id[grant_id]
                self._pending_changes.set_state(CONTROL_KIND, grant_id, None)

    def reconcile_config(self, config: GatewayConfig) -> None:
        for grant_id, grant in list(self.grants_by_id.items()):
            if grant.app not in config.apps_by_name and grant.department not in config.departments:
                self.revoke_grant(RevokeGrantCommand(grant_id, author=GATEWAY_AUTHOR))

    def to_config(self) -> list[GrantConfig]:
        return [
            GrantConfig(
                app=grant.app,
                department=grant.department,
                tokens=grant.tokens,
                expires=_format_expiry(grant),
            )
            for grant in self.grants_by_id.values()
        ]


def _has_limit(command: CreateGrantCommand, config: GatewayConfig) -> bool:
    app = config.apps_by_name.get(command.app or "")
    department = config.departments[app.department if app else command.department or ""]
    return bool(department.monthly_tokens or (app and app.context_budget.window_total_tokens))


def _format_grantee(grant: CreateGrantCommand | GrantRecord) -> str:
    return f"App {grant.app}" if grant.app else f"Department {grant.department}"


def _format_expiry(grant: GrantRecord) -> str:
    return datetime.fromtimestamp(grant.expires_at, UTC).isoformat(timespec="seconds")
