"""Measures the CPU and memory cost of shrinking, and what it retains of annual reports.

    python -m benchmarks.shrinking REPORTS [--tokenizer NAME_OR_DIRECTORY]

REPORTS holds Chinese annual reports as text files, with Markdown tables.
"""

import argparse
import random
import re
import sys
import time
import tracemalloc
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks import texts
from benchmarks.retention import (
    SUMMARY_INSTRUCTIONS,
    TOKENIZER,
    ShrinkFunction,
    add_embedder_argument,
    build_messages,
    create_local_shrinker,
)
from serve_app.text.embedding.model import StaticEmbedder

_CHARACTERS = 330_000
_LIMIT = 12_000
_RUNS = 5
_QUESTIONS = ("不良贷款率是多少？", "研发投入有多少？")
_HEADLINES = {
    "revenue": "营业收入",
    "profit": "归属于.{0,8}股东的净利润",
    "cash flow": "经营活动产生的现金流量净额",
    "assets": "总资产|资产总额",
    "earnings per share": "基本(?:和稀释)?每股收益",
}
_TABLE_DELIMITER = re.compile(r"\|[-| :]+\|")
_HAN = re.compile(r"[\u4e00-\u9fff]")
# Characters of headings and units, which determine the document structure.
_STRUCTURAL = set("第章节条一二三四五六七八九十单位币种年页")


def permute_characters(text: str, seed: int) -> str:
    """Permutes characters and digits, keeping the structure, so that every cache misses."""
    rng = random.Random(seed)
    table: dict[int, str] = {}
    for alphabet in (sorted(set(_HAN.findall(text)) - _STRUCTURAL), list("123456789")):
        # Swap characters of similar frequency, which keeps the token count similar.
        alphabet.sort(key=text.count)
        for offset in range(0, len(alphabet), 9):
            group = alphabet[offset : offset + 9]
            table |= dict(zip(map(ord, group), rng.sample(group, len(group)), strict=True))
    return text.translate(table)


def time_shrink(shrink: ShrinkFunction, text: str, question: str, limit: int) -> float:
    messages = build_messages(text, question, 0)
    start_cpu = time.process_time()
    if not shrink(messages, limit):
        sys.exit("The text was refused.")
    return time.process_time() - start_cpu


def measure_peak_memory(shrink: ShrinkFunction, text: str, question: str, limit: int) -> int:
    """Covers Python and NumPy. The tokenizer's own memory is not traced."""
    tracemalloc.start()
    time_shrink(shrink, text, question, limit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def print_embedder_memory(embedder: StaticEmbedder, initial_rss: int) -> None:
    """`initial_rss` is from before the load. Reading every vector gives the upper bound."""
    loaded_rss = psutil.Process().memory_info().rss
    token_ids = np.arange(embedder.token_norms.size, dtype=np.uint32)
    embedder.compute_dot_products(token_ids[:1], token_ids)
    print(
        f"embedding model: {(loaded_rss - initial_rss) / 1e6:.0f} MB loaded, "
        f"{(psutil.Process().memory_info().rss - initial_rss) / 1e6:.0f} MB with every vector read"
    )


def print_report_costs(shrink: ShrinkFunction, report: str) -> None:
    seeds = iter(range(10**6))

    def build_case(copies: int) -> tuple[str, str, str]:
        """A new text, and two questions in its first copy's characters."""
        first, second, text = permute_characters(
            "\0".join((*_QUESTIONS, report)), next(seeds)
        ).split("\0")
        return (
            text + "".join(permute_characters(report, next(seeds)) for _ in range(copies - 1)),
            first,
            second,
        )

    time_shrink(shrink, build_case(1)[0], _QUESTIONS[0], _LIMIT)
    times = defaultdict(list)
    for _ in range(_RUNS):
        text, first, second = build_case(1)
        times["first question"].append(time_shrink(shrink, text, first, _LIMIT))
        times["second question"].append(time_shrink(shrink, text, second, _LIMIT))
        times["no question"].append(
            time_shrink(shrink, build_case(1)[0], SUMMARY_INSTRUCTIONS["zh"], _LIMIT)
        )
        times["ten times the text"].append(time_shrink(shrink, *build_case(10)[:2], 10 * _LIMIT))
    for name, samples in times.items():
        print(f"{name}: {median(samples):.3f} s of CPU")
    print(
        f"time ratio: {median(times['ten times the text']) / median(times['first question']):.1f}"
    )
    small, large = (
        measure_peak_memory(shrink, *build_case(copies)[:2], copies * _LIMIT) for copies in (1, 10)
    )
    print(f"memory: {small / 2**20:.0f} MiB, {large / 2**20:.0f} MiB, ratio {large / small:.1f}")


def print_costs_by_size(shrink: ShrinkFunction) -> None:
    generators = {
        "English": (
            lambda size: texts.generate_english(size).replace(". ", ".\n\n"),
            "What is an object?",
        ),
        "Chinese": (texts.generate_chinese, "违约金是多少？"),
    }
    for language, (generate_text, question) in generators.items():
        for size, runs in ((10**5, 3 * _RUNS), (10**7, 3)):
            samples = [
                time_shrink(shrink, generate_text(size), question, _LIMIT) for _ in range(runs)
            ]
            print(f"{size:,} bytes of {language}: {median(samples):.3f} s of CPU")


def find_missing_headlines(report: str, shrunk_text: str) -> list[str]:
    """A headline is the first row that starts with its name, and must be there whole."""
    rows = {
        name: re.search(rf"(?m)^\| (?:{label})[^|]*\| [-(\d].*", report)
        for name, label in _HEADLINES.items()
    }
    return [name for name, row in rows.items() if not row or row[0] not in shrunk_text]


def pair_rows_with_headers(text: str) -> list[tuple[str, str]]:
    """Each table row, with the nearest preceding line that has a delimiter row below it."""
    lines, header, rows = text.splitlines(), "", []
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if _TABLE_DELIMITER.fullmatch(following):
            header = line
        if "|" in line and not _TABLE_DELIMITER.fullmatch(line):
            rows.append((header, line))
    return rows


def check_report(shrink: ShrinkFunction, path: Path) -> bool:
    report = path.read_text(encoding="utf-8")
    shrunk_text = shrink(build_messages(report, SUMMARY_INSTRUCTIONS["zh"], 0), _LIMIT)
    rows, original_rows = pair_rows_with_headers(shrunk_text), set(pair_rows_with_headers(report))
    misplaced_count, missing = (
        sum(row not in original_rows for row in rows),
        find_missing_headlines(report, shrunk_text),
    )
    print(
        f"{path.name}: {len(rows)} rows, {misplaced_count} misplaced; "
        f"headlines missing: {missing or 'none'}"
    )
    return not (misplaced_count or missing)


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("reports", type=Path)
    parser.add_argument("--tokenizer", default=TOKENIZER)
    add_embedder_argument(parser)
    initial_rss = psutil.Process().memory_info().rss
    args = parser.parse_args()
    if args.embedder:
        print_embedder_memory(args.embedder, initial_rss)
    if not (paths := sorted(args.reports.glob("*.txt"), key=lambda path: -path.stat().st_size)):
        parser.error(f"{args.reports} holds no .txt file")
    shrink = create_local_shrinker(args.tokenizer, embedder=args.embedder)
    passed = [check_report(shrink, path) for path in paths]
    print_report_costs(
        shrink, "".join(path.read_text(encoding="utf-8") for path in paths)[:_CHARACTERS]
    )
    print_costs_by_size(shrink)
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
