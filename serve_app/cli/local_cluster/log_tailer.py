"""Prints the gateway's log while `up` runs."""

from collections import deque
from pathlib import Path

from serve_app.cli.terminal import print_stderr


class WorkerLogTailer:
    """Tails the replicas' log files, and prints only the gateway's structured events."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # The latest unstructured lines, such as a model server's startup error.
        self.recent_lines: deque[str] = deque(maxlen=200)
        self._offsets: dict[Path, int] = {}

    def print_new_events(self) -> None:
        for file in self.directory.glob("worker-*.err"):
            offset, size = self._offsets.get(file, 0), file.stat().st_size
            if size == offset:
                continue
            with file.open("rb") as stream:
                # A `size` below `offset` means that the file was rotated.
                start = stream.seek(offset if size > offset else 0)
                complete_lines, newline, _ = stream.read().rpartition(b"\n")
            self._offsets[file] = start + len(complete_lines + newline)
            lines = complete_lines.decode(errors="replace").split("\n")
            if events := [line for line in lines if line.startswith('{"event"')]:
                print_stderr("\n".join(events))
            self.recent_lines.extend(line for line in lines if line and line[0] not in "{:")
