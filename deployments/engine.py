from deployments.clients import call_deployment, get_deployment_handle
from deployments.resources import get_gpu_fraction, get_node_address
from serve_app.common.serialization import encode_message
from serve_app.config.applications import EngineArgs
from serve_app.engines.supervisor import EngineSupervisor
from serve_app.ray_internals import build_autoscaling_stats, disable_drain_delay


class Engine:
    """Reserves a replica's GPUs, and runs a model server on them."""

    async def __init__(self, args: EngineArgs) -> None:  # type: ignore[misc]
        disable_drain_delay()
        router = get_deployment_handle("Router", args.gateway).options(
            method_name="handle_heartbeat"
        )
        self._supervisor = EngineSupervisor(
            args,
            get_node_address(),
            get_gpu_fraction(),
            lambda heartbeat: call_deployment(router, encode_message(heartbeat)),
        )
        await self._supervisor.start()

    async def start_replica(self) -> None:
        """Does nothing. Serve queues this call when there is no replica, and so starts one."""

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return build_autoscaling_stats(self._supervisor.collect_mean_requests())

    async def check_health(self) -> None:
        self._supervisor.check_process()

    async def __del__(self) -> None:
        await self._supervisor.stop()
