"""Real vLLM servers, shared by all tests because each takes tens of seconds to start."""

from contextlib import ExitStack

import pytest

from tests.support.gateway_harness import GatewayHarness
from tests.support.in_process_cluster import InProcessCluster
from tests.support.real_vllm import VllmServer

_TOOL_FLAGS = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]


@pytest.fixture(scope="session")
def vllm_servers(smol_model, qwen_tokenizer, parts_tokenizer):
    """One server without a model per tokenizer, and "model", which runs SmolLM2.

    They start concurrently. Call `wait_until_healthy` before using one.
    """
    servers = {
        name: VllmServer(8192, tokenizer, "contract", 5, flags, api_key="contract-key")
        for name, (tokenizer, flags) in {
            "smol": (smol_model, _TOOL_FLAGS),
            "qwen": (qwen_tokenizer, _TOOL_FLAGS),
            "parts": (parts_tokenizer, [*_TOOL_FLAGS, "--reasoning-parser", "qwen3"]),
        }.items()
    }
    servers["model"] = VllmServer(2048, step_ms=None, extra_args=_TOOL_FLAGS)
    with ExitStack() as stack:
        for server in servers.values():
            server.start()
            stack.callback(server.stop)
        yield servers


@pytest.fixture(scope="session")
def filler_server(vllm_servers):
    """A server with SmolLM2's tokenizer that generates one filler token per step."""
    return vllm_servers["smol"].wait_until_healthy()


@pytest.fixture(scope="session")
def model_server(vllm_servers):
    return vllm_servers["model"].wait_until_healthy()


@pytest.fixture
def harness(tmp_path):
    with (
        InProcessCluster(tmp_path) as cluster,
        GatewayHarness(cluster, cluster.load_example_config()) as harness,
    ):
        harness.http.timeout = 400
        yield harness


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed:
        for name, server in getattr(item, "funcargs", {}).get("vllm_servers", {}).items():
            report.sections.append((f"Log of vLLM server {name}", server.read_log_tail()))
    return report
