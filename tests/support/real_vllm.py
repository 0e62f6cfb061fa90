"""Real vLLM on the CPU, on loopback."""

import contextlib
import http.client
import os
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from serve_app.common.ports import find_free_port
from tests.support.tokenizers import SMOL, download_smol

_REPOSITORY_ROOT = Path(__file__).parents[2]
_STARTUP_TIMEOUT_S = 300

# bfloat16, the default, is many times slower on CPUs that lack instructions for it.
CPU_ARGS = [
    "--enforce-eager",
    "--dtype",
    "float32",
    "--worker-cls",
    "tests.support.cpu_worker.CpuWorker",
]
# Add CPU_WORKER_STEP_MS to replace the model with one filler token per step.
CPU_ENV = {
    "VLLM_TARGET_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "2",
    "OMP_WAIT_POLICY": "passive",
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def find_vllm_executable():
    path = Path(os.environ.get("WEIGHBRIDGE_TEST_VLLM") or _REPOSITORY_ROOT / ".venv-vllm/bin/vllm")
    if not path.is_file():
        raise FileNotFoundError(
            f"No vLLM executable at {path}. Run `make vllm`, or set WEIGHBRIDGE_TEST_VLLM."
        )
    return str(path.absolute())


class VllmServer:
    """Serves SmolLM2 with any tokenizer: filler tokens, or real output if `step_ms` is None."""

    def __init__(
        self,
        window=2048,
        tokenizer=SMOL,
        served_model="real",
        step_ms=1,
        extra_args=(),
        api_key=None,
    ):
        self.window = window
        self.tokenizer = str(tokenizer)
        self.served_model = served_model
        self.port = find_free_port()
        self.api_key = api_key
        self.url = f"http://127.0.0.1:{self.port}"
        self._extra_args = extra_args
        self._step_ms = "" if step_ms is None else str(step_ms)

    def start(self):
        download_smol()
        command = [
            *(find_vllm_executable(), "serve", SMOL, "--tokenizer", self.tokenizer),
            *("--host", "127.0.0.1", "--port", str(self.port)),
            *("--max-model-len", str(self.window), "--served-model-name", self.served_model),
            *CPU_ARGS,
            *self._extra_args,
        ]
        if self.api_key:
            command += ["--api-key", self.api_key]
        if self._step_ms and self.tokenizer != SMOL:
            # vLLM rejects token IDs above `vocab_size`, which is arbitrary without a model.
            command += ["--hf-overrides", '{"vocab_size": 262144}']
        environment = os.environ | CPU_ENV | {"CPU_WORKER_STEP_MS": self._step_ms}
        # Without cached bytecode, every start compiles thousands of modules.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        self._log = tempfile.NamedTemporaryFile(prefix="vllm-", suffix=".log")  # noqa: SIM115
        self._process = psutil.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log
        )

    def stop(self):
        if self._process.poll() is None:
            children = self._process.children(recursive=True)
            self._process.terminate()
            _, running_processes = psutil.wait_procs([self._process], timeout=10)
            for process in [*running_processes, *children]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self._process.wait()
        self._log.close()

    def read_log_tail(self):
        return Path(self._log.name).read_text(errors="replace")[-6000:]

    def wait_until_healthy(self):
        deadline = time.monotonic() + _STARTUP_TIMEOUT_S
        while not self._is_healthy():
            if (status := self._process.poll()) is not None:
                raise RuntimeError(f"vLLM exited with status {status}:\n{self.read_log_tail()}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"vLLM was not healthy after {_STARTUP_TIMEOUT_S} s.")
            time.sleep(0.25)
        return self

    def _is_healthy(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=2)
        with contextlib.closing(connection), contextlib.suppress(OSError):
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False
