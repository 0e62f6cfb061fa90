from typing import Any

from ray.serve.handle import DeploymentHandle

from deployments.clients import (
    RouterHandleClient,
    call_deployment,
    encode_reply,
    get_deployment_handle,
)
from serve_app.common.serialization import encode_message
from serve_app.gateway.workers.shrink_service import ShrinkService
from serve_app.ray_internals import build_autoscaling_stats


class Truncation:
    """Runs CPU-bound text jobs: shrinking, span detection, comparison and file extraction."""

    async def __init__(self, router: DeploymentHandle[Any]) -> None:  # type: ignore[misc]
        self._service = ShrinkService(
            RouterHandleClient(router),
            lambda name, app, query, *args: call_deployment(
                get_deployment_handle("Reranker", name), app, encode_message(query), *args
            ),
        )

    async def __call__(self, message: bytes, summary_budget: int) -> bytes:
        return await encode_reply(self._service.shrink_prompt(message, summary_budget))

    async def run_contract_job(self, message: bytes) -> bytes:
        return await encode_reply(self._service.run_contract_job(message))

    async def cancel_job(self, job_id: str) -> None:
        await self._service.cancel_job(job_id)

    async def record_backlog(self, caller_id: str, job_count: float) -> None:
        self._service.runner.record_backlog(caller_id, job_count)

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return build_autoscaling_stats(self._service.runner.count_ongoing_jobs())

    async def __del__(self) -> None:
        await self._service.close()
