"""Cooperative preemption and cancellation of a CPU-bound job's thread."""

import threading
from collections.abc import Iterable, Iterator
from contextvars import ContextVar


class JobCancelledError(BaseException):
    """Not an `Exception`, so that the fallbacks for a model's failure do not catch it."""


class JobControl:
    """The scheduler writes it, and the job's thread reads it at each preemption point."""

    def __init__(self) -> None:
        self.can_run = threading.Event()
        self.is_cancelled = False


current_job_control: ContextVar[JobControl | None] = ContextVar("job_control", default=None)


def check_preemption() -> None:
    """Blocks while another job has the CPU. Call it every few milliseconds, holding no lock."""
    if control := current_job_control.get():
        if not (control.can_run.is_set() or control.is_cancelled):
            control.can_run.wait()
        if control.is_cancelled:
            raise JobCancelledError


def iter_preemptibly[T](items: Iterable[T]) -> Iterator[T]:
    for item in items:
        check_preemption()
        yield item
