"""The gateway in front of vLLM's pooling servers, launched as a managed Engine launches them."""

import contextlib
import math
import subprocess

import httpx
import openai
import psutil
import pytest

from serve_app.cli.local_cluster.watchdog import kill_processes
from serve_app.config.applications import EngineArgs
from serve_app.engines.auth_middleware import API_KEY_ENV_VAR
from serve_app.engines.backends import build_launch_command
from tests.support.gateway_harness import GatewayHarness
from tests.support.in_process_cluster import InProcessCluster
from tests.support.pooling_checks import (
    WINDOW,
    check_counts_equal_usage,
    check_window_boundary,
    configure_pooling_gateway,
)
from tests.support.real_vllm import CPU_ARGS, CPU_ENV, find_vllm_executable
from tests.support.tokenizers import download_small_embedder, download_small_reranker
from tests.support.waiting import wait_until

API_KEY = "pooling-key"
WORKER_ARGS = ["--worker-cls", "tests.support.cpu_pooling_worker.CpuPoolingWorker"]


@contextlib.contextmanager
def launch_server(task, model, temp_directory):
    """Yields the server's endpoint, and a function that returns whether it is healthy."""
    args = EngineArgs(
        pool=task,
        task=task,
        model=model,
        context_window=WINDOW,
        backend="vllm",
        executable=find_vllm_executable(),
        extra_args=CPU_ARGS + WORKER_ARGS,
    )
    command = build_launch_command(args, "127.0.0.1", 0, temp_directory)
    env = command.env | CPU_ENV | {API_KEY_ENV_VAR: API_KEY}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    process = psutil.Popen(command.argv, env=env, stdin=subprocess.DEVNULL)

    def is_healthy():
        assert process.poll() is None, f"vLLM exited with status {process.returncode}"
        with contextlib.suppress(httpx.TransportError):
            headers = {"authorization": f"Bearer {API_KEY}"}
            return httpx.get(f"{command.endpoint.url}/health", headers=headers).is_success

    try:
        yield command.endpoint, is_healthy
    finally:
        if process.poll() is None:
            kill_processes([*process.children(recursive=True), process])


def test_counts_equal_vllms_usage_and_options_reach_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_ENGINE_KEY", API_KEY)
    with (
        launch_server("embed", download_small_embedder(), tmp_path) as (embedder, is_embedder_up),
        launch_server("rerank", download_small_reranker(), tmp_path) as (reranker, is_reranker_up),
        InProcessCluster(tmp_path) as cluster,
        GatewayHarness(cluster, cluster.load_example_config()) as harness,
    ):
        wait_until(lambda: is_embedder_up() and is_reranker_up(), 600, 0.5)
        configure_pooling_gateway(harness, embedder, reranker, api_key_env="TEST_ENGINE_KEY")
        check_counts_equal_usage(harness, 50)
        check_window_boundary(harness)

        query = "Which law governs the agreement?"
        documents = ["Lot 7 arrives in May.", "Norwegian law governs this agreement."]
        embeddings = harness.create_openai_client().embeddings
        response = embeddings.create(model="embed", input=[query, *documents])
        query_vector, distractor, answer = (item.embedding for item in response.data)
        assert math.sumprod(query_vector, answer) > math.sumprod(query_vector, distractor)
        assert response.model == "embed"
        # More inputs than vLLM accepts by default, and a response of several blocks.
        response = embeddings.create(model="embed", input=["a"] * 1025, encoding_format="float")
        assert [len(item.embedding) for item in response.data] == [384] * 1025
        with pytest.raises(openai.BadRequestError, match="does not support Matryoshka"):
            embeddings.create(model="embed", input="a", dimensions=64)

        body = {"model": "rerank", "query": query, "documents": documents, "top_n": 1}
        (result,) = harness.post_json("/v1/rerank", body).json()["results"]
        assert (result["index"], result["document"]["text"]) == (1, documents[1])
        response = harness.post_json("/v1/rerank", body | {"return_documents": False})
        assert "document" not in response.json()["results"][0]
