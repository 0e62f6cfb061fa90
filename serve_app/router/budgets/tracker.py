"""Tracks spent and reserved tokens against each app's and department's limits."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from datetime import datetime
from zoneinfo import ZoneInfo

from serve_app.config.gateway import GatewayConfig
from serve_app.protocol.internal.budgets import BudgetBalance, BudgetShortfall, BudgetUsage
from serve_app.router.budgets.window import SlidingWindow

_SECONDS_PER_DAY = 86400
# Without `window_total_tokens`, an app's daily limit is its department's quota divided by this.
_DEFAULT_QUOTA_DIVISOR = 10


class BudgetTracker:
    def __init__(self, config: GatewayConfig, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._windows: defaultdict[str, SlidingWindow] = defaultdict(SlidingWindow)
        self._monthly_spend: Counter[tuple[str, str]] = Counter()
        self._reserved_by_app: Counter[str] = Counter()
        self._reserved_by_department: Counter[str] = Counter()
        self._changed_apps: set[str] = set()
        self._changed_months: set[tuple[str, str]] = set()
        self.apply_config(config)

    def apply_config(self, config: GatewayConfig) -> None:
        self._config = config
        self._time_zone = ZoneInfo(config.time_zone)
        self._grants = defaultdict(list)
        for grant in config.grants:
            expires_at = grant.get_expiry_timestamp(self._time_zone)
            self._grants[grant.app, grant.department].append((expires_at, grant.tokens))

    def load_spend(
        self, windows: Mapping[tuple[str, int], int], months: Mapping[tuple[str, str], int]
    ) -> None:
        buckets_by_app = defaultdict(list)
        for (app, bucket_end_ms), tokens in windows.items():
            buckets_by_app[app].append((bucket_end_ms, tokens))
        self._windows.update(
            {app: SlidingWindow(buckets) for app, buckets in buckets_by_app.items()}
        )
        self._monthly_spend = Counter(months)

    def get_usage(self, app: str, department: str) -> BudgetUsage:
        now = self._clock()
        window, window_s = self._get_window(app, now)
        quota = self._get_monthly_quota(department, now)
        app_config = self._config.apps_by_name.get(app)
        limit = app_config.context_budget.window_total_tokens if app_config else None
        if limit is None and quota is not None:
            limit = quota // _DEFAULT_QUOTA_DIVISOR
        if limit is not None:
            limit += self._sum_active_grants(app, None, now)
        month_spend = self._monthly_spend[department, self._format_month_key(now)]
        return BudgetUsage(
            BudgetBalance(limit, window.spent_tokens, self._reserved_by_app[app]),
            BudgetBalance(quota, month_spend, self._reserved_by_department[department]),
            window.compute_release_delay(window.spent_tokens, now, window_s),
        )

    def find_shortfall(
        self, app: str, department: str, tokens: int, reserved_tokens: int
    ) -> BudgetShortfall | None:
        """Returns what prevents raising a reservation from `reserved_tokens` to `tokens`."""
        usage, now = self.get_usage(app, department), self._clock()
        window, month = usage.window, usage.month
        if month.limit is not None and month.spent + tokens > month.limit >= tokens:
            return BudgetShortfall("month", tokens, month, None)
        if (
            window.limit is not None
            and window.spent + window.reserved + tokens - reserved_tokens > window.limit
        ):
            sliding_window, window_s = self._get_window(app, now)
            retry_after_s = sliding_window.compute_release_delay(
                window.spent + tokens - window.limit, now, window_s
            )
            return BudgetShortfall(
                "window", tokens, window, None if tokens > window.limit else retry_after_s
            )
        if (
            month.limit is not None
            and month.spent + month.reserved + tokens - reserved_tokens > month.limit
        ):
            return BudgetShortfall("month", tokens, month, None if tokens > month.limit else 0)
        return None

    def adjust_reservation(self, app: str, department: str, token_delta: int) -> None:
        self._reserved_by_app[app] += token_delta
        self._reserved_by_department[department] += token_delta

    def charge_tokens(self, app: str, department: str, tokens: int) -> None:
        if tokens:
            now = self._clock()
            window, window_s = self._get_window(app, now)
            window.add_tokens(tokens, now, window_s)
            month_key = (department, self._format_month_key(now))
            self._monthly_spend[month_key] += tokens
            self._changed_apps.add(app)
            self._changed_months.add(month_key)

    def drain_changes(self) -> tuple[dict[tuple[str, int], int], dict[tuple[str, str], int]]:
        """Returns changed totals, not deltas, so that writing them is idempotent."""
        windows = {
            (app, bucket_end_ms): tokens
            for app in self._changed_apps
            for bucket_end_ms, tokens in self._windows[app].drain_changes().items()
        }
        months = {month: self._monthly_spend[month] for month in self._changed_months}
        self._changed_apps, self._changed_months = set(), set()
        return windows, months

    def get_window_seconds(self, app: str) -> float:
        app_config = self._config.apps_by_name.get(app)
        return (app_config.context_budget.window if app_config else None) or _SECONDS_PER_DAY

    def _get_window(self, app: str, now: float) -> tuple[SlidingWindow, float]:
        window, window_s = self._windows[app], self.get_window_seconds(app)
        window.expire_buckets(now, window_s)
        return window, window_s

    def _get_monthly_quota(self, department: str, now: float) -> int | None:
        department_config = self._config.departments.get(department)
        if department_config is None or department_config.monthly_tokens is None:
            return None
        return department_config.monthly_tokens + self._sum_active_grants(None, department, now)

    def _sum_active_grants(self, app: str | None, department: str | None, now: float) -> int:
        return sum(
            tokens
            for expires_at, tokens in self._grants.get((app, department), ())
            if now < expires_at
        )

    def _format_month_key(self, now: float) -> str:
        local_time = datetime.fromtimestamp(now, self._time_zone)
        return f"{local_time.year}-{local_time.month:02}"
