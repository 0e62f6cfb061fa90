"""Measures how many questions a model answers from a whole text and from a quarter of its tokens.

    python -m benchmarks.answers DATA RESULTS --url http://127.0.0.1:8001 [--max-seconds S]

The server at `--url` runs TOKENIZER's model, and must continue a final assistant message, as vLLM
and llama.cpp do. DATA holds ectsum.jsonl. answer_questions.jsonl has model-labelled questions on
excerpts of it. A reply is correct if it contains an accepted answer as a whole word or number.

Each reply is appended to the JSON Lines file RESULTS, and a later run resumes from that file.
"""

import argparse
import json
import math
import re
import time
import urllib.request
from itertools import groupby, product
from pathlib import Path
from typing import Any

from benchmarks.retention import add_embedder_argument
from serve_app.config.policy import TruncatePolicy, get_shrink_strategies
from serve_app.protocol.prompt import Message, parse_prompt
from serve_app.text.shrinking import job
from serve_app.text.tokenization.counter import TokenizationSpec, get_token_counter
from serve_app.text.tokenization.prompt_counting import count_prompt_tokens

TOKENIZER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CONDITIONS = ("whole", "head_tail", "paragraph_rank")
_QUESTIONS_PATH = Path(__file__).with_name("answer_questions.jsonl")
_KEPT_FRACTION = 0.25
# Without this prefix, a small model spends its output on restating or evading the question.
_ANSWER_PREFIX = 'The answer is "'
_MAX_ANSWER_TOKENS = 24

type Record = dict[str, Any]


def read_records(path: Path) -> list[Record]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def build_messages(text: str, question: str, condition: str, **models: Any) -> list[Message]:
    """The omission notice and the gap markers count against the kept fraction of `text`."""
    messages = [{"role": "user", "content": f"{text}\n\n{question}"}]
    if condition == "whole":
        return messages
    body, tokenization = json.dumps({"messages": messages}).encode(), TokenizationSpec(TOKENIZER)
    prompt_tokens = count_prompt_tokens(
        parse_prompt("chat", body), tokenization
    ).max_sequence_tokens
    text_tokens = get_token_counter(TOKENIZER).count_texts([text])[0]
    limit = prompt_tokens - math.ceil((1 - _KEPT_FRACTION) * text_tokens)
    policy = TruncatePolicy.model_validate({"order": [condition]})
    strategies = get_shrink_strategies(policy.order)
    shrink_job = job.ShrinkJob(
        "chat", body, tokenization, "bench", policy, strategies, limit, limit
    )
    result = job.run_shrink_job(shrink_job, **models)
    if not isinstance(result, job.ShrinkResult):
        raise ValueError(f"{question!r} was not shrunk: {result.failure_reason}")
    shrunk_messages: list[Message] = json.loads(result.prompt)
    return shrunk_messages


def request_answer(url: str, messages: list[Message]) -> Record:
    body = {
        "model": TOKENIZER,
        "messages": [*messages, {"role": "assistant", "content": _ANSWER_PREFIX}],
        "continue_final_message": True,
        "add_generation_prompt": False,
        "max_tokens": _MAX_ANSWER_TOKENS,
        "stop": ['"'],
        "temperature": 0,
    }
    request = urllib.request.Request(
        f"{url}/v1/chat/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request, timeout=1800) as response:
        reply = json.load(response)
    return {
        "reply": reply["choices"][0]["message"]["content"],
        "prompt_tokens": reply["usage"]["prompt_tokens"],
    }


def contains_answer(text: str, answers: list[str]) -> bool:
    alternatives = "|".join(map(re.escape, answers))
    return bool(re.search(rf"(?<![\w.])(?:{alternatives})(?!\w|[.,]\d)", text, re.IGNORECASE))


def print_results(results: list[Record]) -> None:
    for condition in CONDITIONS:
        if rows := [row for row in results if row["condition"] == condition]:
            correct_count = sum(contains_answer(row["reply"], row["answers"]) for row in rows)
            mean_tokens = sum(row["prompt_tokens"] for row in rows) / len(rows)
            print(
                f"{condition}: {correct_count / len(rows):.2f} correct ({correct_count} of "
                f"{len(rows)}), {mean_tokens:.0f} prompt tokens"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--url", required=True)
    parser.add_argument("--max-seconds", type=float, default=math.inf, help="then stop asking")
    parser.add_argument("--questions", type=int, help="only this many, from the start")
    add_embedder_argument(parser)
    args = parser.parse_args()
    if not (data_path := args.data / "ectsum.jsonl").is_file():
        parser.error(f"{args.data} has no ectsum.jsonl")
    texts = {row["id"]: row["text"] for row in read_records(data_path)}
    results = read_records(args.results) if args.results.exists() else []
    answered = {(row["document"], row["question"], row["condition"]) for row in results}
    deadline = time.monotonic() + args.max_seconds

    # Consecutive prompts share their text where possible, so the server can reuse its KV cache.
    questions = read_records(_QUESTIONS_PATH)[: args.questions]
    for document, group in groupby(questions, lambda row: row["document"]):
        for condition, row in product(CONDITIONS, group):
            if (document, row["question"], condition) in answered or time.monotonic() > deadline:
                continue
            text = texts[document][row["start"] : row["end"]]
            messages = build_messages(text, row["question"], condition, embedder=args.embedder)
            results.append(row | {"condition": condition} | request_answer(args.url, messages))
            with args.results.open("a", encoding="utf-8") as output:
                print(json.dumps(results[-1]), file=output)
    print_results(results)


if __name__ == "__main__":
    main()
