"""Runs blocking database queries in a thread pool, with a bounded queue per caller."""

import asyncio
import os
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

import sqlalchemy as sa

from serve_app.common.logging import log_exception
from serve_app.protocol.errors import ServiceUnavailableError
from serve_app.storage.database import LedgerError

# Bounds each caller's share of the queue, so that one caller cannot starve the others.
_MAX_PENDING_PER_CALLER = 20


class DatabaseExecutor:
    def __init__(
        self, get_engine: Callable[[], Awaitable[sa.Engine]], thread_count: int, niceness: int = 0
    ) -> None:
        self._get_engine = get_engine
        # On Linux, niceness is per thread, so the event loop keeps its priority.
        self._thread_pool = ThreadPoolExecutor(thread_count, "console", os.nice, (niceness,))
        self._pending_counts: Counter[str] = Counter()

    async def run_query[T](self, caller_id: str, query: Callable[[sa.Engine], T]) -> T:
        if self._pending_counts[caller_id] >= _MAX_PENDING_PER_CALLER:
            raise ServiceUnavailableError(
                f"This key has {_MAX_PENDING_PER_CALLER} console queries pending. Retry shortly."
            )
        self._pending_counts[caller_id] += 1
        try:
            engine = await self._get_engine()
            return await asyncio.wrap_future(self._thread_pool.submit(query, engine))
        except (sa.exc.OperationalError, sa.exc.TimeoutError, LedgerError) as error:
            log_exception("console", error)
            raise ServiceUnavailableError(
                "The console cannot reach its database. Retry shortly."
            ) from None
        finally:
            self._pending_counts -= Counter([caller_id])
