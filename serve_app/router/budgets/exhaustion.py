"""Finds the apps that have no budget left, which an Ingress refuses before any heavy work."""

from serve_app.config.gateway import GatewayConfig
from serve_app.protocol.internal.budgets import BudgetShortfall, ExhaustedBudget
from serve_app.router.budgets.tracker import BudgetTracker

# An app with this many unspent tokens is not exhausted, whatever it was refused.
_MAX_THRESHOLD_TOKENS = 4096


class ExhaustionDetector:
    """Admission stops short of a limit, so a budget is rarely spent to the last token.

    An app is therefore also exhausted while its unspent tokens are fewer than those of the last
    request that it was refused. Reservations are ignored, because most of them are released.
    """

    def __init__(self, budget_tracker: BudgetTracker) -> None:
        self.exhausted_budgets: dict[str, ExhaustedBudget] = {}
        self._budget_tracker = budget_tracker
        self._refused_tokens: dict[str, int] = {}

    def record_rejection(self, app: str, department: str, shortfall: BudgetShortfall) -> None:
        if shortfall.required_tokens <= (shortfall.balance.limit or 0):
            self._refused_tokens[app] = min(shortfall.required_tokens, _MAX_THRESHOLD_TOKENS)
            self._update_app(app, department)

    def update_apps(self, config: GatewayConfig) -> None:
        for app in self.exhausted_budgets.keys() - config.apps_by_name.keys():
            del self.exhausted_budgets[app]
        for app_config in config.apps:
            self._update_app(app_config.app, app_config.department)

    def _update_app(self, app: str, department: str) -> None:
        tracker, tokens = self._budget_tracker, self._refused_tokens.get(app, 1)
        usage = tracker.get_usage(app, department)
        is_exhausted = any(
            balance.limit is not None and balance.spent + tokens > balance.limit >= tokens
            for balance in (usage.window, usage.month)
        )
        if is_exhausted and (shortfall := tracker.find_shortfall(app, department, tokens, 0)):
            self.exhausted_budgets[app] = ExhaustedBudget(shortfall, usage)
        else:
            self.exhausted_budgets.pop(app, None)
            self._refused_tokens.pop(app, None)
