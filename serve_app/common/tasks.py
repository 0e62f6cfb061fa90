"""Starts the tasks that no caller awaits, so that none of them fails without a log record."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from serve_app.common.logging import log_exception

_RESTART_DELAY_S = 1

# The event loop keeps only weak references to its tasks.
_running_tasks: set[asyncio.Task[Any]] = set()


def start_background_task[T](component: str, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Runs `coroutine` once. If it raises, logs a `fault` whose `where` is `component`."""
    task = asyncio.create_task(coroutine, name=component)
    _running_tasks.add(task)
    task.add_done_callback(_handle_task_exit)
    return task


def start_background_loop(
    component: str, run_loop: Callable[[], Awaitable[None]]
) -> asyncio.Task[None]:
    """Calls `run_loop` until it returns or is cancelled, logging each exception that it raises."""

    async def run_with_restarts() -> None:
        while True:
            try:
                return await run_loop()
            except Exception as error:
                log_exception(component, error)
            await asyncio.sleep(_RESTART_DELAY_S)

    return start_background_task(component, run_with_restarts())


def _handle_task_exit(task: asyncio.Task[Any]) -> None:
    _running_tasks.discard(task)
    if not task.cancelled() and (error := task.exception()):
        log_exception(task.get_name(), error)
