"""Scores Headroom or LiteLLM's `compress()` on the workloads of `benchmarks.workloads`.

    python -m benchmarks.peer_workloads DATA PEER --python PYTHON [--rows even|odd]

PYTHON is an interpreter that has benchmarks/peers/compression.txt installed. Neither peer counts
with the engine's tokenizer or guarantees its target, so a result over the limit is retried with a
lower target. A result that is still over the limit scores zero, because the engine would refuse it.
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

from benchmarks import workloads
from serve_app.protocol.prompt import Message, parse_prompt
from serve_app.text.tokenization.prompt_counting import count_prompt_tokens

_MAX_ATTEMPTS = 4
# Each attempt aims this far below the limit.
_TARGET_FRACTION = 0.95


class PeerShrinker:
    """A `ShrinkFunction` that calls a process of benchmarks/peers/compress.py."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self.request_count = self.overflow_count = 0

    def __call__(
        self, messages: list[Message], tools: list[Any] | None, limit: int
    ) -> list[Message]:
        if (token_count := _count_tokens(messages, tools)) <= limit:
            return messages
        self.request_count += 1
        fraction = 1.0
        for _ in range(_MAX_ATTEMPTS):
            fraction *= _TARGET_FRACTION * limit / token_count
            result = self._compress_messages(messages, limit, fraction)
            if (token_count := _count_tokens(result, tools)) <= limit:
                return result
        self.overflow_count += 1
        return []

    def _compress_messages(
        self, messages: list[Message], limit: int, fraction: float
    ) -> list[Message]:
        print(json.dumps([messages, limit, fraction]), file=self._process.stdin, flush=True)
        if not (self._process.stdout and (line := self._process.stdout.readline())):
            raise RuntimeError(f"The peer exited with status {self._process.wait()}")
        result: list[Message] = json.loads(line)
        return result


def _count_tokens(messages: list[Message], tools: list[Any] | None) -> int:
    prompt = parse_prompt("chat", json.dumps({"messages": messages, "tools": tools}).encode())
    return count_prompt_tokens(prompt, workloads.load_qwen_tokenization()).max_sequence_tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("peer", choices=("headroom", "headroom-text", "litellm"))
    parser.add_argument("--python", required=True, help="the peer's interpreter")
    names = list(workloads.TOKEN_LIMITS)
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--rows", choices=workloads.ROW_SLICES, default="all")
    args = parser.parse_args()
    for workload in args.workloads:
        if not (args.data / f"{workload}.jsonl").is_file():
            parser.error(f"{args.data} has no {workload}.jsonl")
    command = [args.python, Path(__file__).parent / "peers" / "compress.py", args.peer]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        for workload in args.workloads:
            shrink = PeerShrinker(process)
            workloads.print_scores(
                workloads.evaluate_workloads(shrink, args.data, [workload], args.rows)
            )
            print(
                f"{workload}: {shrink.overflow_count} of {shrink.request_count} over the limit",
                flush=True,
            )


if __name__ == "__main__":
    main()
