from serve_app.text.tokenization.input_anomalies import InputAnomalies, count_input_anomalies
from tests.unit.router.control.harness import SUMMARIZE_POLICY

HEALTHY = {}
WITH_CONTROL_CHARS = {"nul_chars": 4, "control_chars": 4}
EMPTY = {"empty": True, "output_tokens": 1}
CHUNKED = {"chunk_calls": 40, "summary_tokens": 4_000_000}
MITIGATIONS_ALLOWED = {
    "health": {"allow": ["sanitize", "rank_first"]},
    "truncate_policy": SUMMARIZE_POLICY,
}


def test_default_thresholds_do_not_trip_for_healthy_summarising_app(harness):
    harness.deploy_config(MITIGATIONS_ALLOWED)
    harness.simulate_traffic(
        60,
        {"chunk_calls": 30},
        WITH_CONTROL_CHARS,
        {"finish_reason": "length"},
        *[HEALTHY] * 20,
        EMPTY,
    )
    assert (
        harness.control_plane.breaker.get_signal_counts(harness.file_config.apps_by_name["app"])
        .compute_signals()
        .efficiency
        < 0.021
    )
    assert harness.list_events() == []


def test_burst_shorter_than_hold_time_does_not_trip(harness):
    harness.deploy_config(MITIGATIONS_ALLOWED)
    harness.simulate_traffic(10, *[HEALTHY] * 10)
    harness.simulate_traffic(0.5, *[WITH_CONTROL_CHARS | EMPTY] * 10)
    harness.simulate_traffic(15, *[HEALTHY] * 10)
    assert harness.list_events() == []


def test_frequent_embeddings_do_not_evict_infrequent_responses_from_window(harness):
    harness.deploy_config(MITIGATIONS_ALLOWED)
    for _ in range(25):
        harness.record_response(**WITH_CONTROL_CHARS | EMPTY)
        harness.simulate_traffic(10, {"endpoint": "/v1/embeddings", "finish_reason": None})
    assert "sanitize" in harness.get_active_trips()


def test_low_traffic_extends_window_and_does_not_count_as_recovery(harness):
    harness.deploy_config(MITIGATIONS_ALLOWED)
    for _ in range(30):
        harness.record_response(**WITH_CONTROL_CHARS | EMPTY)
        harness.simulate_traffic(2)
    harness.simulate_traffic(120)
    harness.restart_control_plane()
    harness.simulate_traffic(120)
    assert harness.get_policy().sanitize
    harness.now += 86400
    harness.simulate_traffic(6)
    assert not harness.get_policy().sanitize
    assert "too few requests" in harness.list_events()[-1].message


def test_sanitize_is_enabled_until_input_has_no_control_chars(harness):
    harness.deploy_config(MITIGATIONS_ALLOWED)
    harness.simulate_traffic(10, *[WITH_CONTROL_CHARS | EMPTY] * 11, *[EMPTY] * 4, *[HEALTHY] * 15)
    assert harness.get_policy().sanitize and not harness.get_policy("other").sanitize
    assert (
        "73% of empty answers had NUL characters"
        in harness.get_active_trips()["sanitize"].diagnosis
    )

    harness.restart_control_plane()
    harness.simulate_traffic(60, WITH_CONTROL_CHARS, HEALTHY)
    assert harness.get_policy().sanitize
    harness.simulate_traffic(20, HEALTHY)
    assert not harness.get_policy().sanitize
    assert [event.kind for event in harness.list_events()] == ["breaker_tripped", "breaker_lifted"]


def test_empty_responses_without_control_chars_do_not_enable_sanitize(harness):
    harness.deploy_config(MITIGATIONS_ALLOWED)
    harness.simulate_traffic(20, EMPTY, HEALTHY)
    assert not harness.get_policy().sanitize


def test_rank_first_replaces_summaries_and_lasts_longer_on_recurrence(harness):
    harness.deploy_config(MITIGATIONS_ALLOWED)
    for minutes_to_recover in (0, 5):
        harness.simulate_traffic(25, CHUNKED)
        assert harness.get_policy().order == ["paragraph_rank", "reject"]
        harness.simulate_traffic(13 + minutes_to_recover, HEALTHY)
        assert harness.get_active_trips()["rank_first"].acting
        harness.simulate_traffic(4, HEALTHY)
        assert harness.get_policy().order == SUMMARIZE_POLICY["order"]


def test_policy_is_unchanged_unless_app_allows_mitigation(harness):
    harness.deploy_config({"truncate_policy": SUMMARIZE_POLICY})
    original_policy = harness.get_policy()
    harness.simulate_traffic(10, WITH_CONTROL_CHARS | EMPTY | CHUNKED)
    assert harness.get_policy() == original_policy
    assert [trip.acting for trip in harness.get_active_trips().values()] == [False] * 3
    assert any(
        "health.allow does not have sanitize" in event.message for event in harness.list_events()
    )


def test_low_efficiency_trips_with_diagnosis_and_resets(harness):
    harness.deploy_config()
    harness.simulate_traffic(10, {"output_tokens": 3, "repeated_blocks": 90}, {"output_tokens": 3})
    assert (
        "50% of prompts had repeated blocks"
        in harness.get_active_trips()["low_efficiency"].diagnosis
    )
    harness.simulate_traffic(10, HEALTHY)
    assert harness.get_active_trips() == {}


def test_input_anomalies_are_counted_and_absent_from_ordinary_text():
    block = "本公司及董事会全体成员保证信息披露内容的真实、准确和完整，没有虚假记载、误导性陈述。\n"
    assert count_input_anomalies(["a\x00\x00\x1b\x9b\ufffd\n", block * 2, block]) == InputAnomalies(
        2, 4, 1, 2
    )
    assert (
        count_input_anomalies(["25 °C\t£3 · 🧑‍🚀\r\n\x0c", block, "| --- |\n" * 9])
        == InputAnomalies()
    )
    assert (
        count_input_anomalies([block * 2, *(f"{number}{block}" for number in range(40))])
        == InputAnomalies()
    )
