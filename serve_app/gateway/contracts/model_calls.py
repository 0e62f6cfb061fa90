"""The model calls of one contract request. Each gets a ledger row with its `request_id`."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from typing import Any

from serve_app.config.gateway import AppConfig
from serve_app.gateway.contracts.schemas import ContractRequestBody
from serve_app.gateway.pipeline.context import RequestContext
from serve_app.gateway.pipeline.internal_requests import (
    TokenBudget,
    TokenBudgetExceededError,
    build_internal_request,
    run_internal_request,
)
from serve_app.gateway.pipeline.request_pipeline import RequestPipeline
from serve_app.protocol.errors import (
    ApiError,
    GatewayTimeoutError,
    ModelNotFoundError,
    QuotaExceededError,
    RateLimitExceededError,
    ServiceUnavailableError,
)
from serve_app.protocol.request import sanitize_user_id

ResultLine = dict[str, Any]

BUDGET_EXHAUSTED = "budget_tokens_used_up"
_MAX_CONCURRENCY = 8
# These errors, or consecutive timeouts, disable a model for the rest of the request.
# They are matched by code, because an error from another deployment is a plain `ApiError`.
_PERSISTENT_ERROR_CODES = (
    QuotaExceededError.code,
    RateLimitExceededError.code,
    ServiceUnavailableError.code,
    ModelNotFoundError.code,
)
_MAX_CONSECUTIVE_TIMEOUTS = 3


@dataclass(frozen=True, slots=True)
class ModelCallResult:
    # None if the call failed. `error` then has the code that a client would have received.
    text: str | None
    error: str | None = None
    charged_tokens: int = 0
    finish_reason: str | None = None


@dataclass(frozen=True, slots=True)
class ResultStream:
    """The results of a validated request. `count` excludes the final summary line."""

    count: int
    lines: AsyncGenerator[ResultLine]


class ModelCallSession:
    def __init__(
        self,
        pipeline: RequestPipeline,
        app: AppConfig,
        context: RequestContext,
        body: ContractRequestBody,
        budget_tokens: int,
    ) -> None:
        self.pipeline, self.app, self.context = pipeline, app, context
        self.budget = TokenBudget(budget_tokens)
        snapshot = pipeline.get_snapshot()
        self.model = body.model or next(iter(snapshot.get_allowed_models(app)), "")
        _, _, tiers = snapshot.resolve_model(app, self.model)
        specs = (snapshot.get_tokenization_spec(pool) for tier in tiers for pool in tier.pools)
        self.tokenizer = next((spec.tokenizer for spec in specs if spec), None)
        context.record.model, context.record.user = self.model, sanitize_user_id(body.user)
        self._disabled_models: dict[str, str] = {}
        self._timeout_counts: Counter[str] = Counter()

    def build_summary_line(self) -> ResultLine:
        return {"status": "completed", "total_tokens_used": self.budget.spent_tokens}

    async def call_model(
        self,
        model: str,
        messages: object,
        max_tokens: int,
        timeout_s: float,
        rule: str | None = None,
        **fields: object,
    ) -> ModelCallResult:
        if max_tokens >= self.budget.remaining_tokens:
            return ModelCallResult(None, BUDGET_EXHAUSTED)
        if model in self._disabled_models:
            return ModelCallResult(None, self._disabled_models[model])
        with self.open_call_context(model, rule) as context:
            record = context.record
            try:
                request = build_internal_request(model, messages, max_tokens, **fields)
                state = self.pipeline.resolve_request(request, self.app, context)
                text = await run_internal_request(self.pipeline, state, self.budget, timeout_s)
            except TokenBudgetExceededError:
                context.needs_settlement = context.needs_log_line = False
                return ModelCallResult(None, BUDGET_EXHAUSTED)
            except (ApiError, TimeoutError) as error:
                api_error = error if isinstance(error, ApiError) else GatewayTimeoutError("")
                context.record_error(api_error)
                self._record_failure(model, api_error)
                return ModelCallResult(None, record.error, record.total_tokens)
            self._timeout_counts[model] = 0
            return ModelCallResult(text, None, record.total_tokens, record.finish_reason)

    def open_call_context(
        self, model: str | None, rule: str | None
    ) -> AbstractContextManager[RequestContext]:
        parent = self.context.record
        context = self.pipeline.create_context(parent.endpoint, parent.request_id)
        self.pipeline.accept_request(context, self.app, is_internal=True)
        context.record.user, context.record.rollouts = parent.user, parent.rollouts
        context.record.model, context.record.rule = model, rule
        return self.pipeline.settle_on_exit(context)

    def _record_failure(self, model: str, error: ApiError) -> None:
        self._timeout_counts[model] += isinstance(error, GatewayTimeoutError)
        if (
            error.code in _PERSISTENT_ERROR_CODES
            or self._timeout_counts[model] >= _MAX_CONSECUTIVE_TIMEOUTS
        ):
            self._disabled_models[model] = error.code


async def map_as_completed[T](
    items: Iterable[T], process_item: Callable[[T], Awaitable[ResultLine]]
) -> AsyncGenerator[ResultLine]:
    """Start `items` in order, `_MAX_CONCURRENCY` at a time. Closing cancels the running tasks."""
    pending_items, running_tasks = iter(items), set[asyncio.Future[ResultLine]]()
    try:
        while True:
            for item in islice(pending_items, _MAX_CONCURRENCY - len(running_tasks)):
                running_tasks.add(asyncio.ensure_future(process_item(item)))
            if not running_tasks:
                return
            completed_tasks, running_tasks = await asyncio.wait(
                running_tasks, return_when=asyncio.FIRST_COMPLETED
            )
            for task in completed_tasks:
                yield task.result()
    finally:
        for task in running_tasks:
            task.cancel()
        await asyncio.gather(*running_tasks, return_exceptions=True)
