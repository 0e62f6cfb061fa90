"""Background tasks log their failures, and the logger never raises."""

import asyncio
import errno
import json
import socket
import ssl
from types import SimpleNamespace

import pytest

from serve_app.common import logging, tasks


async def test_task_failure_is_logged_with_its_cause_but_not_its_message(capfd):
    async def write_file():
        raise OSError(errno.ENOSPC, "a prompt")

    await asyncio.wait([tasks.start_background_task("writer", write_file())])
    record = json.loads(capfd.readouterr().err)
    del record["time"], record["at"]
    assert record == {
        "event": "fault",
        "level": "error",
        "where": "writer",
        "type": "OSError",
        "why": "No space left on device",
    }


@pytest.mark.parametrize(
    "error",
    [OSError("a prompt", "a path"), ssl.SSLError(1, "a prompt"), socket.gaierror(-2, "a host")],
)
def test_error_code_that_is_not_an_errno_gives_no_cause(capfd, error):
    logging.log_exception("writer", error)
    assert json.loads(capfd.readouterr().err)["why"] is None


async def test_cancelled_loop_logs_nothing(capfd):
    task = tasks.start_background_loop("idle", asyncio.Event().wait)
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert capfd.readouterr().err == ""


async def test_loop_restarts_after_each_failure_until_it_returns(capfd, monkeypatch):
    monkeypatch.setattr(tasks, "_RESTART_DELAY_S", 0)
    errors = [KeyError(), ValueError()]

    async def run_loop():
        if errors:
            raise errors.pop()

    await tasks.start_background_loop("loop", run_loop)
    records = map(json.loads, capfd.readouterr().err.splitlines())
    assert [record["type"] for record in records] == ["ValueError", "KeyError"]


def test_logging_to_full_disk_does_not_raise(monkeypatch):
    attempted_lines = []

    def write_line(_, line):
        attempted_lines.append(line)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(logging, "os", SimpleNamespace(write=write_line))
    logging.log_error("ledger_down")
    assert len(attempted_lines) == 1
