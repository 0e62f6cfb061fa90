"""`weighbridge ask`: streams an answer about a file, then prints the context report."""

import heapq
import json
from collections.abc import Mapping
from pathlib import Path

from serve_app.cli.documents import Document, format_pages
from serve_app.cli.gateway_client import JsonObject, iter_json_objects, send_request
from serve_app.cli.terminal import CommandError, print_stderr, print_stdout

_MAX_LISTED_REMOVALS = 8


def run_ask(
    document: Document,
    question: str,
    model: str | None,
    url: str | None,
    max_tokens: int | None,
    report_file: Path | None,
) -> None:
    if not question.strip():
        raise CommandError("the question is empty")
    content = (
        f"{document}\n\n{question}"
        if isinstance(document, str)
        else [{"type": "file", "file": document}, {"type": "text", "text": question}]
    )
    body = {
        "model": model or _fetch_default_model(url),
        "messages": [{"role": "user", "content": content}],
        "max_tokens": max_tokens,
        "stream": True,
        "context_budget": {"query": question},
    }
    report = finish_reason = None
    with send_request(url, "chat/completions", body, follow_redirects=True) as response:
        for chunk in iter_json_objects(response):
            report = report or chunk.get("context_report")
            for choice in chunk["choices"]:
                print_stdout(choice["delta"].get("content") or "", newline=False)
                finish_reason = choice.get("finish_reason")
    print_stdout("")
    if finish_reason == "length":
        print_stderr("(The answer reached its output token limit.)")
    print_stderr("\n" + _format_context_report(report, response.headers))
    if report_file:
        report_file.write_text(json.dumps(report, ensure_ascii=False, indent=2), encoding="utf-8")


def _fetch_default_model(url: str | None) -> str:
    with send_request(url, "models", follow_redirects=True) as response:
        for model in json.loads(response.read())["data"]:
            return str(model["id"])
    raise CommandError("the API key has access to no model")


def _format_context_report(report: JsonObject | None, headers: Mapping[str, str]) -> str:
    if not report or not report["strategies"]:
        input_tokens = int(headers.get("x-context-input-tokens", 0))
        pool = headers.get("x-context-pool")
        summary = f"Not shrunk: all {input_tokens:,} tokens were sent to pool {pool}."
        return "\n".join([summary, *(report["advice"] if report else ())])
    lines = [
        f"Shrunk from {report['original_tokens']:,} to {report['input_tokens']:,} tokens for pool "
        f"{report['pool']} (limit {report['limit']:,}) by {', '.join(report['strategies'])}.",
        f"Removed {len(report['removed'])} ranges. The largest:",
    ]
    largest_removals = heapq.nlargest(
        _MAX_LISTED_REMOVALS, enumerate(report["removed"]), key=lambda entry: entry[1]["tokens"]
    )
    for _, removal in sorted(largest_removals):
        location = format_pages(removal.get("pages")) or (
            f"characters {removal['start']:,}-{removal['end']:,}"
        )
        heading = " ".join((removal["heading"] or "").split())[:60]
        size = f"{removal['tokens']:>9,} tokens"
        lines.append(f"  {size} {removal['how']:<10} {location:<28} {heading}".rstrip())
    return "\n".join([*lines, *report["advice"]])
