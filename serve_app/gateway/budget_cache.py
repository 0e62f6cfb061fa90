"""The budgets as the Router last reported them, so that reading one costs no round trip."""

from collections.abc import Callable

from msgspec.structs import replace

from serve_app.protocol.internal.budgets import BudgetBalance, BudgetUsage, ExhaustedBudget
from serve_app.protocol.internal.request_record import RequestRecord


class BudgetCache:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._window_by_app: dict[str | None, BudgetBalance] = {}
        self._month_by_department: dict[str | None, BudgetBalance] = {}
        self._exhausted_budgets: dict[str, ExhaustedBudget] = {}
        self._reported_at = clock()

    def record_usage(self, record: RequestRecord, usage: BudgetUsage) -> None:
        self._window_by_app[record.app] = usage.window
        self._month_by_department[record.department] = usage.month

    def add_pending_reservation(self, record: RequestRecord, tokens: int) -> None:
        """Count `tokens` as reserved until the next report, so the rest of a burst sees them."""
        for balances, owner in (
            (self._window_by_app, record.app),
            (self._month_by_department, record.department),
        ):
            balances[owner] = replace(balances[owner], reserved=balances[owner].reserved + tokens)

    def get_balances(self, record: RequestRecord) -> list[BudgetBalance]:
        """Return the balances of the limited budgets that the request is charged to."""
        balances = self._window_by_app[record.app], self._month_by_department[record.department]
        return [balance for balance in balances if balance.limit is not None and record.is_billable]

    def set_exhausted_budgets(self, budgets: dict[str, ExhaustedBudget]) -> None:
        self._exhausted_budgets, self._reported_at = budgets, self._clock()

    def get_exhausted_budget(self, app: str) -> ExhaustedBudget | None:
        """Return None if `app` has budget left. `retry_after_s` counts from now."""
        budget = self._exhausted_budgets.get(app)
        if budget is None or budget.shortfall.retry_after_s is None:
            return budget
        retry_after_s = budget.shortfall.retry_after_s - (self._clock() - self._reported_at)
        if retry_after_s <= 0:
            return None
        return replace(budget, shortfall=replace(budget.shortfall, retry_after_s=retry_after_s))
