"""vLLM servers that Engine and Summarizer replicas manage, on a Ray cluster."""

import json
import os
import signal

import httpx
import psutil
import pytest

from serve_app.engines.auth_middleware import API_KEY_ENV_VAR
from tests.support.cluster import RayTestCluster
from tests.support.gateway_harness import (
    CHAT_PATH,
    PREVIEW_PATH,
    GatewayHarness,
    make_user_messages,
    parse_sse_events,
)
from tests.support.real_vllm import CPU_ARGS, CPU_ENV, find_vllm_executable
from tests.support.tokenizers import SMOL
from tests.support.waiting import is_alive, wait_until
from tests.vllm.client import fetch_processed_tokens


def build_application(builder, name, env, **args):
    """Returns an application that runs vLLM on the CPU."""
    args |= {"model": SMOL, "context_window": 2048, "backend": "vllm"}
    return {
        "name": name,
        "route_prefix": None,
        "import_path": f"deployments.graph:{builder}",
        "args": args | {"executable": find_vllm_executable(), "extra_args": CPU_ARGS},
        "runtime_env": {"env_vars": CPU_ENV | env},
        "deployments": [{"name": builder.title(), "ray_actor_options": {"num_cpus": 0.1}}],
    }


@pytest.fixture(scope="module")
def cluster(smol_model):
    with RayTestCluster() as cluster:
        yield cluster


@pytest.fixture
def harness(cluster):
    """Its document has both applications, so that their servers start concurrently."""
    document = cluster.build_gateway_config(ingress_replicas=1)
    document["applications"] += [
        build_application("summarizer", "brief", {}),
        build_application("engine", "managed", {"CPU_WORKER_STEP_MS": "20"}, pool="managed"),
    ]
    cluster.deploy_config(document)
    cluster.wait_until_running(timeout_s=600)
    with GatewayHarness(cluster, document) as harness:
        harness.http.timeout = 400
        yield harness


def test_summarizer_tokens_in_ledger_match_vllm_metrics(cluster, harness):
    summary_config = {
        "summary_model": "brief",
        "chunk_tokens": 256,
        "target_ratio": 0.45,
        "deadline": "5m",
    }
    app = {"truncate_policy": {"order": ["summarize_first"], "summarize_first": summary_config}}
    text = "".join(
        f"The {team} team met in the spring to review its work. It agreed that late deliveries "
        f"had hurt customers, and that the {team} budget should move to better planning. The "
        "members thanked their suppliers, and asked for clearer reports in future.\n\n"
        for team in ("sales", "design", "legal", "finance", "support", "research") * 2
    )
    config = harness.build_config({"only": [harness.start_engine()]}, {"app": app})
    harness.apply_config(config, healthy_counts={"brief": 1})
    body = {"messages": make_user_messages(text + "Summarize these minutes.")}
    preview = harness.post_json(PREVIEW_PATH, body | {"context_budget": {"max_input_tokens": 500}})
    report = preview.json()["context_report"]
    assert report["strategies"] == ["summarize_first"]
    assert "extractive" not in " ".join(report["advice"]), preview.text

    (row,) = harness.wait_for_closed_rows(1)
    (server,) = psutil.Process(*cluster.get_replica_pids("Summarizer", "brief")).children()
    url = f"http://127.0.0.1:{server.cmdline()[server.cmdline().index('--port') + 1]}"
    processed_tokens = fetch_processed_tokens(url, server.environ()[API_KEY_ENV_VAR])
    assert row.charged_tokens == row.summary_tokens == processed_tokens > 500


def test_managed_vllm_requires_api_key_exits_with_replica_and_drains(cluster, harness):
    config = harness.build_config({"managed": []}) | {"pools": [{"name": "managed"}]}
    harness.apply_config(config)
    response = harness.post_chat(max_tokens=2)
    assert response.json()["usage"]["completion_tokens"] == 2
    url = harness.wait_for_log_entry(response)["decisions"]["admit"][-1].partition(",")[0]
    for path in ("/invocations", CHAT_PATH, "/tokenize", "/metrics", "/health"):
        assert httpx.post(url + path, json={}).status_code == 401

    # The Summarizer has the same supervisor, and killing it spares a restart of the Engine.
    (replica_pid,) = cluster.get_replica_pids("Summarizer", "brief")
    children = psutil.Process(replica_pid).children(recursive=True)
    assert children
    os.kill(replica_pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, children)))

    (replica_pid,) = cluster.get_replica_pids("Engine", "managed")
    children = psutil.Process(replica_pid).children(recursive=True)
    with harness.stream_chat(max_tokens=500) as stream:
        del harness.document["applications"][1:]
        harness.deploy_config(config)
        wait_until(lambda: harness.http.get("/readyz").status_code == 503)
        assert any(map(is_alive, children))
        stream.read()
    *_, last_chunk, terminator = parse_sse_events(stream)
    assert last_chunk["choices"][0]["finish_reason"] == "length", json.dumps(last_chunk)
    assert terminator == "[DONE]"
    wait_until(lambda: not any(map(is_alive, children)), 60)
