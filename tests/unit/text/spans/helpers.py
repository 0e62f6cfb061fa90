from serve_app.config.spans import BUILTIN_SPAN_TYPES, SpanTypeConfig
from serve_app.text.spans.job import SpanJob, run_span_job


def find_spans(
    text, types=None, *, app="app", tokenizer=None, budget_tokens=None, query_model=None
):
    """Runs a span job and checks its invariants. `types` has the config file's format."""
    types = (
        {name: SpanTypeConfig(**fields) for name, fields in types.items()}
        if types
        else BUILTIN_SPAN_TYPES
    )
    result = run_span_job(SpanJob(app, text, types, tokenizer, budget_tokens), query_model)
    boundaries = [
        0,
        *(offset for span in result.spans for offset in (span.start, span.end)),
        len(text),
    ]
    assert boundaries == sorted(boundaries)
    assert all(0 < span.score <= 1 and span.start < span.end for span in result.spans)
    return result


def find_span_texts(text, types=None, **options):
    spans = find_spans(text, types, **options).spans
    return [(span.type, text[span.start : span.end]) for span in spans]
