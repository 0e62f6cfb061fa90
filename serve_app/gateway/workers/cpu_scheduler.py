"""Divides one replica's CPU time between the threads of its running jobs."""

import asyncio
import time

from serve_app.common.fair_queue import FairQueue
from serve_app.common.fair_semaphore import Flow
from serve_app.common.preemption import JobControl

_TIME_SLICE_S = 0.02
# A flow that has been idle runs for this long before it must alternate with busy flows.
_BURST_US = 500_000


class CpuScheduler:
    """Lets one job run at a time: threads share the GIL, so more would only slow each other.

    Flows get equal time, and each runs its jobs in arrival order. The selected job does not wait
    for the previous one to pause, since that may be in a long native call that released the GIL.
    """

    def __init__(self) -> None:
        self._queue = FairQueue[JobControl](burst_tokens=_BURST_US)
        self._flows: dict[JobControl, Flow] = {}
        self._running_job: JobControl | None = None
        self._charged_until_us = 0
        self._timer: asyncio.TimerHandle | None = None

    def add_job(self, job: JobControl, flow: Flow) -> None:
        job.can_run.clear()
        self._flows[job] = flow
        self._queue.add_waiter(*flow, job, tokens=0)
        self._select_job()

    def remove_job(self, job: JobControl) -> None:
        """Also unblocks the job's thread. Does nothing if `job` is not scheduled."""
        if job in self._flows:
            self._charge_running_job()
            self._queue.remove_waiter(*self._flows.pop(job), job, served=False)
            if job is self._running_job:
                self._running_job = None
            job.can_run.set()
            self._select_job()

    def _charge_running_job(self) -> None:
        now_us = time.monotonic_ns() // 1000
        if self._running_job:
            self._queue.charge_app(*self._flows[self._running_job], now_us - self._charged_until_us)
        self._charged_until_us = now_us

    def _select_job(self) -> None:
        self._charge_running_job()
        next_job = next(self._queue.iter_heads(), None)
        if self._running_job and self._running_job is not next_job:
            self._running_job.can_run.clear()
        self._running_job = next_job
        if self._timer:
            self._timer.cancel()
        if next_job:
            next_job.can_run.set()
            self._timer = asyncio.get_running_loop().call_later(_TIME_SLICE_S, self._select_job)
