"""Measures what survives shrinking in whole requests: reports, chats and agent runs.

    python -m benchmarks.workloads DATA [--workloads NAME ...] [--rows even|odd] [--order STEP ...]

DATA holds a JSON Lines file for each workload. A row has `history`, optional `tools`, and `cases`.
A case's request is the history, or its first `history_length` messages, followed by the case's own
`messages`. Its score is the share of its `expected` strings that are still in the prompt, ignoring
whitespace. Requests that fit without shrinking are skipped, and a refused request scores zero.
"""

import argparse
import json
import os.path
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from statistics import mean
from typing import Any

import msgspec

from benchmarks.retention import add_embedder_argument
from serve_app.config.policy import TruncatePolicy, get_shrink_strategies
from serve_app.protocol.prompt import Message
from serve_app.text.shrinking import job
from serve_app.text.tokenization.counter import TokenizationSpec, get_token_counter
from tests.support.tokenizers import write_qwen_tokenizer

TOKEN_LIMITS = {
    "annual_report": 8000,
    "multi_report": 6000,
    "chat_memory": 3000,
    "agent_run": 16000,
}
DEFAULT_ORDER = ("deduplicate", "compact_history", "paragraph_rank", "reject")
ROW_SLICES = {"all": slice(None), "even": slice(0, None, 2), "odd": slice(1, None, 2)}

# Maps messages, tools and a token limit to the messages that would be sent, or [] for a refusal.
ShrinkFunction = Callable[[list[Message], list[Any] | None, int], list[Message]]


@cache
def load_qwen_tokenization() -> TokenizationSpec:
    """Load the tokenizer that the limits refer to. Its template renders tools."""
    # A fixed path, so that the exported tokenizer is reused between runs.
    directory = Path(tempfile.gettempdir(), f"weighbridge-bench-qwen-{os.getuid()}")
    if not (directory / "tokenizer_config.json").exists():
        write_qwen_tokenizer(directory)  # type: ignore[no-untyped-call]
    get_token_counter(str(directory))
    return TokenizationSpec(str(directory))


def build_shrink_job(
    messages: list[Message],
    tools: list[Any] | None,
    limit: int,
    order: Sequence[str] = DEFAULT_ORDER,
) -> job.ShrinkJob:
    policy = TruncatePolicy.model_validate({"order": list(order)})
    body = msgspec.json.encode({"messages": messages, "tools": tools})
    strategies = get_shrink_strategies(policy.order)
    return job.ShrinkJob(
        "chat", body, load_qwen_tokenization(), "bench", policy, strategies, limit, limit
    )


def create_local_shrinker(order: Sequence[str] = DEFAULT_ORDER, **models: Any) -> ShrinkFunction:
    """`models` are passed to `run_shrink_job`."""

    def shrink_locally(
        messages: list[Message], tools: list[Any] | None, limit: int
    ) -> list[Message]:
        result = job.run_shrink_job(build_shrink_job(messages, tools, limit, order), **models)
        if isinstance(result, job.ShrinkResult):
            return msgspec.json.decode(result.prompt, type=list[Message])
        return [] if result.failure_reason else messages

    return shrink_locally


def render_text(messages: list[Message]) -> str:
    """Join every message's content and tool-call arguments, in order."""
    parts = []
    for message in messages:
        parts.append(message.get("content") or "")
        for call in message.get("tool_calls") or ():
            parts += map(str, json.loads(call["function"]["arguments"]).values())
    return "\n".join(parts)


def score_row(
    shrink: ShrinkFunction, row: dict[str, Any], limit: int
) -> Iterator[tuple[str, float]]:
    """Yield (measure, score) pairs for the cases of `row`."""
    previous_text = ""
    for case in row["cases"]:
        messages = row["history"][: case.get("history_length")] + case["messages"]
        shrunk_messages = shrink(messages, row.get("tools"), limit)
        text = render_text(shrunk_messages)
        if shrunk_messages != messages:
            if expected_strings := list(map(_strip_whitespace, case["expected"])):
                kept_text = _strip_whitespace(text)
                yield case["kind"], mean(string in kept_text for string in expected_strings)
            if "history_length" in case:
                # What an engine's prefix cache could reuse from the previous step.
                shared_length = len(os.path.commonprefix([previous_text, text]))  # noqa: RUF071
                yield "prefix_reuse", shared_length / max(len(text), 1)
        previous_text = text


def evaluate_workloads(
    shrink: ShrinkFunction,
    directory: Path,
    workloads: Iterable[str] = TOKEN_LIMITS,
    rows: str = "all",
) -> dict[str, list[float]]:
    """Return the scores of each `workload.measure`. `rows` is a key of `ROW_SLICES`."""
    scores = defaultdict(list)
    for workload in workloads:
        with (directory / f"{workload}.jsonl").open(encoding="utf-8") as lines:
            for line in list(lines)[ROW_SLICES[rows]]:
                for measure, score in score_row(shrink, json.loads(line), TOKEN_LIMITS[workload]):
                    scores[f"{workload}.{measure}"].append(score)
    return scores


def print_scores(scores: dict[str, list[float]]) -> None:
    for name, values in scores.items():
        print(f"{name}: {mean(values):.3f} ({len(values)} cases)")


def _strip_whitespace(text: str) -> str:
    return "".join(text.split())


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--workloads", nargs="+", choices=TOKEN_LIMITS, default=list(TOKEN_LIMITS))
    parser.add_argument("--rows", choices=ROW_SLICES, default="all", help="counted from 0")
    parser.add_argument("--order", nargs="+", default=DEFAULT_ORDER, help="the policy's steps")
    add_embedder_argument(parser)
    args = parser.parse_args()
    for workload in args.workloads:
        if not (args.data / f"{workload}.jsonl").is_file():
            parser.error(f"{args.data} has no {workload}.jsonl")
    shrink = create_local_shrinker(args.order, embedder=args.embedder)
    print_scores(evaluate_workloads(shrink, args.data, args.workloads, args.rows))


if __name__ == "__main__":
    main()
