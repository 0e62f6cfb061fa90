"""A reservation that grows while the Router is replaced."""

from serve_app.protocol.internal.budgets import BudgetBalance
from tests.integration.router.test_failover import (
    build_record,
    harness,  # noqa: F401
    try_admit_request,
    wait_until,
)


async def test_new_router_keeps_the_grown_reservation_and_grants_the_pending_one(harness):  # noqa: F811
    (client, transport), record = harness.connect_client(), build_record()
    assert await try_admit_request(client, record)
    meter = client.create_meter(record.id)
    assert await meter.try_reserve_tokens(400)
    transport.link_up.clear()
    assert meter.record_usage(90, 500, 10_000, 200)
    await harness.start_router()
    transport.link_up.set()
    await wait_until(lambda: meter.reserved_tokens == 790)
    assert (await client.get_usage("app", "d")).window == BudgetBalance(1000, 0, 790)
