import json
import random

import pytest

from serve_app.common.api_paths import TOKEN_COUNT_PATHS
from serve_app.gateway.pipeline.cohorts import compute_sticky_key, is_in_cohort
from serve_app.protocol.adapters import ChatAdapter
from serve_app.protocol.errors import NotFoundError
from serve_app.protocol.internal.control import SetPolicyCommand, StopRolloutCommand
from tests.unit.router.control.harness import RANK_POLICY

POLICY_ROLLOUT = {"name": "new", "app": "app", "truncate_policy": RANK_POLICY}
POOL_ROLLOUT = {"name": "new", "model": "chat", "pools": ["q"]}
POOLS = [{"name": "p"}, {"name": "q"}]
FAILED_RESPONSE = {"status": 503, "error": "service_unavailable"}


def build_request(**fields):
    return ChatAdapter().parse_request(json.dumps({"model": "chat"} | fields).encode())


def simulate_user_traffic(harness, minutes, canary_fields=None, probability=1.0):
    """Simulates 300 users per minute, with a 1% error rate in both groups."""
    rng = random.Random(minutes)
    for _ in range(minutes):
        harness.now += 60
        snapshot = harness.build_config_snapshot()
        for _ in range(300):
            chat_request = build_request(user=str(rng.random()))
            applied_rollouts = snapshot.select_request_rollouts(
                snapshot.config.apps_by_name["app"], chat_request
            )
            fields = (
                (canary_fields or {}) if applied_rollouts and rng.random() < probability else {}
            )
            fields = FAILED_RESPONSE if rng.random() < 0.01 else fields
            harness.record_response(
                rollouts=applied_rollouts[0].name if applied_rollouts else None, **fields
            )
        harness.control_plane.evaluate_controls(harness.file_config.apps)


def list_rollout_messages(harness, app="app"):
    return [event.message for event in harness.list_events(app) if event.kind.startswith("rollout")]


def test_policy_without_regression_passes_each_stage_and_is_promoted(harness):
    harness.deploy_config(rollouts=[POLICY_ROLLOUT])
    simulate_user_traffic(harness, 35)
    harness.restart_control_plane()
    assert harness.build_config_snapshot().router_snapshot.shares == {"new": 0.5}
    simulate_user_traffic(harness, 30)
    assert list_rollout_messages(harness) == [
        *(f"new: canary share is {share}%." for share in (0.1, 10, 50, 100)),
        "new: no regression at any stage.",
    ]
    harness.restart_control_plane()
    assert harness.build_config_snapshot().config.rollouts == []
    assert harness.get_policy().order == RANK_POLICY["order"]
    assert harness.store.list_policy_versions("app", 1)[0].source == "rollout"


@pytest.mark.parametrize(
    ("canary_fields", "probability", "expected_message"),
    [
        (FAILED_RESPONSE, 0.2, "failed"),
        ({"status": 499, "error": "client_left"}, 0.5, "cancelled by their clients"),
        ({"empty": True}, 0.2, "were empty or filtered"),
        ({"finish_reason": "length"}, 0.5, "stopped at their output limit"),
        ({"output_tokens": 50}, 1, "token efficiency was 0.005"),
    ],
)
def test_regression_rolls_back_early_and_stays_rolled_back(
    harness, canary_fields, probability, expected_message
):
    harness.deploy_config(rollouts=[POLICY_ROLLOUT])
    simulate_user_traffic(harness, 32, canary_fields, probability)
    assert (
        "at 10%" in list_rollout_messages(harness)[-1]
        and expected_message in list_rollout_messages(harness)[-1]
    )
    harness.restart_control_plane()
    harness.deploy_config(rollouts=[POLICY_ROLLOUT])
    assert harness.build_config_snapshot().config.rollouts == []
    assert "paragraph_rank" not in harness.get_policy().order
    harness.deploy_config(rollouts=[POLICY_ROLLOUT | {"min_requests": 60}])
    assert harness.build_config_snapshot().router_snapshot.shares == {"new": 0.001}


def test_rollout_does_not_advance_without_traffic(harness):
    harness.deploy_config(rollouts=[POLICY_ROLLOUT])
    harness.simulate_traffic(120)
    assert harness.build_config_snapshot().router_snapshot.shares == {"new": 0.001}


def test_promoted_pools_apply_until_rollout_is_removed_from_file(harness):
    def get_pools():
        snapshot, request = harness.build_config_snapshot(), build_request(user="anyone")
        app = snapshot.config.apps_by_name["other"]
        return snapshot.resolve_model(app, "chat", snapshot.select_request_rollouts(app, request))[
            2
        ][0].pools

    harness.deploy_config(pools=POOLS, rollouts=[POOL_ROLLOUT])
    assert get_pools() == ["p"]
    simulate_user_traffic(harness, 65, {"pool": "q"})
    harness.restart_control_plane()
    assert get_pools() == ["q"]
    harness.deploy_config(pools=POOLS)
    assert get_pools() == ["p"]


@pytest.mark.parametrize(("pools", "share"), [(["q"], None), (["p", "q"], 0.5)])
def test_rollout_is_not_promoted_when_added_pool_serves_nothing(harness, pools, share):
    harness.deploy_config(pools=POOLS, rollouts=[POOL_ROLLOUT | {"pools": pools}])
    simulate_user_traffic(harness, 80)
    assert harness.build_config_snapshot().router_snapshot.shares.get("new") == share


@pytest.mark.parametrize("workload", [{"finish_reason": "length"}, {"prompt_tokens": 900_000}])
@pytest.mark.parametrize(("has_regression", "state"), [(False, "promoted"), (True, "rolled_back")])
def test_preexisting_user_workload_is_not_counted_as_regression(
    harness, workload, has_regression, state
):
    harness.deploy_config(rollouts=[POLICY_ROLLOUT])
    users = [f"user-{number}" for number in range(20)]
    early_canaries = [user for user in users if is_in_cohort("new", "app", user.encode(), 0.1)]
    assert early_canaries
    for _ in range(70):
        harness.now += 60
        share = harness.control_plane.rollouts.runs["new"].user_share
        for user in users * 4:
            is_canary = is_in_cohort("new", "app", user.encode(), share)
            fields = (
                FAILED_RESPONSE
                if is_canary and has_regression
                else workload
                if user in early_canaries
                else {}
            )
            harness.record_response(user=user, rollouts="new" if is_canary else None, **fields)
        harness.control_plane.evaluate_controls(harness.file_config.apps)
    assert harness.control_plane.rollouts.runs["new"].progress.state == state


def test_owner_can_stop_only_the_apps_policy_rollout(harness):
    harness.deploy_config(pools=POOLS, rollouts=[POOL_ROLLOUT | {"app": "app"}])
    harness.control_plane.apply_command(
        SetPolicyCommand("app", RANK_POLICY, 1, staged=True, author="owner")
    )
    (staged_name,) = harness.build_config_snapshot().router_snapshot.shares.keys() - {"new"}
    for name, app in (("new", "app"), (staged_name, "other")):
        with pytest.raises(NotFoundError):
            harness.control_plane.apply_command(StopRolloutCommand(name, app, author="owner"))
    harness.control_plane.apply_command(StopRolloutCommand(staged_name, "app", author="owner"))
    assert harness.build_config_snapshot().router_snapshot.shares.keys() == {"new"}


def test_user_or_conversation_stays_in_cohort_as_share_grows():
    first_turn = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "你好"}]
    second_turn = [
        *first_turn,
        {"role": "assistant", "content": "Hi"},
        {"role": "user", "content": "More"},
    ]
    other_conversation = [first_turn[0], second_turn[-1]]
    first, second, third = (
        compute_sticky_key(build_request(messages=messages))
        for messages in (first_turn, second_turn, other_conversation)
    )
    assert first == second != third
    assert compute_sticky_key(build_request(user="u", messages=second_turn)) == compute_sticky_key(
        build_request(user="u")
    )

    keys = [str(number).encode() for number in range(20_000)]
    small_cohort, large_cohort = (
        {k for k in keys if is_in_cohort("r", "app", k, share)} for share in (0.1, 0.5)
    )
    assert small_cohort < large_cohort
    assert (round(len(small_cohort), -3), round(len(large_cohort), -3)) == (2000, 10_000)


@pytest.mark.parametrize("endpoint", TOKEN_COUNT_PATHS)
def test_token_counts_are_not_canary_samples(harness, endpoint):
    harness.deploy_config(rollouts=[POLICY_ROLLOUT])
    harness.record_response(rollouts="new")
    harness.record_response(endpoint, rollouts="new")
    assert harness.control_plane.rollouts.runs["new"].canary_stats.canary_counts["requests"] == 1
