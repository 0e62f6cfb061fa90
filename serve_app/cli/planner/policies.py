"""Assigns each arrival an app and a model, and reduces the config to the entries they use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from serve_app.cli.planner.traffic import RequestArrival
from serve_app.cli.terminal import CommandError
from serve_app.config.gateway import AppConfig, GatewayConfig
from serve_app.config.policy import get_shrink_strategies
from serve_app.gateway.pipeline.config_snapshot import ConfigSnapshot
from serve_app.protocol.errors import ApiError
from serve_app.protocol.internal.routing import PoolInfo, RouterSnapshot

_DEFAULT_APP_NAME = "default"


@dataclass(frozen=True, slots=True)
class PolicyOverrides:
    """Command-line overrides that apply to every app's config."""

    # For arrivals with no `app` or `model`.
    default_app: str | None = None
    default_model: str | None = None
    allow_shrink: bool | None = None
    max_prompt_tokens: int | None = None
    downgrade_after_s: float | None = None


def build_minimal_config(pools: Sequence[str]) -> GatewayConfig:
    return GatewayConfig.model_validate(
        {
            "pools": [{"name": name} for name in pools],
            "models": {"chat": {"pools": list(pools)}},
            "departments": {},
            "apps": [],
        }
    )


def build_config_snapshot(config: GatewayConfig) -> ConfigSnapshot:
    """Builds a snapshot in which every pool is healthy."""
    pools = {
        name: PoolInfo(None, None, pool.backend, 1) for name, pool in config.pools_by_name.items()
    }
    return ConfigSnapshot(RouterSnapshot(0, "", pools), config)


def assign_apps_and_models(
    config: GatewayConfig,
    arrivals: Sequence[RequestArrival],
    overrides: PolicyOverrides,
    notes: list[str],
) -> tuple[GatewayConfig, list[RequestArrival]]:
    """The returned config omits budgets, fallbacks, and apps and pools with no traffic."""
    if overrides.default_app and config.apps and overrides.default_app not in config.apps_by_name:
        raise CommandError(
            f"--app: the config has no app {overrides.default_app!r}, only "
            f"{', '.join(config.apps_by_name)}"
        )
    default_app = overrides.default_app or next(iter(config.apps_by_name), _DEFAULT_APP_NAME)
    if len(config.apps) > 1 and not overrides.default_app and any(not a.app for a in arrivals):
        notes.append(f"Requests with no app are assigned to {default_app}; see --app.")
    app_names = sorted({arrival.app or default_app for arrival in arrivals})
    if config.apps and (
        unknown_apps := [name for name in app_names if name not in config.apps_by_name]
    ):
        notes.append(
            f"Unconfigured apps use the default policy: {_abbreviate_names(unknown_apps)}."
        )
    apps = {
        name: _apply_overrides(config.apps_by_name.get(name), name, overrides) for name in app_names
    }
    notes += _describe_policies(list(apps.values()))

    snapshot = build_config_snapshot(config)
    models, used_pools = {}, set()
    for name, requested_model in dict.fromkeys((a.app or default_app, a.model) for a in arrivals):
        models[name, requested_model] = model = _select_model(
            snapshot, apps[name], requested_model, overrides, notes
        )
        tiers = snapshot.resolve_model(apps[name], model)[-1]
        used_pools |= {pool for tier in tiers if not tier.fallback for pool in tier.pools}

    used_models = {
        name: model.model_dump(exclude_unset=True) | {"pools": pools, "fallbacks": []}
        for name, model in config.models.items()
        if (pools := [pool for pool in model.pools if pool in used_pools])
    }
    reduced_config = {
        "pools": [p.model_dump(exclude_unset=True) for p in config.pools if p.name in used_pools],
        "models": used_models,
        "departments": {app.department: {} for app in apps.values()},
        "apps": [
            app.model_dump()
            | {"models": app.models and [m for m in app.models if m in used_models]}
            for app in apps.values()
        ],
        "timeouts": config.timeouts.model_dump(),
        "max_queued_per_app": config.max_queued_per_app,
    }
    assigned_arrivals = [
        replace(a, app=a.app or default_app, model=models[a.app or default_app, a.model])
        for a in arrivals
    ]
    return GatewayConfig.model_validate(reduced_config), assigned_arrivals


def _apply_overrides(app: AppConfig | None, name: str, overrides: PolicyOverrides) -> AppConfig:
    app = app or AppConfig(app=name, department=name, key_sha256=[])
    order, downgrade_after_s = app.truncate_policy.order, app.truncate_policy.downgrade_after
    steps: list[Any] = [step for step in order if step != "reject"]
    if overrides.allow_shrink is False:
        steps, downgrade_after_s = [step for step in steps if step == "route_to_larger_model"], None
    elif (overrides.allow_shrink or overrides.downgrade_after_s) and not get_shrink_strategies(
        order
    ):
        steps.append("head_tail")
    changes = {"order": steps, "downgrade_after": overrides.downgrade_after_s or downgrade_after_s}
    max_prompt_tokens = overrides.max_prompt_tokens or app.context_budget.single_request_max_tokens
    return AppConfig.model_validate(
        app.model_dump()
        | {
            "key_sha256": [],
            "context_budget": {"single_request_max_tokens": max_prompt_tokens},
            "truncate_policy": app.truncate_policy.model_dump() | changes,
        }
    )


def _select_model(
    snapshot: ConfigSnapshot,
    app: AppConfig,
    requested_model: str | None,
    overrides: PolicyOverrides,
    notes: list[str],
) -> str:
    allowed_models = list(snapshot.get_allowed_models(app))
    if requested_model and _can_use_model(snapshot, app, requested_model):
        return requested_model
    model = overrides.default_model or next(iter(allowed_models), "")
    if not _can_use_model(snapshot, app, model):
        allowed_text = ", ".join(allowed_models) or "none"
        raise CommandError(
            f"app {app.app} cannot use the model {model!r}. It may use: {allowed_text}"
        )
    if len(allowed_models) > 1 and not overrides.default_model:
        description = (
            f"for the unknown model {requested_model}" if requested_model else "with no model"
        )
        notes.append(f"{app.app}'s requests {description} use {model}; see --model.")
    return model


def _can_use_model(snapshot: ConfigSnapshot, app: AppConfig, model: str) -> bool:
    try:
        snapshot.resolve_model(app, model)
    except ApiError:
        return False
    return True


def _describe_policies(apps: list[AppConfig]) -> list[str]:
    """Returns one line for each distinct policy."""
    apps_by_policy: dict[str, list[str]] = {}
    for app in apps:
        policy = app.truncate_policy
        max_prompt_tokens = app.context_budget.single_request_max_tokens
        parts = ["may shrink" if get_shrink_strategies(policy.order) else "never shrinks"]
        if "route_to_larger_model" not in policy.order:
            parts.append("uses only its first pool")
        if max_prompt_tokens:
            parts.append(f"caps prompts at {max_prompt_tokens:,} tokens")
        if policy.downgrade_after:
            parts.append(f"downgrades after {policy.downgrade_after:g} s")
        apps_by_policy.setdefault(", ".join(parts), []).append(app.app)
    return [
        f"Policy ({_abbreviate_names(names)}): {policy}."
        for policy, names in apps_by_policy.items()
    ]


def _abbreviate_names(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
