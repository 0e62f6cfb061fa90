import asyncio
import time
from itertools import count

from serve_app.gateway.budget_cache import BudgetCache
from serve_app.gateway.lease_meter import LeaseMeter
from serve_app.protocol.internal.budgets import BudgetBalance, BudgetUsage
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.routing import LeaseSnapshot

RECORD = RequestRecord("lease", "", 0, "/", "app", "department", prompt_tokens=100)


def create_meters(reservations, limit, spent=0):
    """Returns meters whose Router never answers, and the reservations that they request."""
    cache, requests = BudgetCache(time.monotonic), []
    window = BudgetBalance(limit, spent, sum(reservations))
    cache.record_usage(RECORD, BudgetUsage(window, BudgetBalance(None, 0, 0), 0))

    def create_meter(reserved_tokens):
        meter = LeaseMeter(
            LeaseSnapshot(1, RECORD, reserved_tokens),
            cache,
            lambda: requests.append(meter.build_update().requested_tokens),
        )
        return meter

    return list(map(create_meter, reservations)), requests


def test_reservation_is_extended_at_half_a_step_and_never_beyond_the_output_limit():
    (meter,), requests = create_meters([200], None)
    assert all(meter.record_usage(100, tokens, 250, 100) for tokens in range(1, 251))
    assert requests == [251, 302, 350]


def test_leases_share_the_unspent_budget_while_the_router_is_down():
    meters, _ = create_meters([200, 200, 600], limit=5000, spent=2000)
    covered_tokens = [
        100 + next(n for n in count() if not meter.record_usage(100, n + 1, 10**6, 100))
        for meter in meters
    ]
    assert covered_tokens == [600, 600, 1800]


async def test_pending_reservation_is_visible_to_other_leases_and_awaits_its_own_grant():
    (first, second), _ = create_meters([200, 200], limit=10_000)
    reservation = asyncio.create_task(first.try_reserve_tokens(1200))
    await asyncio.sleep(0)
    assert second.compute_reserved_share(1200) == 0.24
    first.apply_grant(200, requested_tokens=200)
    await asyncio.sleep(0)
    first.apply_grant(1200, requested_tokens=1200)
    assert await reservation
