"""Model calls that the gateway makes on a client's behalf, within a `TokenBudget`.

They go through `RequestPipeline`, so they are counted, queued fairly and failed over.
"""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator

import msgspec

from serve_app.gateway.pipeline.admission import AdmissionState
from serve_app.gateway.pipeline.request_pipeline import RequestPipeline
from serve_app.gateway.pipeline.sinks import TextCollector
from serve_app.protocol.adapters import ChatAdapter
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.request import InferenceRequest


class TokenBudgetExceededError(Exception):
    """The call's maximum cost exceeds the `TokenBudget`'s remaining tokens."""


class TokenBudget:
    def __init__(self, limit_tokens: int) -> None:
        self.spent_tokens = 0
        self._limit_tokens, self._reserved_tokens = limit_tokens, 0
        # The largest amount by which a call's usage has exceeded its estimate.
        self._max_overrun_tokens = 0
        self._settled = asyncio.Event()

    @property
    def remaining_tokens(self) -> int:
        return self._limit_tokens - self.spent_tokens

    @contextlib.asynccontextmanager
    async def reserve_tokens(self, max_tokens: int, record: RequestRecord) -> AsyncIterator[None]:
        estimated_tokens, max_tokens = max_tokens, max_tokens + self._max_overrun_tokens
        # Calls in flight usually cost less than they reserved, so wait for them before rejecting.
        while self.remaining_tokens - self._reserved_tokens < max_tokens <= self.remaining_tokens:
            await self._settled.wait()
        if max_tokens > self.remaining_tokens:
            raise TokenBudgetExceededError
        self._reserved_tokens += max_tokens
        try:
            yield
        finally:
            self._reserved_tokens -= max_tokens
            self.spent_tokens += record.total_tokens
            self._max_overrun_tokens = max(
                self._max_overrun_tokens, record.total_tokens - estimated_tokens
            )
            self._settled.set()
            self._settled = asyncio.Event()


def build_internal_request(
    model: str, messages: object, max_tokens: int, **fields: object
) -> InferenceRequest:
    body = {
        "model": model,
        "messages": messages,
        "max_tokens": max_tokens,
        "temperature": 0,
        # Stream, so that a call that times out is charged for the tokens generated so far.
        "stream": True,
        "chat_template_kwargs": {"enable_thinking": False},
        # Disable shrinking: summary tokens are not reserved in `TokenBudget`.
        "context_budget": {"shrink": False},
    }
    return ChatAdapter().parse_request(msgspec.json.encode(body | fields))


async def run_internal_request(
    pipeline: RequestPipeline,
    state: AdmissionState,
    budget: TokenBudget,
    timeout_s: float | None = None,
) -> str:
    """Return the response text. Raises `TokenBudgetExceededError`, `TimeoutError` or `ApiError`."""
    limits, context, collector = state.limits, state.context, TextCollector()
    # The margin covers an engine whose token count differs from the gateway's.
    margin = 1 + limits.app.safety_margin_pct / 100
    prompt_tokens = math.ceil(await pipeline.count_max_prompt_tokens(state) * margin)
    async with (
        budget.reserve_tokens(prompt_tokens + (limits.request.output_limit or 0), context.record),
        asyncio.timeout(timeout_s) as context.deadline,
    ):
        await pipeline.handle_request(state, collector)
    return "".join(collector.text_deltas)
