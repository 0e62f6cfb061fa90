"""The logger: one JSON object per line on standard error, which Ray collects."""

import contextlib
import os
import time
import traceback
from functools import partial
from typing import Literal

import msgspec

LogLevel = Literal["info", "warning", "error"]


def log_event(level: LogLevel, event: str, **fields: object) -> None:
    record = {"event": event, "level": level, "time": round(time.time(), 3), **fields}
    # Bypass sys.stderr: Serve replaces it with a logger that buffers a thousand lines.
    # A full disk must not fail the caller, which may be settling a lease or retrying a commit.
    with contextlib.suppress(OSError):
        os.write(2, msgspec.json.encode(record) + b"\n")


log_info = partial(log_event, "info")
log_warning = partial(log_event, "warning")
log_error = partial(log_event, "error")


def log_exception(component: str, error: BaseException) -> None:
    """Logs an unexpected exception's type and traceback. Its message could quote a prompt."""
    frames = traceback.format_tb(error.__traceback__)
    # The operating system's description of an error never contains user data. Libraries' subclasses
    # of OSError, such as `ssl.SSLError`, have codes of their own in `errno`.
    error_code = getattr(error, "errno", None) if type(error).__module__ == "builtins" else None
    cause = os.strerror(error_code) if isinstance(error_code, int) else None
    log_error("fault", where=component, type=type(error).__name__, why=cause, at=frames)
