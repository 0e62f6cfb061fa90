"""The inputs that all trials of a plan share: pools, policies and arrivals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from serve_app.cli.planner.engine_simulator import EngineRates
from serve_app.cli.planner.traffic import RequestArrival
from serve_app.config.gateway import GatewayConfig

# The replica count of each pool, in the order of `SimulationScenario.pools`.
FleetSizes = tuple[int, ...]
DEFAULT_MAX_REPLICAS = 64


@dataclass(frozen=True, slots=True)
class SimulatedPool:
    """The field names are keys of `plan --json`."""

    name: str
    window: int
    rates: EngineRates = field(default_factory=EngineRates)
    cost: float = 1
    # The replica count bounds of the search.
    fewest: int = 1
    most: int = DEFAULT_MAX_REPLICAS
    # The replica count in the config, or None if the pool autoscales.
    configured: int | None = None


@dataclass(frozen=True, slots=True)
class DeployedFleet:
    config: GatewayConfig
    # `window` is 0 if the Serve file does not specify it.
    pools: Mapping[str, SimulatedPool]


@dataclass(frozen=True, slots=True)
class SimulationScenario:
    pools: Sequence[SimulatedPool]
    # Has no budgets: a request that a budget rejects needs no replica.
    config: GatewayConfig
    # Sorted by `arrival_s`. Each has an `app` and a `model` that exist in `config`.
    arrivals: Sequence[RequestArrival]

    def compute_cost(self, sizes: FleetSizes) -> float:
        return round(sum(pool.cost * size for pool, size in zip(self.pools, sizes, strict=True)), 9)
