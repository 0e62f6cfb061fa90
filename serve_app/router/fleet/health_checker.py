"""Probes each replica's health and load in the background, and updates the registry."""

import asyncio
import os
from functools import partial

from serve_app.common.http_client import create_engine_session
from serve_app.common.tasks import start_background_loop
from serve_app.config.pools import PoolConfig
from serve_app.engines.backends import ENGINE_BACKENDS
from serve_app.engines.probe import EngineProbe, ProbeError
from serve_app.protocol.internal.routing import ReplicaEndpoint
from serve_app.router.fleet.registry import ReplicaRegistry
from serve_app.router.fleet.replica_health import UNRESPONSIVE_FAULT, ReplicaHealth

_PROBE_INTERVAL_S = 0.5
_MAX_CONSECUTIVE_TIMEOUTS = 3
_PROBES_PER_MODEL_CHECK = 10


class HealthChecker:
    def __init__(self, registry: ReplicaRegistry) -> None:
        self._registry = registry
        self._session = create_engine_session()
        self._tasks: dict[ReplicaHealth, asyncio.Task[None]] = {}

    def reconcile_probes(self) -> None:
        """Starts and cancels probe tasks to match the registry's replicas."""
        replicas = set(self._registry.health_by_replica.values())
        for replica_health in self._tasks.keys() - replicas:
            self._tasks.pop(replica_health).cancel()
        for replica_health in replicas:
            if replica_health not in self._tasks or self._tasks[replica_health].done():
                self._tasks[replica_health] = start_background_loop(
                    "probe", partial(self._run_probe_loop, replica_health)
                )

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await self._session.close()

    async def _run_probe_loop(self, replica_health: ReplicaHealth) -> None:
        timeout_count = probe_count = 0
        probed_config = None
        while pool_config := self._registry.pool_configs.get(replica_health.pool):
            is_stale = pool_config != probed_config or probe_count % _PROBES_PER_MODEL_CHECK == 0
            try:
                await self._probe_replica(
                    replica_health,
                    pool_config,
                    refresh_endpoint=is_stale or bool(replica_health.fault),
                )
                timeout_count, probed_config = 0, pool_config
            except TimeoutError:
                timeout_count += 1
                if timeout_count >= _MAX_CONSECUTIVE_TIMEOUTS:
                    self._registry.record_health_check(replica_health, None, UNRESPONSIVE_FAULT)
            except ProbeError as error:
                self._registry.record_health_check(replica_health, None, str(error))
            probe_count += 1
            await asyncio.sleep(_PROBE_INTERVAL_S)

    async def _probe_replica(
        self, replica_health: ReplicaHealth, pool_config: PoolConfig, refresh_endpoint: bool
    ) -> None:
        endpoint, heartbeat = replica_health.endpoint, replica_health.heartbeat
        if heartbeat and heartbeat.task != pool_config.task:
            raise ProbeError(
                f"the engine has task {heartbeat.task}, but its pool has task {pool_config.task}"
            )
        if pool_config.urls and refresh_endpoint:
            endpoint = await self._discover_endpoint(replica_health.replica.url, pool_config)
        if endpoint is None:
            return
        probe = EngineProbe(self._session, endpoint.url, endpoint.key)
        await probe.check_health()
        checkpoint = replica_health.create_checkpoint()
        if load := await ENGINE_BACKENDS[endpoint.backend].fetch_load(probe):
            replica_health.update_load(load, checkpoint)
        self._registry.record_health_check(replica_health, endpoint, None)

    async def _discover_endpoint(self, url: str, pool_config: PoolConfig) -> ReplicaEndpoint:
        api_key = os.environ.get(pool_config.api_key_env or "")
        if pool_config.api_key_env and not api_key:
            raise ProbeError(f"environment variable {pool_config.api_key_env} is not set")
        model = await EngineProbe(self._session, url, api_key).fetch_model(pool_config.served_model)
        if (window := model.max_model_len or pool_config.context_window) is None:
            raise ProbeError("/v1/models has no max_model_len; set the pool's context_window")
        return ReplicaEndpoint(url, model.id, window, pool_config.backend, api_key)
