"""Calls a Reranker application, and returns no results if it is missing, slow or down."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from cachetools import TTLCache

from serve_app.common.logging import log_warning
from serve_app.protocol.internal.reranker import RerankerQuery

# The application's name, then the arguments of `handle_query`: app, query, passages, timeout_s.
RerankerCall = Callable[[str, str, RerankerQuery, list[str], float], Awaitable[list[Any]]]

# The remainder of the timeout is for the RPC.
_MODEL_TIMEOUT_FRACTION = 0.8
# Skip a failed Reranker for this long, so that not every request waits for the full timeout.
_COOLDOWN_S = 5


class RerankerClient:
    def __init__(self, call_reranker: RerankerCall) -> None:
        self._call_reranker = call_reranker
        self._in_cooldown: TTLCache[str, None] = TTLCache(1024, _COOLDOWN_S)
        self._recent_successes: TTLCache[str, None] = TTLCache(1024, _COOLDOWN_S)

    async def query_model(
        self, name: str, app: str, query: RerankerQuery, passages: list[str], timeout_s: float
    ) -> list[Any]:
        """Return one result for each passage that the model processed within `timeout_s`."""
        if name in self._in_cooldown:
            return []
        try:
            async with asyncio.timeout(timeout_s):
                scores = await self._call_reranker(
                    name, app, query, passages, timeout_s * _MODEL_TIMEOUT_FRACTION
                )
        except Exception as error:
            log_warning("reranker_failed", name=name, why=type(error).__name__)
            # Keep calling a Reranker that is only overloaded: its queue length drives autoscaling.
            if name not in self._recent_successes:
                self._in_cooldown[name] = None
            return []
        self._recent_successes[name] = None
        return scores
