"""Checks engine applications against the tasks of the pools that they serve."""

from collections.abc import Iterator

from serve_app.config.applications import EngineArgs
from serve_app.config.gateway import GatewayConfig
from serve_app.config.pool_tasks import find_incomparable_vectors_error


def find_engine_task_errors(
    config: GatewayConfig, engines: list[tuple[str, EngineArgs]]
) -> Iterator[str]:
    """`engines` has the path and the `args` of each of the gateway's engine applications."""
    for path, args in engines:
        if (pool := config.pools_by_name.get(args.pool)) and pool.task != args.task:
            yield f"{path}.args.task: is {args.task}, but pool {pool.name!r} has task {pool.task}"
    for name, task in config.model_tasks.items():
        pools = {pool.name: pool for pool in config.list_model_pools(name)}
        models = {pool.name: pool.served_model for pool in pools.values() if pool.urls}
        models |= {
            f"{args.pool} ({path})": args.model for path, args in engines if args.pool in pools
        }
        if task == "embed" and (error := find_incomparable_vectors_error(models)):
            yield f"Router.user_config.models.{name}: {error}"
