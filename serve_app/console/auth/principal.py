"""The authenticated principal, and all of the console's authorization rules."""

from dataclasses import dataclass
from typing import Literal

from serve_app.config.gateway import AppConfig, GatewayConfig
from serve_app.protocol.errors import (
    AuthenticationError,
    BadRequestError,
    ForbiddenError,
    NotFoundError,
)

ConsoleRole = Literal["reader", "owner", "admin"]

_HASH_PREFIX_LENGTH = 8


@dataclass(frozen=True, slots=True)
class Principal:
    """Built from the live config for each request, so key revocation takes effect immediately."""

    config: GatewayConfig
    role: ConsoleRole
    key_sha256: str
    # None for an admin.
    bound_app: AppConfig | None = None
    display_name: str = ""

    @classmethod
    def from_key_hash(
        cls, config: GatewayConfig, key_sha256: str, display_name: str = ""
    ) -> Principal:
        if key_sha256 in config.admin_key_sha256:
            return cls(config, "admin", key_sha256, None, display_name)
        if app := config.apps_by_key_hash.get(key_sha256):
            return cls(config, "reader", key_sha256, app, display_name)
        for app in config.apps:
            if key_sha256 in app.owner_key_sha256:
                return cls(config, "owner", key_sha256, app, display_name)
        raise AuthenticationError(
            "Invalid console key. Use an app's API key or owner key, or an admin key."
        )

    @property
    def is_admin(self) -> bool:
        return self.role == "admin"

    @property
    def can_edit(self) -> bool:
        return self.role != "reader"

    @property
    def author(self) -> str:
        """The audit label. The key hash comes first, because `display_name` is unverified."""
        key_label = f"{self.role} {self.key_sha256[:_HASH_PREFIX_LENGTH]}"
        return f"{key_label} ({self.display_name})" if self.display_name else key_label

    def get_readable_app(self, app_name: str | None) -> AppConfig:
        """Raises the same 404 for another principal's app as for a nonexistent one."""
        if self.bound_app and app_name in (None, self.bound_app.app):
            return self.bound_app
        if app_name is None:
            raise BadRequestError("The parameter 'app' is required with an admin key.", "app")
        if self.is_admin and app_name in self.config.apps_by_name:
            return self.config.apps_by_name[app_name]
        raise NotFoundError("The app does not exist, or this key cannot read it.", "app")

    def get_editable_app(self, app_name: str | None) -> AppConfig:
        app = self.get_readable_app(app_name)
        self.require_editor()
        return app

    def resolve_app_filter(self, app_name: str | None) -> str | None:
        """Returns the app to filter by. Only an admin can select all (None) or a removed app."""
        return app_name if self.is_admin else self.get_readable_app(app_name).app

    def require_editor(self) -> None:
        if not self.can_edit:
            raise ForbiddenError("An API key is read-only. Use the app's owner key.")

    def require_admin(self) -> None:
        if not self.is_admin:
            raise ForbiddenError("This operation requires an admin key.")
