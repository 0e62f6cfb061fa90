import asyncio
import threading
import time

import pytest

from serve_app.common.preemption import (
    JobCancelledError,
    JobControl,
    check_preemption,
    current_job_control,
)
from serve_app.common.serialization import encode_message
from serve_app.config.spans import BUILTIN_SPAN_TYPES
from serve_app.gateway.pipeline.worker_client import CompareJob
from serve_app.gateway.workers.job_runner import JobRunner
from serve_app.protocol.internal.jobs import JobTicket
from serve_app.text.diff.comparison import compare_texts
from serve_app.text.shrinking.cached_parsing import parse_parts
from serve_app.text.spans.job import SpanJob, run_span_job
from tests.support.contract_samples import CONTRACT, REVISED_CONTRACT


class EndlessJob:
    def __init__(self):
        self.started, self.is_stopped = threading.Event(), False

    def __call__(self):
        self.started.set()
        try:
            while True:
                check_preemption()
                time.sleep(0.001)
        finally:
            self.is_stopped = True


@pytest.fixture
async def submit_job():
    """Starts a task that runs `function`, or else awaits `coroutine` from the job's thread."""
    runner, tasks = JobRunner(), []

    async def run_job(message, function, coroutine):
        async with runner.start_job(message) as job:
            return await job.run_in_thread(function or (lambda: job.run_blocking(coroutine)))

    def submit_job(app, function=None, coroutine=None, size_bytes=0):
        ticket = JobTicket("id", f"department of {app}", app)
        message = encode_message(CompareJob("x" * size_bytes, "", ticket))
        tasks.append(asyncio.create_task(run_job(message, function, coroutine)))
        return tasks[-1]

    yield submit_job
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@pytest.mark.parametrize("app", ["other", "flood"])
async def test_small_job_preempts_running_and_queued_large_jobs(submit_job, app):
    jobs = [EndlessJob() for _ in range(40)]
    for job in jobs:
        submit_job("flood", job, size_bytes=300_000)
    await asyncio.to_thread(jobs[0].started.wait)
    assert await asyncio.wait_for(submit_job(app, lambda: "result"), 30) == "result"
    assert [job.started.is_set() for job in jobs] == [True] + [False] * 39


async def test_cancellation_stops_running_job_and_skips_queued_jobs(submit_job):
    jobs = [EndlessJob() for _ in range(20)]
    tasks = [submit_job("app", job) for job in jobs]
    await asyncio.to_thread(jobs[0].started.wait)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert jobs[0].is_stopped
    assert not any(job.started.is_set() for job in jobs[1:])
    assert await submit_job("app", lambda: "result") == "result"


async def test_job_that_waits_for_a_model_releases_the_cpu_and_can_be_cancelled(submit_job):
    started, stopped = asyncio.Event(), asyncio.Event()

    async def call_model():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    task = submit_job("app", coroutine=call_model())
    await started.wait()
    assert await asyncio.wait_for(submit_job("app", lambda: "result"), 30) == "result"
    task.cancel()
    await asyncio.wait([task])
    assert stopped.is_set()


async def test_model_call_on_the_event_loop_is_not_preemptible(submit_job):
    async def get_job_control():
        return current_job_control.get()

    assert await submit_job("app", coroutine=get_job_control()) is None


async def test_ongoing_jobs_include_the_backlog_of_each_caller():
    runner = JobRunner()
    for caller_id, job_count in (("first", 9), ("first", 4), ("second", 2.5)):
        runner.record_backlog(caller_id, job_count)
    async with runner.start_job(encode_message(CompareJob("a", "b"))):
        assert runner.count_ongoing_jobs() == 7.5
    assert runner.count_ongoing_jobs() == 6.5


@pytest.mark.parametrize(
    "run_job",
    [
        lambda: compare_texts(CONTRACT, REVISED_CONTRACT),
        lambda: run_span_job(SpanJob("cancelled", CONTRACT, BUILTIN_SPAN_TYPES, None)),
        lambda: parse_parts(CONTRACT, "cancelled", 0),
    ],
    ids=["diff", "spans", "shrink"],
)
def test_text_jobs_have_preemption_points(run_job):
    control = JobControl()
    control.is_cancelled = True
    with current_job_control.set(control), pytest.raises(JobCancelledError):
        run_job()
