"""Commands from the Console to the Router, and status in return. Times are Unix timestamps."""

from typing import Any, Literal

from msgspec import Struct, field

from serve_app.protocol.internal.budgets import BudgetUsage
from serve_app.protocol.internal.signals import HealthSignals

PolicySource = Literal["file", "console", "rollback", "rollout"]
BreakerAction = Literal["sanitize", "rank_first", "low_efficiency"]
RolloutState = Literal["running", "promoted", "rolled_back", "stopped"]


class BaseCommand(Struct, frozen=True, kw_only=True):
    author: str = field(name="author")


class SetPolicyCommand(BaseCommand, frozen=True, tag="set_policy_command"):
    app: str = field(name="app")
    # In the format of the config's `truncate_policy`.
    policy: dict[str, Any] = field(name="policy")
    # The version that the author edited. The command conflicts if a newer one exists.
    base_version: int = field(name="base_version")
    note: str = field(name="note", default="")
    source: Literal["console", "rollback"] = field(name="source", default="console")
    # Whether to apply the policy through a staged rollout.
    staged: bool = field(name="staged", default=False)


class CreateGrantCommand(BaseCommand, frozen=True, tag="create_grant_command"):
    tokens: int = field(name="tokens")
    expires_at: float = field(name="expires_at")
    app: str | None = field(name="app", default=None)
    department: str | None = field(name="department", default=None)


class RevokeGrantCommand(BaseCommand, frozen=True, tag="revoke_grant_command"):
    id: str = field(name="id")


class StopRolloutCommand(BaseCommand, frozen=True, tag="stop_rollout_command"):
    name: str = field(name="name")
    # If set, only a rollout of this app's policy can be stopped.
    app: str | None = field(name="app", default=None)


ControlCommand = SetPolicyCommand | CreateGrantCommand | RevokeGrantCommand | StopRolloutCommand


class PolicyVersion(Struct, frozen=True):
    app: str
    version: int
    at: float
    source: PolicySource
    author: str
    note: str
    policy: dict[str, Any]
    # The config file's policy at that time. A change to it supersedes `policy`.
    file_policy: dict[str, Any]


class ControlEvent(Struct, frozen=True):
    id: str
    at: float
    app: str | None
    kind: str
    author: str
    message: str


class GrantRecord(Struct, frozen=True):
    # None for a grant from the config file.
    id: str | None = field(name="id")
    app: str | None = field(name="app")
    department: str | None = field(name="department")
    tokens: int = field(name="tokens")
    expires_at: float = field(name="expires_at")
    author: str = field(name="author")


class BreakerTripStatus(Struct, frozen=True):
    action: BreakerAction = field(name="action")
    since: float = field(name="since")
    # False for an alert only: the action has no mitigation, or `health.allow` omits it.
    acting: bool = field(name="acting")
    diagnosis: str = field(name="diagnosis")


class RolloutStatus(Struct, frozen=True):
    name: str = field(name="name")
    app: str | None = field(name="app")
    model: str | None = field(name="model")
    # The new `truncate_policy`, `pools` or `rules`.
    change: dict[str, Any] = field(name="change")
    state: RolloutState = field(name="state")
    share: float = field(name="share")
    since: float = field(name="since")
    reason: str = field(name="reason")
    treated: HealthSignals = field(name="treated")
    rest: HealthSignals = field(name="rest")


class AppStatus(Struct, frozen=True):
    app: str = field(name="app")
    department: str = field(name="department")
    usage: BudgetUsage = field(name="usage")
    window_seconds: float = field(name="window_seconds")
    # Over the app's `health.window`.
    signals: HealthSignals = field(name="signals")
    tripped: list[BreakerTripStatus] = field(name="tripped")
    # Excludes the breaker's mitigations.
    policy: dict[str, Any] = field(name="policy")
    policy_version: int = field(name="policy_version")


class ReplicaStatus(Struct, frozen=True):
    url: str = field(name="url")
    healthy: bool = field(name="healthy")
    fault: str | None = field(name="fault")
    requests: int = field(name="requests")
    engine_waiting: int = field(name="engine_waiting")
    tokens: int = field(name="tokens")
    capacity: int | None = field(name="capacity")


class PoolStatus(Struct, frozen=True):
    name: str = field(name="name")
    window: int | None = field(name="window")
    waking: bool = field(name="waking")
    exact: bool = field(name="exact")
    queued: int = field(name="queued")
    replicas: list[ReplicaStatus] = field(name="replicas")


class RouterStatus(Struct, frozen=True):
    """The status of a single app has no pools, and only that app's grants and rollouts."""

    apps: list[AppStatus] = field(name="apps")
    pools: list[PoolStatus] = field(name="pools")
    grants: list[GrantRecord] = field(name="grants")
    rollouts: list[RolloutStatus] = field(name="rollouts")
