"""Validates a Serve file, including errors that Serve ignores or reports only at deployment."""

import difflib

from pydantic import BaseModel, ValidationError
from ray.serve.schema import ServeDeploySchema

from serve_app.cli.checks.pool_tasks import find_engine_task_errors
from serve_app.cli.checks.unknown_keys import find_unknown_keys
from serve_app.config.applications import EngineArgs, GatewayArgs, RerankerArgs, SummarizerArgs
from serve_app.config.base import format_validation_errors
from serve_app.config.default_resources import ApplicationArgs
from serve_app.config.gateway import GatewayConfig
from serve_app.config.serve_file import (
    ENGINE_IMPORT_PATH,
    GATEWAY_IMPORT_PATH,
    RERANKER_IMPORT_PATH,
    SUMMARIZER_IMPORT_PATH,
    RawConfig,
    filter_dicts,
    find_router_deployment,
    get_import_path,
)

DEPLOYMENT_NAMES_BY_BUILDER = {
    GATEWAY_IMPORT_PATH: ["Ingress", "Router", "Estimator", "Truncation", "Console"],
    ENGINE_IMPORT_PATH: ["Engine"],
    SUMMARIZER_IMPORT_PATH: ["Summarizer"],
    RERANKER_IMPORT_PATH: ["Reranker"],
}
ARGS_MODEL_BY_BUILDER: dict[str, type[ApplicationArgs]] = {
    GATEWAY_IMPORT_PATH: GatewayArgs,
    ENGINE_IMPORT_PATH: EngineArgs,
    SUMMARIZER_IMPORT_PATH: SummarizerArgs,
    RERANKER_IMPORT_PATH: RerankerArgs,
}
_GRPC_MESSAGE_LIMIT_VARIABLE = "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH"


def validate_serve_file(document: RawConfig) -> list[str]:
    return list(dict.fromkeys(_ServeFileValidator(document).errors))


class _ServeFileValidator:
    def __init__(self, document: RawConfig) -> None:
        self.errors = list(find_unknown_keys(ServeDeploySchema, document, ""))
        self._gateways: dict[str, GatewayConfig | None] = {}
        self._is_token_classifier: dict[str, bool] = {}
        self._builders: dict[str, str] = {}
        self._engines: list[tuple[str, EngineArgs | None]] = []
        serve_config = self._validate_model(ServeDeploySchema, document, "")
        for index, application in enumerate(filter_dicts(document.get("applications"))):
            self._validate_application(application, f"applications[{index}]")
        if not self._gateways:
            self.errors.append(f"applications: none has import_path {GATEWAY_IMPORT_PATH}")
        if document.get("proxy_location") == "Disabled":
            self.errors.append("proxy_location: with Disabled, no client could reach the gateway")
        self._validate_pool_engines()
        self._validate_pool_tasks()
        self._validate_model_references()
        if serve_config and serve_config.controller_options:
            self._validate_message_limit(
                (serve_config.controller_options.runtime_env or {}).get("env_vars", {})
            )

    def _validate_model[M: BaseModel](self, model: type[M], value: object, path: str) -> M | None:
        try:
            return model.model_validate(value)
        except ValidationError as error:
            self.errors += format_validation_errors(error, path)
        except (TypeError, ValueError, AttributeError, KeyError) as error:
            # Some of Serve's validators assume that the types are already correct.
            self.errors.append(f"{path or 'the file'} has an invalid structure: {error}")
        return None

    def _validate_application(self, application: RawConfig, path: str) -> None:
        import_path = get_import_path(application)
        if import_path not in DEPLOYMENT_NAMES_BY_BUILDER:
            if difflib.get_close_matches(import_path, DEPLOYMENT_NAMES_BY_BUILDER, cutoff=0.7):
                self.errors.append(
                    f"{path}.import_path: {import_path!r} is not one of "
                    f"{list(DEPLOYMENT_NAMES_BY_BUILDER)}"
                )
            return
        seen_names = []
        for index, deployment in enumerate(filter_dicts(application.get("deployments"))):
            name, deployment_path = deployment.get("name"), f"{path}.deployments[{index}]"
            if name in seen_names:
                self.errors.append(f"{deployment_path}.name: {name!r} appears more than once")
            seen_names.append(name)
            if name not in DEPLOYMENT_NAMES_BY_BUILDER[import_path]:
                self.errors.append(
                    f"{deployment_path}.name: {name!r} is not one of "
                    f"{DEPLOYMENT_NAMES_BY_BUILDER[import_path]}"
                )
            elif name != "Router" and deployment.get("user_config") is not None:
                self.errors.append(f"{deployment_path}.user_config: only the Router accepts it")
            elif name == "Router" and (
                deployment.get("num_replicas", 1) != 1 or deployment.get("autoscaling_config")
            ):
                self.errors.append(
                    f"{deployment_path}.num_replicas: there must be exactly one Router"
                )
        name = str(application.get("name", "default"))
        self._builders[name] = import_path
        if import_path != GATEWAY_IMPORT_PATH and application.get("route_prefix", "/") is not None:
            self.errors.append(f"{path}.route_prefix: must be null; only a gateway checks API keys")
        args = self._validate_model(
            ARGS_MODEL_BY_BUILDER[import_path], application.get("args", {}), f"{path}.args"
        )
        if import_path == ENGINE_IMPORT_PATH:
            self._engines.append((path, args if isinstance(args, EngineArgs) else None))
        elif isinstance(args, RerankerArgs):
            self._is_token_classifier[name] = args.kind == "token-classification"
        elif import_path == GATEWAY_IMPORT_PATH:
            if application.get("route_prefix", "/") is None:
                self.errors.append(f"{path}.route_prefix: required for a gateway, such as /")
            config = find_router_deployment(application).get("user_config", {})
            self._gateways[name] = self._validate_model(GatewayConfig, config, "Router.user_config")

    def _validate_pool_engines(self) -> None:
        managed_pools = {
            (name, pool.name)
            for name, config in self._gateways.items()
            for pool in (config.pools if config else ())
            if not pool.urls
        }
        for path, args in self._engines:
            if args and args.gateway not in self._gateways:
                self.errors.append(f"{path}.args.gateway: no gateway is named {args.gateway!r}")
            elif (
                args
                and self._gateways[args.gateway]
                and (args.gateway, args.pool) not in managed_pools
            ):
                self.errors.append(
                    f"{path}.args.pool: Router.user_config has no pool {args.pool!r} without urls"
                )
        if all(args for _, args in self._engines):
            served_pools = {(args.gateway, args.pool) for _, args in self._engines if args}
            self.errors += [
                f"pool {pool!r} has no urls, and no engine application serves it"
                for _, pool in sorted(managed_pools - served_pools)
            ]

    def _validate_pool_tasks(self) -> None:
        for gateway_name, config in self._gateways.items():
            engines = [
                (path, args)
                for path, args in self._engines
                if args and args.gateway == gateway_name
            ]
            self.errors += find_engine_task_errors(config, engines) if config else []

    def _validate_model_references(self) -> None:
        for config in filter(None, self._gateways.values()):
            pools = {pool.name for pool in config.pools}
            policies = [(f"app {app.app}", app.truncate_policy) for app in config.apps]
            policies += [
                (f"rollout {rollout.name}", rollout.truncate_policy)
                for rollout in config.rollouts
                if rollout.truncate_policy
            ]
            summarizers = [
                (path, policy.summarize_first.summary_model) for path, policy in policies
            ]
            for path, name in summarizers + [("summarizers", name) for name in config.summarizers]:
                if (
                    name
                    and name not in pools
                    and self._builders.get(name) != SUMMARIZER_IMPORT_PATH
                ):
                    self.errors.append(
                        f"{path}: summary_model {name!r} is not a pool or a Summarizer"
                    )
            rerankers = [(path, policy.paragraph_rank.reranker) for path, policy in policies]
            for path, name in rerankers + [("rerankers", name) for name in config.rerankers]:
                self._validate_reranker(path, name, requires_labels=False)
            for name, span_type in config.span_types.items():
                self._validate_reranker(
                    f"span_types.{name}", span_type.reranker, bool(span_type.labels)
                )

    def _validate_reranker(self, path: str, name: str | None, requires_labels: bool) -> None:
        if name and self._builders.get(name) != RERANKER_IMPORT_PATH:
            self.errors.append(f"{path}: reranker {name!r} is not a Reranker application")
        elif name and self._is_token_classifier.get(name, requires_labels) != requires_labels:
            expected_kinds = (
                "token-classification" if requires_labels else "cross-encoder or embedding"
            )
            self.errors.append(f"{path}: reranker {name!r} must be of kind {expected_kinds}")

    def _validate_message_limit(self, env: dict[str, str]) -> None:
        raw_limit = env.get(_GRPC_MESSAGE_LIMIT_VARIABLE, "")
        limit_bytes = int(raw_limit) if raw_limit.isdecimal() else 4 * 2**20
        max_body_bytes = max(
            (config.max_body_bytes for config in self._gateways.values() if config), default=0
        )
        if env.get("RAY_SERVE_THROUGHPUT_OPTIMIZED") == "1" and limit_bytes <= max_body_bytes:
            self.errors.append(
                f"controller_options: {_GRPC_MESSAGE_LIMIT_VARIABLE} must be above "
                f"max_body_bytes ({max_body_bytes})"
            )
