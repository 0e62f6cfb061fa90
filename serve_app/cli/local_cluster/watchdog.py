"""Kills the processes that `up` started and removes its temporary directory, even after SIGKILL.

Runs as a subprocess with that directory as its argument. Its stdin is a pipe from `up`, which
closes when `up` exits.
"""

import contextlib
import select
import shutil
import sys
from collections.abc import Collection

import psutil


def kill_processes(processes: Collection[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(list(processes), timeout=2)


def _watch_parent_process(temp_directory: str) -> None:
    current_process = psutil.Process()
    parent = psutil.Process(current_process.ppid())
    # Orphans are reparented, so descendants must be recorded while the parent is alive.
    descendants: set[psutil.Process] = set()
    while not select.select([sys.stdin], [], [], 1)[0]:
        with contextlib.suppress(psutil.NoSuchProcess):
            running_descendants = {child for child in descendants if child.is_running()}
            descendants = running_descendants.union(parent.children(recursive=True))
    descendants.discard(current_process)
    for process in list(descendants):
        with contextlib.suppress(psutil.NoSuchProcess):
            descendants.update(process.children(recursive=True))
    kill_processes(descendants)
    shutil.rmtree(temp_directory, ignore_errors=True)


if __name__ == "__main__":
    _watch_parent_process(sys.argv[1])
