"""Counts small prompts in process, and sends heavy text jobs to other deployments."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec import Struct, field
from msgspec.structs import replace

from serve_app.common.fair_semaphore import Flow
from serve_app.common.logging import log_error
from serve_app.common.serialization import encode_message
from serve_app.common.tasks import start_background_loop
from serve_app.gateway.pipeline.call_window import BacklogReporter, CallWindow
from serve_app.protocol.errors import ApiError, ServiceUnavailableError
from serve_app.protocol.internal.jobs import JobTicket
from serve_app.protocol.internal.replies import decode_reply
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.text.diff.comparison import ClauseDifference
from serve_app.text.files.chat_parts import ExtractedMessages
from serve_app.text.files.job import ChatFilesJob, ExtractedFiles, FilesJob
from serve_app.text.shrinking.job import NotShrunk, ShrinkJob, ShrinkResult, SummaryUsage
from serve_app.text.spans.job import SpanJob, SpanResult
from serve_app.text.tokenization.counter import get_token_counter
from serve_app.text.tokenization.files import TokenizerError
from serve_app.text.tokenization.prompt_counting import CountJob, CountResult, count_prompt

# Counting a body up to this size is faster than a call to the Estimator.
_MAX_IN_PROCESS_BYTES = 24 * 1024
# The same without `fastokens`, where each KiB blocks the event loop for 1 to 9 ms.
_MAX_SLOW_IN_PROCESS_BYTES = 2 * 1024
_TOKENIZER_RETRY_DELAY_S = 30
# Far longer than the default deadlines of a policy's models.
_JOB_TIMEOUT_S = 900
# One app's calls per replica. A count only computes, so two keep a replica busy, while many
# Truncation jobs may be waiting for models.
_ESTIMATOR_WINDOW, _TRUNCATION_WINDOW = 2, 16
_CANCEL_INTERVAL_S = 1


class EstimatorJob(CountJob, frozen=True):
    ticket: JobTicket = field(name="ticket", default=JobTicket())


class CompareJob(Struct, frozen=True, tag="compare_job"):
    text_a: str = field(name="text_a")
    text_b: str = field(name="text_b")
    ticket: JobTicket = field(name="ticket", default=JobTicket())


FileJob = ChatFilesJob | FilesJob
# The jobs of `run_contract_job`: every Truncation job other than shrinking.
ContractJob = SpanJob | CompareJob | FileJob
ContractResult = SpanResult | list[ClauseDifference]
FileResult = ExtractedMessages | ExtractedFiles
# The result is None if `cancel_job` stopped the job.
ShrinkOutcome = tuple[ShrinkResult | NotShrunk | None, SummaryUsage]


@dataclass(frozen=True, slots=True)
class WorkerTransport:
    """The workers' methods. Each job is encoded, and so is the `CallReply` that it returns."""

    count_prompt: Callable[[bytes], Awaitable[bytes]]
    # The second argument is the budget of summary tokens.
    shrink_prompt: Callable[[bytes, int], Awaitable[bytes]]
    run_contract_job: Callable[[bytes], Awaitable[bytes]]
    # Sends a `job_id` to every Truncation replica. It never raises.
    cancel_job: Callable[[str], Awaitable[object]]
    report_estimator_backlog: BacklogReporter
    report_truncation_backlog: BacklogReporter


class WorkerClient:
    """Each job is queued under the department and app of its request's `record`."""

    def __init__(self, transport: WorkerTransport) -> None:
        self.loaded_tokenizers: set[str] = set()
        self._transport = transport
        self._estimator_window = CallWindow(_ESTIMATOR_WINDOW, transport.report_estimator_backlog)
        self._truncation_window = CallWindow(
            _TRUNCATION_WINDOW, transport.report_truncation_backlog
        )
        self._load_tasks: dict[str, asyncio.Task[None]] = {}

    def preload_tokenizers(self, tokenizers: Iterable[str]) -> None:
        for name in set(tokenizers) - self.loaded_tokenizers - self._load_tasks.keys():
            self._load_tasks[name] = start_background_loop(
                "tokenizer", partial(self._load_tokenizer, name)
            )

    async def count_prompt(self, job: EstimatorJob, record: RequestRecord) -> CountResult:
        if self._should_count_in_process(job):
            return count_prompt(job)
        reply = await _run_job(
            self._estimator_window, self._transport.count_prompt, job, len(job.body), record
        )
        result: CountResult = decode_reply(reply, CountResult)
        return result

    async def find_spans(self, job: SpanJob, record: RequestRecord) -> SpanResult:
        call_worker = self._transport.run_contract_job
        reply = await _run_job(self._truncation_window, call_worker, job, len(job.text), record)
        result: SpanResult = decode_reply(reply, SpanResult)
        return result

    async def compare_contracts(
        self, job: CompareJob, record: RequestRecord
    ) -> list[ClauseDifference]:
        call_worker = self._transport.run_contract_job
        size = len(job.text_a) + len(job.text_b)
        reply = await _run_job(self._truncation_window, call_worker, job, size, record)
        return list(decode_reply(reply, list[ClauseDifference]))

    async def extract_files[R: FileResult](
        self, job: FileJob, result_type: type[R], record: RequestRecord
    ) -> R:
        call_worker = self._transport.run_contract_job
        reply = await _run_job(self._truncation_window, call_worker, job, job.size_bytes, record)
        result: R = decode_reply(reply, result_type)
        return result

    async def run_shrink_job(
        self, job: ShrinkJob, summary_budget: int, record: RequestRecord
    ) -> ShrinkResult | NotShrunk:
        """Adds the summary model's usage to `record`, even if this call is cancelled."""

        async def call_worker(message: bytes) -> bytes:
            if not summary_budget:
                return await self._transport.shrink_prompt(message, 0)
            return await self._shrink_with_summaries(message, summary_budget, record)

        reply = await _run_job(self._truncation_window, call_worker, job, len(job.body), record)
        outcome: ShrinkOutcome = decode_reply(reply, ShrinkOutcome)
        result, usage = outcome
        _record_summary_usage(record, usage)
        assert result is not None
        return result

    def _should_count_in_process(self, job: EstimatorJob) -> bool:
        if not all(spec.tokenizer in self.loaded_tokenizers for spec in job.specs):
            return False
        is_fast = all(get_token_counter(spec.tokenizer).is_fast for spec in job.specs)
        return len(job.body) <= (_MAX_IN_PROCESS_BYTES if is_fast else _MAX_SLOW_IN_PROCESS_BYTES)

    async def _shrink_with_summaries(
        self, message: bytes, summary_budget: int, record: RequestRecord
    ) -> bytes:
        """Cancelling the call itself would discard its reply, which has the tokens to charge."""

        async def call_worker() -> bytes:
            async with asyncio.timeout(_JOB_TIMEOUT_S):
                return await self._transport.shrink_prompt(message, summary_budget)

        async def repeat_cancellation() -> None:
            # The first one can overtake the job.
            while True:
                await self._transport.cancel_job(record.id)
                await asyncio.sleep(_CANCEL_INTERVAL_S)

        # An empty `Context` stops Ray Serve from cancelling a call together with the request.
        call = asyncio.create_task(call_worker(), context=contextvars.Context())
        try:
            # `asyncio.shield` would log the message of a late error, which may quote the prompt.
            await asyncio.wait([call])
        except asyncio.CancelledError:
            canceller = contextvars.Context().run(
                start_background_loop, "cancel_job", repeat_cancellation
            )
            try:
                with suppress(ApiError, TimeoutError):
                    _record_summary_usage(record, decode_reply(await call, ShrinkOutcome)[1])
            finally:
                canceller.cancel()
            raise
        return call.result()

    async def _load_tokenizer(self, name: str) -> None:
        while name not in self.loaded_tokenizers:
            try:
                await asyncio.to_thread(get_token_counter, name)
                self.loaded_tokenizers.add(name)
            except (TokenizerError, OSError) as error:
                log_error("tokenizer_failed", why=str(error))
                await asyncio.sleep(_TOKENIZER_RETRY_DELAY_S)


async def _run_job(
    window: CallWindow,
    call_worker: Callable[[bytes], Awaitable[bytes]],
    job: EstimatorJob | ShrinkJob | ContractJob,
    text_size: int,
    record: RequestRecord,
) -> bytes:
    ticket = JobTicket(record.id, record.department or "", record.app or "")
    flow = Flow.from_request(ticket.department, ticket.app, text_size)
    try:
        async with asyncio.timeout(_JOB_TIMEOUT_S), window.acquire_slot(flow):
            return await call_worker(encode_message(replace(job, ticket=ticket)))
    except TimeoutError:
        raise ServiceUnavailableError(
            f"Processing this request's text timed out after {_JOB_TIMEOUT_S} s. Retry later."
        ) from None


def _record_summary_usage(record: RequestRecord, usage: SummaryUsage) -> None:
    record.summary_tokens += usage.tokens
    record.chunk_calls += usage.calls
