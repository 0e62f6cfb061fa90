"""Describes the model servers in Serve's config, whether or not they have a running replica."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from serve_app.config.applications import EngineArgs, SummarizerArgs
from serve_app.config.pools import BackendName
from serve_app.config.serve_file import (
    ENGINE_IMPORT_PATH,
    MODEL_DEPLOYMENTS,
    SUMMARIZER_IMPORT_PATH,
    find_deployment,
    get_import_path,
)


@dataclass(frozen=True, slots=True)
class DeploymentSpec:
    application: str
    deployment: str
    context_window: int
    tokenizer: str
    backend: BackendName
    # Whether `min_replicas` is 0, so that a request may have to trigger the first replica.
    scales_to_zero: bool
    model: str | None = None


def parse_deployment_specs(
    applications: Iterable[dict[str, Any]], gateway_name: str, has_gpu: bool
) -> dict[str, DeploymentSpec]:
    """Return the specs by pool name, omitting applications whose `args` are invalid."""
    specs = {}
    for application in applications:
        name, import_path = application["name"], get_import_path(application)
        raw_args = application.get("args", {})
        with suppress(ValidationError):
            if import_path == ENGINE_IMPORT_PATH:
                args = EngineArgs.model_validate(raw_args)
            elif import_path == SUMMARIZER_IMPORT_PATH:
                args = SummarizerArgs.model_validate(raw_args).to_engine_args(name)
            else:
                continue
            deployment = MODEL_DEPLOYMENTS[import_path]
            autoscaling = find_deployment(application, deployment).get("autoscaling_config") or {}
            if args.gateway == gateway_name:
                specs[args.pool] = DeploymentSpec(
                    application=name,
                    deployment=deployment,
                    context_window=args.context_window,
                    tokenizer=args.tokenizer or args.model,
                    backend=args.resolve_backend(has_gpu),
                    scales_to_zero=autoscaling.get("min_replicas") == 0,
                    model=args.model,
                )
    return specs
