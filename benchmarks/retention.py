"""Measures how much labelled evidence survives shrinking, in process or through a gateway.

    python -m benchmarks.retention DATA [--documents even|odd] [--sample N] [--reranker MODEL]
    python -m benchmarks.retention DATA --url http://127.0.0.1:8000 --key KEY

DATA holds JSON Lines files, a document to a line: `text`, `lang`, and either `questions`
(each with `q` and `evidence`) or `summary`. Each request is limited to a share of its document's
tokens. A result that is over its limit, or lacks the question, scores zero.

A gateway's app must allow shrinking, have `safety_margin_pct: 0`, and reach a pool with TOKENIZER.
"""

import argparse
import json
import random
import re
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from serve_app.config.gateway import DEFAULT_EMBEDDING_MODEL
from serve_app.config.policy import ParagraphRankConfig, TruncatePolicy, get_shrink_strategies
from serve_app.protocol.prompt import Message
from serve_app.text.embedding.loader import load_embedder
from serve_app.text.embedding.model import StaticEmbedder
from serve_app.text.shrinking import job
from serve_app.text.shrinking.plan import PassageScorer
from serve_app.text.tokenization.counter import TokenizationSpec, get_token_counter

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SUMMARY_INSTRUCTIONS = {"en": "Summarize this document.", "zh": "请总结全文。"}
_TEMPLATE_ALLOWANCE = 64
_QUESTION_SHARES = (0.10, 0.25)
_SUMMARY_SHARE = 0.18
_SENTENCE_END = re.compile(r"(?<=[。！？；\n])|(?<=[.!?;])\s")
_FIGURE = re.compile(r"\d+(?:[.,]\d+)*")

# Maps messages and a token limit to the text that would be sent.
ShrinkFunction = Callable[[list[Message], int], str]


@dataclass(frozen=True)
class RetentionScore:
    measure: str
    dataset: str
    document: int
    value: float


def add_embedder_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--embedding-model",
        dest="embedder",
        type=lambda name: None if name == "none" else load_embedder(name),
        default=DEFAULT_EMBEDDING_MODEL,
        help="a hub name, a directory, or 'none' for lexical ranking",
    )


def create_local_shrinker(
    tokenizer: str = TOKENIZER,
    reranker: PassageScorer | None = None,
    deadline: float | None = None,
    embedder: StaticEmbedder | None = None,
) -> ShrinkFunction:
    rank = ParagraphRankConfig(rerank_deadline=deadline) if deadline else ParagraphRankConfig()
    policy = TruncatePolicy(order=["summarize_first", "paragraph_rank"], paragraph_rank=rank)

    def shrink_locally(messages: list[Message], limit: int) -> str:
        body = json.dumps({"messages": messages}, ensure_ascii=False).encode()
        strategies = get_shrink_strategies(policy.order)
        shrink_job = job.ShrinkJob(
            "chat", body, TokenizationSpec(tokenizer), "bench", policy, strategies, limit, limit
        )
        result = job.run_shrink_job(shrink_job, reranker, embedder=embedder)
        if isinstance(result, job.ShrinkResult):
            return _join_contents(json.loads(result.prompt))
        return "" if result.failure_reason else _join_contents(messages)

    return shrink_locally


def create_http_shrinker(url: str, key: str, model: str) -> ShrinkFunction:
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}

    def shrink_over_http(messages: list[Message], limit: int) -> str:
        body = {"model": model, "messages": messages, "context_budget": {"max_input_tokens": limit}}
        request = urllib.request.Request(
            f"{url}/v1/context/preview", json.dumps(body).encode(), headers
        )
        with urllib.request.urlopen(request, timeout=600) as response:
            return _join_contents(json.load(response)["messages"])

    return shrink_over_http


def build_messages(document: str, question: str, question_index: int) -> list[Message]:
    """The three ways that people send a document and a question, in rotation."""
    layouts = ([f"{document}\n\n{question}"], [f"{question}\n\n{document}"], [document, question])
    return [{"role": "user", "content": content} for content in layouts[question_index % 3]]


def compute_evidence_retention(evidence: list[str], shrunk_text: str) -> float:
    """The share of the evidence's characters that lie in sentences or table rows kept whole."""
    shrunk_text = _strip_whitespace(shrunk_text)
    sentences = [
        _strip_whitespace(sentence) for span in evidence for sentence in _SENTENCE_END.split(span)
    ]
    return sum(len(sentence) for sentence in sentences if sentence in shrunk_text) / sum(
        map(len, sentences)
    )


def extract_facts(text: str, kind: str) -> set[str]:
    """Returns multi-digit numbers if `kind` is "figures", else words and Chinese bigrams."""
    if kind == "figures":
        return {figure for figure in _FIGURE.findall(text) if len(figure) > 1}
    runs = re.findall(r"[\u3400-\u9fff]+", text)
    pairs = {run[offset : offset + 2] for run in runs for offset in range(len(run) - 1)}
    return pairs | set(re.findall(r"[a-z]{4,}", text.lower()))


def evaluate_dataset(
    shrink: ShrinkFunction, path: Path, documents: slice, sample: int | None
) -> Iterator[RetentionScore]:
    """With `sample`, scores a fixed sample of that many questions, and no summaries."""
    with path.open(encoding="utf-8") as lines:
        rows: list[dict[str, Any]] = [json.loads(line) for line in lines]
    sizes = {
        document_index: _count_tokens(rows[document_index]["text"])
        for document_index in range(len(rows))[documents]
    }

    def shrink_document(
        document_index: int, share: float, question: str, question_index: int
    ) -> str:
        limit = int(sizes[document_index] * share) + _count_tokens(question) + _TEMPLATE_ALLOWANCE
        text = shrink(build_messages(rows[document_index]["text"], question, question_index), limit)
        return (
            text
            if _count_tokens(text) <= limit
            and _strip_whitespace(question) in _strip_whitespace(text)
            else ""
        )

    questions = [
        (n, question) for n, row in enumerate(rows) for question in row.get("questions", ())
    ]
    question_indexes = [
        question_index
        for question_index, (document_index, _) in enumerate(questions)
        if document_index in sizes
    ]
    if sample:
        question_indexes = sorted(
            random.Random(0).sample(question_indexes, min(sample, len(question_indexes)))
        )
    for question_index in question_indexes:
        document_index, question = questions[question_index]
        for share in _QUESTION_SHARES:
            value = compute_evidence_retention(
                question["evidence"],
                shrink_document(document_index, share, question["q"], question_index),
            )
            yield RetentionScore(f"evidence at {share:.0%}", path.stem, document_index, value)

    kind = "figures" if path.stem == "ectsum" else "terms"
    for document_index in () if sample else sizes:
        row = rows[document_index]
        if expected_facts := extract_facts(row.get("summary", ""), kind) & extract_facts(
            row["text"], kind
        ):
            text = shrink_document(
                document_index, _SUMMARY_SHARE, SUMMARY_INSTRUCTIONS[row["lang"]], document_index
            )
            value = len(expected_facts & extract_facts(text, kind)) / len(expected_facts)
            yield RetentionScore(
                f"summary {kind} at {_SUMMARY_SHARE:.0%}", path.stem, document_index, value
            )


def print_scores(title: str, scores: list[RetentionScore]) -> None:
    """Prints each measure's mean over the datasets, and each dataset's mean."""
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for score in scores:
        values[score.measure][score.dataset].append(score.value)
    for measure, datasets in sorted(values.items()):
        detail = ", ".join(
            f"{name} {mean(dataset_scores):.2f}" for name, dataset_scores in datasets.items()
        )
        print(f"{title}, {measure}: {mean(map(mean, datasets.values())):.3f} ({detail})")


def _count_tokens(text: str) -> int:
    return get_token_counter(TOKENIZER).count_texts([text])[0]


def _join_contents(messages: list[Message]) -> str:
    return "\n".join(message["content"] for message in messages)


def _strip_whitespace(text: str) -> str:
    return "".join(text.split())


def _create_shrinker(args: argparse.Namespace) -> ShrinkFunction:
    if args.url:
        return create_http_shrinker(args.url, args.key, args.model)
    if args.reranker:
        from serve_app.engines.reranker.model import RerankingModel

        reranker = RerankingModel(args.reranker, args.kind)
        return create_local_shrinker(TOKENIZER, reranker, args.deadline, args.embedder)
    return create_local_shrinker(embedder=args.embedder)


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--documents", choices=("even", "odd"), help="only these, counted from 0")
    parser.add_argument("--sample", type=int, help="questions from each set")
    parser.add_argument("--reranker", help="a sentence-transformers model, to run in process")
    parser.add_argument("--kind", choices=("cross-encoder", "embedding"), default="cross-encoder")
    parser.add_argument("--deadline", type=float, help="seconds for the reranker")
    parser.add_argument("--url", help="a gateway to measure instead")
    parser.add_argument("--key")
    parser.add_argument("--model", default="chat")
    add_embedder_argument(parser)
    args = parser.parse_args()
    if not (paths := sorted(args.data.glob("*.jsonl"))):
        parser.error(f"{args.data} holds no .jsonl file")
    if args.url and not args.key:
        parser.error("--url needs --key")

    shrink = _create_shrinker(args)
    documents = slice(int(args.documents == "odd"), None, 2 if args.documents else 1)
    scores = [
        score for path in paths for score in evaluate_dataset(shrink, path, documents, args.sample)
    ]
    print_scores(args.documents or "all", scores)
    if not (args.documents or args.sample):
        for remainder, title in enumerate(("even", "odd")):
            print_scores(title, [score for score in scores if score.document % 2 == remainder])


if __name__ == "__main__":
    main()
