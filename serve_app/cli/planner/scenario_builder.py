"""Builds a `SimulationScenario` from a config, arrivals and options, listing its assumptions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from serve_app.cli.planner.engine_simulator import EngineRates
from serve_app.cli.planner.policies import (
    PolicyOverrides,
    assign_apps_and_models,
    build_minimal_config,
)
from serve_app.cli.planner.rate_fitting import EngineTiming, InsufficientDataError, fit_rates
from serve_app.cli.planner.scenario import DeployedFleet, SimulatedPool, SimulationScenario
from serve_app.cli.planner.traffic import RequestArrival, normalize_arrivals, select_peak_window
from serve_app.cli.terminal import CommandError
from serve_app.config.gateway import GatewayConfig

DEFAULT_POOL_WINDOWS = {"small": 32_768, "large": 131_072}
# Keyed by pool name. The key None is the default for all other pools.
PerPoolValues = Mapping[str | None, float]


@dataclass(frozen=True, slots=True)
class PlannerOptions:
    windows: Mapping[str, int] = field(default_factory=dict)
    prefill_rates: PerPoolValues = field(default_factory=dict)
    decode_rates: PerPoolValues = field(default_factory=dict)
    kv_tokens: PerPoolValues = field(default_factory=dict)
    replica_costs: PerPoolValues = field(default_factory=dict)
    max_replicas: PerPoolValues = field(default_factory=dict)
    policy_overrides: PolicyOverrides = field(default_factory=PolicyOverrides)
    load_factor: float = 1
    max_requests: int = 10_000


def build_scenario(
    deployed_fleet: DeployedFleet | None,
    arrivals: Sequence[RequestArrival],
    timings: Mapping[str, Sequence[EngineTiming]] | None,
    options: PlannerOptions,
) -> tuple[SimulationScenario, list[str]]:
    """`timings` is keyed by pool name, and is None unless `arrivals` come from a ledger."""
    notes: list[str] = []
    if deployed_fleet:
        arrivals = _exclude_pooling_arrivals(deployed_fleet.config, arrivals, notes)
    arrivals = _select_arrivals(arrivals, options, notes)
    if deployed_fleet is None:
        windows = dict(
            sorted((options.windows or DEFAULT_POOL_WINDOWS).items(), key=lambda p: p[1])
        )
        deployed_fleet = DeployedFleet(
            build_minimal_config(list(windows)),
            {name: SimulatedPool(name, window) for name, window in windows.items()},
        )
        if not options.windows:
            notes.append("The pools are examples; specify yours with --config or --pool.")
    per_pool_options = (
        options.windows,
        options.prefill_rates,
        options.decode_rates,
        options.kv_tokens,
        options.replica_costs,
        options.max_replicas,
    )
    for name in (name for values in per_pool_options for name in values):
        if name is not None and name not in deployed_fleet.pools:
            raise CommandError(f"no pool is named {name!r}, only {', '.join(deployed_fleet.pools)}")

    config, arrivals = assign_apps_and_models(
        deployed_fleet.config, arrivals, options.policy_overrides, notes
    )
    pools = [
        _resolve_pool(deployed_fleet.pools[pool.name], timings, options, notes)
        for pool in config.pools
    ]
    notes += [
        "Wait is the time to first token (TTFT) minus the TTFT on an idle replica. A request is "
        f"refused after {config.timeouts.queue:g} s in the Router's queue.",
        "Each request's max_tokens equals its output length. Prefix caching, shrinking "
        "latency and budgets are not simulated.",
    ]
    return SimulationScenario(pools, config, arrivals), notes


def _exclude_pooling_arrivals(
    config: GatewayConfig, arrivals: Sequence[RequestArrival], notes: list[str]
) -> Sequence[RequestArrival]:
    """The simulated engine prefills and decodes, which does not describe a pooling model."""
    if not (pools := [pool.name for pool in config.pools if pool.task != "generate"]):
        return arrivals
    notes.append(f"Pools that embed or rerank are not planned: {', '.join(pools)}.")
    tasks = {pool.name: pool.task for pool in config.pools} | config.model_tasks
    if remaining := [a for a in arrivals if tasks.get(a.model or "", "generate") == "generate"]:
        return remaining
    raise CommandError("every request is for a model that embeds or reranks, which is not planned")


def _select_arrivals(
    arrivals: Sequence[RequestArrival], options: PlannerOptions, notes: list[str]
) -> list[RequestArrival]:
    sorted_arrivals = normalize_arrivals(arrivals)
    selected_arrivals = select_peak_window(sorted_arrivals, options.max_requests)
    start_s, end_s = selected_arrivals[0].arrival_s, selected_arrivals[-1].arrival_s
    note = f"{len(selected_arrivals):,} requests over {end_s - start_s:,.0f} s"
    if len(selected_arrivals) < len(sorted_arrivals):
        note += f": the peak window of {len(sorted_arrivals):,}, starting at {start_s:,.0f} s"
    if options.load_factor != 1:
        note += f", replayed {options.load_factor:g} times as fast"
    notes.append(f"{note}.")
    return normalize_arrivals(selected_arrivals, options.load_factor)


def _resolve_pool(
    pool: SimulatedPool,
    timings: Mapping[str, Sequence[EngineTiming]] | None,
    options: PlannerOptions,
    notes: list[str],
) -> SimulatedPool:
    def get_override(values: PerPoolValues) -> float | None:
        return values.get(pool.name, values.get(None))

    window = options.windows.get(pool.name, pool.window)
    if not window:
        raise CommandError(
            f"the config does not specify the context window of pool {pool.name}. "
            f"Set its context_window, or add --pool {pool.name}=TOKENS"
        )
    prefill_rate, decode_rate, kv_tokens = map(
        get_override, (options.prefill_rates, options.decode_rates, options.kv_tokens)
    )
    base_rates, rate_source, note_suffix = EngineRates(), "assumed", ""
    if timings is not None and not (prefill_rate and decode_rate):
        try:
            fit = fit_rates(timings.get(pool.name, ()))
        except InsufficientDataError as error:
            note_suffix = f" The ledger has insufficient data to fit its rates: {error}."
        else:
            base_rates, rate_source = EngineRates(fit.prefill_rate, fit.decode_rate), "fitted"
            note_suffix = f" The fit is to {fit.request_count:,} requests."
            if fit.is_low_confidence:
                note_suffix += " Few ran on an idle engine, so the rates may be underestimates."
    if rate_source == "assumed" and not (prefill_rate and decode_rate):
        note_suffix += " Specify its rates with --prefill and --decode."
    rates = EngineRates(
        prefill_rate or base_rates.prefill,
        decode_rate or base_rates.decode,
        int(kv_tokens or base_rates.kv_tokens),
    )
    if rates.kv_tokens < window:
        raise CommandError(
            f"pool {pool.name} has a KV cache of {rates.kv_tokens:,} tokens, less than its window "
            f"of {window:,}, so vLLM would not start. Add --kv-tokens {pool.name}=TOKENS"
        )
    max_replicas = int(get_override(options.max_replicas) or pool.most)
    min_replicas = min(pool.fewest, max_replicas)
    cost = get_override(options.replica_costs) or pool.cost
    notes.append(
        f"Pool {pool.name}: {min_replicas} to {max_replicas} replicas of {window:,} tokens, "
        f"costing {cost:g} each. "
        f"Prefill {rates.prefill:,.0f} tokens/s ({'given' if prefill_rate else rate_source}), "
        f"decode {rates.decode:.3g} tokens/s per request "
        f"({'given' if decode_rate else rate_source}), "
        f"KV cache {rates.kv_tokens:,} tokens ({'given' if kv_tokens else 'assumed'}).{note_suffix}"
    )
    return replace(
        pool, window=window, rates=rates, cost=cost, fewest=min_replicas, most=max_replicas
    )
