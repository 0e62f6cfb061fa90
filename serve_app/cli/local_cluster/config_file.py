"""Loads the Serve file for `up`, adds local defaults and API keys, and reloads it on change."""

import contextlib
import json
from pathlib import Path

import filelock
from ray.serve.schema import ServeDeploySchema

from serve_app.cli import credentials
from serve_app.cli.checks.settings import find_missing_haproxy_env_vars, get_controller_env_vars
from serve_app.cli.commands.check import load_serve_file
from serve_app.cli.terminal import CommandError, print_stderr
from serve_app.cli.yaml_file import read_mapping
from serve_app.common.state_directory import get_state_directory
from serve_app.config.api_keys import generate_api_key, hash_api_key
from serve_app.config.applications import GatewayArgs
from serve_app.config.serve_file import (
    MODEL_DEPLOYMENTS,
    RawConfig,
    find_deployment,
    find_gateway_application,
    find_router_deployment,
    get_import_path,
)
from serve_app.storage.database import LedgerError, open_database


def _disable_surge(application: RawConfig) -> RawConfig:
    """A single node cannot scale out, so a surge replica could block on the old replica's GPU."""
    if (name := MODEL_DEPLOYMENTS.get(get_import_path(application))) is None:
        return application
    overrides = find_deployment(application, name)
    return application | {"deployments": [{"name": name, "max_surge_percent": 0} | overrides]}


class WatchedServeFile:
    def __init__(self, file: Path, port: int | None) -> None:
        self._file = file
        self._document = load_serve_file(file)
        self._loaded_mtime_ns = self._observed_mtime_ns = self._read_mtime_ns()
        http_options = self._document.get("http_options", {})
        # Serve's default would bind all interfaces.
        self.bind_host: str = http_options.get("host", "127.0.0.1")
        self.port: int = port or int(http_options.get("port", 8000))
        host = "127.0.0.1" if self.bind_host == "0.0.0.0" else self.bind_host
        route_prefix = find_gateway_application(self._document).get("route_prefix") or ""
        self.base_url = f"http://{host}:{self.port}{route_prefix.rstrip('/')}"
        # Evaluated once, so that revoking the last key does not generate a new one.
        self._should_generate_keys = not any(
            app["key_sha256"] for app in self._router_deployment["user_config"]["apps"]
        )

    @property
    def config(self) -> ServeDeploySchema:
        env_vars = get_controller_env_vars(self._document)
        env_vars.update(find_missing_haproxy_env_vars(env_vars))
        http_options = self._document.get("http_options", {}) | {
            "host": self.bind_host,
            "port": self.port,
        }
        applications = [
            _disable_surge(application) for application in self._document["applications"]
        ]
        return ServeDeploySchema.model_validate(
            self._document | {"http_options": http_options, "applications": applications}
        )

    @property
    def gateway_name(self) -> str:
        return str(find_gateway_application(self._document).get("name", "default"))

    def check_ledger(self) -> None:
        """Fails before Ray starts if the Router could not write to its database."""
        # `database_env` may be set only in the Router's `runtime_env`.
        if not (args := self._gateway_args).database_env:
            try:
                open_database(args.database).dispose()
            except LedgerError as error:
                raise CommandError(str(error)) from None

    def lock_ledger(self) -> contextlib.AbstractContextManager[object]:
        args = self._gateway_args
        lock = filelock.FileLock(
            get_state_directory() / f"up-{hash_api_key(args.model_dump_json())[:16]}.lock"
        )
        try:
            return lock.acquire(blocking=False)
        except filelock.Timeout:
            raise CommandError(
                "another `weighbridge up` is using this ledger. Stop it, or set WEIGHBRIDGE_HOME."
            ) from None

    def provision_keys(self) -> str | None:
        """Adds persistent keys to a config that has none, and returns the first app's key."""
        config = self._router_deployment["user_config"]
        stored_credentials = credentials.load_credentials()
        stored_credentials.url, stored_credentials.api_key = f"{self.base_url}/v1", ""
        if self._should_generate_keys and config["apps"]:
            for app in config["apps"]:
                key = stored_credentials.app_keys.setdefault(app["app"], generate_api_key())
                app["key_sha256"] = app["key_sha256"] or [hash_api_key(key)]
            stored_credentials.api_key = stored_credentials.app_keys[config["apps"][0]["app"]]
            stored_credentials.admin_key = stored_credentials.admin_key or generate_api_key()
            config["admin_key_sha256"] = config.get("admin_key_sha256") or [
                hash_api_key(stored_credentials.admin_key)
            ]
        credentials.save_credentials(stored_credentials)
        return stored_credentials.api_key or None

    def reload_if_changed(self) -> bool:
        """Returns whether `config` must be redeployed."""
        previous_mtime_ns, self._observed_mtime_ns = self._observed_mtime_ns, self._read_mtime_ns()
        # Wait until the mtime is stable across two polls, to avoid reading a partial write.
        is_stable = self._observed_mtime_ns == previous_mtime_ns
        if not is_stable or self._observed_mtime_ns in (self._loaded_mtime_ns, None):
            return False
        self._loaded_mtime_ns = self._observed_mtime_ns
        try:
            self._document = load_serve_file(self._file)
        except (CommandError, OSError) as error:
            print_stderr(f"{error}\nThe last valid config is still serving.")
            return not self._should_generate_keys and self._reload_user_config()
        self.provision_keys()
        print_stderr(f"{self._file} has changed: deploying it.")
        return True

    def _reload_user_config(self) -> bool:
        # The Router validates `user_config` itself, and revokes removed keys even if it is invalid.
        with contextlib.suppress(CommandError, OSError, KeyError, TypeError, ValueError):
            gateway = find_gateway_application(read_mapping(self._file))
            config = find_router_deployment(gateway)["user_config"]
            self._router_deployment["user_config"] = json.loads(json.dumps(config, default=str))
            return True
        return False

    @property
    def _gateway_args(self) -> GatewayArgs:
        return GatewayArgs.model_validate(find_gateway_application(self._document).get("args", {}))

    @property
    def _router_deployment(self) -> RawConfig:
        return find_router_deployment(find_gateway_application(self._document))

    def _read_mtime_ns(self) -> int | None:
        with contextlib.suppress(OSError):
            return self._file.stat().st_mtime_ns
        return None
