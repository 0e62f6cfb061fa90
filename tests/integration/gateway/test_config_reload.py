"""Reloading valid and invalid configs without a restart."""

from serve_app.router import config_reloader
from tests.support.waiting import wait_until


def get_chat_status(harness, app):
    return harness.post_chat(app=app).status_code


def get_readiness(harness):
    return harness.http.get("/readyz").json()


def test_config_whose_tokenizer_fails_is_rejected_with_the_cause(harness, tmp_path, monkeypatch):
    def assert_rejected(directory_name, error_path, cause):
        config["pools"][0]["tokenizer"] = str(tmp_path / directory_name)
        harness.deploy_config(config)
        wait_until(lambda: any(cause in line for line in find_log_lines("config_rejected")))
        harness.wait_on_all_replicas(
            lambda: get_readiness(harness).get("config_errors") == [error_path]
        )
        assert get_chat_status(harness, "app") == 200

    find_log_lines = harness.cluster.find_log_lines
    config = harness.build_config({"only": [harness.start_engine()]})
    harness.apply_config(config)
    (tmp_path / "dangling").mkdir()
    (tmp_path / "dangling" / "tokenizer.json").symlink_to(tmp_path / "missing")
    assert_rejected("dangling", "user_config.pools[0].tokenizer", "No such file or directory")
    assert_rejected("missing", "user_config.pools[0].tokenizer", "is not a directory")
    monkeypatch.setattr(config_reloader, "ensure_tokenizer_exported", lambda _: 1 / 0)
    assert_rejected("other", "user_config", "ZeroDivisionError")


def test_metrics_require_admin_or_metrics_key(harness, engine):
    assert harness.http.get("/metrics", headers=harness.get_auth_headers()).status_code == 401
    assert get_chat_status(harness, "admin") == 401
    harness.post_chat()
    harness.wait_for_closed_rows(1)
    assert (
        harness.get_metric(f'weighbridge_requests_total{{app="{harness.qualify_name("app")}"') == 1
    )


def test_queued_request_is_rerouted_when_its_pool_is_removed(harness):
    removed_engine, remaining_engine = harness.start_engine(), harness.start_engine()
    apps = {"app": {"truncate_policy": {"order": ["reject"]}}}
    harness.configure_gateway(
        {"old": [removed_engine], "new": [remaining_engine]}, apps, pool={"max_inflight_tokens": 1}
    )
    removed_engine.pause_generation()
    running, queued = harness.submit_chat(), harness.submit_chat()
    wait_until(lambda: harness.get_metric('weighbridge_queue_depth{pool="old"}') == 1)
    harness.configure_gateway({"new": [remaining_engine]}, apps)
    wait_until(lambda: remaining_engine.records)
    removed_engine.resume_generation()
    assert {r.result().headers["x-context-pool"] for r in (running, queued)} == {"old", "new"}
