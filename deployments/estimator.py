from deployments.clients import encode_reply
from serve_app.gateway.workers.count_service import CountService
from serve_app.ray_internals import build_autoscaling_stats


class Estimator:
    """Counts large prompts."""

    def __init__(self) -> None:
        self._service = CountService()

    async def __call__(self, message: bytes) -> bytes:
        return await encode_reply(self._service.count_prompt(message))

    async def record_backlog(self, caller_id: str, job_count: float) -> None:
        self._service.runner.record_backlog(caller_id, job_count)

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return build_autoscaling_stats(self._service.runner.count_ongoing_jobs())
