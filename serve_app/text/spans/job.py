"""Runs span detection on one text, with caching, token counts and budget selection."""

from collections.abc import Sequence
from itertools import batched

from msgspec import Struct, field

from serve_app.common.cache import AppScopedCache, hash_text
from serve_app.config.spans import SpanTypeConfig
from serve_app.protocol.internal.jobs import JobTicket
from serve_app.text.language.sentences import count_utf8_bytes
from serve_app.text.spans.detection import find_span_matches
from serve_app.text.spans.merging import merge_matches
from serve_app.text.spans.model_client import ModelQueryFunction, SpanModelClient
from serve_app.text.tokenization.counter import get_token_counter

_TOKEN_COUNT_BATCH_SIZE = 1024
_SPAN_BYTES = 250


class SpanJob(Struct, frozen=True, tag="span_job"):
    app: str = field(name="app")
    text: str = field(name="text")
    types: dict[str, SpanTypeConfig] = field(name="types")
    # If None, each `token_count` is 0 and `budget_tokens` counts UTF-8 bytes.
    tokenizer: str | None = field(name="tokenizer")
    budget_tokens: int | None = field(name="budget_tokens", default=None)
    ticket: JobTicket = field(name="ticket", default=JobTicket())


class TypedSpan(Struct, frozen=True):
    start: int = field(name="start")
    end: int = field(name="end")
    type: str = field(name="type")
    score: float = field(name="score")
    # `score` times the type's `weight`.
    weighted_score: float = field(name="weighted_score")
    token_count: int = field(name="token_count")
    is_table: bool = field(name="is_table")


class SpanResult(Struct, frozen=True):
    spans: list[TypedSpan] = field(name="spans")
    cached: bool = field(name="cached")
    warnings: list[str] = field(name="warnings")


SPAN_CACHE = AppScopedCache[tuple[TypedSpan, ...]](
    32 * 2**20, lambda spans: _SPAN_BYTES * len(spans)
)


def run_span_job(job: SpanJob, query_model: ModelQueryFunction | None = None) -> SpanResult:
    """A model failure adds a warning and disables caching, but never fails the job."""
    types_repr = repr(
        [(type_name, span_type.model_dump()) for type_name, span_type in job.types.items()]
    )
    cache_key = hash_text(job.text), hash_text(types_repr), job.tokenizer
    if (spans := SPAN_CACHE.get(job.app, cache_key)) is not None:
        return SpanResult(_select_within_budget(job, spans), True, [])
    model_client = SpanModelClient(job.app, query_model)
    spans = _compute_spans(job, model_client)
    if not model_client.warnings:
        SPAN_CACHE.put(job.app, cache_key, spans)
    return SpanResult(_select_within_budget(job, spans), False, model_client.warnings)


def _compute_spans(job: SpanJob, model_client: SpanModelClient) -> tuple[TypedSpan, ...]:
    matches = merge_matches(job.text, find_span_matches(job.text, job.types, model_client))
    spans: list[TypedSpan] = []
    for batch in batched(matches, _TOKEN_COUNT_BATCH_SIZE, strict=False):
        texts = [job.text[match.start : match.end] for match in batch]
        token_counts = (
            get_token_counter(job.tokenizer).count_texts(texts)
            if job.tokenizer
            else [0] * len(texts)
        )
        spans += (
            TypedSpan(
                match.start,
                match.end,
                match.type,
                match.score,
                match.weighted_score,
                token_count,
                match.is_table,
            )
            for match, token_count in zip(batch, token_counts, strict=True)
        )
    return tuple(spans)


def _select_within_budget(job: SpanJob, spans: Sequence[TypedSpan]) -> list[TypedSpan]:
    """Selects greedily by `weighted_score`, skipping spans that exceed the remaining budget."""
    if (remaining_budget := job.budget_tokens) is None:
        return list(spans)
    selected_spans = []
    for span in sorted(spans, key=lambda span: -span.weighted_score):
        cost = (
            span.token_count if job.tokenizer else count_utf8_bytes(job.text[span.start : span.end])
        )
        if cost <= remaining_budget:
            remaining_budget -= cost
            selected_spans.append(span)
    return sorted(selected_spans, key=lambda span: span.start)
