"""Routing by required context window and by live load."""

import time

import httpx

from tests.support.gateway_harness import CHAT_PATH, SHRINK_POLICY, make_prompt, make_user_messages
from tests.support.waiting import wait_until
from tests.support.window_boundaries import check_window_boundaries


def test_boundary_requests_are_routed_to_smallest_sufficient_pool(harness):
    small, large = harness.start_engine(2048), harness.start_engine(8192)
    harness.configure_gateway({"small": [small], "large": [large]})
    expected_messages = check_window_boundaries(harness.post_chat)
    assert [request["messages"] for request in small.requests] == expected_messages["small"]
    assert [request["messages"] for request in large.requests] == expected_messages["large"]
    assert not any(record.overflowed for record in small.records + large.records)


def send_burst(harness, engines, request_count=64):
    for engine in engines:
        engine.pause_generation()
    initial_count = sum(engine.running_count for engine in engines)
    responses = [
        harness.submit_chat(make_user_messages("The same prefix"), max_tokens=64)
        for _ in range(request_count)
    ]
    wait_until(
        lambda: sum(engine.running_count for engine in engines) == initial_count + request_count
    )
    running_counts = [engine.running_count for engine in engines]
    for engine in engines:
        engine.resume_generation()
    assert {response.result().status_code for response in responses} == {200}
    return running_counts


def test_burst_is_balanced_across_identical_replicas(harness):
    engines = [harness.start_engine() for _ in range(4)]
    harness.configure_gateway({"only": engines})
    assert send_burst(harness, engines) == [16, 16, 16, 16]


def test_burst_avoids_replica_loaded_by_external_traffic(harness):
    engines = [harness.start_engine() for _ in range(3)]
    engines[0].pause_generation()
    direct_body = {"model": "sim", "messages": make_prompt(1000)}
    for _ in range(12):
        harness.executor.submit(
            httpx.post, engines[0].url + CHAT_PATH, json=direct_body, timeout=60
        )
    wait_until(lambda: engines[0].running_count == 12)
    # The Router reads a replica's load before it marks the replica healthy.
    harness.configure_gateway({"only": engines})
    assert send_burst(harness, engines) == [12, 32, 32]


def test_request_spills_to_larger_pool_when_smaller_is_full(harness):
    small, large = harness.start_engine(2048, kv_tokens=2048), harness.start_engine(8192)
    harness.configure_gateway({"small": [small], "large": [large]})
    small.pause_generation()
    first = harness.submit_chat(make_prompt(1500), max_tokens=100)
    wait_until(lambda: small.running_count)
    assert harness.post_chat(make_prompt(1500), max_tokens=100).headers["x-context-pool"] == "large"
    small.resume_generation()
    assert first.result().headers["x-context-pool"] == "small"


def test_queued_request_is_shrunk_for_smaller_pool_after_downgrade_timeout(harness):
    small, large = harness.start_engine(2048), harness.start_engine(8192, kv_tokens=8192)
    policy = SHRINK_POLICY["truncate_policy"] | {"downgrade_after": "300ms"}
    harness.configure_gateway(
        {"small": [small], "large": [large]}, {"app": {"truncate_policy": policy}}
    )
    document = make_user_messages(
        "".join(f"Clause {i} binds the seller.\n\n" for i in range(350)) + "Who?"
    )
    assert "context_report" not in harness.post_chat(document, max_tokens=50).json()

    large.pause_generation()
    blocking_request = harness.submit_chat(make_prompt(7000), max_tokens=50)
    wait_until(lambda: large.running_count)
    report = harness.post_chat(document, max_tokens=4000).json()["context_report"]
    assert (report["pool"], report["strategies"]) == ("small", ["paragraph_rank"])

    protected = [
        {"role": "system", "content": "Rule. " * 1200},
        *make_user_messages("Go on. " * 300),
    ]
    unshrinkable_request = harness.submit_chat(protected, max_tokens=50)
    time.sleep(1.5)
    large.resume_generation()
    assert unshrinkable_request.result().headers["x-context-pool"] == "large"
    assert blocking_request.result().status_code == 200


def test_pool_name_as_model_does_not_bypass_policy(harness):
    pools = {"small": [harness.start_engine(2048)], "large": [harness.start_engine(8192)]}
    config = harness.build_config(
        pools, {"app": {}, "first": {"truncate_policy": {"order": ["reject"]}}}
    )
    config["apps"][0]["context_budget"] = {"single_request_max_tokens": 3000}
    harness.apply_config(config)
    assert harness.post_chat(model="large").headers["x-context-pool"] == "large"
    assert "length is 3000 tokens" in harness.post_chat(make_prompt(3001), model="large").text
    response = harness.post_chat(make_prompt(3001), context_budget={"max_input_tokens": 5000})
    assert response.status_code == 400
    assert harness.post_chat(app="first", model="large").status_code == 404
    assert "length is 2048 tokens" in harness.post_chat(make_prompt(3000), app="first").text
