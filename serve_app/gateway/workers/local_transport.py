"""Calls the workers' services in this process."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from serve_app.common.serialization import encode_message
from serve_app.gateway.pipeline.worker_client import WorkerTransport
from serve_app.gateway.workers.count_service import CountService
from serve_app.gateway.workers.job_runner import JobRunner
from serve_app.protocol.internal.replies import CallReply

if TYPE_CHECKING:
    from serve_app.gateway.workers.shrink_service import ShrinkService


def create_local_transport(counter: CountService, shrinker: ShrinkService) -> WorkerTransport:
    return WorkerTransport(
        partial(_call_method, counter.count_prompt),
        partial(_call_method, shrinker.shrink_prompt),
        partial(_call_method, shrinker.run_contract_job),
        shrinker.cancel_job,
        partial(_record_backlog, counter.runner),
        partial(_record_backlog, shrinker.runner),
    )


async def _record_backlog(runner: JobRunner, caller_id: str, job_count: float) -> int:
    runner.record_backlog(caller_id, job_count)
    return 1


async def _call_method(method: Callable[..., Awaitable[object]], *args: object) -> bytes:
    return encode_message(CallReply(await method(*args)))
