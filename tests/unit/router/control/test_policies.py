import pytest

from serve_app.protocol.errors import ApiError, BadRequestError, ConflictError
from serve_app.protocol.internal.control import (
    CreateGrantCommand,
    RevokeGrantCommand,
    SetPolicyCommand,
)
from tests.unit.router.control.harness import RANK_POLICY, SUMMARIZE_POLICY

QUOTA = {"d": {"monthly_tokens": 1000}}


def set_policy(harness, policy=RANK_POLICY, base_version=1):
    harness.control_plane.apply_command(
        SetPolicyCommand("app", policy, base_version, "shorter", author="owner")
    )


def list_versions(harness):
    harness.save_changes()
    return [
        (version.version, version.source, version.author)
        for version in harness.store.list_policy_versions("app", 10)
    ]


def test_override_survives_restart_and_deploy_with_same_file_policy(harness):
    harness.deploy_config({"truncate_policy": SUMMARIZE_POLICY})
    set_policy(harness)
    harness.restart_control_plane()
    # The same policy, with one default set explicitly.
    harness.deploy_config(
        {"truncate_policy": SUMMARIZE_POLICY | {"sanitize": False}, "priority": 5}
    )
    assert harness.get_policy().order == RANK_POLICY["order"]
    assert list_versions(harness) == [(2, "console", "owner"), (1, "file", "the config file")]


@pytest.mark.parametrize("restart_router", [False, True])
def test_changed_file_policy_supersedes_override_as_new_version(harness, restart_router):
    harness.deploy_config()
    set_policy(harness)
    harness.save_changes()
    harness.control_plane = None if restart_router else harness.control_plane
    harness.deploy_config({"truncate_policy": SUMMARIZE_POLICY})
    assert harness.get_policy().order == SUMMARIZE_POLICY["order"]
    harness.deploy_config()
    assert harness.get_policy().order == ["route_to_larger_model", "reject"]
    assert [source for _, source, _ in list_versions(harness)] == [
        "file",
        "file",
        "console",
        "file",
    ]


def test_edit_with_stale_base_version_raises_conflict(harness):
    harness.deploy_config()
    set_policy(harness)
    with pytest.raises(ConflictError, match="version 2"):
        set_policy(harness, SUMMARIZE_POLICY)


@pytest.mark.parametrize(
    ("policy", "expected_message"),
    [
        ({"context_budget": {"window_total_tokens": 10**9}}, "context_budget: unknown key"),
        ({"order": ["reject", "head_tail"]}, "would never run"),
        ({"summarize_first": {"summary_model": "private"}}, "not one that this app may use: p"),
        ({"paragraph_rank": {"reranker": "gateway"}}, "may use: none"),
        ({"paragraph_rank": {"always_keep": ["(?=a)"]}}, "not an RE2 pattern"),
        ({"paragraph_rank": {"always_keep": ["a"] * 101}}, "at most 100"),
        ({"paragraph_rank": {"always_keep": [r"\pL{60}"]}}, "too complex"),
        ({"order": ["x"] * 150_000}, "more than 2,000 keys and items"),
        ({"summarize_first": {"chunk_tokens": 10**30}}, "too large"),
        ({"summarize_first": {"deadline": "1d"}}, "600 s at most"),
    ],
)
def test_invalid_policy_is_rejected_and_adds_no_version(harness, policy, expected_message):
    harness.deploy_config(pools=[{"name": "p"}, {"name": "private"}])
    with pytest.raises(BadRequestError, match=expected_message):
        set_policy(harness, policy)
    assert len(list_versions(harness)) == 1


def test_file_policy_can_be_restored_despite_owner_limits(harness):
    file_policy = {
        "summarize_first": {"deadline": 900},
        "paragraph_rank": {"always_keep": [r"\pL{30}"]},
    }
    harness.deploy_config({"truncate_policy": file_policy})
    set_policy(harness)
    set_policy(harness, file_policy, base_version=2)
    assert harness.get_policy().summarize_first.deadline == 900


def test_override_drops_summary_model_that_is_no_longer_allowed(harness):
    pools = [{"name": "p"}, {"name": "big"}]
    models = {"chat": {"pools": ["p"]}, "other": {"pools": ["big"]}}
    harness.deploy_config(pools=pools, models=models)
    set_policy(harness, SUMMARIZE_POLICY | {"summarize_first": {"summary_model": "big"}})
    harness.deploy_config({"models": ["chat"]}, pools=pools, models=models)
    harness.restart_control_plane()
    assert harness.get_policy().order == SUMMARIZE_POLICY["order"]
    assert harness.get_policy().summarize_first.summary_model is None


def test_readded_app_inherits_no_override_or_grant(harness):
    harness.deploy_config(departments=QUOTA)
    set_policy(harness)
    harness.control_plane.apply_command(
        CreateGrantCommand(5, harness.now + 60, "app", author="admin")
    )
    harness.deploy_config(departments=QUOTA, apps={"other": {}})
    harness.restart_control_plane()
    harness.deploy_config(departments=QUOTA)
    assert (
        harness.build_config_snapshot().config.grants,
        "paragraph_rank" in harness.get_policy().order,
    ) == ([], False)


def test_grant_survives_restart_until_expired_or_revoked(harness):
    harness.deploy_config(departments=QUOTA)
    for minutes in (1, 60):
        harness.control_plane.apply_command(
            CreateGrantCommand(minutes, harness.now + 60 * minutes, department="d", author="admin")
        )
    harness.restart_control_plane()
    assert sorted(grant.tokens for grant in harness.build_config_snapshot().config.grants) == [
        1,
        60,
    ]
    harness.simulate_traffic(2)
    (grant_id,) = harness.control_plane.grants.grants_by_id
    harness.control_plane.apply_command(RevokeGrantCommand(grant_id, author="admin"))
    harness.restart_control_plane()
    assert harness.build_config_snapshot().config.grants == []


@pytest.mark.parametrize(
    ("departments", "tokens", "duration_s", "app"),
    [(None, 1, 60, "app"), (QUOTA, 0, 60, "app"), (QUOTA, 1, -1, "app"), (QUOTA, 1, 60, "nobody")],
)
def test_invalid_or_ineffective_grant_is_rejected(harness, departments, tokens, duration_s, app):
    harness.deploy_config(departments=departments)
    with pytest.raises(ApiError):
        harness.control_plane.apply_command(
            CreateGrantCommand(tokens, harness.now + duration_s, app, author="admin")
        )
