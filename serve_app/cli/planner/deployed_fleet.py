"""Extracts each pool's context window, cost and replica bounds from a validated Serve file."""

from serve_app.cli.checks.deployment import ResolvedDeployment, resolve_deployments
from serve_app.cli.planner.scenario import DEFAULT_MAX_REPLICAS, DeployedFleet, SimulatedPool
from serve_app.config.applications import EngineArgs
from serve_app.config.gateway import GatewayConfig
from serve_app.config.pools import PoolConfig
from serve_app.config.serve_file import RawConfig, find_gateway_application, find_router_deployment


def parse_deployed_fleet(document: RawConfig) -> DeployedFleet:
    gateway = find_gateway_application(document)
    config = GatewayConfig.model_validate(find_router_deployment(gateway)["user_config"])
    engines = [
        (engine.args, engine)
        for engine in resolve_deployments(document, cluster_has_gpu=False)
        if isinstance(engine.args, EngineArgs)
        and engine.args.gateway == gateway.get("name", "default")
    ]
    pools = {
        pool.name: _build_external_pool(pool)
        if pool.urls
        else _build_managed_pool([engine for engine in engines if engine[0].pool == pool.name])
        for pool in config.pools
    }
    return DeployedFleet(config, pools)


def _build_external_pool(pool: PoolConfig) -> SimulatedPool:
    return SimulatedPool(
        pool.name,
        pool.context_window or 0,
        most=_compute_search_limit(len(pool.urls)),
        configured=len(pool.urls),
    )


def _build_managed_pool(engines: list[tuple[EngineArgs, ResolvedDeployment]]) -> SimulatedPool:
    """With several `engines`, the pool has their minimum window and the first one's cost."""
    args, deployment = engines[0]
    gpu_count = deployment.actor_options.get("num_gpus") or args.tensor_parallel_size
    window = min(args.context_window for args, _ in engines)
    min_replicas, max_replicas = map(
        sum, zip(*[engine.replica_bounds for _, engine in engines], strict=True)
    )
    if not any(engine.autoscaling_config for _, engine in engines):
        return SimulatedPool(
            args.pool,
            window,
            cost=gpu_count,
            most=_compute_search_limit(max_replicas),
            configured=max_replicas,
        )
    return SimulatedPool(
        args.pool, window, cost=gpu_count, fewest=max(1, min_replicas), most=max(1, max_replicas)
    )


def _compute_search_limit(replica_count: int) -> int:
    return max(DEFAULT_MAX_REPLICAS, 4 * replica_count)
