"""Measures the comparison of contracts by rules alone: injected edits, layout, real pairs, scale.

    python -m benchmarks.diff DATA [--seeds FIRST COUNT] [--contracts FIRST COUNT]

DATA holds pairs_zh and pairs_en, where two files whose names differ only in a version are a pair.
With --contracts, edits are injected in those lines of DATA/cuad.jsonl instead.
"""

import argparse
import json
import random
import re
import textwrap
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from serve_app.text.diff.comparison import ClauseDifference, DiffResult, compare_texts

CharRange = tuple[int, int]

HAN = re.compile(r"[\u3400-\u9fff]")
LABEL = re.compile(
    r"^ *(?:第([一二三四五六七八九十百零]+)条(?=\s)|(\d+)(?=(?:\.\d+\.?|\.)\s+[A-Z*#]))", re.M
)
REFERENCE = re.compile(
    r"(?<=\S)\s?第[一二三四五六七八九十百零]+条(?!\s)|(?:(?i:section|article|clause|paragraph)s?|§)\s+\d"
)
STALE = re.compile("now points elsewhere|指向已变")
SUBSTITUTIONS = {
    "figure": [
        (r"(?<=[a-z] )(?<!ion )(?<!ions )\d+(?= [a-z])|(?<=\()\d\d(?=\))|\d+(?=[%年月])", "{}7"),
        (r"\b(?:two|three|six|thirty|sixty)\b", "ninety"),
        (r"[二三五](?=十?(?:日|年|万元|个月|人|倍))", "八"),
    ],
    "negation": [
        (r"(?<=\b(?:may|can) )not |(?<=\b(?:will|does) )not |不(?=得)", ""),
        (r"\b(?:shall|will|must) (?!not)", "{}not "),
        (r"应当", "不{}"),
    ],
    "obligation": [(r"\b(?:shall|must|will)\b", "may"), (r"应当", "可以"), (r"可以", "必须")],
    "party": [
        (r"\b(?:Customer|Licensee|Company|Buyer|Distributor|[Yy]ou)\b", "Supplier"),
        (r"股东|经营者|捐赠人|单位负责人|大型企业", "债权人"),
    ],
}
NEW_CLAUSES = {
    False: "The keeper of the lighthouse logs every passing vessel in ledger {} before dawn.",
    True: "灯塔看守员于黎明之前将过往船只逐艘记入第{}号航海簿册。",
}


class InjectedEdit(NamedTuple):
    kind: str
    start: int
    end: int
    text: str


def is_chinese(text: str) -> bool:
    return len(HAN.findall(text)) > len(text) / 5


def rewrap_text(text: str, width: int) -> str:
    """Breaks Chinese at any character, and refills English paragraphs."""
    if is_chinese(text):
        lines = text.split("\n")
        return "\n".join(
            line[offset : offset + width]
            for line in lines
            for offset in range(0, len(line) or 1, width)
        )
    return "\n\n".join(
        textwrap.fill(" ".join(paragraph.split()), width)
        for paragraph in re.split(r"\n\s*\n", text)
    )


def find_unique_paragraphs(text: str) -> list[CharRange]:
    """Returns the paragraphs that consist of whole sentences and occur once."""
    starts = {0, len(text), *(match.end() for match in re.finditer(r"\n\s*\n", text))}
    starts |= {match.start() for match in LABEL.finditer(text)}
    match = [
        (start, start + len(text[start:end].rstrip())) for start, end in pairwise(sorted(starts))
    ]
    return [
        (start, end)
        for (_, before), (start, end) in pairwise(match)
        if len(text[start:end].encode()) > 90
        and text[end - 1] in ".。"
        and text[before - 1] in ".。"
        and text.count(text[start:end]) == 1
    ]


def generate_edits(text: str, rng: random.Random, renumber: bool) -> list[InjectedEdit]:
    unused_paragraphs = find_unique_paragraphs(text)
    rng.shuffle(unused_paragraphs)
    edits = []
    for kind, substitutions in SUBSTITUTIONS.items():
        for start, end in unused_paragraphs:
            candidates = [
                InjectedEdit(kind, *match.span(), new.format(match[0]))
                for pattern, new in substitutions
                for match in re.compile(pattern).finditer(text, start + 12, end)
            ]
            if candidates:
                edits.append(rng.choice(candidates))
                unused_paragraphs.remove((start, end))
                break
    if len(unused_paragraphs) >= 4:
        (_, insert_at), deleted, moved, (_, target) = unused_paragraphs[:4]
        new = NEW_CLAUSES[is_chinese(text)].format(rng.randrange(100))
        edits += [
            InjectedEdit("insertion", insert_at, insert_at, f"\n\n{new}\n\n"),
            InjectedEdit("deletion", *deleted, ""),
        ]
        if abs(target - moved[0]) > 3 * (moved[1] - moved[0]):
            move_insertion = InjectedEdit(
                "move_insertion", target, target, f"\n\n{text[slice(*moved)]}\n\n"
            )
            edits += [InjectedEdit("move", *moved, ""), move_insertion]
    if renumber:
        removals = [edit for edit in edits if edit.kind in ("move", "deletion")]
        for match in LABEL.finditer(text):
            group = match.lastindex or 0
            if not any(edit.start <= match.start(group) < edit.end for edit in removals):
                number = f"一千{match[1]}" if match[1] else str(int(match[2]) + 1)
                edits.append(InjectedEdit("renumbering", *match.span(group), number))
    return sorted(edits, key=lambda edit: (edit.start, edit.end))


def apply_edits(text: str, edits: list[InjectedEdit]) -> tuple[str, list[CharRange]]:
    edited, ranges, offset = "", [], 0
    for edit in edits:
        edited += text[offset : edit.start] + edit.text
        ranges.append((len(edited) - len(edit.text), len(edited)))
        offset = edit.end
    return edited + text[offset:], ranges


def build_range_normalizer(text: str) -> Callable[[CharRange | None], CharRange | None]:
    """Maps ranges to offsets in non-whitespace characters, which no layout changes."""
    counts = [
        0,
        *accumulate(not (character.isspace() or character in "\ufeff\u200b") for character in text),
    ]
    return lambda span: span and (counts[span[0]], counts[span[1]])


def has_overlap(first: CharRange | None, second: CharRange | None) -> bool:
    return bool(first and second and first[0] < second[1] and second[0] < first[1])


def is_classified_correctly(kind: str, difference: ClauseDifference) -> bool:
    if kind in SUBSTITUTIONS:
        return difference.diff_type == "substantive" and difference.is_certain
    if kind in ("insertion", "deletion"):
        return difference.diff_type == "missing"
    # A paragraph moved under another lead-in may change meaning, so it can be uncertain.
    return difference.diff_type == "formal" or not difference.is_certain


def score_edited_copy(text: str, seed: int, counts: Counter[str], misses: list[str]) -> None:
    rng = random.Random(f"{seed} {len(text)}")
    edits = generate_edits(text, rng, renumber=seed % 2 == 1)
    edited, ranges = apply_edits(text, edits)
    normalize_a, normalize_edited = build_range_normalizer(text), build_range_normalizer(edited)
    # Renumbering leaves the references as they were, so that they now name other clauses.
    reference_ranges = [
        normalize_a(is_detected.span()) for is_detected in REFERENCE.finditer(text)
    ] * (seed % 2)
    outlines = []
    for layout, copy in (
        ("as is", edited),
        ("rewrapped", rewrap_text(edited, rng.randint(20, 100))),
    ):
        normalize_b = build_range_normalizer(copy)
        differences = compare_texts(text, copy).differences
        located = [
            (
                difference,
                normalize_a(difference.location_in_a),
                normalize_b(difference.location_in_b),
            )
            for difference in differences
        ]
        outlines.append([(difference.diff_type, *locations) for difference, *locations in located])
        stale = {
            difference.clause_id
            for difference, a, _ in located
            if STALE.search(difference.summary)
            and any(has_overlap(a, edit_range) for edit_range in reference_ranges)
        }
        counts[f"{layout} stale"] += len(stale)
        explained = set(stale)
        for edit, edit_range in zip(edits, ranges, strict=True):
            old, new = normalize_a((edit.start, edit.end)), normalize_edited(edit_range)
            hits = [
                difference
                for difference, a, b in located
                if has_overlap(a, old) or has_overlap(b, new)
            ]
            # Renumbering explains only a formal difference.
            explained |= {
                difference.clause_id
                for difference in hits
                if edit.kind != "renumbering" or difference.diff_type == "formal"
            }
            if edit.kind in ("renumbering", "move_insertion"):
                continue
            is_detected = any(is_classified_correctly(edit.kind, difference) for difference in hits)
            is_detected |= edit.kind == "move" and any(
                difference.clause_id in stale for difference in hits
            )
            counts[f"{layout} {edit.kind}"] += 1
            counts[f"{layout} {edit.kind} found"] += is_detected
            if not is_detected:
                misses.append(f"seed {seed}, {layout}: {edit} gave {hits}")
        spurious = [
            difference for difference in differences if difference.clause_id not in explained
        ]
        counts[f"{layout} differences"] += len(differences)
        counts[f"{layout} spurious"] += len(spurious)
        counts[f"{layout} spurious formal"] += sum(
            difference.diff_type == "formal" for difference in spurious
        )
        misses += (f"seed {seed}, {layout}: spurious {difference}" for difference in spurious)
    counts["copies"] += 1
    counts["aligned alike"] += outlines[0] == outlines[1]
    if outlines[0] != outlines[1]:
        misses.append(f"seed {seed}: shifted {set(outlines[0]) ^ set(outlines[1])}")


def generate_layouts(text: str, rng: random.Random) -> Iterator[str]:
    yield "\ufeff" + text.replace("\n", "\r\n")
    yield textwrap.indent(text.replace("\n", "\n\n"), "    ")
    yield " ".join(text.split())
    for width in rng.sample(range(12, 120), 5):
        yield rewrap_text(text, width)


def count_unaccounted_characters(a: str, b: str, result: DiffResult) -> int:
    """Counts non-whitespace characters that lie in no reported range, or in two."""
    ranges = [(item.location_in_a, item.location_in_b) for item in result.differences]
    error_count = 0
    for side, text in enumerate((a, b)):
        covered = Counter(
            offset
            for pair in ranges + result.unchanged_ranges
            for offset in range(*pair[side] or (0,))
        )
        blank = (item.isspace() or item in "\ufeff\u200b" for item in text)
        error_count += sum(
            covered[offset] != 1 for offset, is_blank in enumerate(blank) if not is_blank
        )
    return error_count


def time_comparison(a: str, b: str) -> tuple[DiffResult, float]:
    start_cpu = time.process_time()
    return compare_texts(a, b), time.process_time() - start_cpu


def report_injected_edits(texts: dict[str, str], seeds: range, verbose: bool) -> None:
    counts: Counter[str] = Counter()
    for name, text in texts.items():
        misses: list[str] = []
        for seed in seeds:
            score_edited_copy(text, seed, counts, misses)
        for copy in generate_layouts(text, random.Random(f"{seeds[0]} {name}")):
            differences = compare_texts(text, copy).differences
            counts["layouts"] += 1
            counts["layouts that differ"] += bool(differences)
            misses += (f"layout: {difference}" for difference in differences)
        for miss in misses if verbose else ():
            print(name, miss)
    for layout in ("as is", "rewrapped"):
        print(f"Edited copies, {layout}:")
        for kind in (*SUBSTITUTIONS, "insertion", "deletion", "move"):
            print(f"  {kind:12}{counts[f'{layout} {kind} found']} of {counts[f'{layout} {kind}']}")
        spurious, formal = counts[f"{layout} spurious"], counts[f"{layout} spurious formal"]
        print(f"  stale       {counts[f'{layout} stale']}")
        print(f"  spurious    {spurious} ({formal} formal) of {counts[f'{layout} differences']}")
    print(f"Aligned alike once rewrapped: {counts['aligned alike']} of {counts['copies']}")
    print(f"Layout alone gave a difference: {counts['layouts that differ']} of {counts['layouts']}")


def report_pairs(texts: dict[str, str]) -> None:
    versions = defaultdict(list)
    for name in sorted(texts):
        versions[re.sub(r"[-_][\d.]+$", "", name)].append(texts[name])
    for name, (a, b) in versions.items():
        result, cpu_s = time_comparison(a, b)
        counts = dict(
            sorted(Counter(difference.diff_type for difference in result.differences).items())
        )
        unaccounted_count = count_unaccounted_characters(a, b, result)
        print(
            f"{name}: {counts}, {len(result.unchanged_ranges)} same, "
            f"{unaccounted_count} unaccounted, {cpu_s:.2f} s"
        )
    a, b = max(versions.values(), key=lambda pair: len(pair[0].encode()))
    # Each copy has an alphabet of its own, so that the work is not that of repeated text.
    for copy_count in (1, 10):
        old, new = (
            "\n\n".join(shift_characters(text, shift) for shift in range(copy_count))
            for text in (a, b)
        )
        print(
            f"The largest pair × {copy_count}: {len(old + new):,} characters, "
            f"{time_comparison(old, new)[1]:.2f} s"
        )


def shift_characters(text: str, shift: int) -> str:
    structural_characters = "第条章节一二三四五六七八九十百零"
    return HAN.sub(
        lambda match: match[0] if match[0] in structural_characters else chr(ord(match[0]) + shift),
        text,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs=2, default=(6000, 10))
    parser.add_argument("--contracts", type=int, nargs=2)
    parser.add_argument("--verbose", action="store_true", help="print each miss")
    options = parser.parse_args()
    seeds = range(options.seeds[0], sum(options.seeds))
    if options.contracts:
        lines = (options.data / "cuad.jsonl").read_bytes().splitlines()
        rows = map(json.loads, lines[options.contracts[0] : sum(options.contracts)])
        report_injected_edits({row["id"][:20]: row["text"] for row in rows}, seeds, options.verbose)
        return
    files = sorted(options.data.glob("pairs_*/*.txt"))
    texts = {path.stem: path.read_text(encoding="utf-8") for path in files}
    report_injected_edits(texts, seeds, options.verbose)
    report_pairs(texts)


if __name__ == "__main__":
    main()
