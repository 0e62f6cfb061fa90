"""The reference fleet in simulated time, behind the Router's real code or a baseline policy.

Four replicas of 32,768 tokens and two of 131,072, at the planner's default rates.
"""

import random
from dataclasses import replace

import simpy

from serve_app.cli.planner.engine_simulator import EngineSimulator
from serve_app.cli.planner.gateway_simulator import GatewaySimulator
from serve_app.cli.planner.scenario import SimulatedPool, SimulationScenario
from serve_app.cli.planner.traffic import ReplayResult
from serve_app.cli.planner.trial import replay_arrivals
from serve_app.config.gateway import GatewayConfig
from serve_app.protocol.internal.requirements import RequestRequirements

POOLS = [SimulatedPool("small", 32_768), SimulatedPool("large", 131_072)]
POOL_SIZES = (4, 2)
SHRINK_POLICY = {
    "truncate_policy": {"order": ["route_to_larger_model", "paragraph_rank", "reject"]}
}


def build_scenario(arrivals, pools=POOLS):
    """Each app is its own department, has no budget, and allows shrinking."""
    arrivals = [replace(a, app=a.app or "app", model="chat") for a in arrivals]
    apps = sorted({arrival.app for arrival in arrivals})
    config = GatewayConfig(
        pools=[{"name": pool.name} for pool in pools],
        models={"chat": {"pools": [pool.name for pool in pools]}},
        departments={app: {} for app in apps},
        apps=[{"app": app, "department": app, "key_sha256": []} | SHRINK_POLICY for app in apps],
    )
    return SimulationScenario(pools, config, arrivals)


class WeighbridgeRouting(GatewaySimulator):
    # An overflow at an engine would show as a request that is too long.
    overflows = 0

    def __init__(self, env, arrivals, seed):
        super().__init__(env, build_scenario(arrivals), POOL_SIZES, seed)


class LeastBusyRouting:
    """The replica with the fewest requests, among those whose window fits the request.

    It has exact, current request counts, and breaks ties at random.
    """

    def __init__(self, env, arrivals, seed):
        self.overflows = 0
        self._random = random.Random(seed)
        self._pool_by_engine = {
            EngineSimulator(env, pool.rates): pool
            for pool, size in zip(POOLS, POOL_SIZES, strict=True)
            for _ in range(size)
        }
        self._request_counts = dict.fromkeys(self._pool_by_engine, 0)

    def handle_request(self, arrival):
        engine, prompt_tokens = self._choose_engine(arrival)
        if engine is None:
            return ReplayResult(arrival, "too long")
        pool = self._pool_by_engine[engine]
        self._request_counts[engine] += 1
        sequence = engine.handle_request(
            prompt_tokens, min(arrival.output_tokens, pool.window - prompt_tokens)
        )
        yield sequence.done_event
        self._request_counts[engine] -= 1
        ttft_s = sequence.first_token_event.value - arrival.arrival_s
        wait_s = ttft_s - pool.rates.compute_idle_ttft(prompt_tokens)
        return ReplayResult(
            arrival, "served", pool.name, prompt_tokens < arrival.prompt_tokens, ttft_s, wait_s
        )

    def _choose_engine(self, arrival):
        candidates = [
            engine for engine in self._pool_by_engine if self._fits_window(engine, arrival)
        ]
        return self._pick_least_busy(candidates), arrival.prompt_tokens

    def _fits_window(self, engine, arrival):
        return arrival.prompt_tokens + arrival.output_tokens <= self._pool_by_engine[engine].window

    def _pick_least_busy(self, engines):
        shuffled = self._random.sample(list(engines), len(engines))
        return min(shuffled, key=self._request_counts.get, default=None)


class RetryOnOverflowRouting(LeastBusyRouting):
    """Ignores windows. An overflow takes no time, and is retried once on a replica that fits."""

    def _choose_engine(self, arrival):
        engine = self._pick_least_busy(self._pool_by_engine)
        if self._fits_window(engine, arrival):
            return engine, arrival.prompt_tokens
        self.overflows += 1
        return super()._choose_engine(arrival)


class ShrinkToFitRouting(LeastBusyRouting):
    """Ignores windows. Shrinking takes no time, and uses Weighbridge's target size."""

    def _choose_engine(self, arrival):
        engine = self._pick_least_busy(self._pool_by_engine)
        requirements, window = (
            RequestRequirements([], arrival.output_tokens),
            self._pool_by_engine[engine].window,
        )
        fits = arrival.prompt_tokens <= requirements.get_prompt_limit(window)
        return engine, arrival.prompt_tokens if fits else requirements.get_shrink_target(window)


def simulate_routing(routing_class, arrivals, seed):
    """Returns each request's result, and the number of overflow errors."""
    env = simpy.Environment()
    gateway = routing_class(env, arrivals, seed)
    results = replay_arrivals(env, gateway.handle_request, build_scenario(arrivals).arrivals)
    return results, gateway.overflows + sum(result.status == "too long" for result in results)
