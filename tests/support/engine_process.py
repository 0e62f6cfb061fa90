"""The simulated engine in a subprocess, so that a test can kill or suspend it."""

import contextlib
import subprocess
import sys

import httpx

from serve_app.common.ports import find_free_port
from tests.support.cluster import REPOSITORY_ROOT
from tests.support.waiting import wait_until


class SimulatedEngineProcess(subprocess.Popen):
    def __init__(self, *flags):
        port = find_free_port()
        self.url = f"http://127.0.0.1:{port}"
        module = "tests.support.simulated_engine"
        super().__init__(
            [sys.executable, "-m", module, "--port", str(port), *flags], cwd=REPOSITORY_ROOT
        )

    def __enter__(self):
        wait_until(self._is_healthy, 120)
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()

    def fetch_records(self):
        return httpx.get(f"{self.url}/records").json()

    def _is_healthy(self):
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health").is_success
        return False
