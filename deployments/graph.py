"""The application builders that config files name in `import_path`, and their default options.

Serve runs each builder in a task of its own, so each imports only its own deployments.
"""

from typing import Any

from ray import serve

from deployments.resources import has_cluster_gpu
from serve_app.config.applications import (
    EngineArgs,
    GatewayArgs,
    RerankerArgs,
    ServerArgs,
    SummarizerArgs,
)
from serve_app.config.default_resources import (
    WORKER_MAX_ONGOING_REQUESTS,
    ApplicationArgs,
    get_default_actor_options,
    get_max_surge_percent,
)
from serve_app.engines.backends import has_gpu_backend
from serve_app.ray_internals import verify_private_symbols

# Exceeds the longest response, so that draining interrupts no stream.
_DRAIN_OPTIONS: dict[str, Any] = {"graceful_shutdown_timeout_s": 600}


def _create_deployment(
    deployment_class: type, args: ApplicationArgs, uses_gpu: bool = False, **options: Any
) -> serve.Deployment:
    defaults: dict[str, Any] = {
        "ray_actor_options": get_default_actor_options(deployment_class.__name__, args, uses_gpu),
        # Below this level Serve builds an access log record for each call, even to drop it.
        "logging_config": {"enable_access_log": False, "log_level": "WARNING"},
        "health_check_period_s": 1,
        "max_constructor_retry_count": 3,
        "max_surge_percent": get_max_surge_percent(args),
    }
    return serve.deployment(**defaults | options)(deployment_class)


def gateway(args: GatewayArgs) -> serve.Application:
    from deployments.console import Console
    from deployments.estimator import Estimator
    from deployments.ingress import Ingress
    from deployments.router import Router
    from deployments.truncation import Truncation

    verify_private_symbols()
    router = _create_deployment(
        Router,
        args,
        # Empty, so that a file without `user_config` fails at start-up and names the missing keys.
        user_config={},
        max_ongoing_requests=10_000,
        health_check_period_s=0.2,
    ).bind(args)
    worker_options: dict[str, Any] = {
        "max_ongoing_requests": WORKER_MAX_ONGOING_REQUESTS,
        **_DRAIN_OPTIONS,
    }
    estimator = _create_deployment(Estimator, args, **worker_options)
    truncation = _create_deployment(Truncation, args, **worker_options)
    ingress = _create_deployment(Ingress, args, max_ongoing_requests=10_000, **_DRAIN_OPTIONS)
    console = _create_deployment(
        Console, args, max_ongoing_requests=32, max_queued_requests=128, **_DRAIN_OPTIONS
    )
    dependencies = router, estimator.bind(), truncation.bind(router)
    return ingress.bind(*dependencies, console.bind(*dependencies))


def engine(args: EngineArgs) -> serve.Application:
    from deployments.engine import Engine

    return _bind_model_server(Engine, args)


def summarizer(args: SummarizerArgs) -> serve.Application:
    from deployments.summarizer import Summarizer

    return _bind_model_server(Summarizer, args)


def reranker(args: RerankerArgs) -> serve.Application:
    from deployments.reranker import Reranker

    verify_private_symbols()
    return _create_deployment(Reranker, args, max_ongoing_requests=4, max_queued_requests=16).bind(
        args
    )


def _bind_model_server(deployment_class: type, args: ServerArgs) -> serve.Application:
    verify_private_symbols()
    uses_gpu = has_gpu_backend(args, has_cluster_gpu())
    # It receives only `start_replica` calls, but Serve warns if `max_ongoing_requests` is below
    # the autoscaling target.
    return _create_deployment(
        deployment_class, args, uses_gpu, max_ongoing_requests=10_000, **_DRAIN_OPTIONS
    ).bind(args)
