"""Compares Weighbridge's routing with two least-busy policies, on a trace."""

import argparse
from pathlib import Path

from benchmarks.reference_fleet import (
    RetryOnOverflowRouting,
    ShrinkToFitRouting,
    WeighbridgeRouting,
    simulate_routing,
)
from serve_app.cli.planner.trace_file import parse_trace
from serve_app.cli.planner.traffic import compute_percentile, normalize_arrivals

SEED_COUNT = 3
SHORT_PROMPT_TOKENS = 8000
GATEWAYS = {
    "Weighbridge": WeighbridgeRouting,
    "Least busy, retry on overflow": RetryOnOverflowRouting,
    "Least busy, shrink to fit": ShrinkToFitRouting,
}


def measure_routing(gateway, arrivals, seed_count=SEED_COUNT):
    """Counts are means per run. A refused request has an infinite TTFT."""
    runs = [simulate_routing(gateway, arrivals, seed) for seed in range(seed_count)]
    results = [result for results, _ in runs for result in results]
    short_results = [
        result for result in results if result.arrival.prompt_tokens < SHORT_PROMPT_TOKENS
    ]
    counts = (
        sum(overflows for _, overflows in runs),
        sum(result.is_shrunk for result in results),
        sum(result.status == "refused" for result in results),
    )
    p95s = [
        compute_percentile((result.ttft_s for result in subset), 0.95)
        for subset in (results, short_results)
    ]
    return [f"{count / seed_count:.0f}" for count in counts] + [f"{p95:.2f} s" for p95 in p95s]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--load", type=float, nargs="+", default=[1.0])
    args = parser.parse_args()
    trace = parse_trace(args.trace.read_text(encoding="utf-8"))
    print(
        "| Load | Routing | Overflows | Shrunk | Refused | p95, all | "
        f"p95, under {SHORT_PROMPT_TOKENS:,} |"
    )
    print("|---|---|---|---|---|---|---|")
    for load in args.load:
        for name, gateway in GATEWAYS.items():
            cells = [f"{load:g}", name, *measure_routing(gateway, normalize_arrivals(trace, load))]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
