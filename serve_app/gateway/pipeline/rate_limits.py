"""Converts budget state to `x-ratelimit-*` headers and to errors."""

import math

from serve_app.config.gateway import AppConfig
from serve_app.protocol.errors import (
    ApiError,
    QuotaExceededError,
    RateLimitExceededError,
    RequestExceedsBudgetError,
)
from serve_app.protocol.internal.budgets import BudgetShortfall, BudgetUsage


def build_rate_limit_headers(usage: BudgetUsage) -> dict[str, str]:
    if usage.window.limit is None:
        return {}
    remaining = min(n for n in (usage.window.remaining, usage.month.remaining) if n is not None)
    minutes, seconds = divmod(math.ceil(usage.reset_after_s), 60)
    return {
        "x-ratelimit-limit-tokens": str(usage.window.limit),
        "x-ratelimit-remaining-tokens": str(remaining),
        "x-ratelimit-reset-tokens": f"{minutes}m{seconds}s" if minutes else f"{seconds}s",
    }


def build_budget_error(
    shortfall: BudgetShortfall, app: AppConfig, is_counted: bool = True
) -> ApiError:
    """`is_counted` is False if the request is refused before its own size is known."""
    balance = shortfall.balance
    required_text = (
        f"This request needs {shortfall.required_tokens} tokens, output included."
        if is_counted
        else "This request was not processed."
    )
    balance_text = f"{balance.spent} spent and {balance.reserved} reserved of {balance.limit}"
    if shortfall.budget == "month" and shortfall.retry_after_s is None:
        return QuotaExceededError(
            f"The monthly quota of department {app.department!r} is exhausted: {balance_text}. "
            f"{required_text} Ask the operator for a grant, or wait for next month."
        )
    if shortfall.retry_after_s is None:
        return RequestExceedsBudgetError(
            f"{required_text} The whole budget of app {app.app!r} is {balance.limit}, so retries "
            "will fail. Shorten the prompt or the batch, lower max_tokens, or ask the operator "
            "for a grant."
        )
    budget_owner = (
        f"app {app.app!r}" if shortfall.budget == "window" else f"department {app.department!r}"
    )
    retry_after_s = max(1, math.ceil(shortfall.retry_after_s))
    return RateLimitExceededError(
        f"The token budget of {budget_owner} is temporarily exhausted: {balance_text}. "
        f"{required_text} Retry in {retry_after_s} s.",
        retry_after_s=retry_after_s,
    )
