"""`EngineSimulator`, compared with a reference that simulates one step at a time."""

import pytest
import simpy
from hypothesis import given, settings
from hypothesis import strategies as st

from serve_app.cli.planner.engine_simulator import EngineRates, EngineSimulator
from serve_app.engines.probe import EngineLoad

# Powers of two, so that step times have no floating-point rounding error.
RATES = EngineRates(prefill=8192, decode=64, kv_tokens=12_000)


def run_simulator(requests):
    env = simpy.Environment()
    engine, times = EngineSimulator(env, RATES), {}

    def run_request(arrival_s, prompt_tokens, output_tokens):
        yield env.timeout(arrival_s)
        engine_request = engine.submit_request(prompt_tokens, output_tokens)
        yield engine_request.done_event
        times[arrival_s] = [engine_request.first_token_event.value, env.now]

    for request in requests:
        env.process(run_request(*request))
    env.run()
    assert engine.get_load() == EngineLoad(0, 0, 0, RATES.kv_tokens)
    return times


def run_reference_simulator(requests):
    now, pending_requests, running_requests, times = 0, sorted(requests), {}, {}
    while pending_requests or running_requests:
        now, token_budget = now if running_requests else max(now, pending_requests[0][0]), 2048
        for request in [*running_requests, *pending_requests]:
            arrival_s, prompt_tokens, output_tokens = request
            if request not in running_requests:
                reserved_tokens = sum(p + o for _, p, o in running_requests)
                if (
                    not token_budget
                    or arrival_s > now
                    or (
                        reserved_tokens
                        and reserved_tokens + prompt_tokens + output_tokens > RATES.kv_tokens
                    )
                ):
                    break
                running_requests[pending_requests.pop(0)] = [prompt_tokens, output_tokens]
            chunk_tokens = min(token_budget, running_requests[request][0])
            running_requests[request][0] -= chunk_tokens
            token_budget -= chunk_tokens
        now += 1 / RATES.decode + (2048 - token_budget) / RATES.prefill
        for request, remaining_tokens in list(running_requests.items()):
            if not remaining_tokens[0]:
                times.setdefault(request[0], [now, None])[1] = now
                remaining_tokens[1] -= 1
                if not remaining_tokens[1]:
                    del running_requests[request]
    return times


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 14_000), st.integers(1, 90))))
def test_latencies_match_step_by_step_reference(samples):
    requests = [
        (tick / 10 + index * 1e-6, prompt_tokens, output_tokens)
        for index, (tick, prompt_tokens, output_tokens) in enumerate(samples, 1)
    ]
    reference_times = run_reference_simulator(requests)
    expected = {arrival_s: pytest.approx(times) for arrival_s, times in reference_times.items()}
    assert run_simulator(requests) == expected


def test_ttft_on_idle_replica_equals_prefill_time():
    assert run_simulator([(0, 5000, 1)])[0][0] == pytest.approx(RATES.compute_idle_ttft(5000))
