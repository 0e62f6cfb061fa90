"""SQL expressions for each report label and measure, over a row of `requests` or `rollups`."""

from typing import Any

import sqlalchemy as sa

from serve_app.protocol.internal.signals import ANOMALY_DESCRIPTIONS, FINISH_CATEGORIES
from serve_app.storage.tables import IS_REJECTED, IS_SHRUNK, LABELS, MEASURES, requests, rollups

ColumnExpressions = dict[str, sa.ColumnElement[Any]]

_TOKEN_COLUMNS = ("charged_tokens", "prompt_tokens", "output_tokens", "summary_tokens")
_ERROR_CODE_BY_MEASURE = {
    "overflows": "context_length_exceeded",
    "over_budget": "request_exceeds_budget",
    "throttled": "rate_limit_exceeded",
    "out_of_quota": "insufficient_quota",
}
# `rollups` has no status column, so the error code distinguishes a 5xx from a 4xx.
_SERVER_ERROR_CODES = (
    "internal_error", "ingress_lost", "service_unavailable", "stream_interrupted", "timeout",
)  # fmt: skip
_CLIENT_DISCONNECT_CODE = "client_left"


def _build_case(condition: Any, amount: Any = 1) -> sa.ColumnElement[int]:
    return sa.case((condition, amount), else_=0)


def _build_membership_test(column: Any, values: tuple[str, ...]) -> sa.ColumnElement[bool]:
    # OR instead of IN, because SQLAlchemy re-expands an IN clause on every execution.
    return sa.or_(*(column == value for value in values))


def _build_finish_expression(
    has_response: Any, finish_reason: Any, is_empty: Any
) -> sa.ColumnElement[str]:
    """The SQL equivalent of `signals.classify_finish`."""
    return sa.case(
        (~has_response, ""),
        (is_empty & (finish_reason != "content_filter"), "empty"),
        (_build_membership_test(finish_reason, FINISH_CATEGORIES), finish_reason),
        else_="other",
    )


def _build_common_expressions(
    columns: Any, request_count: Any, has_response: Any, finish: Any
) -> ColumnExpressions:
    tokens = {name: sa.func.coalesce(columns[name], 0) for name in _TOKEN_COLUMNS}
    return {
        **{name: sa.func.coalesce(columns.get(name), "") for name in LABELS if name in columns},
        **tokens,
        **{
            name: _build_case(columns.error == code, request_count)
            for name, code in _ERROR_CODE_BY_MEASURE.items()
        },
        **{name: _build_case(finish == name, request_count) for name in FINISH_CATEGORIES},
        "finish": finish,
        "requests": request_count,
        "input": _build_case(has_response, tokens["prompt_tokens"] + tokens["summary_tokens"]),
        "output": _build_case(has_response, tokens["output_tokens"]),
    }


def _build_request_expressions() -> ColumnExpressions:
    columns = requests.c
    has_response = (columns.status == 200) & columns.finish_reason.is_not(None)
    is_unusable = has_response & (columns.empty | (columns.finish_reason == "content_filter"))
    finish = _build_finish_expression(has_response, columns.finish_reason, columns.empty)
    return _build_common_expressions(columns, sa.literal(1), has_response, finish) | {
        "saved_tokens": _build_case(IS_SHRUNK, columns.original_tokens - columns.input_tokens),
        "shrunk": _build_case(IS_SHRUNK),
        "refusals": _build_case(IS_REJECTED),
        "errors": _build_case(columns.status >= 500),
        "documents": _build_case(columns.chunk_calls > 0),
        "chunk_calls": columns.chunk_calls,
        **{
            f"any_{anomaly}": _build_case((columns[anomaly] > 0) & has_response)
            for anomaly in ANOMALY_DESCRIPTIONS
        },
        **{
            f"empty_{anomaly}": _build_case((columns[anomaly] > 0) & is_unusable)
            for anomaly in ANOMALY_DESCRIPTIONS
        },
    }


def _build_rollup_expressions() -> ColumnExpressions:
    """For roll-ups that predate `sums`. Measures that cannot be derived from them are 0."""
    columns = rollups.c
    has_response = (columns.error == "") & (columns.finish_reason != "")
    is_server_error = _build_membership_test(columns.error, _SERVER_ERROR_CODES)
    zero_measures: ColumnExpressions = {name: sa.literal(0) for name in MEASURES}
    return {
        **zero_measures,
        **_build_common_expressions(
            columns,
            columns.requests,
            has_response,
            _build_finish_expression(has_response, columns.finish_reason, sa.false()),
        ),
        "user": sa.literal(""),
        "saved_tokens": _build_case(
            has_response & IS_SHRUNK, columns.original_tokens - columns.input_tokens
        ),
        "refusals": _build_case(
            ~is_server_error
            & ~_build_membership_test(columns.error, ("", _CLIENT_DISCONNECT_CODE)),
            columns.requests,
        ),
        "errors": _build_case(is_server_error, columns.requests),
    }


REQUEST_EXPRESSIONS, ROLLUP_EXPRESSIONS = _build_request_expressions(), _build_rollup_expressions()
