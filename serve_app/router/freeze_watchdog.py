"""Kills a Router that is suspended or deadlocked, so that Serve replaces it within seconds.

Serve's health check cannot tell a frozen process from a busy one, so it needs a long timeout, and
a frozen process keeps its database locks against any successor. This subprocess reads the Router's
thread states instead, and SIGKILL releases the locks. Its stdin carries the Router's heartbeats.
"""

import asyncio
import contextlib
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

from serve_app.common.logging import log_error
from serve_app.common.tasks import start_background_task

_HEARTBEAT_INTERVAL_S = 0.25
_POLL_TIMEOUT_S = 0.5
_SUSPENSION_TIMEOUT_S = 2
# Serve makes some blocking calls to its controller, which take seconds on a loaded machine.
_DEADLOCK_TIMEOUT_S = 15
# States in proc_pid_stat(5): running or waiting for a CPU, and waiting for the disk.
_BUSY_STATES = frozenset("RD")
_STOPPED_STATE = "T"


class FreezeWatchdog:
    """Watches the current process and its running event loop."""

    def __init__(self, deadlock_timeout_s: float = _DEADLOCK_TIMEOUT_S) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(os.getpid()), str(deadlock_timeout_s)],
            stdin=subprocess.PIPE,
            bufsize=0,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            # A signal to the Router's process group must not suspend the watchdog too.
            start_new_session=True,
        )
        self._task = start_background_task("watchdog", self._send_heartbeats())

    def close(self) -> None:
        self._task.cancel()
        self._process.kill()
        self._process.communicate()

    async def _send_heartbeats(self) -> None:
        assert self._process.stdin
        os.set_blocking(self._process.stdin.fileno(), False)
        while self._process.poll() is None:
            self._process.stdin.write(b".")
            await asyncio.sleep(_HEARTBEAT_INTERVAL_S)
        raise ChildProcessError("the watchdog process exited")


def _read_thread_states(pid: int) -> set[str]:
    states = set()
    for path in Path(f"/proc/{pid}/task").glob("*/stat"):
        # The thread may have exited.
        with contextlib.suppress(OSError):
            states.add(path.read_text(errors="replace").rpartition(")")[2].split()[0])
    return states


def _watch_process(pid: int, deadlock_timeout_s: float) -> None:
    # A sum of poll timeouts, not clock time, so that suspending the whole machine does not count.
    frozen_s, has_event_loop_started = 0.0, False
    while os.getppid() == pid:
        if select.select([sys.stdin], [], [], _POLL_TIMEOUT_S)[0]:
            if not os.read(sys.stdin.fileno(), 4096):
                return
            frozen_s, has_event_loop_started = 0, True
            continue
        states = _read_thread_states(pid)
        is_suspended = _STOPPED_STATE in states
        # Before its first heartbeat, the Router blocks on the database by design.
        is_blocked = has_event_loop_started and bool(states) and not states & _BUSY_STATES
        if is_suspended or is_blocked:
            frozen_s += _POLL_TIMEOUT_S
        if frozen_s >= (_SUSPENSION_TIMEOUT_S if is_suspended else deadlock_timeout_s):
            log_error("router_frozen", pid=pid, why="suspended" if is_suspended else "deadlocked")
            os.kill(pid, signal.SIGKILL)
            return


if __name__ == "__main__":
    _watch_process(int(sys.argv[1]), float(sys.argv[2]))
