"""Autoscaling demand, scaling from zero, and adding and removing pools, on a fake clock."""

from dataclasses import replace

import pytest

from serve_app.config.gateway import GatewayConfig
from serve_app.engines.deployment_specs import DeploymentSpec, parse_deployment_specs
from serve_app.protocol.internal.decisions import (
    Assigned,
    ContextOverflow,
    NoHealthyReplica,
    QueueRejected,
)
from serve_app.protocol.internal.requirements import PoolCandidate, RequestRequirements
from serve_app.protocol.internal.routing import AdmissionRequest, Heartbeat, ReplicaEndpoint
from tests.unit.router.scheduling.harness import SchedulerHarness

WINDOWS = {"small": 1000, "large": 4000}


class ManagedPoolHarness(SchedulerHarness):
    def __init__(self, scale_to_zero_pools=(), pools=WINDOWS, capacity=None):
        self.capacity = capacity
        super().__init__(**self._build_settings(pools))
        self.registry = self.lease_manager.registry
        self.demand = self.lease_manager.scheduler.demand
        self.registry.update_deployment_specs(
            {
                name: DeploymentSpec(
                    name, "Engine", window, "t", "vllm", name in scale_to_zero_pools
                )
                for name, window in WINDOWS.items()
            }
        )

    def _build_settings(self, pools):
        return {
            "pools": [{"name": name, "max_inflight_tokens": self.capacity} for name in pools],
            "models": {"chat": {"pools": list(pools)}},
        }

    def change_pools(self, *pools):
        raw_config = self.config.model_dump(exclude_unset=True) | self._build_settings(pools)
        self.lease_manager.apply_config(GatewayConfig.model_validate(raw_config))

    def send_heartbeat(self, pool, index=0, draining=False):
        endpoint = ReplicaEndpoint(f"http://{pool}-{index}", "m", WINDOWS[pool])
        return self.lease_manager.handle_heartbeat(Heartbeat(pool, endpoint, "t", draining))

    def submit_request(self, tokens, sequence_count=1, **request_fields):
        lease_id = f"app-{next(self._ids)}"
        self.app_by_lease[lease_id] = "app"
        requirements = RequestRequirements(
            [PoolCandidate(pool, tokens, tokens) for pool in WINDOWS],
            10,
            sequence_count=sequence_count,
        )
        self.lease_manager.request_admission(
            "holder",
            AdmissionRequest(1, self.build_record(lease_id), requirements, **request_fields),
        )
        return lease_id


def test_replica_demand_includes_its_share_of_router_queue():
    harness = ManagedPoolHarness(capacity=1)
    for pool, index in (("small", 0), ("large", 0), ("large", 1)):
        assert harness.send_heartbeat(pool, index) == 0
    lease_ids = [harness.submit_request(2000) for _ in range(8)]
    assert [
        harness.send_heartbeat("small"),
        harness.send_heartbeat("large", 0),
        harness.send_heartbeat("large", 1),
    ] == [0, 4, 4]
    for lease_id in lease_ids:
        harness.settle_lease(lease_id)
    # The first heartbeat still reports the requests since the previous one.
    assert [harness.send_heartbeat("large"), harness.send_heartbeat("large")] == [1, 0]


@pytest.mark.parametrize(("task", "expected_demand"), [("generate", 100), ("embed", 1)])
def test_batch_of_inputs_to_embed_counts_as_one_request(task, expected_demand):
    harness = ManagedPoolHarness()
    pools = [{"name": name, "task": task} for name in WINDOWS]
    raw_config = harness.config.model_dump(exclude_unset=True) | {"pools": pools}
    harness.lease_manager.apply_config(GatewayConfig.model_validate(raw_config))
    harness.send_heartbeat("small")
    harness.submit_request(100, sequence_count=100)
    assert harness.send_heartbeat("small") == expected_demand


def test_spillover_counts_towards_demand_of_preferred_pool():
    harness = ManagedPoolHarness(capacity=1)
    harness.send_heartbeat("small"), harness.send_heartbeat("large")
    _, spilled_id = harness.submit_request(100), harness.submit_request(100)
    assert harness.get_outcome(spilled_id).pool == "large"
    assert harness.send_heartbeat("small") == 2
    harness.settle_lease(spilled_id)
    assert harness.send_heartbeat("small") == 1


def test_request_scales_pool_from_zero_and_waits_past_queue_timeout():
    harness = ManagedPoolHarness(scale_to_zero_pools=["large"])
    harness.send_heartbeat("small")
    assert harness.registry.describe_pools()["large"].tokenizer == "t"
    assert isinstance(harness.get_outcome(harness.submit_request(5000)), ContextOverflow)
    assert not harness.demand.pools_to_start
    lease_id = harness.submit_request(2000)
    assert harness.demand.pools_to_start == {"large"}
    harness.advance_clock(250)
    assert harness.get_outcome(lease_id) is None
    harness.send_heartbeat("large")
    harness.advance_clock(0.1)
    assert harness.get_outcome(lease_id).pool == "large"


def test_request_is_rejected_when_scale_from_zero_times_out():
    harness = ManagedPoolHarness(scale_to_zero_pools=WINDOWS)
    lease_id = harness.submit_request(100)
    harness.advance_clock(301)
    assert isinstance(harness.get_outcome(lease_id), QueueRejected)


def test_larger_pool_or_fallback_serves_during_scale_from_zero():
    harness = ManagedPoolHarness(scale_to_zero_pools=["small"])
    harness.send_heartbeat("large")
    assert harness.get_outcome(harness.submit_request(100)).pool == "large"
    assert harness.demand.pools_to_start == {"small"}
    harness = ManagedPoolHarness(scale_to_zero_pools=WINDOWS)
    assert isinstance(
        harness.get_outcome(harness.submit_request(100, has_alternative=True)), QueueRejected
    )
    assert harness.demand.pools_to_start == {"small"}


def test_pool_that_never_had_a_replica_reports_no_healthy_replica():
    harness = ManagedPoolHarness()
    lease_id = harness.submit_request(100)
    harness.advance_clock(4)
    assert isinstance(harness.get_outcome(lease_id), NoHealthyReplica)


def test_request_waits_for_replacement_replica_until_wake_timeout():
    harness = ManagedPoolHarness(pools=["small"], capacity=1)
    harness.send_heartbeat("small")
    harness.advance_clock(20)
    waiting_id = harness.submit_request(100)
    fallback_id = harness.submit_request(100, wait_during_outage=False, has_alternative=True)
    assert isinstance(harness.get_outcome(fallback_id), NoHealthyReplica)
    queued_id = harness.submit_request(100)
    harness.advance_clock(200)
    harness.send_heartbeat("small", 1)
    harness.advance_clock(0.1)
    harness.settle_lease(waiting_id)
    assert isinstance(harness.get_outcome(queued_id), Assigned)

    harness.advance_clock(20)
    lease_id = harness.submit_request(100)
    harness.advance_clock(301)
    assert isinstance(harness.get_outcome(lease_id), NoHealthyReplica)


def test_added_pool_is_joining_until_first_healthy_replica():
    harness = ManagedPoolHarness(pools=["small"])
    assert not harness.registry.describe_pools()["small"].joining
    harness.change_pools("small", "large")
    assert harness.registry.describe_pools()["large"].joining
    harness.send_heartbeat("large")
    harness.send_heartbeat("large", draining=True)
    assert not harness.registry.describe_pools()["large"].joining


def test_removed_pool_drains_its_leases_and_is_ignored_by_routing():
    harness = ManagedPoolHarness()
    harness.send_heartbeat("small"), harness.send_heartbeat("large")
    stream_id = harness.submit_request(2000)
    harness.change_pools("small")
    assert harness.send_heartbeat("large", draining=True) == 1
    assert isinstance(harness.get_outcome(harness.submit_request(100)), Assigned)
    assert isinstance(harness.get_outcome(harness.submit_request(2000)), ContextOverflow)
    harness.settle_lease(stream_id)
    assert harness.send_heartbeat("large", draining=True) == 0


def test_new_router_detects_pools_added_or_removed_at_its_start():
    old_router = ManagedPoolHarness(pools=["large"])
    old_router.send_heartbeat("large")
    lease_snapshot = old_router.responses[old_router.submit_request(2000)].lease_snapshot
    new_router = ManagedPoolHarness(pools=["small"])
    new_router.registry.restore_pool_history(["large"])
    new_router.lease_manager.restore_lease("holder", lease_snapshot)
    assert new_router.send_heartbeat("large", draining=True) == 1
    assert new_router.registry.describe_pools()["small"].joining


@pytest.mark.parametrize(("has_gpu", "backend"), [(True, "vllm"), (False, "transformers")])
def test_deployment_specs_include_only_this_gateways_servers(has_gpu, backend):
    args = {"model": "m", "context_window": 8}
    engine, summarizer = "deployments.graph:engine", "deployments.graph.summarizer"
    scaled_to_zero = [{"name": "Summarizer", "autoscaling_config": {"min_replicas": 0}}]
    applications = [
        {"name": "a", "import_path": engine, "args": args | {"pool": "p"}},
        {"name": "s", "import_path": summarizer, "args": args, "deployments": scaled_to_zero},
        {"name": "other", "import_path": engine, "args": args | {"pool": "q", "gateway": "other"}},
        {"name": "invalid", "import_path": engine, "args": {}},
        {"name": "gateway", "import_path": "deployments.graph:gateway"},
    ]
    engine_spec = DeploymentSpec("a", "Engine", 8, "m", backend, scales_to_zero=False, model="m")
    assert parse_deployment_specs(applications, "gateway", has_gpu) == {
        "p": engine_spec,
        "s": replace(engine_spec, application="s", deployment="Summarizer", scales_to_zero=True),
    }
