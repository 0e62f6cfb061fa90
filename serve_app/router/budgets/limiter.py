"""Atomically checks and reserves budget: at admission, and as a response grows."""

from collections import defaultdict

from msgspec.structs import replace

from serve_app.config.gateway import GatewayConfig
from serve_app.protocol.internal.decisions import Assigned, BudgetRejected, Queued, ShrinkRequired
from serve_app.protocol.internal.requirements import RequestRequirements
from serve_app.router.budgets.tracker import BudgetTracker
from serve_app.router.scheduling.lease import Lease


class BudgetLimiter:
    def __init__(self, budget_tracker: BudgetTracker) -> None:
        self._budget_tracker = budget_tracker
        # A FIFO queue per app, so that small requests cannot starve a large one.
        self._app_queues: defaultdict[str, dict[Lease, None]] = defaultdict(dict)
        # Assigned leases whose reservation is below `requested_tokens`, in FIFO order.
        self._growing_leases: dict[Lease, None] = {}

    def is_blocked_in_queue(self, lease: Lease) -> bool:
        queue = self._app_queues.get(lease.app, {})
        return lease in queue and next(iter(queue)) is not lease

    def try_reserve_tokens(
        self,
        lease: Lease,
        requirements: RequestRequirements,
        decision: Assigned | Queued | ShrinkRequired,
        config: GatewayConfig,
        waited_s: float,
    ) -> bool | BudgetRejected:
        """Returns True if reserved, False if `lease` must wait, or else the rejection."""
        tokens = self._estimate_cost(lease, requirements, decision)
        if tokens > lease.reserved_tokens:
            shortfall = self._budget_tracker.find_shortfall(
                lease.app, lease.department, tokens, lease.reserved_tokens
            )
            app = config.apps_by_name.get(lease.app)
            remaining_timeout_s = config.timeouts.throttle - waited_s
            can_wait = (
                app
                and app.context_budget.on_window_exceed == "throttle"
                and remaining_timeout_s > 0
            )
            if shortfall and not (
                can_wait
                and shortfall.retry_after_s is not None
                and shortfall.retry_after_s < remaining_timeout_s
            ):
                return BudgetRejected(
                    shortfall,
                    reasons=[f"{tokens} tokens exceed the remaining {shortfall.budget} budget"],
                )
            queue_head = next(iter(self._app_queues[lease.app]), lease)
            if shortfall or (can_wait and queue_head is not lease and not lease.reserved_tokens):
                self._app_queues[lease.app][lease] = None
                return False
        self.remove_waiter(lease)
        self.set_reservation(lease, tokens)
        return True

    def request_resize(self, lease: Lease, requested_tokens: int) -> None:
        """Reserves the tokens that `lease` has used, and leaves the rest to `grow_reservations`."""
        lease.requested_tokens = requested_tokens
        kept_tokens = min(lease.reserved_tokens, requested_tokens)
        self.set_reservation(lease, max(kept_tokens, lease.record.total_tokens))
        self._growing_leases[lease] = None

    def grow_reservations(self) -> list[Lease]:
        """Grants requested tokens as far as budgets allow. Returns the leases that have grown."""
        grown_leases = []
        for lease in list(self._growing_leases):
            usage = self._budget_tracker.get_usage(lease.app, lease.department)
            limits = (usage.window.remaining, usage.month.remaining)
            missing_tokens = lease.requested_tokens - lease.reserved_tokens
            tokens = min(n for n in (missing_tokens, *limits) if n is not None)
            if tokens > 0:
                self.set_reservation(lease, lease.reserved_tokens + tokens)
                grown_leases.append(lease)
            if tokens >= missing_tokens:
                del self._growing_leases[lease]
        return grown_leases

    def cancel_resize(self, lease: Lease) -> None:
        self._growing_leases.pop(lease, None)

    def set_reservation(self, lease: Lease, tokens: int) -> None:
        self._budget_tracker.adjust_reservation(
            lease.app, lease.department, tokens - lease.reserved_tokens
        )
        lease.reserved_tokens = tokens

    def remove_waiter(self, lease: Lease) -> None:
        self._app_queues[lease.app].pop(lease, None)

    def add_summary_budget(
        self, lease: Lease, requirements: RequestRequirements, decision: ShrinkRequired
    ) -> ShrinkRequired:
        """Adds summary tokens to `decision`, unless that would cause a budget rejection."""
        decision_with_summary = replace(decision, summary_tokens=requirements.summary_tokens)
        tokens = self._estimate_cost(lease, requirements, decision_with_summary)
        shortfall = self._budget_tracker.find_shortfall(
            lease.app, lease.department, tokens, lease.reserved_tokens
        )
        # A downgraded request already has its budget, so it never waits for summary tokens.
        return (
            decision
            if shortfall and (decision.downgrade or shortfall.retry_after_s is None)
            else decision_with_summary
        )

    def _estimate_cost(
        self,
        lease: Lease,
        requirements: RequestRequirements,
        decision: Assigned | Queued | ShrinkRequired,
    ) -> int:
        if not lease.record.is_billable:
            return 0
        # Summary tokens already generated are charged whatever the outcome.
        spent_tokens = lease.record.summary_tokens
        if not isinstance(decision, ShrinkRequired):
            if requirements.preview:
                return spent_tokens
            tokens = spent_tokens + requirements.estimate_pool_reservation(decision.pool)
            extra_tokens = requirements.extra_prompt_tokens
            if requirements.is_extra_upper_bound:
                usage = self._budget_tracker.get_usage(lease.app, lease.department)
                unspent_tokens = min(usage.window.unspent, usage.month.unspent)
                extra_tokens = int(max(0, min(extra_tokens, unspent_tokens - tokens)))
            return tokens + extra_tokens
        kept_tokens = min(
            decision.target_tokens, requirements.max_kept_tokens or decision.target_tokens
        )
        estimate = 0 if requirements.preview else requirements.estimate_reservation(kept_tokens)
        # Cap the estimate: only the actual size after shrinking can exceed the whole budget.
        window_limit = self._budget_tracker.get_usage(lease.app, lease.department).window.limit
        return (
            spent_tokens
            + decision.summary_tokens
            + (estimate if window_limit is None else min(estimate, window_limit))
        )
