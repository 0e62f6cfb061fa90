"""Throttles or refuses an app that has no budget left, before any heavy work is done for it."""

import asyncio
import time
from collections import Counter

from serve_app.config.gateway import AppConfig, GatewayConfig
from serve_app.gateway.budget_cache import BudgetCache
from serve_app.gateway.pipeline.context import RequestContext
from serve_app.gateway.pipeline.rate_limits import build_budget_error, build_rate_limit_headers

# A grant or a config change can end the wait before `retry_after_s`.
_POLL_INTERVAL_S = 0.5


class BudgetGate:
    def __init__(self) -> None:
        self._waiting_count_by_app: Counter[str] = Counter()

    async def require_budget(
        self, cache: BudgetCache, context: RequestContext, app: AppConfig, config: GatewayConfig
    ) -> None:
        deadline = time.monotonic() + config.timeouts.throttle
        while budget := cache.get_exhausted_budget(app.app):
            retry_after_s = budget.shortfall.retry_after_s
            if (
                app.context_budget.on_window_exceed == "reject"
                or retry_after_s is None
                or time.monotonic() + retry_after_s > deadline
                or self._waiting_count_by_app[app.app] >= config.max_queued_per_app
            ):
                context.headers |= build_rate_limit_headers(budget.usage)
                context.add_decision("admit", f"the {budget.shortfall.budget} budget is exhausted")
                raise build_budget_error(budget.shortfall, app, is_counted=False)
            self._waiting_count_by_app[app.app] += 1
            try:
                with context.time_stage("admit"):
                    await asyncio.sleep(min(retry_after_s, _POLL_INTERVAL_S))
            finally:
                self._waiting_count_by_app[app.app] -= 1
