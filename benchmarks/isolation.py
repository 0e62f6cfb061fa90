"""Short requests' time to first token while another department floods the reference fleet."""

import random

from benchmarks.reference_fleet import LeastBusyRouting, WeighbridgeRouting, simulate_routing
from serve_app.cli.planner.traffic import RequestArrival, compute_percentile

DURATION_S, SEED_COUNT = 300, 3
SHORT_PER_SECOND = 8
# Each exceeds twice the prefill throughput of the replicas whose window fits it.
FLOODS = {
    "none": None,
    "100k tokens, 0.5 a second": (100_000, 0.5),
    "25k tokens, 5.5 a second": (25_000, 5.5),
}
GATEWAYS = {"Weighbridge": WeighbridgeRouting, "least busy": LeastBusyRouting}


def generate_arrival_times(rng, per_second):
    now = 0.0
    while (now := now + rng.expovariate(per_second)) < DURATION_S:
        yield now


def build_traffic(flood, seed):
    rng = random.Random(seed)
    arrivals = [
        RequestArrival(arrival_s, rng.randint(200, 2000), rng.randint(50, 300), "short")
        for arrival_s in generate_arrival_times(rng, SHORT_PER_SECOND)
    ]
    if flood:
        arrivals += [
            RequestArrival(arrival_s, flood[0], 200, "flood")
            for arrival_s in generate_arrival_times(rng, flood[1])
        ]
    return sorted(arrivals, key=lambda arrival: arrival.arrival_s)


def measure_isolation(gateway, flood, seed_count=SEED_COUNT):
    results = [
        result
        for seed in range(seed_count)
        for result in simulate_routing(gateway, build_traffic(flood, seed), seed)[0]
    ]
    short_ttfts = [result.ttft_s for result in results if result.arrival.app == "short"]
    served_flood_count = sum(
        result.arrival.app == "flood" and result.arrival.arrival_s + result.ttft_s < DURATION_S
        for result in results
    )
    return compute_percentile(short_ttfts, 0.95), served_flood_count // seed_count


def main():
    print("| Routing | Flood | Short requests' p95 to first token | Against quiet | Flood served |")
    print("|---|---|---|---|---|")
    for name, gateway in GATEWAYS.items():
        baseline_p95 = None
        for label, flood in FLOODS.items():
            p95, served = measure_isolation(gateway, flood)
            baseline_p95 = baseline_p95 or p95
            print(
                f"| {name} | {label} | {p95:.2f} s | {p95 / baseline_p95:.2f} | {served} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
