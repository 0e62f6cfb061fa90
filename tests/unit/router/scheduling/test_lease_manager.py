"""Leases, replica load and queuing."""

from hypothesis import given, settings
from hypothesis import strategies as st

from serve_app.engines.probe import EngineLoad
from serve_app.protocol.internal.decisions import Assigned, NoHealthyReplica, QueueRejected
from serve_app.protocol.internal.routing import ReplicaFailure
from tests.unit.router.scheduling.harness import SchedulerHarness

OPERATIONS = ["admit", "admit", "settle", "retry", "tick"]


def test_burst_is_spread_evenly_across_replicas():
    harness = SchedulerHarness(replicas=4)
    for _ in range(64):
        harness.request_admission()
    assert harness.get_replica_loads() == [1600] * 4


def test_repeated_settlement_does_not_make_load_negative():
    harness = SchedulerHarness(replicas=2)
    lease_id = harness.request_admission()
    harness.settle_lease(lease_id)
    harness.settle_lease(lease_id)
    assert harness.get_replica_loads() == [0, 0]


def test_duplicate_admission_request_adds_load_once():
    harness = SchedulerHarness()
    lease_id = harness.request_admission()
    harness.request_admission(lease_id=lease_id)
    assert isinstance(harness.get_outcome(lease_id), Assigned)
    assert harness.get_replica_loads() == [100]


def test_lease_settled_during_probe_is_not_counted_as_external_load():
    harness = SchedulerHarness()
    (replica_health,) = harness.replica_healths
    lease_id = harness.request_admission()
    checkpoint = replica_health.create_checkpoint()
    harness.settle_lease(lease_id)
    replica_health.update_load(EngineLoad(running_requests=1, kv_used_tokens=100), checkpoint)
    assert harness.get_replica_loads() == [0]
    replica_health.update_load(
        EngineLoad(running_requests=1, kv_used_tokens=5000), replica_health.create_checkpoint()
    )
    assert harness.get_replica_loads() == [5000]


def test_queued_request_is_assigned_when_settlement_frees_capacity():
    harness = SchedulerHarness(capacity=100)
    first, second = harness.request_admission(), harness.request_admission()
    assert harness.get_outcome(second) is None
    harness.settle_lease(first)
    assert isinstance(harness.get_outcome(second), Assigned)


def test_queue_rejects_on_timeout_and_on_length_limit():
    harness = SchedulerHarness(capacity=100, timeouts={"queue": "10s"}, max_queued_per_app=1)
    _, queued_id, excess_id = (harness.request_admission() for _ in range(3))
    assert isinstance(harness.get_outcome(excess_id), QueueRejected)
    harness.advance_clock(9)
    assert harness.get_outcome(queued_id) is None
    harness.advance_clock(1)
    assert isinstance(harness.get_outcome(queued_id), QueueRejected)


def test_request_waits_for_outage_only_until_timeout():
    harness = SchedulerHarness()
    (replica_health,) = harness.replica_healths
    harness.lease_manager.registry.record_failure(
        ReplicaFailure("p", replica_health.replica.url, "unreachable")
    )
    earlier_id = harness.request_admission()
    harness.advance_clock(2)
    later_id = harness.request_admission()
    harness.advance_clock(1)
    assert isinstance(harness.get_outcome(earlier_id), NoHealthyReplica)
    harness.lease_manager.registry.record_health_check(replica_health, None, None)
    harness.advance_clock(0.1)
    assert isinstance(harness.get_outcome(later_id), Assigned)


def test_server_error_does_not_eject_replica():
    harness = SchedulerHarness()
    harness.lease_manager.registry.record_failure(
        ReplicaFailure("p", harness.replica_healths[0].replica.url, "error")
    )
    assert isinstance(harness.get_outcome(harness.request_admission()), Assigned)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(1, 900)), max_size=60))
def test_no_lease_load_or_reservation_remains_after_all_settle(steps):
    harness, open_ids = SchedulerHarness(replicas=2, capacity=1000), []
    for attempt, (step, number) in enumerate(steps, 1):
        if step == "admit":
            open_ids.append(harness.request_admission(number))
        elif step == "tick":
            harness.advance_clock(number / 20)
        elif open_ids and step == "settle":
            harness.settle_lease(open_ids.pop(number % len(open_ids)))
        elif open_ids:
            harness.request_admission(
                number, lease_id=open_ids[number % len(open_ids)], attempt=attempt
            )
        assert all(0 <= load <= 1000 for load in harness.get_replica_loads())
    for lease_id in open_ids:
        harness.settle_lease(lease_id)
    assert (harness.lease_manager.leases, harness.get_replica_loads()) == ({}, [0, 0])
    assert harness.get_usage().window.reserved == harness.get_usage().month.reserved == 0
    assert not any(harness.lease_manager.scheduler.queues.values())
