"""Starts Weighbridge or a peer gateway in front of an engine."""

import contextlib
import os
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import yaml

from benchmarks.instant_engine import is_responding
from serve_app.cli.local_cluster.watchdog import kill_processes
from serve_app.common.ports import find_free_port
from tests.support.cluster import REPOSITORY_ROOT, RayTestCluster
from tests.support.gateway_harness import GatewayHarness
from tests.support.tokenizers import write_qwen_tokenizer
from tests.support.waiting import wait_until

PEER_BIN_DIRECTORY = REPOSITORY_ROOT / ".venv-peers" / "bin"


@dataclass
class RunningGateway:
    url: str
    headers: dict = field(default_factory=dict)
    pid: int | None = None
    harness: GatewayHarness | None = None

    def list_processes(self):
        root = psutil.Process(self.pid)
        return [root, *root.children(recursive=True)]

    def get_cpu_time(self):
        total = 0
        for process in self.list_processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
        return total


@contextlib.contextmanager
def start_weighbridge(*engines, ingress_replicas=1, apps=None):
    """With keys, exact counts on Qwen's vocabulary, budgets, the ledger, metrics and the log."""
    with (
        tempfile.TemporaryDirectory() as state_directory,
        RayTestCluster(state_directory) as cluster,
        GatewayHarness(cluster, cluster.build_gateway_config(ingress_replicas)) as harness,
    ):
        pool = {"tokenizer": write_qwen_tokenizer(Path(state_directory) / "qwen")}
        departments = [app.get("department", "department") for app in (apps or {}).values()]
        quota = {name: {"monthly_tokens": 10**13} for name in ("department", *departments)}
        harness.configure_gateway({"only": engines}, apps, pool=pool, departments=quota)
        yield RunningGateway(cluster.url, harness.get_auth_headers(), cluster.head_pid, harness)


@contextlib.contextmanager
def start_litellm(engine):
    """Two workers, with window checks, least-busy routing and a key. No database, so no budgets."""
    port, key = find_free_port(), "sk-benchmark"
    model = {"model": "hosted_vllm/m", "api_base": f"{engine.url}/v1", "api_key": "none"}
    # Otherwise /v1/responses is forwarded to the engine's endpoint of that name, untranslated.
    model["use_chat_completions_api"] = True
    config = {
        "model_list": [
            {
                "model_name": "chat",
                "litellm_params": model,
                "model_info": {"max_input_tokens": 10**7},
            }
        ],
        "router_settings": {"enable_pre_call_checks": True, "routing_strategy": "least-busy"},
        "general_settings": {"master_key": key},
    }
    env = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOG": "ERROR",
        "LITELLM_MODE": "PRODUCTION",
    }
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.safe_dump(config, file)
        file.flush()
        command = ["litellm", "--config", file.name, "--telemetry", "False", "--num_workers", "2"]
        with _start_peer(command, port, "/health/liveliness", env) as gateway:
            gateway.headers = {"authorization": f"Bearer {key}"}
            yield gateway


def start_vllm_router(engine):
    command = ["vllm-router", "--worker-urls", engine.url, "--policy", "round_robin"]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(find_free_port())]
    return _start_peer([*command, "--log-level", "error"], find_free_port(), "/health", {})


@contextlib.contextmanager
def _start_peer(command, port, health_path, env):
    url = f"http://127.0.0.1:{port}"
    command = [
        PEER_BIN_DIRECTORY / command[0],
        *command[1:],
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, env=os.environ | env, stdout=log, stderr=log)
        gateway = RunningGateway(url, pid=process.pid)
        try:
            wait_until(
                lambda: process.poll() is not None or is_responding(url + health_path), 180, 0.5
            )
            log.seek(0)
            assert process.poll() is None, log.read().decode(errors="replace")
            yield gateway
        finally:
            if process.poll() is None:
                kill_processes(gateway.list_processes())
            process.wait()
