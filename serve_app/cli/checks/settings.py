"""Checks for settings that Serve accepts, but that fail at startup or degrade the service."""

import math
from collections.abc import Iterator

from serve_app.cli.checks.deployment import ResolvedDeployment
from serve_app.cli.checks.findings import CheckWarning
from serve_app.cli.checks.flags import parse_flags
from serve_app.cli.checks.nodes import ClusterSpec
from serve_app.config.applications import GatewayArgs, ServerArgs
from serve_app.config.default_resources import (
    DATABASE_DEPLOYMENTS,
    WORKER_DEPLOYMENTS,
    WORKER_MAX_ONGOING_REQUESTS,
)
from serve_app.config.serve_file import HEAD_NODE_RESOURCE, RawConfig
from serve_app.engines.backends import has_gpu_backend
from serve_app.engines.gpu_memory import build_memory_flags

_HAPROXY_ENV_VAR = "RAY_SERVE_ENABLE_HA_PROXY"
_THROUGHPUT_ENV_VARS = (_HAPROXY_ENV_VAR, "RAY_SERVE_THROUGHPUT_OPTIMIZED")
# A keep-alive connection stays on the HAProxy process from before an upgrade. Its next request
# reaches Serve's fallback only if HAProxy marks every old replica down within the retry limit.
_HAPROXY_RETRY_ENV_VARS = {
    "RAY_SERVE_HAPROXY_RETRIES": "100",
    "RAY_SERVE_HAPROXY_OBSERVE_ERROR_LIMIT": "1",
}
_ENV_VARS_PATH = "controller_options.runtime_env.env_vars"
_PARALLEL_SIZE_FLAGS = ("--pipeline-parallel-size", "-pp", "--data-parallel-size", "-dp")


def get_controller_env_vars(document: RawConfig) -> dict[str, str]:
    """Returns the mapping inside `document`, or a new empty one if there is none."""
    runtime_env = (document.get("controller_options") or {}).get("runtime_env") or {}
    return runtime_env.get("env_vars") or {}


def find_missing_haproxy_env_vars(env_vars: dict[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in _HAPROXY_RETRY_ENV_VARS.items()
        if env_vars.get(_HAPROXY_ENV_VAR) == "1" and name not in env_vars
    }


def check_controller_env_vars(document: RawConfig) -> Iterator[str]:
    env_vars = get_controller_env_vars(document)
    for name in _THROUGHPUT_ENV_VARS:
        if env_vars.get(name) != "1":
            yield f'{_ENV_VARS_PATH}: add {name}: "1", or each request uses several times the CPU'
    for name, value in find_missing_haproxy_env_vars(env_vars).items():
        yield CheckWarning(
            f'{_ENV_VARS_PATH}: add {name}: "{value}", or a keep-alive connection can get a 503 '
            "during an upgrade"
        )


def check_ledger_databases(
    deployments: list[ResolvedDeployment], cluster: ClusterSpec | None
) -> Iterator[str]:
    writers: dict[str, str] = {}
    for deployment in deployments:
        if deployment.name not in DATABASE_DEPLOYMENTS or not isinstance(
            args := deployment.args, GatewayArgs
        ):
            continue
        if deployment.name != "Router":
            if args.uses_sqlite and HEAD_NODE_RESOURCE not in deployment.required_resources:
                yield f"{deployment}: SQLite is on the head node, so remove its ray_actor_options"
            continue
        first_writer = writers.setdefault(
            args.database_env or args.database, deployment.application
        )
        if first_writer != deployment.application:
            yield (
                f"{first_writer} and {deployment.application} share a database, which supports "
                "only one Router; configure a separate database for each"
            )
        if not args.uses_sqlite:
            continue
        hint = "use PostgreSQL, through args.database_env"
        if (
            cluster
            and cluster.max_workers
            and not all(node_type.is_head for node_type in cluster.node_types)
        ):
            yield f"{deployment}: a SQLite ledger is lost if its node is replaced; {hint}"
        elif not cluster and HEAD_NODE_RESOURCE not in deployment.required_resources:
            yield (
                f"{deployment}: a SQLite ledger is on the head node, but ray_actor_options do not "
                f"request {HEAD_NODE_RESOURCE}; remove them, or {hint}"
            )


def check_autoscaling(deployment: ResolvedDeployment) -> Iterator[str]:
    min_replicas, max_replicas = deployment.replica_bounds
    if isinstance(deployment.args, GatewayArgs) and not min_replicas:
        yield f"{deployment}: min_replicas must be 1 or more, or requests wait for it to start"
    autoscaling_config = deployment.overrides.get("autoscaling_config") or {}
    is_target_missing = (
        min_replicas < max_replicas > 1
        and autoscaling_config.get("target_ongoing_requests") is None
    )
    if isinstance(deployment.args, ServerArgs) and is_target_missing:
        yield (
            f"{deployment}: set autoscaling_config.target_ongoing_requests, the concurrent "
            "requests per replica; Serve's default of 2 would add a GPU for every third request"
        )
    limit = deployment.overrides.get("max_ongoing_requests") or WORKER_MAX_ONGOING_REQUESTS
    if deployment.name in WORKER_DEPLOYMENTS and int(limit) < WORKER_MAX_ONGOING_REQUESTS:
        yield CheckWarning(
            f"{deployment}: remove max_ongoing_requests; beyond {limit} jobs, one app's backlog "
            "would delay every other app"
        )


def check_auto_backend(deployment: ResolvedDeployment, cluster: ClusterSpec) -> Iterator[str]:
    args = deployment.args
    starts_with_gpu = any(
        node_type.gpu_count and node_type.min_nodes for node_type in cluster.node_types
    )
    is_auto_backend = isinstance(args, ServerArgs) and args.backend == "auto"
    if is_auto_backend and cluster.has_gpu and not starts_with_gpu:
        yield (
            f"{deployment}: backend auto would find no GPU, since the GPU nodes start at zero, "
            "and would run on the CPU; set backend: vllm"
        )


def check_gpu_allocation(deployment: ResolvedDeployment) -> Iterator[str]:
    args, gpu_count = deployment.args, deployment.gpu_count
    if gpu_count > 1 and not gpu_count.is_integer():
        yield f"{deployment}: num_gpus is {gpu_count:g}, but a value above 1 must be an integer"
        return
    if not isinstance(args, ServerArgs):
        return
    is_cpu_only = not has_gpu_backend(args, has_gpu=True)
    if is_cpu_only and gpu_count:
        yield f"{deployment}: backend {args.backend} is CPU-only, but num_gpus is {gpu_count:g}"
    if is_cpu_only or not (gpu_count or deployment.uses_gpu):
        return
    flags = parse_flags(args.extra_args)
    parallel_sizes = [
        int(flags[name]) for name in _PARALLEL_SIZE_FLAGS if flags.get(name, "").isdecimal()
    ]
    required_gpus = args.tensor_parallel_size * math.prod(parallel_sizes)
    if "num_gpus" not in deployment.actor_options:
        yield (
            f"{deployment}: ray_actor_options replace the builder's defaults, so they must set "
            f"num_gpus: {required_gpus}"
        )
    # An explicit `num_gpus: 0` runs vLLM on the CPU.
    elif gpu_count and (math.ceil(gpu_count) != required_gpus):
        qualifier = " times the parallel sizes in extra_args" if parallel_sizes else ""
        yield (
            f"{deployment}: num_gpus is {gpu_count:g}, but tensor_parallel_size{qualifier} is "
            f"{required_gpus}"
        )
    try:
        build_memory_flags(args.extra_args, gpu_count)
    except ValueError as error:
        yield f"{deployment}: {error}"
