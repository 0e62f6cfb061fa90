"""Budget balances as the Router reports them, and the messages that resize a reservation."""

import math
from typing import Literal

from msgspec import Struct, field


class BudgetBalance(Struct, frozen=True):
    limit: int | None = field(name="limit")
    spent: int = field(name="spent")
    reserved: int = field(name="reserved")

    @property
    def unspent(self) -> float:
        return math.inf if self.limit is None else self.limit - self.spent

    @property
    def remaining(self) -> int | None:
        return None if self.limit is None else max(0, self.limit - self.spent - self.reserved)


class BudgetUsage(Struct, frozen=True):
    window: BudgetBalance = field(name="window")
    month: BudgetBalance = field(name="month")
    # Seconds until all current spend has expired from the window.
    reset_after_s: float = field(name="reset_after_s")


class BudgetShortfall(Struct, frozen=True):
    budget: Literal["window", "month"] = field(name="budget")
    required_tokens: int = field(name="required_tokens")
    balance: BudgetBalance = field(name="balance")
    # 0 if only reservations block the request, None if a retry cannot succeed.
    retry_after_s: float | None = field(name="retry_after_s")


class ExhaustedBudget(Struct, frozen=True):
    shortfall: BudgetShortfall = field(name="shortfall")
    usage: BudgetUsage = field(name="usage")


class LeaseUpdate(Struct, frozen=True):
    """An assigned lease's usage so far, and the reservation that it requests."""

    lease_id: str = field(name="lease_id")
    attempt: int = field(name="attempt")
    prompt_tokens: int = field(name="prompt_tokens")
    output_tokens: int = field(name="output_tokens")
    requested_tokens: int = field(name="requested_tokens")


class LeaseGrant(Struct, frozen=True):
    """The reply to a `LeaseUpdate`. If it is partial, more follow as budget is released."""

    lease_id: str = field(name="lease_id")
    attempt: int = field(name="attempt")
    requested_tokens: int = field(name="requested_tokens")
    reserved_tokens: int = field(name="reserved_tokens")
    usage: BudgetUsage = field(name="usage")
