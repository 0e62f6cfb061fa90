"""Returns freed heap memory to the operating system."""

import asyncio
import ctypes

from serve_app.common.tasks import start_background_task

_TRIM_DELAY_S = 5
# glibc keeps freed blocks of up to 32 MiB in its heaps. Other C libraries lack this function.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


class HeapTrimmer:
    def __init__(self) -> None:
        self._task: asyncio.Task[None] | None = None

    def schedule_trim(self) -> None:
        """Trims at most once in `_TRIM_DELAY_S`, because reusing a trimmed page faults."""
        if _malloc_trim and (self._task is None or self._task.done()):
            self._task = start_background_task("heap_trim", _trim_heap())


async def _trim_heap() -> None:
    assert _malloc_trim
    await asyncio.sleep(_TRIM_DELAY_S)
    await asyncio.to_thread(_malloc_trim, 0)
