"""How `up` and its child processes respond to stop signals."""

import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from serve_app.cli.local_cluster import stop_signals


@pytest.fixture
def handler():
    previous_handlers = {number: signal.getsignal(number) for number in stop_signals._STOP_SIGNALS}
    # The test run itself may be under `nohup`.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    handler = stop_signals.StopSignalHandler(drain_timeout_s=15)
    handler.install_handlers()
    yield handler
    for number, previous_handler in previous_handlers.items():
        signal.signal(number, previous_handler)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_second_signal_ends_drain_unless_it_is_a_duplicate(handler, monkeypatch, signal_number):
    now = 100
    monkeypatch.setattr(stop_signals, "time", SimpleNamespace(monotonic=lambda: now))
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal_number)
    now = 100.1
    signal.raise_signal(signal_number)
    assert handler.get_drain_deadline() == 115
    now = 101
    signal.raise_signal(signal_number)
    assert handler.get_drain_deadline() <= now


def test_sighup_stays_ignored_under_nohup(handler):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    handler.install_handlers()
    assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN


def test_shielded_child_process_survives_sigterm(handler):
    with handler.shield_child_processes():
        child = subprocess.Popen([sys.executable, "-Sc", "input()"], stdin=subprocess.PIPE)
    child.terminate()
    child.communicate(b"\n")
    assert child.returncode == 0
    assert signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [])
