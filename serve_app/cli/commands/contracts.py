"""`weighbridge spans`, `analyze` and `diff`. Results go to stdout, and progress to stderr."""

import json
import math
import sys
from collections import Counter
from collections.abc import Iterable

import typer

from serve_app.cli.documents import Document, format_pages
from serve_app.cli.gateway_client import JsonObject, iter_json_objects, send_request
from serve_app.cli.terminal import CommandError, print_stderr, print_stdout

_MAX_EXCERPT_LENGTH = 100


def run_spans(document: Document, options: JsonObject, url: str | None, as_json: bool) -> None:
    print_stderr(f"Reading {_describe_document(document)}.")
    with send_request(url, "spans", _build_field(document) | options) as response:
        result = json.loads(response.read())
    if as_json:
        _print_json(result)
    for span in () if as_json else result["spans"]:
        type_and_score = f"{span['type']:<16}{span['score']:.2f}"
        print_stdout(
            f"{_format_location(span)}  {type_and_score}  {_format_excerpt(document, span)}"
        )
    type_counts = _format_counts(span["type"] for span in result["spans"]) or "No spans"
    print_stderr("\n".join([f"{type_counts}.", *result["warnings"]]))


def run_analyze(
    document: Document, instruction: str, options: JsonObject, url: str | None, as_json: bool
) -> None:
    print_stderr(f"Reading {_describe_document(document)}.")
    body = _build_field(document) | {"instruction": instruction} | options
    *results, trailer = _fetch_results(url, "analyze", body, "Spans", as_json)
    for result in () if as_json else sorted(results, key=lambda result: result["start"]):
        print_stdout(
            f"{_format_location(result)}  {result['type']}  {_format_excerpt(document, result)}"
        )
        failure_reason = f"({result['status']}: {', '.join(result['errors']) or 'nothing matched'})"
        print_stdout(
            "    " + (result["answer"] or failure_reason).strip().replace("\n", "\n    ") + "\n"
        )
    _print_summary(_format_counts(result["status"] for result in results) or "No spans", trailer)


def run_diff(
    earlier: Document,
    later: Document,
    options: JsonObject,
    url: str | None,
    as_json: bool,
    debug: bool,
) -> None:
    print_stderr(f"Aligning {_describe_document(earlier)} with {_describe_document(later)}.")
    body = (
        _build_field(earlier, "contract_a", "file_a")
        | _build_field(later, "contract_b", "file_b")
        | options
    )
    *results, trailer = _fetch_results(url, f"diff?debug={debug}", body, "Differences", as_json)
    # Deleted clauses have no `location_in_b`, and sort last.
    results.sort(key=lambda result: result["location_in_b"] or [math.inf, *result["location_in_a"]])
    for result in () if as_json else results:
        details = f"{_format_positions(earlier, later, result)}; by {result['judged_by']}"
        print_stdout(f"{result['clause_id']}  {result['diff_type']} ({details})")
        print_stdout(f"    {' '.join(result['summary'].split())}")
    for step in trailer.get("debug", {}).get("steps", ()):
        print_stderr(f"{step['step']}: {step['tokens']:,} tokens, {step['ms']:,.0f} ms")
    _print_summary(
        _format_counts(result["diff_type"] for result in results) or "No differences", trailer
    )


def _build_field(
    document: Document, text_name: str = "text", file_name: str = "file"
) -> JsonObject:
    return {text_name if isinstance(document, str) else file_name: document}


def _describe_document(document: Document) -> str:
    return f"{len(document):,} characters" if isinstance(document, str) else document["filename"]


def _fetch_results(
    url: str | None, path: str, body: JsonObject, label: str, as_json: bool
) -> list[JsonObject]:
    results: list[JsonObject] = []
    with send_request(url, path, body) as response:
        result_count = int(response.headers["x-result-count"])
        is_hidden = not result_count or (as_json and sys.stdout.isatty())
        with typer.progressbar(
            length=result_count, label=label, show_pos=True, file=sys.stderr, hidden=is_hidden
        ) as progress_bar:
            for result in iter_json_objects(response):
                results.append(result)
                progress_bar.update(int(len(results) <= result_count))
                if as_json:
                    _print_json(result)
    if len(results) <= result_count:
        raise CommandError(f"the response ended after {len(results)} of {result_count + 1} lines")
    return results


def _print_summary(counts_text: str, trailer: JsonObject) -> None:
    summary = f"{counts_text}. {trailer['total_tokens_used']:,} tokens used."
    print_stderr("\n".join([summary, *trailer.get("warnings", ())]))


def _format_counts(labels: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {label}" for label, count in Counter(labels).most_common())


def _format_location(span: JsonObject) -> str:
    return (format_pages(span.get("pages")) or f"{span['start']}-{span['end']}").ljust(15)


def _format_positions(earlier: Document, later: Document, result: JsonObject) -> str:
    """Format a difference's position in each version, as in "lines 3 → 4"."""
    positions = []
    for document, side in ((earlier, "a"), (later, "b")):
        location, pages = result[f"location_in_{side}"], result.get(f"pages_{side}")
        if not location:
            positions.append(("", "none"))
        elif isinstance(document, str):
            positions.append(("line", str(document.count("\n", 0, location[0]) + 1)))
        else:
            positions.append(("page", str(pages[0])) if pages else ("offset", str(location[0])))
    if len(units := {unit for unit, _ in positions if unit}) == 1:
        return f"{units.pop()}s {' → '.join(number for _, number in positions)}"
    return " → ".join(map(" ".join, positions))


def _format_excerpt(document: Document, span: JsonObject) -> str:
    text = document[span["start"] : span["end"]] if isinstance(document, str) else span["text"]
    excerpt = " ".join(text.split())
    return (
        excerpt[: _MAX_EXCERPT_LENGTH - 1] + "…" if len(excerpt) > _MAX_EXCERPT_LENGTH else excerpt
    )


def _print_json(value: object) -> None:
    typer.echo(json.dumps(value, ensure_ascii=False))
