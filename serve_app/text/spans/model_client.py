"""Queries the models of span types, and records a warning for each incomplete result."""

import math
import time
from collections.abc import Callable
from typing import Any

from serve_app.common.logging import log_exception
from serve_app.config.spans import SpanTypeConfig
from serve_app.protocol.internal.reranker import EntityQuery, RerankerQuery, SimilarityQuery

# (Reranker application, app, query, passages, timeout_s). It blocks, and returns predictions for
# the prefix of the passages that was processed before the timeout.
ModelQueryFunction = Callable[[str, str, RerankerQuery, list[str], float], list[Any]]

_MAX_PASSAGES_PER_CALL = 256


class SpanModelClient:
    """Serves one job. `deadline` is a `time.monotonic()` value that bounds every query."""

    def __init__(
        self, app: str, query_model: ModelQueryFunction | None, deadline: float = math.inf
    ) -> None:
        self._app, self._query_model, self._deadline = app, query_model, deadline
        self._warnings_by_type: dict[str, str] = {}

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings_by_type.values())

    def fetch_predictions(
        self, type_name: str, span_type: SpanTypeConfig, passages: list[str]
    ) -> list[Any]:
        """Returns predictions for all `passages`, or a prefix if a query fails or times out."""
        deadline = min(self._deadline, time.monotonic() + span_type.deadline)
        predictions: list[Any] = []
        while type_name not in self._warnings_by_type and len(predictions) < len(passages):
            batch = passages[len(predictions) : len(predictions) + _MAX_PASSAGES_PER_CALL]
            batch_predictions = self._query_batch(span_type, batch, deadline - time.monotonic())
            predictions += batch_predictions
            if len(batch_predictions) < len(batch):
                self._warnings_by_type[type_name] = _format_warning(
                    type_name, span_type, len(predictions), len(passages)
                )
        return predictions

    def _query_batch(
        self, span_type: SpanTypeConfig, batch: list[str], timeout_s: float
    ) -> list[Any]:
        if not (self._query_model and span_type.reranker and timeout_s > 0):
            return []
        query = (
            EntityQuery(span_type.labels)
            if span_type.labels
            else SimilarityQuery(span_type.examples)
        )
        try:
            predictions = self._query_model(span_type.reranker, self._app, query, batch, timeout_s)
            return predictions[: len(batch)]
        except Exception as error:
            log_exception("span_model", error)
            return []


def _format_warning(
    type_name: str, span_type: SpanTypeConfig, processed_count: int, total_count: int
) -> str:
    prefix = f"Spans of type {type_name!r} may be missing: model {span_type.reranker!r}"
    if processed_count:
        return (
            f"{prefix} processed {processed_count:,} of {total_count:,} sentences before the "
            "deadline. A retry resumes from its cached results."
        )
    mismatch = "lack the type's labels" if span_type.labels else "be of the wrong kind"
    return f"{prefix} did not respond. It may be starting, busy or not deployed, or {mismatch}."
