import time

import pytest

from serve_app.gateway.budget_cache import BudgetCache
from serve_app.gateway.pipeline.budget_gate import BudgetGate
from serve_app.gateway.pipeline.context import RequestContext
from serve_app.protocol.errors import ApiError
from serve_app.protocol.internal.budgets import (
    BudgetBalance,
    BudgetShortfall,
    BudgetUsage,
    ExhaustedBudget,
)
from serve_app.protocol.internal.request_record import RequestRecord
from tests.unit.router.scheduling.harness import build_config


async def require_budget(mode, budget, retry_after_s):
    """Returns the cache's entry for an exhausted app, after the gate has passed its request."""
    config = build_config(apps={"app": {"context_budget": {"on_window_exceed": mode}}})
    balance, cache = BudgetBalance(100, 100, 0), BudgetCache(time.monotonic)
    shortfall = BudgetShortfall(budget, 1, balance, retry_after_s)
    context = RequestContext(RequestRecord("", "", 0, "/"))
    cache.set_exhausted_budgets(
        {"app": ExhaustedBudget(shortfall, BudgetUsage(balance, balance, 0))}
    )
    await BudgetGate().require_budget(cache, context, config.apps[0], config)
    return cache.get_exhausted_budget("app")


async def test_throttled_app_waits_until_its_window_has_budget():
    assert await require_budget("throttle", "window", 0.05) is None


@pytest.mark.parametrize(
    ("mode", "budget", "retry_after_s", "code"),
    [
        ("reject", "window", 20, "rate_limit_exceeded"),
        ("throttle", "window", 3600, "rate_limit_exceeded"),
        ("throttle", "month", None, "insufficient_quota"),
    ],
)
async def test_app_that_cannot_wait_is_refused(mode, budget, retry_after_s, code):
    with pytest.raises(ApiError) as error:
        await require_budget(mode, budget, retry_after_s)
    assert error.value.code == code
