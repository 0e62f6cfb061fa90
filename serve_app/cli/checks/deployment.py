"""Resolves each deployment of a valid Serve file by applying the builders' defaults."""

from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import ValidationError
from ray.serve.config import AutoscalingConfig

from serve_app.cli.checks.validation import ARGS_MODEL_BY_BUILDER, DEPLOYMENT_NAMES_BY_BUILDER
from serve_app.config.base import format_validation_errors
from serve_app.config.default_resources import (
    ApplicationArgs,
    get_default_actor_options,
    get_max_surge_percent,
)
from serve_app.config.serve_file import (
    RawConfig,
    filter_dicts,
    find_deployment,
    get_import_path,
)
from serve_app.engines.backends import has_gpu_backend


@dataclass(frozen=True, eq=False)
class ResolvedDeployment:
    application: str
    name: str
    args: ApplicationArgs
    overrides: RawConfig
    cluster_has_gpu: bool

    def __str__(self) -> str:
        return f"{self.application}'s {self.name}"

    @property
    def uses_gpu(self) -> bool:
        return has_gpu_backend(self.args, self.cluster_has_gpu)

    @property
    def actor_options(self) -> RawConfig:
        """The file's `ray_actor_options` replace the builder's defaults; they are not merged."""
        if (configured_options := self.overrides.get("ray_actor_options")) is not None:
            return {key: value for key, value in configured_options.items() if value is not None}
        return get_default_actor_options(self.name, self.args, self.uses_gpu)

    @property
    def gpu_count(self) -> float:
        return float(self.actor_options.get("num_gpus", 0))

    @property
    def required_resources(self) -> dict[str, float]:
        options = self.actor_options
        standard_resources = {
            "CPU": options.get("num_cpus", 1),
            "GPU": self.gpu_count,
            "memory": options.get("memory"),
        }
        resources = standard_resources | options.get("resources", {})
        return {name: float(amount) for name, amount in resources.items() if amount}

    @property
    def autoscaling_config(self) -> AutoscalingConfig | None:
        raw_config = self.overrides.get("autoscaling_config")
        if self.overrides.get("num_replicas") == "auto":
            default = AutoscalingConfig.default()  # type: ignore[no-untyped-call]
            raw_config = default.model_dump() | (raw_config or {})
        return None if raw_config is None else AutoscalingConfig.model_validate(raw_config)

    @property
    def replica_bounds(self) -> tuple[int, int]:
        if config := self.autoscaling_config:
            return config.min_replicas, config.max_replicas
        replica_count = int(self.overrides.get("num_replicas") or 1)
        return replica_count, replica_count

    @property
    def surge_percent(self) -> int:
        configured_percent = self.overrides.get("max_surge_percent")
        return (
            get_max_surge_percent(self.args)
            if configured_percent is None
            else int(configured_percent)
        )

    def validate_options(self) -> Iterator[str]:
        """Serve validates `autoscaling_config` and `resources` only at deployment time."""
        try:
            _ = self.autoscaling_config
        except ValidationError as error:
            yield from format_validation_errors(error, f"{self}: autoscaling_config")
        for name, amount in self.actor_options.get("resources", {}).items():
            if name in ("CPU", "GPU"):
                yield f"{self}: request {name} with num_{name.lower()}s, not under resources"
            elif not isinstance(amount, int | float) or not amount >= 0:
                yield f"{self}: resources.{name} must be a number >= 0, got {amount!r}"


def resolve_deployments(document: RawConfig, cluster_has_gpu: bool) -> list[ResolvedDeployment]:
    return [
        ResolvedDeployment(
            application.get("name", "default"),
            name,
            ARGS_MODEL_BY_BUILDER[get_import_path(application)].model_validate(
                application.get("args", {})
            ),
            find_deployment(application, name),
            cluster_has_gpu,
        )
        for application in filter_dicts(document["applications"])
        for name in DEPLOYMENT_NAMES_BY_BUILDER.get(get_import_path(application), ())
    ]
