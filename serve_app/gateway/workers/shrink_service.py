"""Runs shrink, span, comparison and file jobs on threads, with blocking clients for models."""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Any

from serve_app.common.serialization import decode_message
from serve_app.engines.reranker.client import RerankerCall, RerankerClient
from serve_app.gateway.pipeline.request_pipeline import RequestPipeline
from serve_app.gateway.pipeline.worker_client import (
    CompareJob,
    ContractJob,
    ContractResult,
    FileResult,
    ShrinkOutcome,
    WorkerClient,
)
from serve_app.gateway.router_client import RouterInterface
from serve_app.gateway.workers.count_service import CountService
from serve_app.gateway.workers.job_runner import JobRunner, RunningJob, decode_ticket
from serve_app.gateway.workers.local_transport import create_local_transport
from serve_app.gateway.workers.summary_client import SummaryClient
from serve_app.protocol.internal.reranker import RerankerQuery
from serve_app.text.diff.comparison import compare_texts
from serve_app.text.embedding.loader import EmbedderLoader
from serve_app.text.files.extraction import FILE_CACHE
from serve_app.text.files.job import run_file_job
from serve_app.text.shrinking.caches import get_cache_stats
from serve_app.text.shrinking.job import ShrinkJob, SummaryUsage, run_shrink_job
from serve_app.text.spans.job import SpanJob, run_span_job
from serve_app.text.spans.model_client import ModelQueryFunction


@dataclass(frozen=True, slots=True)
class _RemoteReranker:
    name: str
    query_model: ModelQueryFunction

    def score_passages(
        self, app: str, query: str, passages: list[str], timeout_s: float
    ) -> list[float]:
        return list(self.query_model(self.name, app, query, passages, timeout_s))


class ShrinkService:
    def __init__(self, router: RouterInterface, call_reranker: RerankerCall) -> None:
        self.runner = JobRunner()
        # Summary calls are counted by a separate runner, or they would wait for their own job.
        workers = WorkerClient(create_local_transport(CountService(), self))
        self._embedder_loader = loader = EmbedderLoader()
        self._pipeline = RequestPipeline(
            router,
            workers,
            lambda: get_cache_stats() | {"files": FILE_CACHE.get_stats()},
            get_embedder_status=lambda: loader.state.status,
            on_snapshot=lambda snapshot: loader.set_model(snapshot.config.embedding_model),
        )
        self._reranker_client = RerankerClient(call_reranker)
        # The deadline of each shrink job, and its `job_id`. Only `cancel_job` sets a deadline.
        self._job_ids: dict[asyncio.Timeout, str] = {}

    async def close(self) -> None:
        await self._pipeline.close()
        self._embedder_loader.set_model(None)

    async def run_contract_job(self, message: bytes) -> ContractResult | FileResult:
        """Return the spans of one contract, the differences between two, or the text of files."""

        def run_job() -> ContractResult | FileResult:
            job = decode_message(message, ContractJob)
            if isinstance(job, SpanJob):
                return run_span_job(job, partial(self._query_model, running_job))
            if isinstance(job, CompareJob):
                return compare_texts(job.text_a, job.text_b).differences
            return run_file_job(job)

        async with self.runner.start_job(message) as running_job:
            return await running_job.run_in_thread(run_job)

    async def shrink_prompt(self, message: bytes, summary_budget: int) -> ShrinkOutcome:
        """Return the result and the summary model's usage, at most `summary_budget` tokens."""
        result = summarizer = None
        deadline = asyncio.timeout(None)
        self._job_ids[deadline] = decode_ticket(message).job_id
        try:
            async with deadline, self.runner.start_job(message) as running_job:
                job: ShrinkJob = decode_message(message, ShrinkJob)
                query_model = partial(self._query_model, running_job)
                reranker_name = job.policy.paragraph_rank.reranker
                reranker = _RemoteReranker(reranker_name, query_model) if reranker_name else None
                if summary_budget:
                    summarizer = self._build_summarizer(running_job, job, summary_budget)
                status, embedder = self._embedder_loader.state
                result = await running_job.run_in_thread(
                    partial(
                        run_shrink_job, job, reranker, summarizer, query_model, embedder, status
                    )
                )
        except TimeoutError:
            if not deadline.expired():
                raise
        finally:
            del self._job_ids[deadline]
        return result, summarizer.usage if summarizer else SummaryUsage()

    async def cancel_job(self, job_id: str) -> None:
        """Make a shrink job return its usage so far, if this replica has the job."""
        for deadline, other_job_id in self._job_ids.items():
            if other_job_id == job_id and not deadline.expired():
                deadline.reschedule(0)

    def _query_model(
        self,
        running_job: RunningJob,
        name: str,
        app: str,
        query: RerankerQuery,
        passages: list[str],
        timeout_s: float,
    ) -> list[Any]:
        return running_job.run_blocking(
            self._reranker_client.query_model(name, app, query, passages, timeout_s)
        )

    def _build_summarizer(
        self, running_job: RunningJob, job: ShrinkJob, summary_budget: int
    ) -> SummaryClient | None:
        snapshot = self._pipeline.latest_snapshot
        pool_name = job.policy.summarize_first.summary_model or ""
        if snapshot is None or job.app not in snapshot.config.apps_by_name:
            return None
        pool = snapshot.pools.get(pool_name)
        if not (pool and (pool.healthy_count or pool.waking) and pool.window and pool.tokenizer):
            return None
        return SummaryClient(
            self._pipeline,
            snapshot.config.apps_by_name[job.app],
            pool_name,
            pool.tokenizer,
            pool.window,
            summary_budget,
            running_job.run_blocking,
        )
