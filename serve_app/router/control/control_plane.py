"""Builds the effective config: the config file, overlaid with all runtime changes."""

import uuid
from collections.abc import Callable

import msgspec

from serve_app.config.gateway import AppConfig, GatewayConfig
from serve_app.config.rollout import RolloutConfig
from serve_app.protocol.errors import ConflictError, NotFoundError
from serve_app.protocol.internal.control import (
    ControlCommand,
    CreateGrantCommand,
    GrantRecord,
    RevokeGrantCommand,
    SetPolicyCommand,
    StopRolloutCommand,
)
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.router.control import breaker, grants, rollouts
from serve_app.router.control.pending_changes import PendingChanges
from serve_app.router.control.policies import CONFIG_FILE_AUTHOR, PolicyManager
from serve_app.router.control.policy_validation import (
    drop_disallowed_settings,
    list_rerankers,
    validate_owner_policy,
)
from serve_app.storage.control_store import SavedControlState


class ControlPlane:
    def __init__(
        self,
        config: GatewayConfig | None,
        saved_state: SavedControlState,
        clock: Callable[[], float],
    ) -> None:
        """If `config` is None, call `apply_config` first: it reconciles `saved_state`."""

        def load_states[T](kind: str, list_type: type[list[T]]) -> list[T]:
            return msgspec.convert(saved_state.controls.get(kind, []), list_type)

        pending_changes = self.pending_changes = PendingChanges(clock)
        self.policies = PolicyManager(pending_changes, saved_state.latest_versions)
        self.grants = grants.GrantManager(
            pending_changes, load_states(grants.CONTROL_KIND, list[GrantRecord])
        )
        self.breaker = breaker.CircuitBreaker(
            pending_changes, load_states(breaker.CONTROL_KIND, list[breaker.BreakerTrip])
        )
        self.rollouts = rollouts.RolloutManager(
            pending_changes,
            self._promote_policy,
            load_states(rollouts.CONTROL_KIND, list[rollouts.RolloutProgress]),
        )
        if config:
            self.apply_config(config)

    def apply_config(self, config: GatewayConfig) -> None:
        self.file_config = config
        for app in self.policies.reconcile_config(config):
            self._stop_policy_rollouts(app, "the config file has changed the app's policy")
        self.rollouts.reconcile_config(config)
        for run in self.rollouts.runs.values():
            app_name, staged_policy = run.rollout.app, run.rollout.truncate_policy
            if app_name and app_name not in config.apps_by_name:
                self.rollouts.end_rollout(run, "stopped", "its app was removed from the config")
            elif (
                app_name
                and staged_policy
                and run.progress.author
                and drop_disallowed_settings(staged_policy, config, config.apps_by_name[app_name])
                is not staged_policy
            ):
                self.rollouts.end_rollout(
                    run, "stopped", "the app may no longer use one of its models or span types"
                )
        self.grants.reconcile_config(config)
        self.breaker.retain_apps(config.apps_by_name)
        self.pending_changes.is_dirty = True

    def observe_record(self, record: RequestRecord) -> None:
        if app := self.file_config.apps_by_name.get(record.app or ""):
            self.breaker.observe_record(app, record)
            self.rollouts.observe_record(record)

    def evaluate_controls(self, apps: list[AppConfig]) -> None:
        for app in apps:
            self.breaker.evaluate_app(app)
        self.rollouts.evaluate_rollouts()
        self.grants.remove_expired_grants()

    def apply_command(self, command: ControlCommand) -> None:
        match command:
            case SetPolicyCommand():
                self._set_policy(command)
            case CreateGrantCommand():
                self.grants.create_grant(command, self.file_config)
            case RevokeGrantCommand():
                self.grants.revoke_grant(command)
            case StopRolloutCommand():
                self._stop_rollout(command)

    def build_effective_config(self) -> tuple[GatewayConfig, dict[str, float]]:
        """Returns the config, and the share of users for each active rollout."""
        self.pending_changes.is_dirty = False
        active_runs = [run for run in self.rollouts.runs.values() if run.user_share]
        overrides = {
            "apps": [self._build_effective_app(app) for app in self.file_config.apps],
            "grants": [*self.file_config.grants, *self.grants.to_config()],
            "rollouts": [self._build_effective_rollout(run.rollout) for run in active_runs],
            # Only the config file determines which models owners may select.
            "summarizers": sorted(
                self.file_config.pools_by_name.keys()
                - {pool.name for pool in self.file_config.pools}
            ),
            "rerankers": list_rerankers(self.file_config),
        }
        config_fields = {
            name: getattr(self.file_config, name) for name in self.file_config.model_fields_set
        }
        config_fields |= {
            key: value for key, value in overrides.items() if value or key in config_fields
        }
        return GatewayConfig(**config_fields), {
            run.rollout.name: run.user_share for run in active_runs
        }

    def _build_effective_app(self, app: AppConfig) -> AppConfig:
        policy = self.breaker.apply_mitigations(app, self.policies.get_effective_policy(app))
        return (
            app
            if policy is app.truncate_policy
            else app.model_copy(update={"truncate_policy": policy})
        )

    def _build_effective_rollout(self, rollout: RolloutConfig) -> RolloutConfig:
        if rollout.truncate_policy is None:
            return rollout
        policy = self.breaker.apply_mitigations(
            self.file_config.apps_by_name[rollout.app or ""], rollout.truncate_policy
        )
        return rollout.model_copy(update={"truncate_policy": policy})

    def _set_policy(self, command: SetPolicyCommand) -> None:
        if (app := self.file_config.apps_by_name.get(command.app)) is None:
            raise NotFoundError(f"No app is named {command.app!r:.80}.")
        latest_version = self.policies.latest_versions[app.app]
        if command.base_version != latest_version.version:
            raise ConflictError(
                f"The policy is now at version {latest_version.version}, "
                f"from {latest_version.author}. Review that version, and save again."
            )
        policy = validate_owner_policy(command.policy, self.file_config, app)
        if command.staged:
            rollout = RolloutConfig(
                name=f"policy-{uuid.uuid4().hex[:8]}", app=app.app, truncate_policy=policy
            )
            self.rollouts.start_rollout(rollout, command.author, command.note)
        else:
            self._stop_policy_rollouts(app, "a policy was saved for all users", command.author)
            self.policies.add_version(app, policy, command.source, command.author, command.note)

    def _stop_rollout(self, command: StopRolloutCommand) -> None:
        run = self.rollouts.runs.get(command.name)
        if not (run and run.user_share) or (
            command.app and run.rollout.target_label != f"app {command.app}"
        ):
            raise NotFoundError(f"No running rollout is named {command.name!r:.80}.")
        self.rollouts.end_rollout(run, "stopped", "stopped from the console", command.author)

    def _stop_policy_rollouts(self, app: AppConfig, reason: str, author: str | None = None) -> None:
        for run in self.rollouts.runs.values():
            if run.rollout.truncate_policy and run.rollout.app == app.app:
                self.rollouts.end_rollout(run, "stopped", reason, author)

    def _promote_policy(self, run: rollouts.RolloutRun) -> None:
        if policy := run.rollout.truncate_policy:
            app, author = self.file_config.apps_by_name[run.rollout.app or ""], run.progress.author
            note = f"Promoted by rollout {run.rollout.name}. {run.progress.note}".strip()
            self.policies.add_version(app, policy, "rollout", author or CONFIG_FILE_AUTHOR, note)
