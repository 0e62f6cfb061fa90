"""Parses each file in a new process, so that a crash, a hang or a leak affects only that file.

PDFium is also not thread-safe. The job's thread polls the child and so keeps its turn on the CPU:
each flow of the fair queue runs one child at a time.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

from msgspec import msgpack

from serve_app.common.logging import log_error
from serve_app.common.preemption import check_preemption
from serve_app.protocol.errors import ServiceUnavailableError
from serve_app.text.files import child_main
from serve_app.text.files.formats import FileFormat
from serve_app.text.files.model import ExtractedText, ExtractionError

_CPU_LIMIT_S = 60
_MEMORY_LIMIT_BYTES = 2 * 2**30
# Stops a child that is blocked, and so never reaches `_CPU_LIMIT_S`.
_TIMEOUT_S = 300
_POLL_INTERVAL_S = 0.02
_COMMAND = (sys.executable, "-P", "-m", child_main.__name__)


def extract_in_child_process(file_format: FileFormat, data: bytes) -> ExtractedText:
    with subprocess.Popen(
        (*_COMMAND, file_format, str(_CPU_LIMIT_S), str(_MEMORY_LIMIT_BYTES)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # A library's messages may quote the file.
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    ) as process:
        try:
            output = _exchange_data(process, data)
        finally:
            process.kill()
    if process.returncode:
        raise _build_exit_error(file_format, process.returncode)
    reply: child_main.ExtractionReply = msgpack.decode(output, type=child_main.ExtractionReply)
    if isinstance(reply, str):
        raise ExtractionError(reply)
    return reply


def _exchange_data(process: subprocess.Popen[bytes], data: bytes) -> bytes:
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(data)
    process.stdin = None
    for _ in range(round(_TIMEOUT_S / _POLL_INTERVAL_S)):
        check_preemption()
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=_POLL_INTERVAL_S)[0]
    raise ExtractionError(f"could not be read within {_TIMEOUT_S} s. Send it in parts")


def _build_exit_error(file_format: FileFormat, exit_status: int) -> Exception:
    log_error("file_parser_failed", format=file_format, exit_status=exit_status)
    if exit_status == -signal.SIGXCPU:
        return ExtractionError(f"needs more than {_CPU_LIMIT_S} s of CPU to read. Send it in parts")
    if exit_status > 0 or -exit_status in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        return ServiceUnavailableError(
            f"The gateway's file parser exited with status {exit_status}. Retry, and tell the "
            "gateway's operator if it recurs."
        )
    return ExtractionError(
        f"is damaged, or needs more than {_MEMORY_LIMIT_BYTES // 2**20} MiB of memory to read: "
        f"its parser crashed with signal {-exit_status}"
    )
