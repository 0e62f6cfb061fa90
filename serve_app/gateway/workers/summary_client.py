"""Summarizes chunks on a pool, within the summary tokens that one request reserved."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from serve_app.common.logging import log_exception
from serve_app.config.gateway import AppConfig
from serve_app.config.pools import ModelConfig
from serve_app.gateway.pipeline.admission import AdmissionState
from serve_app.gateway.pipeline.config_snapshot import PoolTier
from serve_app.gateway.pipeline.internal_requests import (
    TokenBudget,
    TokenBudgetExceededError,
    build_internal_request,
    run_internal_request,
)
from serve_app.gateway.pipeline.limits import RequestLimits
from serve_app.gateway.pipeline.request_pipeline import RequestPipeline
from serve_app.protocol.errors import ApiError
from serve_app.protocol.internal.request_record import SUMMARY_ENDPOINT
from serve_app.text.shrinking.job import SummaryUsage
from serve_app.text.shrinking.summary.request import CALL_OVERHEAD_TOKENS, build_summary_messages
from serve_app.text.tokenization.counter import get_token_counter


class SummaryClient:
    """A `ChunkSummarizer`. `run_blocking` awaits a coroutine from the shrink job's thread."""

    def __init__(
        self,
        pipeline: RequestPipeline,
        app: AppConfig,
        pool: str,
        tokenizer: str,
        context_window: int,
        budget_tokens: int,
        run_blocking: Callable[[Coroutine[Any, Any, Any]], Any],
    ) -> None:
        self.name = f"{pool} {tokenizer}"
        self.context_tokens = context_window - CALL_OVERHEAD_TOKENS
        self._tokenizer, self._run_blocking, self._call_count = tokenizer, run_blocking, 0
        self._pipeline, self._pool, self._budget = pipeline, pool, TokenBudget(budget_tokens)
        # Copy only the app's identity: its input cap and policy apply to its own prompts.
        self._app = AppConfig(
            app=app.app, department=app.department, key_sha256=[], priority=app.priority
        )

    @property
    def usage(self) -> SummaryUsage:
        return SummaryUsage(self._budget.spent_tokens, self._call_count)

    def count_texts(self, texts: list[str]) -> list[int]:
        return get_token_counter(self._tokenizer).count_texts(texts)

    def summarize_chunks(
        self, chunks: list[tuple[str, int]], concurrency: int, timeout_s: float
    ) -> list[str | None]:
        summaries: list[str | None] = [None] * len(chunks)
        pending_chunks = iter(enumerate(chunks))

        async def process_chunks() -> None:
            for index, (chunk, max_tokens) in pending_chunks:
                summaries[index] = await self._summarize_chunk(chunk, max_tokens)

        async def run_workers() -> None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s), asyncio.TaskGroup() as group:
                    for _ in range(min(concurrency, len(chunks))):
                        group.create_task(process_chunks())

        self._run_blocking(run_workers())
        return summaries

    async def _summarize_chunk(self, chunk: str, max_tokens: int) -> str | None:
        pipeline, pool = self._pipeline, self._pool
        context = pipeline.create_context(SUMMARY_ENDPOINT, "", needs_log_line=False)
        pipeline.accept_request(context, self._app, is_internal=True)
        try:
            with pipeline.settle_on_exit(context):
                messages = build_summary_messages(chunk, max_tokens)
                request = build_internal_request(pool, messages, max_tokens)
                # The summary pool need not belong to any model, so there is no name to resolve.
                limits = RequestLimits(request, self._app, ModelConfig(pools=[pool]))
                state = AdmissionState(limits, [PoolTier([pool], ())], context)
                return await run_internal_request(pipeline, state, self._budget) or None
        except TokenBudgetExceededError, ApiError:
            pass
        except Exception as error:
            log_exception("summary", error)
        finally:
            self._call_count += context.record.total_tokens > 0
        return None
