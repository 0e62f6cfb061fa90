"""The policy editor's form encoding, trials, saves and history."""

import base64
import re

import pytest

from serve_app.console.pages import policy_form
from serve_app.console.services.policies import flatten_policy
from tests.support.in_process import RANK_POLICY
from tests.support.report_samples import CHINESE_TEXT, ENGLISH_TEXT, FULL_POLICY
from tests.support.sample_files import draw_depot_report


def build_form_data(policy, **extra_fields):
    return policy_form.encode_policy(policy) | {"based_on": "1"} | extra_fields


def test_form_round_trips_and_clears_every_policy_key():
    defaults = flatten_policy({})
    assert policy_form.LABELS.keys() == defaults.keys()
    assert all(value != defaults[key] for key, value in flatten_policy(FULL_POLICY).items())
    assert policy_form.decode_policy(policy_form.encode_policy(FULL_POLICY), {}) == FULL_POLICY
    assert (
        flatten_policy(policy_form.decode_policy(policy_form.encode_policy({}), FULL_POLICY))
        == defaults
    )


@pytest.mark.parametrize(
    "policy",
    [
        {},
        FULL_POLICY,
        {"order": [], "sanitize": False},
        {"paragraph_rank": {"keep_ratio": 1 / 3, "always_keep": ["a\nb", "\r", " "]}},
    ],
)
def test_unedited_form_leaves_policy_unchanged(policy):
    assert policy_form.decode_policy(policy_form.encode_policy(policy), policy) == policy


async def test_failed_save_redisplays_submitted_values(gateway):
    owner = gateway.create_client("mine-owner")
    form_data = build_form_data(RANK_POLICY, action="save", note="my reason", text="my sample")
    response = await owner.post("/policy", data=form_data | {"paragraph_rank.always_keep": "(open"})
    assert response.status_code == 400
    assert all(
        text in response.text for text in ("“Never cut”", "(open</", "my reason", "my sample")
    )

    await owner.put("/api/policy", json={"policy": {"sanitize": True}, "based_on": 1})
    response = await owner.post("/policy", data=form_data)
    assert response.status_code == 409
    assert 'value="paragraph_rank" selected' in response.text
    assert 'name="based_on" value="2"' in response.text


async def test_history_lists_changes_and_rollback_adds_version(gateway):
    owner = gateway.create_client("mine-owner")
    await owner.put("/api/policy", json={"policy": {"sanitize": True}, "based_on": 1})
    await owner.post("/api/policy/rollback", json={"version": 1, "based_on": 2})
    page = (await owner.get("/api/policy/history?limit=2")).json()
    assert [(item["source"], item["changes"]) for item in page["data"]] == [
        ("rollback", [{"key": "sanitize", "before": True, "after": False}]),
        ("console", [{"key": "sanitize", "before": False, "after": True}]),
    ]
    older_page = (await owner.get("/api/policy/history", params={"before": page["next"]})).json()
    assert ([item["source"] for item in older_page["data"]], older_page["next"]) == (["file"], None)


@pytest.mark.parametrize(
    ("text", "question", "answer", "encoding"),
    [
        (ENGLISH_TEXT, "When does the café on floor 41 open?", "at 41 o'clock", "cp1252"),
        (ENGLISH_TEXT, "When does the café on floor 41 open?", "at 41 o'clock", "utf-16"),
        (CHINESE_TEXT, "第41批货物何时交付？", "41日内", "gb18030"),
        (CHINESE_TEXT, "第41批货物何时交付？", "41日内", "utf-8-sig"),
    ],
    ids=["cp1252", "utf-16", "gb18030", "utf-8-sig"],
)
async def test_trial_segments_cover_whole_uploaded_file(gateway, text, question, answer, encoding):
    file = base64.b64encode(text.encode(encoding)).decode()
    trial = {"policy": RANK_POLICY, "file": file, "question": question, "max_input_tokens": 400}
    result = (
        await gateway.create_client("mine-owner").post("/api/policy/trial", json=trial)
    ).json()
    assert "".join(segment["text"] for segment in result["pieces"]) == f"{text}\n\n{question}"
    kept_texts = [
        segment["text"].strip() for segment in result["pieces"] if segment["fate"] == "kept"
    ]
    assert all(item in result["sent"] for item in kept_texts)
    assert answer in "".join(kept_texts)
    assert result["context_report"]["input_tokens"] <= 400


async def test_trial_respects_app_limits_and_saves_nothing(gateway):
    owner = gateway.create_client("mine-owner")
    trial = {"policy": RANK_POLICY, "text": ENGLISH_TEXT, "max_input_tokens": 10**6}
    report = (await owner.post("/api/policy/trial", json=trial)).json()["context_report"]
    assert report["input_tokens"] <= 600 < report["original_tokens"]
    for invalid_policy in (
        {"context_budget": {"single_request_max_tokens": 10**6}},
        {"summarize_first": {"summary_model": "elsewhere"}},
    ):
        assert (
            await owner.post("/api/policy/trial", json=trial | {"policy": invalid_policy})
        ).is_error
        assert (
            await owner.put("/api/policy", json={"policy": invalid_policy, "based_on": 1})
        ).is_error
    assert (await gateway.send_chat("mine", ENGLISH_TEXT)).status_code == 400
    rows = await gateway.wait_for_requests("mine", 2)
    assert [(row["record"]["endpoint"], row["record"]["user"]) for row in rows][-1] == (
        "/v1/context/preview",
        "console",
    )


async def test_damaged_upload_is_rejected_with_its_cause(gateway):
    form = build_form_data(RANK_POLICY, action="try")
    files = {"file": ("report.pdf", b"%PDF-1.7")}
    response = await gateway.create_client("mine-owner").post("/policy", data=form, files=files)
    assert (response.status_code, "is damaged or truncated" in response.text) == (400, True)


async def test_trial_of_uploaded_pdf_shows_pages_of_removed_text(gateway):
    form = build_form_data(RANK_POLICY, action="try") | {"question": "What does depot 9 store?"}
    files = {"file": ("depots.pdf", draw_depot_report())}
    response = await gateway.create_client("mine-owner").post("/policy", data=form, files=files)
    assert response.status_code == 200
    assert re.search(r"Cut: [\d,]+ tokens, page 12</b>", response.text)
