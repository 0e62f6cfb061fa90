"""Measures the CPU time to shrink each step of a long agent run.

    python -m benchmarks.agent_steps RUNS [--tokens 100000] [--limits 16000 32000 64000]

RUNS is the `agent_run.jsonl` of `benchmarks.workloads`. Its runs are joined under the first one's
task. A step's time covers the whole job: parsing the body, counting, shrinking and encoding.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

from msgspec.structs import replace

from benchmarks.retention import add_embedder_argument
from benchmarks.workloads import DEFAULT_ORDER, build_shrink_job, load_qwen_tokenization
from serve_app.protocol.prompt import Message, parse_prompt
from serve_app.text.shrinking.job import ShrinkResult, run_shrink_job
from serve_app.text.tokenization.prompt_counting import count_prompt_tokens

_STEP_COUNT = 20


def list_steps(rows: list[dict[str, Any]], min_tokens: int) -> list[list[Message]]:
    """Return consecutive requests, from the first that has `min_tokens`."""
    messages = rows[0]["history"][:2]
    steps: list[list[Message]] = []
    for row in rows:
        for index, message in enumerate(row["history"]):
            if message["role"] == "tool":
                messages = [*messages, row["history"][index - 1], message]
                prompt = parse_prompt("chat", build_shrink_job(messages, rows[0]["tools"], 1).body)
                if count_prompt_tokens(prompt, load_qwen_tokenization()).total_tokens >= min_tokens:
                    steps.append(messages)
                if len(steps) > _STEP_COUNT:
                    return steps
    sys.exit(f"The runs have too few steps beyond {min_tokens} tokens.")


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("runs", type=Path)
    parser.add_argument("--tokens", type=int, default=100_000, help="size of the first step")
    parser.add_argument("--limits", type=int, nargs="+", default=[16_000, 32_000, 64_000])
    parser.add_argument("--order", nargs="+", default=DEFAULT_ORDER, help="the policy's steps")
    add_embedder_argument(parser)
    args = parser.parse_args()
    with args.runs.open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    steps = list_steps(rows, args.tokens)
    for limit in args.limits:
        times_ms = []
        for messages in steps:
            # Caches are scoped by app, so each limit starts with empty ones.
            job = replace(
                build_shrink_job(messages, rows[0]["tools"], limit, args.order), app=str(limit)
            )
            start_cpu = time.process_time()
            if not isinstance(run_shrink_job(job, embedder=args.embedder), ShrinkResult):
                sys.exit(f"A step was not shrunk to {limit} tokens.")
            times_ms.append(1000 * (time.process_time() - start_cpu))
        print(
            f"limit {limit}: first step {times_ms[0]:.0f} ms; next steps, "
            f"median {median(times_ms[1:]):.0f} ms, maximum {max(times_ms[1:]):.0f} ms"
        )


if __name__ == "__main__":
    main()
