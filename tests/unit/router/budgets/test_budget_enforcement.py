"""Budgets, on a fake clock."""

from datetime import datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from serve_app.gateway.pipeline.rate_limits import build_budget_error
from serve_app.protocol.internal.budgets import BudgetBalance
from serve_app.protocol.internal.decisions import Assigned, BudgetRejected, ShrinkRequired
from tests.unit.router.scheduling.harness import SchedulerHarness

OPERATIONS = ["admit", "admit", "settle", "settle", "tick"]


def build_windowed_harness(window_tokens=1000, mode="reject", window="100s", **overrides):
    budget = {"window": window, "window_total_tokens": window_tokens, "on_window_exceed": mode}
    return SchedulerHarness(apps={"app": {"context_budget": budget}}, **overrides)


def get_budget_error(harness, lease_id):
    return build_budget_error(
        harness.get_outcome(lease_id).shortfall,
        harness.config.apps_by_name[harness.app_by_lease[lease_id]],
    )


def test_budget_is_checked_and_reserved_atomically():
    harness = build_windowed_harness()
    outcomes = [type(harness.get_outcome(harness.request_admission(90))) for _ in range(50)]
    assert outcomes == [Assigned] * 10 + [BudgetRejected] * 40


def test_output_reservation_is_capped_and_separate_from_spend():
    harness = build_windowed_harness(100_000)
    lease_id = harness.request_admission(100, output=16_000, sequence_count=2)
    assert harness.get_usage().window == BudgetBalance(100_000, 0, 100 + 2 * 2048)
    harness.settle_lease(lease_id, 150)
    assert harness.get_usage().window == BudgetBalance(100_000, 150, 0)


def test_output_beyond_reservation_counts_against_later_requests():
    harness = build_windowed_harness()
    harness.settle_lease(harness.request_admission(10), 1500)
    assert isinstance(harness.get_outcome(harness.request_admission(1)), BudgetRejected)


def test_retry_after_matches_when_spend_leaves_window():
    harness = build_windowed_harness()
    harness.spend_tokens(600)
    harness.advance_clock(50)
    harness.spend_tokens(400)
    error = get_budget_error(harness, harness.request_admission(490))
    assert (error.status, error.code, error.get_headers()) == (
        429,
        "rate_limit_exceeded",
        {"retry-after": "50"},
    )
    harness.advance_clock(49)
    assert isinstance(harness.get_outcome(harness.request_admission(490)), BudgetRejected)
    harness.advance_clock(1)
    assert isinstance(harness.get_outcome(harness.request_admission(490)), Assigned)


def test_exhausted_monthly_quota_is_not_retryable():
    harness = build_windowed_harness(10**6, "throttle", departments={"d": {"monthly_tokens": 1000}})
    harness.spend_tokens(950)
    error = get_budget_error(harness, harness.request_admission())
    assert (error.status, error.code) == (429, "insufficient_quota")
    assert error.get_headers() == {"x-should-retry": "false"}


def test_request_above_whole_budget_gets_400_unless_it_can_shrink():
    harness = build_windowed_harness(mode="throttle")
    assert get_budget_error(harness, harness.request_admission(991)).status == 400
    lease_id = harness.request_admission(300_000, may_shrink=True)
    assert isinstance(harness.get_outcome(lease_id), ShrinkRequired)
    assert isinstance(
        harness.get_outcome(harness.request_admission(900, lease_id=lease_id, attempt=2)), Assigned
    )


def test_budget_is_reserved_before_shrinking_starts():
    harness = build_windowed_harness(10**6)
    target = harness.get_outcome(harness.request_admission(300_000, may_shrink=True)).target_tokens
    assert (harness.get_usage().window.reserved, harness.get_replica_loads()) == (target + 10, [0])


def test_throttled_requests_wait_in_order_until_timeout():
    harness = build_windowed_harness(mode="throttle", window="20s")
    harness.spend_tokens(900)
    large, small = harness.request_admission(490), harness.request_admission(40)
    harness.advance_clock(19)
    assert (harness.get_outcome(large), harness.get_outcome(small)) == (None, None)
    harness.advance_clock(1)
    assert harness.assigned_lease_ids[-2:] == [large, small]

    blocked = harness.request_admission(490)
    harness.advance_clock(29)
    assert harness.get_outcome(blocked) is None
    harness.advance_clock(1)
    assert get_budget_error(harness, blocked).code == "rate_limit_exceeded"


def test_throttle_rejects_immediately_when_wait_exceeds_timeout():
    harness = build_windowed_harness(mode="throttle", window="1h")
    harness.spend_tokens(1000)
    assert get_budget_error(harness, harness.request_admission()).get_headers() == {
        "retry-after": "3600"
    }


def test_app_without_window_gets_a_tenth_of_monthly_quota_per_day():
    harness = SchedulerHarness(departments={"d": {"monthly_tokens": 1_000_000}})
    for _ in range(3 * 24):
        while isinstance(
            harness.get_outcome(lease_id := harness.request_admission(9990)), Assigned
        ):
            harness.settle_lease(lease_id, 10_000)
        harness.advance_clock(3599)
    assert harness.get_usage().month.spent == 300_000


def test_monthly_spend_resets_in_configured_time_zone():
    start = datetime.fromisoformat("2030-01-31T23:59:00+08:00").timestamp()
    harness = SchedulerHarness(
        start, time_zone="Asia/Shanghai", departments={"d": {"monthly_tokens": 10**6}}
    )
    harness.spend_tokens(500)
    harness.advance_clock(59)
    assert harness.get_usage().month.spent == 500
    harness.advance_clock(1)
    assert (harness.get_usage().month.spent, harness.get_usage().window.spent) == (0, 500)


def test_grant_raises_limit_until_it_expires():
    start = datetime.fromisoformat("2030-01-10T08:00:00+08:00").timestamp()
    grants = [
        {"app": "app", "tokens": 50, "expires": "2030-01-10T09:00"},
        {"department": "d", "tokens": 7000, "expires": "2030-01-10T02:00Z"},
    ]
    quota = {"d": {"monthly_tokens": 10_000}}
    harness = build_windowed_harness(
        now=start, time_zone="Asia/Shanghai", grants=grants, departments=quota
    )
    limits = []
    for _ in range(3):
        limits.append((harness.get_usage().window.limit, harness.get_usage().month.limit))
        harness.advance_clock(3600)
    assert limits == [(1050, 17_000), (1000, 17_000), (1000, 10_000)]


def test_abandoned_lease_is_charged_once_when_client_returns():
    harness = build_windowed_harness(capacity=100)
    sent, queued = harness.request_admission(), harness.request_admission()
    harness.lease_manager.abandon_leases("holder")
    assert (harness.get_usage().window, harness.get_replica_loads()) == (
        BudgetBalance(1000, 90, 0),
        [0],
    )
    settlement = harness.settle_lease(sent, 97)
    harness.lease_manager.settle_lease("holder", settlement)
    harness.settle_lease(queued)
    assert harness.get_usage().window == BudgetBalance(1000, 97, 0)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.sampled_from(["reject", "throttle"]),
    st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(1, 400)), max_size=80),
)
def test_spend_never_exceeds_budget_in_any_window(mode, steps):
    harness, sizes, charges = build_windowed_harness(mode=mode, window="20s"), {}, []
    for step, number in steps:
        if step == "admit":
            sizes[harness.request_admission(number)] = number + 10
        elif step == "tick":
            harness.advance_clock(number / 40)
        elif harness.assigned_lease_ids:
            lease_id = harness.assigned_lease_ids.pop(number % len(harness.assigned_lease_ids))
            charges.append((harness.now, sizes[lease_id]))
            harness.settle_lease(lease_id, sizes[lease_id])
        assert sum(tokens for time, tokens in charges if time > harness.now - 20) <= 1000


def test_quota_exhausted_only_by_reservations_is_retryable():
    harness = build_windowed_harness(10**6, departments={"d": {"monthly_tokens": 1000}})
    harness.request_admission(10, output=900)
    error = get_budget_error(harness, harness.request_admission(100))
    assert (error.code, error.get_headers()) == ("rate_limit_exceeded", {"retry-after": "1"})
