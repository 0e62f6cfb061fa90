"""The circuit breaker and rollouts, with real traffic and the real clock."""

from tests.support.gateway_harness import make_user_messages
from tests.support.waiting import wait_until

NUL_MESSAGES = make_user_messages("收入\x00\x00增长")


def test_breaker_enables_sanitize_until_empty_responses_stop(harness):
    engine = harness.start_engine()
    health = {"window": "3s", "hold": "1s", "min_requests": 3, "allow": ["sanitize"]}
    harness.configure_gateway({"only": [engine]}, {"app": {"health": health}})
    engine.answer_tokens = 0
    wait_until(lambda: "context_report" in harness.post_chat(NUL_MESSAGES).json())
    assert engine.requests[-1]["messages"] == make_user_messages("收入增长")
    first_row = harness.read_ledger_rows()[0]
    assert (first_row.empty, first_row.nul_chars, first_row.strategies) == (True, 2, None)
    assert harness.cluster.find_log_lines("100% of empty answers had NUL characters")

    engine.answer_tokens = 8
    reset_message = "sanitize: the signals are back"
    wait_until(
        lambda: harness.post_chat() and harness.cluster.find_log_lines(reset_message),
        interval_s=0.3,
    )
    harness.wait_on_all_replicas(
        lambda: "context_report" not in harness.post_chat(NUL_MESSAGES).json()
    )


def test_rollout_is_rolled_back_when_canary_returns_empty_responses(harness):
    stable_engine, canary_engine = harness.start_engine(), harness.start_engine()
    canary_engine.answer_tokens = 0
    rollout = {"name": harness.name_suffix, "model": "chat", "pools": ["canary"]}
    rollout |= {"stage_time": "1s", "min_requests": 5}
    harness.configure_gateway(
        {"stable": [stable_engine], "canary": [canary_engine]},
        model={"pools": ["stable"]},
        rollouts=[rollout],
    )

    def send_traffic_and_find_rollbacks():
        for number in range(40):
            harness.post_chat(user=f"user-{len(stable_engine.records)}-{number}")
        return [
            line
            for line in harness.cluster.find_log_lines("rollout_rolled_back")
            if harness.name_suffix in line
        ]

    (line,) = wait_until(send_traffic_and_find_rollbacks, 90)
    assert "were empty or filtered" in line
    assert {
        row.pool for row in harness.read_ledger_rows() if row.rollouts == harness.name_suffix
    } == {"canary"}
    harness.wait_on_all_replicas(
        lambda: (
            send_traffic_and_find_rollbacks()
            and harness.post_chat().headers["x-context-pool"] == "stable"
        )
    )
