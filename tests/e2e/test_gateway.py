"""The example config on one Ray node, with SQLite: what depends on Serve, HAProxy or processes."""

import copy
import json
import os
import signal
import socket
import time

import httpx
import pytest

from tests.support.annual_report import QUESTION, build_annual_report
from tests.support.cluster import RayTestCluster
from tests.support.contract_samples import CONTRACT, REVISED_CONTRACT
from tests.support.crash_checks import (
    check_ingress_crash,
    check_router_crash,
)
from tests.support.gateway_harness import (
    CHAT_PATH,
    PREVIEW_PATH,
    SHRINK_POLICY,
    GatewayHarness,
    get_router_deployment,
    make_prompt,
    make_user_messages,
    sum_tokens,
)
from tests.support.isolation_checks import check_body_backpressure, check_summary_cancellation
from tests.support.sample_files import build_file_part, draw_pdf
from tests.support.tokenizers import download_reranker
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def cluster(smol_model):
    with RayTestCluster() as cluster:
        cluster.deploy_with_cli(cluster.build_gateway_config(ingress_replicas=2))
        cluster.wait_until_running()
        yield cluster


@pytest.fixture
def harness(cluster):
    with GatewayHarness(cluster, cluster.build_gateway_config(ingress_replicas=2)) as harness:
        yield harness


@pytest.fixture
def engine(harness):
    """The only engine of model "chat", configured for one app that shrinks prompts."""
    engine = harness.start_engine()
    harness.configure_gateway({"only": [engine]}, {"app": SHRINK_POLICY})
    return engine


def assert_error(response, status, message):
    assert response.status_code == status, response.text
    assert len(response.headers.get_list("x-request-id")) == 1
    assert message in response.json()["error"]["message"]


def test_file_is_extracted_on_truncation(harness, engine):
    content = [build_file_part(draw_pdf("The fee is 500.")), "What is the fee?"]
    response = harness.post_json(PREVIEW_PATH, {"messages": make_user_messages(content)})
    assert "The fee is 500." in response.json()["messages"][0]["content"][0]["text"]
    damaged = make_user_messages([build_file_part(b"%PDF-1.7")])
    assert_error(harness.post_chat(damaged), 400, "is damaged")


def test_count_and_shrink_jobs_cross_serve_handles(harness, engine):
    # Exceeds gRPC's default message limit of 4 MiB.
    report = build_annual_report(2_000_000)
    response = harness.post_chat(make_user_messages(f"Zanzibar\n\n{report}{QUESTION}"))
    assert response.json()["context_report"]["strategies"] == ["paragraph_rank"]
    assert len(response.headers.get_list("x-request-id")) == 1
    assert harness.wait_for_log_entry(response)["status"] == 200

    padding = "Zanzibar " * 20_000
    assert_error(harness.post_chat([{"content": padding}]), 400, "'role'")
    protected = [{"role": "system", "content": padding}, *make_user_messages("Hi")]
    assert_error(harness.post_chat(protected), 400, "maximum context length")
    assert "Zanzibar" not in harness.cluster.read_logs()


def test_summary_usage_and_shrink_error_cross_serve_handles(harness):
    summary_policy = {"order": ["summarize_first"], "summarize_first": {"summary_model": "summary"}}
    slow_policy = {"order": ["paragraph_rank"], "paragraph_rank": {"always_keep": ["a.*z|a"]}}
    apps = {"app": {"truncate_policy": summary_policy}, "slow": {"truncate_policy": slow_policy}}
    summary_engine = harness.start_engine()
    pools = {"main": [harness.start_engine()], "summary": [summary_engine]}
    harness.configure_gateway(pools, apps, model={"pools": ["main"]})
    slow_request = harness.submit_chat(make_user_messages("a " * 500_000), app="slow")

    text = "".join(f"The Supplier shall deliver lot {i} to the Buyer.\n\n" for i in range(500))
    response = harness.post_chat(make_user_messages(text + "Summarize this contract."))
    assert response.json()["context_report"]["strategies"] == ["summarize_first"]
    (row,) = harness.wait_for_closed_rows(1)
    assert row.summary_tokens == sum_tokens(summary_engine.records) > 0
    assert_error(slow_request.result(), 400, "a.*z|a")


def test_disconnect_cancels_summary_across_serve_handles(harness):
    policy = {"order": ["summarize_first"], "summarize_first": {"summary_model": "summary"}}
    summary_engine = harness.start_engine()
    pools = {"main": [harness.start_engine()], "summary": [summary_engine]}
    harness.configure_gateway(
        pools, {"app": {"truncate_policy": policy}}, model={"pools": ["main"]}
    )
    text = "".join(f"The Supplier shall deliver lot {i} to the Buyer.\n\n" for i in range(500))
    check_summary_cancellation(harness, summary_engine, make_user_messages(text + "Summarize."))


def test_body_beyond_app_share_is_not_read(harness):
    check_body_backpressure(harness)


def test_contract_jobs_cross_serve_handles(harness, engine):
    assert harness.post_json("/v1/spans", {"text": CONTRACT}).json()["spans"]
    contracts = {"contract_a": CONTRACT, "contract_b": REVISED_CONTRACT, "budget_tokens": 0}
    *differences, _ = map(json.loads, harness.post_json("/v1/diff", contracts).iter_lines())
    assert len(differences) == 3
    oversized = harness.post_json("/v1/diff", contracts | {"contract_b": "1. A\n" * 10_001})
    assert_error(oversized, 400, "10,000 clauses")


def test_console_requests_and_router_calls_cross_serve_handles(harness, engine):
    def call_console(method, path, body=None):
        return harness.http.request(
            method,
            f"/console/api/{path}",
            params={"app": harness.qualify_name("app")},
            json=body,
            headers=harness.get_auth_headers("admin"),
        )

    assert "Sign in" in harness.http.get("/console", follow_redirects=True).text
    assert harness.http.get("/console/api/me").status_code == 401
    for path in ("fleet", "requests"):
        call_console("GET", path).raise_for_status()

    edit = {"policy": {"sanitize": True}, "based_on": 1}
    call_console("PUT", "policy", edit).raise_for_status()
    assert call_console("GET", "policy").json()["version"] == 2
    assert call_console("PUT", "policy", edit).status_code == 409

    trial = {"policy": {"order": ["paragraph_rank"]}, "text": build_annual_report(5000)}
    assert "paragraph_rank" in call_console("POST", "policy/trial", trial).raise_for_status().text
    contracts = {"contract_a": CONTRACT, "contract_b": REVISED_CONTRACT}
    lines = call_console("POST", "compare", contracts).iter_lines()
    header, *differences, _ = map(json.loads, lines)
    assert header["count"] == len(differences) == 3


def test_small_requests_succeed_while_workers_are_suspended(harness, engine):
    worker_pids = [
        pid
        for deployment in ("Estimator", "Truncation")
        for pid in harness.cluster.get_replica_pids(deployment)
    ]
    # The large request can then finish only if the Ingress counts and shrinks it itself.
    for pid in worker_pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        large_request = harness.submit_chat(make_user_messages("年度报告的一句话。" * 75_000))
        assert {harness.post_chat().status_code for _ in range(20)} == {200}
        assert not large_request.done()
    finally:
        for pid in worker_pids:
            os.kill(pid, signal.SIGCONT)
    assert large_request.result().status_code == 200


def test_haproxy_buffers_neither_request_nor_response(harness, engine):
    request_head = (
        f"POST {CHAT_PATH} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {harness.get_api_key()}\r\n"
        f"Content-Length: {40 * 2**20}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", harness.cluster.port), timeout=30) as connection:
        connection.sendall(request_head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert harness.post_chat(make_user_messages("x" * 40 * 2**20)).status_code == 413

    engine.stall_after = 1
    with harness.stream_chat() as response:
        assert any('"content":" ' in line for line in response.iter_lines())
    wait_until(lambda: engine.records[0].outcome == "aborted")


def test_serve_cancellation_after_done_event_is_recorded_as_success(harness, engine):
    for _ in range(10):
        with harness.stream_chat() as response:
            assert "data: [DONE]" in response.iter_lines()
    assert {row.status for row in harness.wait_for_closed_rows(10)} == {200}


def test_client_disconnect_releases_reservation_and_queue_entry(harness):
    engine = harness.start_engine(kv_tokens=600)
    budget = {"window": "1h", "window_total_tokens": 100_000, "on_window_exceed": "reject"}
    harness.configure_gateway({"only": [engine]}, {"app": {"context_budget": budget}})
    engine.pause_generation()
    body = {"model": "chat", "messages": make_prompt(400), "max_tokens": 100}

    def iter_delayed_body():
        # With request splicing, HAProxy misses the disconnect if the body trails the headers.
        time.sleep(0.1)
        yield json.dumps(body).encode()

    def post_with_timeout():
        headers = harness.get_auth_headers()
        return harness.http.post(CHAT_PATH, content=iter_delayed_body(), headers=headers, timeout=3)

    futures = [harness.executor.submit(post_with_timeout) for _ in range(6)]
    wait_until(lambda: harness.get_metric('weighbridge_queue_depth{pool="only"}') == 5)
    assert engine.running_count == 1
    assert all(isinstance(future.exception(), httpx.ReadTimeout) for future in futures)
    assert {row.status for row in harness.wait_for_closed_rows(6)} == {499}
    assert harness.get_usage()["window"]["reserved"] == 0
    wait_until(lambda: engine.running_count == 0)


def test_config_change_revokes_key_without_restarting_replicas(harness):
    def get_pids():
        return {name: set(harness.cluster.get_replica_pids(name)) for name in ("Router", "Ingress")}

    pools = {"only": [harness.start_engine()]}
    harness.configure_gateway(pools, {"app": {}, "revoked": {}})
    initial_pids = get_pids()
    assert harness.post_chat(app="revoked").status_code == 200
    harness.configure_gateway(pools, {"app": {}})
    assert [harness.post_chat(app=app).status_code for app in ("app", "revoked")] == [200, 401]
    wait_until(lambda: get_pids() == initial_pids)


def test_last_valid_config_serves_after_invalid_deploy_and_router_restart(harness):
    def get_readiness():
        return harness.http.get("/readyz").json()

    def assert_last_valid_config_serves():
        assert [harness.post_chat(app=app).status_code for app in ("app", "revoked")] == [200, 401]
        assert get_readiness()["config_errors"] == ["user_config.apps[0].context_budgte"]
        assert get_readiness()["ready"]
        assert harness.get_metric("weighbridge_config_valid") == 0
        assert harness.cluster.find_log_lines("context_budgte: unknown key")

    config = harness.build_config({"only": [harness.start_engine()]}, {"app": {}, "revoked": {}})
    harness.apply_config(config)
    invalid_config = copy.deepcopy(config)
    del invalid_config["apps"][1]
    invalid_config["apps"][0]["context_budgte"] = {"single_request_max_tokens": 1}
    harness.deploy_config(invalid_config)
    harness.wait_on_all_replicas(lambda: "rejected" in get_readiness()["config"])
    assert_last_valid_config_serves()
    harness.cluster.wait_for_replacement("Router", harness.cluster.kill_replica("Router"))
    assert_last_valid_config_serves()

    harness.apply_config(config)
    assert get_readiness()["config"] == "applied"
    assert harness.get_metric("weighbridge_config_valid") == 1


def test_deploy_fails_when_no_valid_config_was_ever_applied(harness):
    cluster, applications = harness.cluster, harness.document["applications"]
    # Only the Router of this second gateway has to start.
    no_replicas = {"min_replicas": 0, "initial_replicas": 0, "max_replicas": 1}
    deployments = [
        {"name": name, "autoscaling_config": no_replicas}
        for name in ("Ingress", "Estimator", "Truncation", "Console")
    ]
    deployments.append(get_router_deployment(harness.document) | {"user_config": {"pols": []}})
    overrides = {"name": "invalid", "route_prefix": None, "deployments": deployments}
    applications.append(applications[0] | overrides | {"args": {"database": "sqlite:///new.db"}})
    cluster.deploy_config(harness.document)
    try:
        wait_until(
            lambda: cluster.get_applications()["invalid"]["status"] == "DEPLOY_FAILED", 180, 0.5
        )
        message = cluster.get_applications()["invalid"]["deployments"]["Router"]["message"]
        assert "user_config.pols: unknown key" in message
    finally:
        applications.pop()
        cluster.deploy_config(harness.document)
        wait_until(lambda: "invalid" not in cluster.get_applications(), 120, 0.3)


def test_router_crash_fails_no_request_and_charges_each_once(harness):
    check_router_crash(harness)


def test_frozen_router_is_replaced_and_in_flight_requests_keep_their_reservations(harness):
    engine = harness.start_engine()
    budget = {"window": "1h", "window_total_tokens": 1000, "on_window_exceed": "reject"}
    harness.configure_gateway({"only": [engine]}, {"app": {"context_budget": budget}})
    engine.pause_generation()
    futures = [harness.submit_chat(make_prompt(190), max_tokens=10) for _ in range(5)]
    wait_until(lambda: engine.running_count == 5)
    (pid,) = harness.cluster.get_replica_pids("Router")
    os.kill(pid, signal.SIGSTOP)
    unready = wait_until(lambda: (response := harness.http.get("/readyz")).is_error and response)
    assert unready.json()["router"] == "not responding"
    assert harness.post_chat(make_prompt(190), max_tokens=10).status_code == 429
    engine.resume_generation()
    assert {future.result().status_code for future in futures} == {200}
    assert [row.status for row in harness.wait_for_closed_rows(6)] == [200] * 5 + [429]
    assert harness.cluster.find_log_lines("router_frozen")
    harness.cluster.wait_for_replacement("Router", pid)
    harness.wait_on_all_replicas(lambda: harness.http.get("/readyz").is_success)


def test_ingress_crash_charges_prompts_of_abandoned_requests(harness):
    check_ingress_crash(harness)


# Last, so that no test waits while Serve restarts the killed Reranker and then removes it.
def test_reranker_finds_paraphrase_and_its_failure_falls_back_to_lexical_ranking(harness):
    download_reranker()
    rerank = {"reranker": "ranks", "rerank_deadline": "20s"}
    policies = {"app": rerank, "short": rerank | {"rerank_deadline": "300ms"}, "lexical": {}}
    apps = {
        name: {"truncate_policy": {"order": ["paragraph_rank"], "paragraph_rank": policy}}
        for name, policy in policies.items()
    }
    span_type = {"examples": ["公司总部设在挪威。"], "reranker": "ranks", "deadline": "2s"}
    config = harness.build_config(
        {"only": [harness.start_engine()]}, apps, span_types={"location": span_type}
    )
    fact = "公司总部设在挪威的奥斯陆。"
    filler = [f"Workshop {i} repaired {i * 7} valves and painted its pipes.\n\n" for i in range(16)]
    text = "".join([*filler[:9], fact + "\n\n", *filler[9:]])
    body = {"messages": make_user_messages(text + "Where is the company headquartered?")}
    body["context_budget"] = {"max_input_tokens": 190}

    def is_fact_kept(app):
        return fact in harness.post_json(PREVIEW_PATH, body, app).json()["messages"][0]["content"]

    def find_span_types(text):
        spans = harness.post_json("/v1/spans", {"text": text}).json()["spans"]
        return {span["type"] for span in spans}

    harness.apply_config(config)
    lexical_result = is_fact_kept("lexical")
    assert is_fact_kept("short") == lexical_result
    application = {
        "name": "ranks",
        "route_prefix": None,
        "import_path": "deployments.graph:reranker",
    }
    harness.document["applications"].append(application)
    harness.apply_config(config)
    wait_until(lambda: is_fact_kept("app"))
    wait_until(lambda: "location" in find_span_types(fact))

    (pid,) = harness.cluster.get_replica_pids("Reranker", "ranks")
    for fault in (signal.SIGSTOP, signal.SIGKILL):
        os.kill(pid, fault)
        assert is_fact_kept("short") == lexical_result
    assert "location" not in find_span_types("总部位于挪威。")
