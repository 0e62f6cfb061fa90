import asyncio
import gc

import pytest

from serve_app.common.serialization import encode_message
from serve_app.gateway.pipeline import worker_client
from serve_app.gateway.pipeline.worker_client import (
    CompareJob,
    EstimatorJob,
    WorkerClient,
    WorkerTransport,
)
from serve_app.gateway.workers.job_runner import decode_ticket
from serve_app.protocol.errors import BadRequestError, ServiceUnavailableError
from serve_app.protocol.internal.replies import CallReply
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.text.shrinking.job import SummaryUsage
from serve_app.text.tokenization.counter import TokenizationSpec, get_token_counter
from serve_app.text.tokenization.prompt_counting import CountResult

JOB = CompareJob("a", "b")


@pytest.fixture
def record():
    return RequestRecord("lease", "request", 0, "/v1/diff", "app", "legal")


async def test_backlog_is_reported_and_its_window_grows_with_the_replicas(record):
    tickets, reports, replica_counts = asyncio.Queue(), asyncio.Queue(), asyncio.Queue()

    async def run_job(message):
        tickets.put_nowait(decode_ticket(message))
        await asyncio.Event().wait()

    async def report_backlog(caller_id, job_count):
        reports.put_nowait(job_count)
        return await replica_counts.get()

    client = WorkerClient(WorkerTransport(None, None, run_job, None, None, report_backlog))
    other_record = RequestRecord("other lease", "request", 0, "/v1/diff", "other", "legal")
    records = [record] * 50 + [other_record]
    tasks = [asyncio.create_task(client.compare_contracts(JOB, sender)) for sender in records]
    assert await reports.get() == 34
    assert [tickets.get_nowait().app for _ in range(tickets.qsize())] == ["app"] * 16 + ["other"]
    replica_counts.put_nowait(2)
    assert await reports.get() == 18 / 2
    assert tickets.qsize() == 16
    for task in tasks:
        task.cancel()


async def test_slow_tokenizer_counts_only_a_tiny_body_in_process(record, smol_model, monkeypatch):
    async def call_estimator(message):
        return encode_message(CallReply(CountResult([], 1, False, 0)))

    async def is_counted_in_process(text_bytes):
        body = b'{"input": "%b"}' % (b"a" * text_bytes)
        job = EstimatorJob("embed", body, [TokenizationSpec(smol_model)])
        return bool((await client.count_prompt(job, record)).counts)

    client = WorkerClient(WorkerTransport(call_estimator, None, None, None, None, None))
    client.loaded_tokenizers.add(smol_model)
    assert await is_counted_in_process(10_000)
    monkeypatch.setattr(get_token_counter(smol_model), "_fast_tokenizer", None)
    assert await is_counted_in_process(1000)
    assert not await is_counted_in_process(10_000)


async def test_timeout_is_reported_as_a_timeout(record, monkeypatch):
    monkeypatch.setattr(worker_client, "_JOB_TIMEOUT_S", 0)
    client = WorkerClient(
        WorkerTransport(None, None, lambda _: asyncio.Event().wait(), None, None, None)
    )
    with pytest.raises(ServiceUnavailableError, match="timed out"):
        await client.compare_contracts(JOB, record)


@pytest.mark.parametrize("is_failing", [False, True])
async def test_cancelled_summary_job_is_charged_and_its_error_is_not_logged(record, is_failing):
    logged_errors, started, cancelled_ids = [], asyncio.Event(), asyncio.Queue()
    asyncio.get_running_loop().set_exception_handler(lambda _, error: logged_errors.append(error))

    async def shrink_prompt(message, summary_budget):
        started.set()
        assert await cancelled_ids.get() == decode_ticket(message).job_id == "lease"
        if is_failing:
            raise BadRequestError("text of the prompt")
        return encode_message(CallReply((None, SummaryUsage(70, 2))))

    client = WorkerClient(WorkerTransport(None, shrink_prompt, None, cancelled_ids.put, None, None))
    request = asyncio.create_task(client.run_shrink_job(EstimatorJob("chat", b"", []), 100, record))
    await started.wait()
    request.cancel()
    await asyncio.wait([request])
    assert request.cancelled()
    assert (record.summary_tokens, record.chunk_calls) == ((0, 0) if is_failing else (70, 2))
    del request
    gc.collect()
    assert logged_errors == []
