"""The watchdog kills a frozen process, and spares a busy one."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the watchdog reads /proc")

SCRIPT = """
import asyncio, os, signal, threading, time
from serve_app.router.freeze_watchdog import FreezeWatchdog

def use_cpu(duration_s):
    deadline = time.monotonic() + duration_s
    while time.monotonic() < deadline:
        pass

def wait_for_busy_thread(duration_s):
    (thread := threading.Thread(target=use_cpu, args=[duration_s])).start()
    thread.join()

async def main():
    watchdog = FreezeWatchdog(deadlock_timeout_s=2)
    {start_up}
    await asyncio.sleep(0.1)
    {action}
    watchdog.close()

asyncio.run(main())
"""
SUSPEND = "os.killpg(0, signal.SIGSTOP)"
# Both timeouts are 2 s. Each value is (start-up, action).
SCENARIOS = {
    "suspended": ("", SUSPEND),
    "suspended during start-up": (SUSPEND, ""),
    "deadlocked": ("", "threading.Event().wait()"),
    "idle": ("", "await asyncio.sleep(4)"),
    "busy": ("", "use_cpu(2); wait_for_busy_thread(3)"),
    "blocked during start-up": ("time.sleep(4)", ""),
}


@pytest.fixture(scope="module")
def results():
    def run_scenario(scenario):
        script = SCRIPT.format(start_up=scenario[0], action=scenario[1])
        return subprocess.run(
            [sys.executable, "-c", script],
            cwd=Path(__file__).parents[3],
            capture_output=True,
            start_new_session=True,
            timeout=60,
        )

    with ThreadPoolExecutor(len(SCENARIOS)) as executor:
        return dict(zip(SCENARIOS, executor.map(run_scenario, SCENARIOS.values()), strict=True))


@pytest.mark.parametrize("scenario", ["suspended", "suspended during start-up", "deadlocked"])
def test_frozen_process_is_killed(results, scenario):
    assert results[scenario].returncode == -signal.SIGKILL
    record = json.loads(results[scenario].stderr)
    assert (record["event"], record["why"]) == ("router_frozen", scenario.split()[0])


@pytest.mark.parametrize("scenario", ["idle", "busy", "blocked during start-up"])
def test_healthy_process_is_not_killed(results, scenario):
    assert (results[scenario].returncode, results[scenario].stderr) == (0, b"")
