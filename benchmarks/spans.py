"""Measures the shipped span types against the lawyers' labels in CUAD, and times them.

    python -m benchmarks.spans DATA [--documents even|odd] [--first N] [--errors TYPE]
        [--model KIND]

DATA holds cuad.jsonl. A contract counts for a type only if it has a label in one of the type's
categories. By span, a label is found when spans of its type cover half of it, and a span is correct
when labels cover half of it. By character, both are plain shares. White space never counts.
"""

import argparse
import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from serve_app.config.spans import BUILTIN_SPAN_TYPES, SpanTypeConfig
from serve_app.engines.reranker.model import RerankingModel
from serve_app.text.spans.detection import STRONG_MATCH_SCORE
from serve_app.text.spans.job import SpanJob, TypedSpan, run_span_job
from serve_app.text.spans.model_client import ModelQueryFunction

# CUAD has nothing for confidentiality or notices, and this copy leaves out its parties.
CATEGORIES = {
    "jurisdiction": ("Governing Law",),
    "liability": ("Cap on Liability", "Uncapped Liability", "Liquidated Damages"),
    "termination": (
        "Termination for Convenience",
        "Expiration Date",
        "Renewal Term",
        "Notice Period to Terminate Renewal",
        "Post-Termination Services",
    ),
    "payment": ("Revenue/Profit Sharing",),
}
EXAMPLES = {
    "jurisdiction": ["This Agreement is governed by the laws of the State of New York."],
    "liability": [
        "Neither party is liable for indirect or consequential damages.",
        "A party's total liability shall not exceed the fees paid.",
    ],
    "termination": [
        "The term of this Agreement is three years from the Effective Date.",
        "Either party may terminate this Agreement without cause on ninety days' notice.",
    ],
    "payment": ["Licensee shall pay Licensor a royalty of 5% of net revenue."],
}
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"

Contract = dict[str, Any]
SpanFinder = Callable[[str], list[TypedSpan]]


def create_finder(
    types: dict[str, SpanTypeConfig],
    min_score: float = 0,
    query_model: ModelQueryFunction | None = None,
) -> SpanFinder:
    def find_spans(text: str) -> list[TypedSpan]:
        result = run_span_job(SpanJob("benchmark", text, types, None), query_model)
        if result.warnings:
            raise SystemExit(result.warnings[0])
        return [span for span in result.spans if span.score >= min_score]

    return find_spans


def list_configurations(kind: Any) -> Iterator[tuple[str, SpanFinder]]:
    yield "Shipped types, every span", create_finder(BUILTIN_SPAN_TYPES)
    yield "Shipped types, score 0.6 or more", create_finder(BUILTIN_SPAN_TYPES, 0.6)
    yield (
        f"Shipped types, score {STRONG_MATCH_SCORE} or more",
        create_finder(BUILTIN_SPAN_TYPES, STRONG_MATCH_SCORE),
    )
    if kind:
        model = RerankingModel(kind=kind)
        for threshold in (0.5, 0.6, 0.7):
            types = {
                name: SpanTypeConfig(
                    examples=examples, reranker=kind, threshold=threshold, deadline=3600
                )
                for name, examples in EXAMPLES.items()
            }
            find_spans = create_finder(
                types, query_model=lambda _, *query_args: model.handle_query(*query_args)
            )
            yield f"Examples alone, {kind}, threshold {threshold}", find_spans


def get_labelled_ranges(contract: Contract, name: str) -> list[tuple[int, int]]:
    return sorted({
        (start := contract["text"].index(evidence), start + len(evidence))
        for question in contract["questions"]
        if question["q"].partition(":")[0] in CATEGORIES[name]
        for evidence in question["evidence"]
    })  # fmt: skip


def count_matches(
    text: str,
    labelled_ranges: list[tuple[int, int]],
    predicted_ranges: list[tuple[int, int]],
    print_errors: bool,
) -> Counter[str]:
    non_space = np.array([not character.isspace() for character in text])
    labelled, predicted = np.zeros_like(non_space), np.zeros_like(non_space)
    for mask, ranges in ((labelled, labelled_ranges), (predicted, predicted_ranges)):
        for start, end in ranges:
            mask[start:end] = non_space[start:end]
    counts = Counter(
        labels=len(labelled_ranges),
        spans=len(predicted_ranges),
        labelled=int(labelled.sum()),
        marked=int(predicted.sum()),
        both=int((labelled & predicted).sum()),
    )
    for hit, miss, ranges, other in (
        ("found", "missed", labelled_ranges, predicted),
        ("right", "extra", predicted_ranges, labelled),
    ):
        for start, end in ranges:
            if 2 * other[start:end].sum() >= non_space[start:end].sum():
                counts[hit] += 1
            elif print_errors:
                print(f"  {miss}: {' '.join(text[start:end].split())[:300]}")
    return counts


def format_scores(
    correct_count: int, predicted_count: int, recalled_count: int, label_count: int
) -> str:
    precision, recall = (
        correct_count / max(predicted_count, 1),
        recalled_count / max(label_count, 1),
    )
    f1 = 2 * precision * recall / (precision + recall or 1)
    return f"{precision:.2f} {recall:.2f} {f1:.2f}"


def print_accuracy(
    title: str, find_spans: SpanFinder, contracts: list[Contract], errors: str | None
) -> None:
    print(f"\n{title}")
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for contract in contracts:
        spans = find_spans(contract["text"])
        for name in CATEGORIES:
            if labelled_ranges := get_labelled_ranges(contract, name):
                predicted_ranges = [(span.start, span.end) for span in spans if span.type == name]
                totals[name] += count_matches(
                    contract["text"], labelled_ranges, predicted_ranges, name == errors
                )
    totals["all"] = sum(totals.values(), Counter())
    print(f"{'':14}labels  spans   span P R F1      character P R F1")
    for name in (*CATEGORIES, "all"):
        counts = totals[name]
        by_span = format_scores(counts["right"], counts["spans"], counts["found"], counts["labels"])
        by_character = format_scores(
            counts["both"], counts["marked"], counts["both"], counts["labelled"]
        )
        print(f"{name:14}{counts['labels']:6}{counts['spans']:7}   {by_span}   {by_character}")


def print_timings(text: str) -> None:
    run_span_job(SpanJob("warm-up", "A shall pay B $5.", BUILTIN_SPAN_TYPES, TOKENIZER))
    for state in ("cold", "cached"):
        start_time = time.perf_counter()
        run_span_job(SpanJob("timing", text, BUILTIN_SPAN_TYPES, TOKENIZER))
        print(
            f"{len(text):,} characters, {state}: {1000 * (time.perf_counter() - start_time):.1f} ms"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--documents", choices=("even", "odd"), default="odd", help="from 0")
    parser.add_argument("--first", type=int, help="only so many of them")
    parser.add_argument("--errors", choices=CATEGORIES, help="print this type's errors")
    parser.add_argument("--model", choices=("embedding", "cross-encoder"), help="try examples too")
    args = parser.parse_args()
    with (args.data / "cuad.jsonl").open(encoding="utf-8") as lines:
        contracts = [json.loads(line) for line in lines]
    print_timings(max((contract["text"] for contract in contracts), key=len))
    for title, find_spans in list_configurations(args.model):
        print_accuracy(
            title, find_spans, contracts[args.documents == "odd" :: 2][: args.first], args.errors
        )


if __name__ == "__main__":
    main()
