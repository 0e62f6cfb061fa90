"""Reservations that grow with a response, and apps that have no budget left."""

from serve_app.protocol.internal.budgets import BudgetBalance, LeaseUpdate
from serve_app.protocol.internal.decisions import Assigned, BudgetRejected
from tests.unit.router.budgets.test_budget_enforcement import build_windowed_harness


def update_lease(harness, lease_id, output_tokens, requested_tokens, attempt=1):
    lease_manager = harness.lease_manager
    lease_manager.update_lease(LeaseUpdate(lease_id, attempt, 90, output_tokens, requested_tokens))
    lease_manager.grow_reservations()
    return drain_reservations(harness)


def drain_reservations(harness):
    return [grant.reserved_tokens for grant in harness.lease_manager.drain_grants("holder")]


def get_exhausted_apps(harness):
    detector = harness.lease_manager.exhaustion_detector
    detector.update_apps(harness.config)
    return set(detector.exhausted_budgets)


def test_reservation_grows_to_the_tighter_budget_and_can_shrink():
    harness = build_windowed_harness(departments={"d": {"monthly_tokens": 700}})
    lease_id = harness.request_admission()
    assert update_lease(harness, lease_id, 5, 400) == [400]
    assert update_lease(harness, lease_id, 200, 900) == [700]
    assert update_lease(harness, lease_id, 200, 300) == [300]
    assert update_lease(harness, lease_id, 200, 900, attempt=0) == []


def test_released_budget_goes_to_a_running_response_before_a_throttled_request():
    harness = build_windowed_harness(mode="throttle")
    growing, other = harness.request_admission(), harness.request_admission(890)
    throttled = harness.request_admission(490)
    assert update_lease(harness, growing, 5, 800) == [100]
    harness.settle_lease(other)
    harness.advance_clock(0.1)
    assert (drain_reservations(harness), harness.get_outcome(throttled)) == ([800], None)


def test_recovering_router_reserves_used_tokens_and_defers_growth():
    harness = build_windowed_harness()
    lease_id = harness.request_admission()
    harness.lease_manager.scheduler.paused = True
    assert update_lease(harness, lease_id, 300, 800) == [390]
    harness.lease_manager.scheduler.paused = False
    harness.advance_clock(0.1)
    assert drain_reservations(harness) == [800]


def test_dead_client_is_charged_its_reported_output():
    harness = build_windowed_harness()
    update_lease(harness, harness.request_admission(), 300, 800)
    harness.lease_manager.abandon_leases("holder")
    assert harness.get_usage().window == BudgetBalance(1000, 390, 0)


def test_upper_bound_for_images_is_capped_at_the_unspent_budget():
    harness = build_windowed_harness()
    harness.spend_tokens(300)
    measured = harness.request_admission(extra_prompt_tokens=700)
    unmeasured = harness.request_admission(extra_prompt_tokens=9000, is_extra_upper_bound=True)
    assert isinstance(harness.get_outcome(measured), BudgetRejected)
    assert isinstance(harness.get_outcome(unmeasured), Assigned)
    assert harness.get_usage().window.reserved == 700


def test_app_is_exhausted_by_spend_but_not_by_reservations_or_an_oversized_request():
    harness = build_windowed_harness()
    lease_id = harness.request_admission(990)
    harness.request_admission()
    assert not get_exhausted_apps(harness)
    harness.settle_lease(lease_id, 950)
    harness.request_admission(5000)
    assert not get_exhausted_apps(harness)
    harness.request_admission()
    assert get_exhausted_apps(harness) == {"app"}
    harness.advance_clock(101)
    assert not get_exhausted_apps(harness)
