"""Runs the Router's real `LeaseManager` in simulated time, with a simulated Ingress and probes."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

import msgspec
import simpy

from serve_app.cli.planner.engine_simulator import EngineSimulator, SimulationProcess
from serve_app.cli.planner.policies import build_config_snapshot
from serve_app.cli.planner.scenario import FleetSizes, SimulatedPool, SimulationScenario
from serve_app.cli.planner.traffic import ReplayResult, RequestArrival
from serve_app.config.gateway import GatewayConfig
from serve_app.engines.probe import EngineLoad
from serve_app.gateway.pipeline.config_snapshot import PoolTier
from serve_app.gateway.pipeline.limits import RequestLimits
from serve_app.protocol.adapters import CompletionsAdapter
from serve_app.protocol.internal.decisions import Assigned, ContextOverflow, ShrinkRequired
from serve_app.protocol.internal.request_record import RequestRecord
from serve_app.protocol.internal.requirements import PoolCandidate
from serve_app.protocol.internal.routing import (
    AdmissionOutcome,
    AdmissionRequest,
    AdmissionResponse,
    ReplicaEndpoint,
    Settlement,
)
from serve_app.protocol.request import InferenceRequest
from serve_app.router.fleet.replica_health import ReplicaHealth
from serve_app.router.scheduling.lease_manager import LeaseManager
from serve_app.text.tokenization.prompt_counting import CountResult

_CLIENT_ID = "planner"
# The Router's timer and probe intervals.
_TICK_INTERVAL_S, _TICKS_PER_PROBE = 0.1, 5


@dataclass(slots=True)
class _SimulatedReplica:
    pool: SimulatedPool
    engine: EngineSimulator
    health: ReplicaHealth
    reported_load: EngineLoad | None = None


class GatewaySimulator:
    def __init__(
        self, env: simpy.Environment, scenario: SimulationScenario, sizes: FleetSizes, seed: int = 0
    ) -> None:
        self._env = env
        config = _build_fleet_config(scenario, sizes)
        self._config_snapshot = build_config_snapshot(config)
        self.lease_manager = LeaseManager(
            config, lambda: env.now, lambda: env.now, self._deliver_response
        )
        self.lease_manager.scheduler.rng.seed(seed)
        self._pending_admissions: dict[str, simpy.Event] = {}
        self._lease_ids, self._admission_ids, self._settlement_ids = count(), count(1), count(1)
        self._replicas: dict[str, _SimulatedReplica] = {}
        registry = self.lease_manager.registry
        for pool in scenario.pools:
            for url in config.pools_by_name[pool.name].urls:
                health = registry.health_by_replica[pool.name, url]
                self._replicas[url] = _SimulatedReplica(
                    pool, EngineSimulator(env, pool.rates), health
                )
                health.fault, health.kv_capacity = None, pool.rates.kv_tokens
                registry.record_health_check(
                    health, ReplicaEndpoint(url, pool.name, pool.window), None
                )
        self._wakeup_event = env.event()
        env.process(self._run_probe_loop())

    def handle_request(self, arrival: RequestArrival) -> Generator[simpy.Event, Any, ReplayResult]:
        config, lease_id = self._config_snapshot.config, next(self._lease_ids)
        app = config.apps_by_name[arrival.app or ""]
        _, model, tiers = self._config_snapshot.resolve_model(app, arrival.model or "")
        limits = RequestLimits(_build_request(max(1, arrival.output_tokens)), app, model)
        record = RequestRecord(str(lease_id), "", arrival.arrival_s, "", app.app, app.department)
        if not self._wakeup_event.triggered:
            self._wakeup_event.succeed()

        for tier in tiers:
            outcome, prompt_tokens = yield from self._admit_request(
                limits, tier, record, arrival.prompt_tokens
            )
            if isinstance(outcome, Assigned):
                break
        if isinstance(outcome, Assigned):
            output_tokens, _ = limits.compute_output_limit(tier, outcome.max_output_tokens)
            result = yield from self._proxy_request(arrival, outcome, prompt_tokens, output_tokens)
        else:
            result = ReplayResult(
                arrival, "too long" if isinstance(outcome, ContextOverflow) else "refused"
            )
        self.lease_manager.settle_lease(_CLIENT_ID, Settlement(next(self._settlement_ids), record))
        self.lease_manager.scheduler.schedule_requests()
        return result

    def _admit_request(
        self, limits: RequestLimits, tier: PoolTier, record: RequestRecord, prompt_tokens: int
    ) -> Generator[simpy.Event, Any, tuple[AdmissionOutcome, int]]:
        """Simulated shrinking is instantaneous, and always reaches `target_tokens`."""
        count_result = CountResult(
            [], prefix_hash=int(record.id), sequence_count=1, shrinkable=True
        )
        pools, may_shrink = tier.pools, True
        while True:
            candidates = [PoolCandidate(pool, prompt_tokens, prompt_tokens) for pool in pools]
            requirements = limits.build_requirements(
                tier, count_result, candidates, [], can_shrink=may_shrink, can_downgrade=True,
                max_prompt_tokens=None,
            )  # fmt: skip
            response_event = self._pending_admissions[record.id] = self._env.event()
            self.lease_manager.request_admission(
                _CLIENT_ID, AdmissionRequest(next(self._admission_ids), record, requirements)
            )
            self.lease_manager.scheduler.schedule_requests()
            outcome = yield response_event
            if not isinstance(outcome, ShrinkRequired):
                return outcome, prompt_tokens
            max_kept_tokens = requirements.max_kept_tokens or outcome.target_tokens
            prompt_tokens, may_shrink = min(outcome.target_tokens, max_kept_tokens), False
            pools = [outcome.pool] if outcome.downgrade else pools

    def _proxy_request(
        self, arrival: RequestArrival, assignment: Assigned, prompt_tokens: int, output_tokens: int
    ) -> Generator[simpy.Event, Any, ReplayResult]:
        replica, sent_at = self._replicas[assignment.replica or ""], self._env.now
        request = replica.engine.submit_request(prompt_tokens, output_tokens)
        yield request.done_event
        first_token_at: Any = request.first_token_event.value
        if first_token_at - sent_at > self._config_snapshot.config.timeouts.first_token:
            return ReplayResult(arrival, "refused")
        ttft_s = first_token_at - arrival.arrival_s
        wait_s = max(0, ttft_s - replica.pool.rates.compute_idle_ttft(prompt_tokens))
        return ReplayResult(
            arrival,
            "served",
            assignment.pool,
            prompt_tokens < arrival.prompt_tokens,
            ttft_s,
            wait_s,
        )

    def _deliver_response(self, _client_id: str, response: AdmissionResponse) -> None:
        self._pending_admissions.pop(response.lease_snapshot.record.id).succeed(response.outcome)

    def _run_probe_loop(self) -> SimulationProcess:
        while True:
            for replica in self._replicas.values():
                previous_load = replica.reported_load
                replica.reported_load = replica.engine.get_load()
                if replica.health.replica.leases or replica.reported_load != previous_load:
                    replica.health.update_load(
                        replica.reported_load, replica.health.create_checkpoint()
                    )
            if not self.lease_manager.leases:
                # Suspend until the next arrival, so that idle periods generate no events.
                self._wakeup_event = self._env.event()
                yield self._wakeup_event
            # Timers have no effect unless an admission is pending.
            tick_count = _TICKS_PER_PROBE if self._pending_admissions else 1
            for _ in range(tick_count):
                yield self._env.timeout(_TICK_INTERVAL_S * _TICKS_PER_PROBE / tick_count)
                if self._pending_admissions:
                    self.lease_manager.process_timers()


@lru_cache(maxsize=4096)
def _build_request(max_tokens: int) -> InferenceRequest:
    body = {"model": "-", "prompt": "-", "max_tokens": max_tokens}
    return CompletionsAdapter().parse_request(msgspec.json.encode(body))


def _build_fleet_config(scenario: SimulationScenario, sizes: FleetSizes) -> GatewayConfig:
    pools = [
        {
            "name": pool.name,
            "urls": [
                f"http://replica-{pool_index}-{replica_index}.invalid"
                for replica_index in range(size)
            ],
            "tokenizer": "-",
            "max_inflight_tokens": scenario.config.pools_by_name[pool.name].max_inflight_tokens,
        }
        for pool_index, (pool, size) in enumerate(zip(scenario.pools, sizes, strict=True))
    ]
    return GatewayConfig.model_validate(
        scenario.config.model_dump(exclude_unset=True) | {"pools": pools}
    )
