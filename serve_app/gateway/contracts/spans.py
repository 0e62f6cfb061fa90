"""`/v1/spans`: finds the typed spans of a contract."""

from serve_app.gateway.contracts.documents import Contract, load_contracts
from serve_app.gateway.contracts.model_calls import ModelCallSession, ResultLine
from serve_app.gateway.contracts.schemas import SpansBody, get_source
from serve_app.protocol.errors import ServiceUnavailableError
from serve_app.text.spans.job import SpanJob, SpanResult, TypedSpan


async def request_spans(
    session: ModelCallSession, text: str, budget_tokens: int | None = None
) -> SpanResult:
    if budget_tokens is not None and session.tokenizer is None:
        raise ServiceUnavailableError(
            "The model has not started, and budget_tokens needs its tokenizer. Retry shortly."
        )
    span_types = session.pipeline.get_snapshot().config.all_span_types
    job = SpanJob(session.app.app, text, span_types, session.tokenizer, budget_tokens)
    with session.context.time_stage("spans"):
        return await session.pipeline.workers.find_spans(job, session.context.record)


def serialize_span(span: TypedSpan, contract: Contract) -> ResultLine:
    line = {"start": span.start, "end": span.end, "type": span.type, "score": round(span.score, 3)}
    return line | contract.describe_range((span.start, span.end))


async def build_spans_response(session: ModelCallSession, body: SpansBody) -> ResultLine:
    (contract,) = await load_contracts(session, get_source(body, "text", "file"))
    span_result = await request_spans(session, contract.text, body.budget_tokens)
    return {
        "spans": [
            serialize_span(span, contract)
            | {"tokens": span.token_count if session.tokenizer else None}
            for span in span_result.spans
        ],
        "cached": span_result.cached,
        "warnings": [*contract.warnings, *span_result.warnings],
    }
