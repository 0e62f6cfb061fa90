"""Request and response bodies that no service module defines."""

from msgspec import Struct

from serve_app.console.auth.principal import ConsoleRole
from serve_app.protocol.internal.control import PoolStatus


class RevokeGrantBody(Struct, frozen=True):
    id: str


class StopRolloutBody(Struct, frozen=True):
    name: str


class SignInCredentials(Struct, frozen=True):
    key: str
    name: str = ""


class PrincipalInfo(Struct, frozen=True):
    role: ConsoleRole
    app: str | None
    author: str
    time_zone: str


class FleetInfo(Struct, frozen=True):
    pools: list[PoolStatus]


class ConsoleErrorDetail(Struct, frozen=True):
    message: str
    type: str
    param: str | None
    code: str


class ConsoleErrorBody(Struct, frozen=True):
    error: ConsoleErrorDetail
