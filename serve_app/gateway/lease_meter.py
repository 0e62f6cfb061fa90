"""Meters the tokens that a lease uses while its engine generates, against its reservation."""

import asyncio
import contextlib
import math
from collections.abc import Callable

from serve_app.gateway.budget_cache import BudgetCache
from serve_app.protocol.internal.budgets import BudgetBalance, LeaseUpdate
from serve_app.protocol.internal.routing import LeaseSnapshot

_GRANT_TIMEOUT_S = 3


class LeaseMeter:
    """Created by `RouterClient` for an assigned lease. The Router is never awaited mid-response.

    `send_update` schedules a sync that includes `build_update`.
    """

    def __init__(
        self, lease: LeaseSnapshot, budget_cache: BudgetCache, send_update: Callable[[], None]
    ) -> None:
        self._lease, self._budget_cache, self._send_update = lease, budget_cache, send_update
        self._summary_tokens = lease.record.summary_tokens
        self._prompt_tokens, self._output_tokens = lease.record.prompt_tokens, 0
        # These and the arguments below exclude `_summary_tokens`, which are already spent.
        self.reserved_tokens = self._requested_tokens = lease.reserved_tokens - self._summary_tokens
        self._grant_received: asyncio.Event | None = None

    @property
    def is_limited(self) -> bool:
        return bool(self._get_balances())

    def compute_reserved_share(self, total_tokens: int) -> float:
        """Return the largest reserved share of any budget, if this lease had `total_tokens`."""
        extra_tokens = total_tokens - self.reserved_tokens
        return max(
            (
                (balance.reserved + extra_tokens) / max(1, balance.unspent)
                for balance in self._get_balances()
            ),
            default=0,
        )

    async def try_reserve_tokens(self, total_tokens: int) -> bool:
        """Raise the reservation as far towards `total_tokens` as the budgets allow."""
        if not self.is_limited:
            return True
        if (extra_tokens := total_tokens - self.reserved_tokens) > 0:
            self._budget_cache.add_pending_reservation(self._lease.record, extra_tokens)
            self._requested_tokens, self._grant_received = total_tokens, asyncio.Event()
            self._send_update()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._grant_received.wait(), _GRANT_TIMEOUT_S)
            if self.reserved_tokens < total_tokens:
                # Withdraw the remainder, or the Router would grant it after the caller gave up.
                self._requested_tokens = self.reserved_tokens
                self._send_update()
        return total_tokens <= self.reserved_tokens

    def record_usage(
        self, prompt_tokens: int, output_tokens: int, max_output_tokens: int, step_tokens: int
    ) -> bool:
        """Return whether the budgets cover this usage.

        Keeps between half of `step_tokens` and all of it reserved ahead of `output_tokens`. That
        also releases an excess, such as the reservation for images whose size was unknown.
        """
        self._prompt_tokens, self._output_tokens = prompt_tokens, output_tokens
        target_tokens = prompt_tokens + min(output_tokens + step_tokens, max_output_tokens)
        min_tokens = prompt_tokens + min(output_tokens + step_tokens // 2, max_output_tokens)
        if not min_tokens <= self._requested_tokens <= target_tokens + step_tokens:
            self._requested_tokens = target_tokens
            self._send_update()
        used_tokens = prompt_tokens + output_tokens
        return used_tokens <= self.reserved_tokens or used_tokens <= self._compute_allowance()

    def build_update(self) -> LeaseUpdate:
        return LeaseUpdate(
            lease_id=self._lease.record.id,
            attempt=self._lease.attempt,
            prompt_tokens=self._prompt_tokens,
            output_tokens=self._output_tokens,
            requested_tokens=self._requested_tokens + self._summary_tokens,
        )

    def apply_grant(self, reserved_tokens: int, requested_tokens: int) -> None:
        self.reserved_tokens = reserved_tokens - self._summary_tokens
        is_current = requested_tokens == self._requested_tokens + self._summary_tokens
        if self._grant_received and is_current:
            self._grant_received.set()

    def _get_balances(self) -> list[BudgetBalance]:
        return self._budget_cache.get_balances(self._lease.record)

    def _compute_allowance(self) -> float:
        """Return the lease's share of the unspent tokens, in proportion to its reservation.

        The shares of all leases sum to the unspent tokens. A response can therefore continue while
        the Router is slow or down, and the budget still holds.
        """
        return min(
            (
                self.reserved_tokens * balance.unspent / balance.reserved
                for balance in self._get_balances()
                if balance.reserved
            ),
            default=math.inf,
        )
