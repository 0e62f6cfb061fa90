"""Syncs Serve's deployment specs to the registry, and starts pools that are scaled to zero."""

import asyncio
import contextlib
from typing import Protocol

from serve_app.common.logging import log_exception, log_info
from serve_app.common.tasks import start_background_loop, start_background_task
from serve_app.engines.deployment_specs import DeploymentSpec
from serve_app.router.fleet.demand import DemandTracker
from serve_app.router.fleet.registry import ReplicaRegistry

_REFRESH_INTERVAL_S = 2
_RPC_TIMEOUT_S = 30


class DeploymentSource(Protocol):
    async def list_deployments(self) -> dict[str, DeploymentSpec]: ...

    async def start_replica(self, spec: DeploymentSpec) -> None:
        """Returns once the deployment has a replica."""


class ScaleFromZeroTrigger:
    def __init__(
        self, deployment_source: DeploymentSource, registry: ReplicaRegistry, demand: DemandTracker
    ) -> None:
        self._deployment_source, self._registry, self._demand = deployment_source, registry, demand
        self._start_tasks: dict[str, asyncio.Task[None]] = {}
        self._refresh_needed = asyncio.Event()
        self._refresh_task = start_background_loop("listings", self._run_refresh_loop)

    def request_refresh(self) -> None:
        self._refresh_needed.set()

    def start_requested_pools(self) -> None:
        while self._demand.pools_to_start:
            pool_name = self._demand.pools_to_start.pop()
            if pool_name not in self._start_tasks and (
                spec := self._registry.deployment_specs.get(pool_name)
            ):
                self._start_tasks[pool_name] = start_background_task(
                    "waking", self._start_pool(pool_name, spec)
                )

    def close(self) -> None:
        for task in (self._refresh_task, *self._start_tasks.values()):
            task.cancel()

    async def _start_pool(self, pool_name: str, spec: DeploymentSpec) -> None:
        log_info("waking", pool=pool_name)
        try:
            # Serve keeps starting the replica even if this call times out.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._deployment_source.start_replica(spec), _RPC_TIMEOUT_S)
        except Exception as error:
            log_exception("waking", error)
        await asyncio.sleep(_REFRESH_INTERVAL_S)
        del self._start_tasks[pool_name]

    async def _run_refresh_loop(self) -> None:
        while True:
            self._refresh_needed.clear()
            if any(not pool.urls for pool in self._registry.pool_configs.values()):
                try:
                    specs = await asyncio.wait_for(
                        self._deployment_source.list_deployments(), _RPC_TIMEOUT_S
                    )
                    self._registry.update_deployment_specs(specs)
                except Exception as error:
                    log_exception("listings", error)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._refresh_needed.wait(), _REFRESH_INTERVAL_S)
