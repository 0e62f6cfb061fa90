"""The production config on five Ray nodes, with PostgreSQL and simulated engines."""

import copy
import os
from functools import partial

import httpx
import psutil
import pytest

from tests.e2e.production import (
    MODEL_DEPLOYMENTS,
    NODE_TYPES,
    SERVER_DEPLOYMENTS,
    STREAM_TOKENS,
    ProductionHarness,
    get_flag_value,
    get_server_process,
    is_complete_stream,
)
from tests.support import simulated_vllm
from tests.support.cluster import RayTestCluster
from tests.support.crash_checks import (
    assert_responses_completed_and_charged_once,
    check_ingress_crash,
    check_router_crash,
)
from tests.support.gateway_harness import PREVIEW_PATH, make_prompt, make_user_messages
from tests.support.tokenizers import SMOL
from tests.support.traffic import TrafficGenerator, get_response_usage
from tests.support.waiting import wait_until

RERANK_POLICY = {"order": ["paragraph_rank"], "paragraph_rank": {"reranker": "reranker"}}


@pytest.fixture(scope="module")
def create_harness(smol_model, postgres, tmp_path_factory):
    bin_directory = tmp_path_factory.mktemp("bin")
    fast_forward_path = simulated_vllm.install_executable(bin_directory)
    env = {
        "PATH": f"{bin_directory}{os.pathsep}{os.environ['PATH']}",
        "WEIGHBRIDGE_DATABASE_URL": postgres.create_database(),
    }
    with RayTestCluster(env=env, head_resources=NODE_TYPES["head"]["resources"]) as cluster:
        with ProductionHarness(cluster, fast_forward_path) as harness:
            cluster.deploy_with_cli(harness.document)
            cluster.wait_until_running()
        yield partial(ProductionHarness, cluster, fast_forward_path)


@pytest.fixture
def harness(create_harness):
    with create_harness() as harness:
        yield harness


@pytest.fixture
def scalable_harness(harness):
    """A harness whose config lets every model but chat-32k scale to zero."""
    harness.set_autoscaling("chat-128k", min_replicas=0, target_ongoing_requests=3)
    harness.set_autoscaling("summarizer", min_replicas=0, target_ongoing_requests=3)
    return harness


def build_contract(tag, section_count):
    clause = "The Supplier shall deliver lot {0} to the Buyer. Each party bears its own costs.\n\n"
    return "".join(f"Section {i}. {clause.format(f'{tag}-{i}')}" for i in range(1, section_count))


def post_rerank_preview(harness, tag):
    body = {"messages": make_user_messages(build_contract(tag, 60) + "Who pays?")}
    body["context_budget"] = {"max_input_tokens": 400}
    return harness.post_json(PREVIEW_PATH, body, "ranking")


def assert_all_completed(responses):
    assert [r.text for r in responses if r.status_code != 200 or not get_response_usage(r)] == []


def deploy_invalid_upgrade(harness):
    """Deploys a gateway and an engine that cannot start, and waits until Serve reports both."""

    def has_deploy_failed():
        applications = harness.cluster.get_applications()
        return all(applications[n]["status"] == "DEPLOY_FAILED" for n in ("gateway", "chat-32k"))

    document = copy.deepcopy(harness.document)
    gateway, engine = document["applications"][:2]
    gateway["runtime_env"]["env_vars"]["WEIGHBRIDGE_DATABASE_URL"] = "mysql://wrong"
    engine["args"]["executable"] = "no-such-vllm"
    harness.cluster.deploy_config(document)
    wait_until(has_deploy_failed, 240, 1)


def test_prompts_are_routed_to_managed_pool_with_sufficient_window(harness):
    harness.deploy_document()
    for token_count, pool in ((100, "chat-32k"), (6000, "chat-128k")):
        response = harness.post_chat(make_prompt(token_count), max_tokens=2)
        assert harness.wait_for_settled_row(response).pool == pool
    assert not harness.get_pids("reranker")


def test_policy_change_restarts_no_replica(harness):
    harness.deploy_document()
    initial_pids = harness.get_gateway_pids(), harness.get_server_pids()
    harness.add_app("ranking", truncate_policy={"order": ["paragraph_rank"]})
    harness.deploy_document()
    assert post_rerank_preview(harness, "first").status_code == 200
    assert (harness.get_gateway_pids(), harness.get_server_pids()) == initial_pids


def test_engines_have_exclusive_gpus_and_summarizer_limits_its_memory(harness):
    harness.deploy_document()
    find_node = harness.cluster.find_node_by_pid
    assert set(map(find_node, harness.get_gateway_pids())) == {"head"}
    pids = {name: harness.wait_for_replica_count(name, 1).pop() for name in SERVER_DEPLOYMENTS}
    servers = {name: get_server_process(pid) for name, pid in pids.items()}
    gpus = {
        (find_node(pids[name]), gpu)
        for name in ("chat-32k", "chat-128k")
        for gpu in servers[name].environ()["CUDA_VISIBLE_DEVICES"].split(",")
    }
    assert len(gpus) == 3
    assert all(node.startswith("engines") for node, _ in gpus)
    gpu_fraction = harness.get_deployment("summarizer")["ray_actor_options"]["num_gpus"]
    memory_flag = "--gpu-memory-utilization"
    assert 0 < float(get_flag_value(servers["summarizer"], memory_flag)) < gpu_fraction
    assert get_flag_value(servers["chat-32k"], memory_flag) is None


def test_reranker_starts_on_summarizer_gpu_and_scales_up_and_down(harness):
    harness.add_app("ranking", truncate_policy=RERANK_POLICY)
    harness.set_autoscaling("reranker", max_replicas=1, target_ongoing_requests=1)
    harness.deploy_document()
    find_node = harness.cluster.find_node_by_pid
    with harness.generate_load(3, partial(post_rerank_preview, harness)) as responses:
        (reranker_pid,) = harness.wait_for_replica_count("reranker", 1)
        (summarizer_pid,) = harness.get_pids("summarizer")
        # A shared node has one GPU.
        assert find_node(reranker_pid) == find_node(summarizer_pid)
        assert find_node(reranker_pid).startswith("shared")
        harness.set_autoscaling("reranker", max_replicas=2)
        harness.cluster.deploy_config(harness.document)
        harness.wait_for_replica_count("reranker", 2)
    assert {response.status_code for response in responses} == {200}
    harness.wait_for_replica_count("reranker", 0)


def test_engines_scale_with_router_queue_depth_and_to_zero(scalable_harness):
    harness = scalable_harness
    # One request fills a replica, so only the Router's queue shows the demand for a second.
    harness.config["pools"][1]["max_inflight_tokens"] = 1
    harness.deploy_document()
    for name in MODEL_DEPLOYMENTS.keys() - {"chat-32k"}:
        harness.wait_for_replica_count(name, 0)
    wait_until(lambda: harness.http.get("/readyz").json()["asleep"] == ["summarizer", "chat-128k"])

    messages = make_prompt(6000)
    with harness.generate_load(6, lambda _: harness.post_chat(messages, max_tokens=8)) as responses:
        harness.wait_for_replica_count("chat-128k", 2)
    assert {response.status_code for response in responses} == {200}
    harness.wait_for_replica_count("chat-128k", 0)


def test_summarizer_scales_from_zero_and_back(scalable_harness):
    harness = scalable_harness

    def post_summary_preview(tag):
        messages = make_user_messages(build_contract(tag, 400) + "Summarize this contract.")
        return harness.post_json(PREVIEW_PATH, {"messages": messages}, "research")

    harness.apps["research"]["truncate_policy"]["summarize_first"]["target_ratio"] = 0.03
    harness.deploy_document()
    harness.wait_for_replica_count("summarizer", 0)
    with harness.generate_load(2, post_summary_preview) as responses:
        harness.wait_for_replica_count("summarizer", 2)
        harness.fast_forward_path.touch()
    assert {response.status_code for response in responses} == {200}
    assert harness.wait_for_settled_row(responses[-1]).summary_tokens > 0
    harness.wait_for_replica_count("summarizer", 0)


def test_adding_resizing_and_removing_pool_fails_no_request(scalable_harness):
    harness = scalable_harness
    harness.add_app("ranking", truncate_policy={"order": ["paragraph_rank"]})
    harness.deploy_document()
    application = copy.deepcopy(harness.get_application("chat-32k")) | {"name": "extra"}
    application["args"] |= {"pool": "extra", "context_window": 16384}
    (engine,) = application["deployments"]
    del engine["autoscaling_config"]
    pools, model = harness.config["pools"], harness.config["models"]["chat"]
    initial_pids = harness.get_gateway_pids(), harness.wait_for_replica_count("chat-32k", 1)
    oversized_body = {"messages": make_prompt(20_000)}

    def post_oversized_preview(_):
        return harness.post_json(PREVIEW_PATH, oversized_body, "ranking")

    with (
        TrafficGenerator(harness, 4, 0.3, warm_up_count=4) as traffic,
        harness.generate_load(1, post_oversized_preview) as previews,
    ):
        harness.document["applications"].append(application)
        pools.append({"name": "extra"})
        model["pools"].append("extra")
        engine["num_replicas"] = 2
        harness.deploy_document()
        harness.wait_for_healthy_count("extra", 2)
        streams = [harness.start_stream(model="extra") for _ in range(4)]

        engine["num_replicas"] = 1
        harness.cluster.deploy_config(harness.document)
        harness.wait_for_healthy_count("extra", 1)
        for entries in (harness.document["applications"], pools, model["pools"]):
            entries.pop()
        harness.cluster.deploy_config(harness.document)
        harness.wait_for_healthy_count("extra", None)
        assert not any(stream.done() for stream in streams)
        assert all(map(is_complete_stream, harness.finish_streams(streams)))
        wait_until(lambda: "extra" not in harness.cluster.get_applications(), 120, 0.5)
    assert_all_completed(traffic.responses)
    assert {preview.status_code for preview in previews} == {200}
    assert (harness.get_gateway_pids(), harness.get_pids("chat-32k")) == initial_pids


def test_failed_then_successful_upgrade_preserves_requests_charges_and_engines(scalable_harness):
    harness = scalable_harness
    # An external pool, whose engine's records can be compared with the ledger.
    engine = harness.start_engine()
    engine.token_delay = 0.02
    harness.config["pools"].append({"name": "external", "urls": [engine.url], "tokenizer": SMOL})
    harness.config["models"]["external-chat"] = {"pools": ["external"]}
    harness.config["departments"][harness.name_suffix] = {}
    harness.add_app("audited", department=harness.name_suffix)
    harness.deploy_document()
    harness.wait_for_healthy_count("external", 1)
    old_pids, engine_pids = (
        harness.get_gateway_pids(),
        harness.wait_for_replica_count("chat-32k", 1),
    )
    keep_alive_client = harness.enter_context(
        httpx.Client(
            base_url=harness.cluster.url,
            headers=harness.get_auth_headers(),
            limits=httpx.Limits(keepalive_expiry=None),
            timeout=90,
        )
    )
    assert keep_alive_client.get("/v1/models").status_code == 200

    with (
        TrafficGenerator(harness, 4, 0.3, warm_up_count=4) as traffic,
        TrafficGenerator(
            harness, 4, 0.3, warm_up_count=4, app="audited", model="external-chat"
        ) as audited_traffic,
    ):
        streams = [harness.start_stream()]
        router_pids = harness.get_pids("gateway", "Router")
        deploy_invalid_upgrade(harness)
        traffic.wait_for_responses(10)
        assert harness.get_pids("gateway", "Router") == router_pids

        # Deploying the previous config clears the failure. Serve reports RUNNING only once the
        # replaced Ingress replicas have drained, so the stream must finish first.
        harness.cluster.deploy_config(harness.document)
        traffic.wait_for_responses(10)
        stream_responses = harness.finish_streams(streams)
        harness.deploy_document()

        streams = [harness.start_stream() for _ in range(2)]
        # Replicas that started during the failed upgrade must be replaced too.
        old_pids |= harness.get_gateway_pids()
        harness.get_deployment("gateway", "Ingress")["num_replicas"] = 1
        harness.gateway_env["WEIGHBRIDGE_RELEASE"] = harness.name_suffix
        harness.cluster.deploy_config(harness.document)
        # Serve lists no replica while it builds the new application.
        wait_until(lambda: (pids := harness.get_gateway_pids()) and not pids & old_pids, 240, 0.5)
        traffic.wait_for_responses(10)
        assert not any(stream.done() for stream in streams)
        stream_responses += harness.finish_streams(streams)
        wait_until(lambda: not any(map(psutil.pid_exists, old_pids)), 240)
        # This connection's HAProxy process lists only the replicas that have exited.
        assert keep_alive_client.get("/v1/models").status_code == 200
        harness.cluster.wait_until_running()
        audited_traffic.wait_for_responses(10)
    assert_all_completed(traffic.responses)
    assert all(map(is_complete_stream, stream_responses))
    rows = map(harness.wait_for_settled_row, stream_responses)
    assert {row.output_tokens for row in rows} == {STREAM_TOKENS}
    assert harness.get_pids("chat-32k") == engine_pids
    assert_responses_completed_and_charged_once(
        harness, engine, audited_traffic.responses, "audited"
    )


@pytest.mark.parametrize("check_crash", [check_router_crash, check_ingress_crash])
def test_replica_crash_loses_no_charge_on_postgresql(scalable_harness, check_crash):
    check_crash(scalable_harness)


def test_node_loss_fails_only_streams_started_on_that_node(scalable_harness):
    harness, find_node = scalable_harness, scalable_harness.cluster.find_node_by_pid
    harness.set_autoscaling("chat-32k", min_replicas=2, max_replicas=2)
    harness.get_deployment("chat-32k")["max_replicas_per_node"] = 1
    harness.deploy_document()
    killed_pid, surviving_pid = harness.wait_for_replica_count("chat-32k", 2)
    harness.wait_for_healthy_count("chat-32k", 2)
    assert find_node(killed_pid) != find_node(surviving_pid)
    killed_port = f":{get_flag_value(get_server_process(killed_pid), '--port')},"

    def is_on_killed_node(response):
        decisions = harness.wait_for_settled_row(response).decisions["admit"]
        return any(killed_port in decision for decision in decisions)

    with harness.generate_load(4, lambda _: harness.post_chat(max_tokens=10)) as responses:
        streams = [harness.start_stream() for _ in range(6)]
        harness.cluster.kill_node(find_node(killed_pid))
        harness.wait_for_healthy_count("chat-32k", 1)
        stream_responses = harness.finish_streams(streams)
    assert {response.status_code for response in responses} == {200}
    outcomes = {(is_on_killed_node(r), is_complete_stream(r)) for r in stream_responses}
    assert outcomes == {(True, False), (False, True)}


def test_requests_wait_for_replacement_after_loss_of_only_replica_node(scalable_harness):
    harness = scalable_harness
    harness.get_deployment("chat-32k")["max_replicas_per_node"] = 1
    harness.deploy_document()
    (pid,) = harness.wait_for_replica_count("chat-32k", 1)
    replica_node = harness.cluster.find_node_by_pid(pid)
    for node in {"engines-1", "engines-2"} - {replica_node}:
        harness.cluster.kill_node(node)

    def post_chat(_):
        return harness.post_chat(max_tokens=10, model="chat-32k")

    with harness.generate_load(4, post_chat) as responses:
        wait_until(lambda: responses)
        harness.cluster.kill_node(replica_node)
        harness.wait_for_healthy_count("chat-32k", 0)
        harness.start_missing_nodes()
        harness.wait_for_healthy_count("chat-32k", 1)
    assert {response.status_code for response in responses} == {200}
