"""Scheduling order when a pool is full."""

from collections import Counter

from tests.unit.router.scheduling.harness import SchedulerHarness

APPS = {"a1": {"department": "a"}, "a2": {"department": "a"}, "b1": {"department": "b"}}


def settle_in_order(harness, request_count):
    """Settles `request_count` requests in assignment order, and returns their lease_id IDs."""
    for index in range(request_count):
        harness.settle_lease(harness.assigned_lease_ids[index])
    return harness.assigned_lease_ids[:request_count]


def test_tokens_are_shared_equally_by_department_and_then_by_app():
    harness, sizes = SchedulerHarness(capacity=1, apps=APPS), {"a1": 1000, "a2": 100, "b1": 200}
    for app, tokens in sizes.items():
        for _ in range(400):
            harness.request_admission(tokens - 10, app)
    tokens = Counter()
    for lease_id in settle_in_order(harness, 420):
        tokens[harness.app_by_lease[lease_id]] += sizes[harness.app_by_lease[lease_id]]
    assert abs(tokens["a1"] + tokens["a2"] - tokens["b1"]) <= 2000
    assert abs(tokens["a1"] - tokens["a2"]) <= 2000


def test_new_request_skips_another_departments_backlog():
    harness = SchedulerHarness(capacity=100_000, apps=APPS)
    for _ in range(50):
        harness.request_admission(99_990, "a1")
    settle_in_order(harness, 3)
    new_lease_id = harness.request_admission(90, "b1")
    harness.settle_lease(harness.assigned_lease_ids[-1])
    assert harness.assigned_lease_ids[-1] == new_lease_id


def test_long_request_is_not_starved_by_short_requests():
    harness = SchedulerHarness(capacity=1000, apps=APPS)
    for _ in range(10):
        harness.request_admission(90, "b1")
    long_id = harness.request_admission(890, "a1")
    for index in range(12):
        harness.request_admission(90, "b1")
        harness.settle_lease(harness.assigned_lease_ids[index])
    assert long_id in harness.assigned_lease_ids


def test_cancelled_request_is_removed_from_queue():
    harness = SchedulerHarness(capacity=100)
    first, cancelled, last = (harness.request_admission() for _ in range(3))
    harness.settle_lease(cancelled)
    harness.settle_lease(first)
    assert harness.assigned_lease_ids == [first, last]


def test_oversized_request_reserves_one_replica_and_is_charged_its_share():
    harness = SchedulerHarness(replicas=2, capacity=1000, apps=APPS, timeouts={"queue": 10})
    for _ in range(2):
        harness.request_admission(90, "b1")
    for _ in range(3):
        harness.request_admission(50_000, "a1")
        assert harness.request_admission(90, "b1") in harness.assigned_lease_ids
        harness.advance_clock(10)

    single_replica = SchedulerHarness(capacity=1000, apps=APPS, timeouts={"queue": 10})
    for app, tokens in (("b1", 90), ("a1", 50_000)):
        single_replica.request_admission(tokens, app)
    single_replica.advance_clock(5)
    single_replica.request_admission(50_000, "a1")
    single_replica.advance_clock(5)
    assert single_replica.request_admission(90, "b1") in single_replica.assigned_lease_ids
