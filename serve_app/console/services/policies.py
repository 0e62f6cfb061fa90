"""Reads, saves and rolls back an app's `truncate_policy`."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from serve_app.config.policy import TruncatePolicy
from serve_app.console.context import ConsoleContext
from serve_app.console.input_parsing import sanitize_line
from serve_app.protocol.errors import NotFoundError
from serve_app.protocol.internal.control import PolicySource, SetPolicyCommand
from serve_app.router.control.policy_validation import (
    check_policy_size,
    list_rerankers,
    list_summary_models,
)

MAX_VERSION = 2**31 - 2
VersionNumber = Annotated[int, Meta(ge=1, le=MAX_VERSION)]

_MAX_NOTE_LENGTH = 500


class CurrentPolicy(Struct, frozen=True):
    app: str
    version: int
    policy: dict[str, Any]
    # The values that the app is allowed to select.
    summary_models: list[str]
    rerankers: list[str]
    models: list[str]


class PolicyUpdateBody(Struct, frozen=True, forbid_unknown_fields=True):
    policy: dict[str, Any]
    based_on: VersionNumber
    note: str = ""
    staged: bool = False


class PolicyRollbackBody(Struct, frozen=True, forbid_unknown_fields=True):
    version: VersionNumber
    based_on: VersionNumber


class SettingChange(Struct, frozen=True):
    key: str
    before: Any
    after: Any


class PolicyRevision(Struct, frozen=True):
    version: int
    at: float
    source: PolicySource
    author: str
    note: str
    # Relative to the previous version, or to the defaults for version 1.
    changes: list[SettingChange]
    policy: dict[str, Any]


async def get_current_policy(context: ConsoleContext, app_name: str | None) -> CurrentPolicy:
    app, config = context.principal.get_readable_app(app_name), context.config
    app_status = await context.get_app_status(app.app)
    return CurrentPolicy(
        app.app,
        app_status.policy_version,
        app_status.policy,
        list_summary_models(config, app),
        list_rerankers(config),
        list(config.get_allowed_models(app)),
    )


async def save_policy(
    context: ConsoleContext, app_name: str | None, update: PolicyUpdateBody
) -> None:
    await _apply_policy_update(
        context, context.principal.get_editable_app(app_name).app, update, "console"
    )


async def roll_back_policy(
    context: ConsoleContext, app_name: str | None, rollback: PolicyRollbackBody
) -> None:
    app = context.principal.get_editable_app(app_name).app
    versions = await context.query_control_store(
        lambda store: store.list_policy_versions(app, 1, rollback.version + 1)
    )
    if not versions or versions[0].version != rollback.version:
        raise NotFoundError(f"The policy has no version {rollback.version}.", "version")
    update = PolicyUpdateBody(
        versions[0].policy, rollback.based_on, f"Back to version {rollback.version}."
    )
    await _apply_policy_update(context, app, update, "rollback")


async def list_revisions(
    context: ConsoleContext, app_name: str | None, limit: int, before_version: int | None
) -> list[PolicyRevision]:
    app = context.principal.get_readable_app(app_name).app
    versions = await context.query_control_store(
        lambda store: store.list_policy_versions(app, limit + 1, before_version)
    )
    previous_policies = [*(version.policy for version in versions[1:]), {}]
    return [
        PolicyRevision(
            version.version,
            version.at,
            version.source,
            version.author,
            version.note,
            diff_policies(previous_policy, version.policy),
            version.policy,
        )
        for version, previous_policy in zip(versions[:limit], previous_policies, strict=False)
    ]


def flatten_policy(policy: dict[str, Any]) -> dict[str, Any]:
    """Returns every setting, including defaults, by its dotted key."""
    flat_settings: dict[str, Any] = {}
    for key, value in TruncatePolicy.model_validate(policy).model_dump().items():
        if isinstance(value, dict):
            flat_settings |= {
                f"{key}.{nested_key}": nested_value for nested_key, nested_value in value.items()
            }
        else:
            flat_settings[key] = value
    return flat_settings


def diff_policies(old_policy: dict[str, Any], new_policy: dict[str, Any]) -> list[SettingChange]:
    old_settings, new_settings = flatten_policy(old_policy), flatten_policy(new_policy)
    return [
        SettingChange(key, old_settings[key], new_settings[key])
        for key in new_settings
        if old_settings[key] != new_settings[key]
    ]


async def _apply_policy_update(
    context: ConsoleContext,
    app: str,
    update: PolicyUpdateBody,
    source: Literal["console", "rollback"],
) -> None:
    check_policy_size(update.policy)
    note, author = sanitize_line(update.note, "note", _MAX_NOTE_LENGTH), context.principal.author
    await context.backend.apply_command(
        SetPolicyCommand(
            app, update.policy, update.based_on, note, source, update.staged, author=author
        )
    )
