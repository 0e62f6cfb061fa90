"""Versions app policies. An owner's override applies until the app's file policy changes."""

from collections.abc import Iterable

from serve_app.config.gateway import AppConfig, GatewayConfig
from serve_app.config.policy import TruncatePolicy
from serve_app.protocol.internal.control import PolicySource, PolicyVersion
from serve_app.router.control.pending_changes import GATEWAY_AUTHOR, PendingChanges
from serve_app.router.control.policy_validation import drop_disallowed_settings

CONFIG_FILE_AUTHOR = "the config file"


class PolicyManager:
    def __init__(
        self, pending_changes: PendingChanges, latest_versions: Iterable[PolicyVersion] = ()
    ) -> None:
        self.latest_versions = {version.app: version for version in latest_versions}
        self._overrides = {
            app_name: TruncatePolicy.model_validate(version.policy)
            for app_name, version in self.latest_versions.items()
            if version.source != "file"
        }
        self._pending_changes = pending_changes

    def get_effective_policy(self, app: AppConfig) -> TruncatePolicy:
        return self._overrides.get(app.app, app.truncate_policy)

    def reconcile_config(self, config: GatewayConfig) -> list[AppConfig]:
        """Records versions for changes in `config`. Returns the apps whose file policy changed."""
        for app_name in self._overrides.keys() - config.apps_by_name.keys():
            # Drop the override: another team's app may reuse the name.
            file_policy = TruncatePolicy.model_validate(self.latest_versions[app_name].file_policy)
            self._record_version(
                app_name,
                file_policy,
                file_policy,
                "file",
                CONFIG_FILE_AUTHOR,
                "The app was removed from the config.",
            )
        changed_apps = [app for app in config.apps if self._has_file_policy_changed(app)]
        for app in changed_apps:
            override_version = app.app in self._overrides and self.latest_versions[app.app].version
            note = (
                f"It replaces the edit in version {override_version}." if override_version else ""
            )
            self.add_version(app, app.truncate_policy, "file", CONFIG_FILE_AUTHOR, note)
        for app_name, override in list(self._overrides.items()):
            app, source = config.apps_by_name[app_name], self.latest_versions[app_name].source
            if (allowed_policy := drop_disallowed_settings(override, config, app)) is not override:
                note = "Removed a model or span type that the app may no longer use."
                self.add_version(app, allowed_policy, source, GATEWAY_AUTHOR, note)
        return [app for app in changed_apps if self.latest_versions[app.app].version > 1]

    def add_version(
        self, app: AppConfig, policy: TruncatePolicy, source: PolicySource, author: str, note: str
    ) -> None:
        self._record_version(app.app, policy, app.truncate_policy, source, author, note)

    def _has_file_policy_changed(self, app: AppConfig) -> bool:
        latest_version = self.latest_versions.get(app.app)
        return (
            not latest_version
            or TruncatePolicy.model_validate(latest_version.file_policy) != app.truncate_policy
        )

    def _record_version(
        self,
        app_name: str,
        policy: TruncatePolicy,
        file_policy: TruncatePolicy,
        source: PolicySource,
        author: str,
        note: str,
    ) -> None:
        version_number = (
            self.latest_versions[app_name].version + 1 if app_name in self.latest_versions else 1
        )
        version = self.latest_versions[app_name] = PolicyVersion(
            app=app_name,
            version=version_number,
            at=self._pending_changes.clock(),
            source=source,
            author=author,
            note=note,
            policy=policy.model_dump(exclude_unset=True),
            file_policy=file_policy.model_dump(exclude_unset=True),
        )
        self._overrides.pop(app_name, None)
        if source != "file":
            self._overrides[app_name] = policy
        self._pending_changes.batch.versions.append(version)
        if version_number > 1:
            self._pending_changes.emit_event(
                "policy_changed", app_name, f"Version {version_number}. {note}".strip(), author
            )
