"""Queues one replica's jobs fairly, and runs them on threads that can be preempted or cancelled."""

import asyncio
import contextvars
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from cachetools import TTLCache

from serve_app.common.fair_semaphore import FairSemaphore, Flow, Permit, QueueFullError
from serve_app.common.memory import HeapTrimmer
from serve_app.common.preemption import JobControl, check_preemption, current_job_control
from serve_app.common.serialization import decode_message
from serve_app.gateway.workers.cpu_scheduler import CpuScheduler
from serve_app.protocol.errors import ServiceUnavailableError
from serve_app.protocol.internal.jobs import JobHeader, JobTicket

# These bound the threads and the working memory of started jobs. One flow gets at most half.
_MAX_STARTED_JOBS = 32
_MAX_STARTED_BYTES = 64 * 2**20
_MAX_QUEUED_JOBS_PER_APP = 2000
# While a job computes, the event loop waits this long for the GIL after each system call.
_GIL_SWITCH_INTERVAL_S = 0.0005
_BACKLOG_TTL_S = 3


class RunningJob(JobControl):
    def __init__(self, flow: Flow, scheduler: CpuScheduler, executor: ThreadPoolExecutor) -> None:
        super().__init__()
        self._flow, self._scheduler, self._executor = flow, scheduler, executor
        self._loop = asyncio.get_running_loop()
        self._blocking_task: asyncio.Task[Any] | None = None

    async def run_in_thread[T](self, function: Callable[[], T]) -> T:
        """If cancelled, stops the thread at its next preemption point, and waits for it."""

        def run_function() -> T:
            current_job_control.set(self)
            check_preemption()
            return function()

        self._scheduler.add_job(self, self._flow)
        future = self._loop.run_in_executor(self._executor, contextvars.Context().run, run_function)
        # asyncio would log an unretrieved error's message, which may quote the prompt.
        future.add_done_callback(asyncio.Future.exception)
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            self.is_cancelled = True
            self.can_run.set()
            if self._blocking_task:
                self._blocking_task.cancel()
            await asyncio.wait([future])
            raise
        finally:
            self._scheduler.remove_job(self)
        try:
            return future.result()
        finally:
            # An error's traceback holds this frame, so `future` would complete a reference cycle.
            del future

    def run_blocking[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Awaits `coroutine` from the job's thread. Other jobs get the CPU meanwhile."""
        try:
            return asyncio.run_coroutine_threadsafe(self._await_io(coroutine), self._loop).result()
        finally:
            check_preemption()

    async def _await_io[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        if self.is_cancelled:
            coroutine.close()
            raise asyncio.CancelledError
        # This task inherits the thread's context, and a preemption point must not block the loop.
        current_job_control.set(None)
        self._blocking_task = asyncio.current_task()
        self._scheduler.remove_job(self)
        try:
            return await coroutine
        finally:
            self._blocking_task = None
            if not self.is_cancelled:
                self._scheduler.add_job(self, self._flow)


class JobRunner:
    def __init__(self) -> None:
        sys.setswitchinterval(_GIL_SWITCH_INTERVAL_S)
        self._semaphore = FairSemaphore(
            _MAX_STARTED_BYTES,
            HeapTrimmer().schedule_trim,
            min_permit_bytes=_MAX_STARTED_BYTES // _MAX_STARTED_JOBS,
        )
        self._scheduler = CpuScheduler()
        self._executor = ThreadPoolExecutor(_MAX_STARTED_JOBS, "job")
        self._job_count = 0
        self._backlogs: TTLCache[str, float] = TTLCache(1024, _BACKLOG_TTL_S)

    def record_backlog(self, caller_id: str, job_count: float) -> None:
        """`job_count` is this replica's share of the jobs that wait in the caller."""
        self._backlogs[caller_id] = job_count

    def count_ongoing_jobs(self) -> float:
        return self._job_count + sum(self._backlogs.values())

    @asynccontextmanager
    async def start_job(self, message: bytes) -> AsyncIterator[RunningJob]:
        """Waits in the fair queue for the job that `message` encodes."""
        self._job_count += 1
        try:
            permit = await self._acquire_permit(decode_ticket(message), len(message))
            try:
                yield RunningJob(permit.flow, self._scheduler, self._executor)
            finally:
                self._semaphore.release(permit)
        finally:
            self._job_count -= 1

    async def _acquire_permit(self, ticket: JobTicket, size_bytes: int) -> Permit:
        try:
            return await self._semaphore.acquire(
                ticket.department, ticket.app, size_bytes, _MAX_QUEUED_JOBS_PER_APP
            )
        except QueueFullError:
            raise ServiceUnavailableError(
                f"This app has {_MAX_QUEUED_JOBS_PER_APP} requests queued for text processing. "
                "Send fewer at a time."
            ) from None


def decode_ticket(message: bytes) -> JobTicket:
    header: JobHeader = decode_message(message, JobHeader)
    return header.ticket
