"""Turns SIGINT, SIGTERM and SIGHUP into an orderly stop of `up`."""

import contextlib
import math
import signal
import time
from collections.abc import Iterator

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Wrappers such as `timeout` and `uv run` forward a signal that the process group also received.
_DUPLICATE_SIGNAL_WINDOW_S = 0.5


class StopSignalHandler:
    """The first signal raises KeyboardInterrupt, and a later one ends the drain period."""

    def __init__(self, drain_timeout_s: float) -> None:
        self._drain_timeout_s = drain_timeout_s
        self._stopping_since = math.inf

    def install_handlers(self) -> None:
        for signal_number in _STOP_SIGNALS:
            # `nohup` ignores SIGHUP, so that the process outlives its terminal.
            if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:
                signal.signal(signal_number, self._handle_signal)

    def begin_stop(self) -> None:
        """Starts the drain period. No signal raises afterwards."""
        self._stopping_since = min(self._stopping_since, time.monotonic())

    def get_drain_deadline(self) -> float:
        return self._stopping_since + self._drain_timeout_s

    @contextlib.contextmanager
    def shield_child_processes(self) -> Iterator[None]:
        """Processes started in this block inherit a mask that blocks the stop signals.

        A signal to the whole process group would otherwise stop Ray before the gateway drains.
        """
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            yield
        finally:
            # `ray.init` installs its own SIGTERM handler.
            self.install_handlers()
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def _handle_signal(self, *_: object) -> None:
        if self._stopping_since == math.inf:
            self.begin_stop()
            raise KeyboardInterrupt
        if time.monotonic() - self._stopping_since > _DUPLICATE_SIGNAL_WINDOW_S:
            self._drain_timeout_s = 0
