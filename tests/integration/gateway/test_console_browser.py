"""The console in a real browser."""

import csv
import re

import pytest
from playwright.sync_api import expect

from serve_app.config.api_keys import hash_api_key
from tests.support.browser import launch_chromium, open_page, sign_in
from tests.support.gateway_harness import make_prompt, make_user_messages
from tests.support.report_samples import CHINESE_TEXT, FULL_POLICY
from tests.support.waiting import wait_until

QUESTION = "第41批货物何时交付？"
LONG_MESSAGES = make_user_messages(f"{CHINESE_TEXT}\n\n{QUESTION}")
REQUEST_LIMIT = {"context_budget": {"single_request_max_tokens": 500}}
WINDOW_BUDGET = {"window": "24h", "window_total_tokens": 1000, "on_window_exceed": "reject"}


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, harness):
    with open_page(browser, harness.cluster.url) as page:
        yield page


def build_owned_app(harness, **settings):
    return {"app": {"owner_key_sha256": [hash_api_key(harness.get_api_key("owner"))], **settings}}


def open_tab(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def click_button(page, name):
    page.get_by_role("button", name=name).click()


def get_policy(harness):
    return harness.http.get("/console/api/policy", headers=harness.get_auth_headers()).json()


def test_charts_request_details_and_csv_export_match_ledger(harness, page):
    departments = {"department": {"monthly_tokens": 100_000}}
    harness.configure_gateway({"only": [harness.start_engine()]}, departments=departments)
    for tokens in (300, 500, 700):
        harness.post_chat(make_prompt(tokens), user="=用户-17")
    rows = harness.wait_for_closed_rows(3)
    charged_tokens = sum(row.charged_tokens for row in rows)

    sign_in(page, harness.get_api_key())
    for chart in ("#window", "#month"):
        expect(page.locator(f"{chart} .headline strong")).to_have_text(f"{charged_tokens:,}")
        expect(page.locator(f"{chart} .serie-0 .dot title").last).to_contain_text(
            f" {charged_tokens:,} "
        )

    open_tab(page, "Requests")
    page.locator("tbody a").first.click()
    expect(page.locator(".tile", has_text="Charged")).to_contain_text(str(rows[-1].charged_tokens))
    expect(page.locator("main")).to_contain_text(rows[-1].decisions["admit"][0])

    open_tab(page, "Usage")
    with page.expect_download() as download:
        page.locator("section", has_text="By user").get_by_text("Export CSV").click()
    (row,) = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert (row["name"], row["charged_tokens"]) == ("'=用户-17", str(charged_tokens))

    open_tab(page, "Policy")
    expect(page.get_by_label("Step 1")).to_be_disabled()
    click_button(page, "Sign out")
    page.goto("/console/overview")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_owner_can_try_save_roll_back_and_stage_policy(harness, page):
    harness.configure_gateway(
        {"only": [harness.start_engine()]}, build_owned_app(harness, **REQUEST_LIMIT)
    )
    sign_in(page, harness.get_api_key("owner"), "night shift")
    open_tab(page, "Policy")
    page.get_by_label("Step 2").select_option(label="Keep the most relevant passages")
    file = {"name": "合同.txt", "mimeType": "text/plain", "buffer": CHINESE_TEXT.encode("gb18030")}
    page.get_by_label("Or a PDF, DOCX or text file").set_input_files(file)
    page.get_by_label("Question").fill(QUESTION)
    click_button(page, "Try this policy")
    expect(page.locator(".kept", has_text="41日内")).to_be_visible()
    expect(page.locator(".dropped").first).to_be_visible()
    trial_tokens = page.locator("#outcome .headline strong").inner_text()
    assert harness.post_chat(LONG_MESSAGES).json()["error"]["code"] == "context_length_exceeded"

    click_button(page, "Save for everyone")
    expect(page.locator("#version-2")).to_contain_text(re.compile(r"owner \w{8} \(night shift\)"))
    report = harness.post_chat(LONG_MESSAGES, context_budget={"query": QUESTION}).json()[
        "context_report"
    ]
    assert (report["strategies"], report["input_tokens"]) == (["paragraph_rank"], int(trial_tokens))

    click_button(page, "Roll back to version 1")
    expect(page.locator("#version-3")).to_contain_text("Active")
    assert harness.post_chat(LONG_MESSAGES).json()["error"]["code"] == "context_length_exceeded"

    open_tab(page, "Policy")
    page.get_by_label("Remove control characters").check()
    click_button(page, "Roll out in stages")
    expect(page.locator("#rollouts")).to_contain_text("Running for 0.1% of users")
    click_button(page, "Stop")
    expect(page.locator("#rollouts .badge")).to_have_text("Stopped")


def test_policy_edit_persists_until_deploy_changes_app_policy(harness, page):
    pools = {"only": [harness.start_engine()]}
    harness.configure_gateway(pools, build_owned_app(harness, truncate_policy=FULL_POLICY))
    sign_in(page, harness.get_api_key("owner"))
    open_tab(page, "Policy")
    page.get_by_label("Chunks at once").fill("3")
    click_button(page, "Save for everyone")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    edited_policy = FULL_POLICY | {
        "summarize_first": FULL_POLICY["summarize_first"] | {"parallel": 3}
    }
    assert get_policy(harness)["policy"] == edited_policy

    harness.configure_gateway(
        pools, build_owned_app(harness, truncate_policy=FULL_POLICY, **REQUEST_LIMIT)
    )
    assert get_policy(harness)["policy"] == edited_policy

    harness.configure_gateway(
        pools, build_owned_app(harness, truncate_policy={"order": ["head_tail"]}, **REQUEST_LIMIT)
    )
    assert harness.post_chat(LONG_MESSAGES).json()["context_report"]["strategies"] == ["head_tail"]
    wait_until(lambda: page.reload() and page.locator("#version-3").count())
    expect(page.locator("#version-3")).to_contain_text("It replaces the edit in version 2.")


def test_grant_admits_rate_limited_request_until_revoked(harness, page):
    harness.configure_gateway(
        {"only": [harness.start_engine()]}, {"app": {"context_budget": WINDOW_BUDGET}}
    )

    def get_chat_status():
        return harness.post_chat(make_prompt(600), max_tokens=8).status_code

    assert [get_chat_status(), get_chat_status()] == [200, 429]
    sign_in(page, harness.get_api_key("admin"))
    page.get_by_role("link", name=harness.qualify_name("app")).click()
    page.get_by_role("link", name="Grant tokens").click()
    page.get_by_label("Tokens").fill("5000")
    click_button(page, "Create grant")
    expect(page.get_by_role("status")).to_contain_text("is active")
    assert get_chat_status() == 200

    click_button(page, "Revoke")
    expect(page.get_by_role("status")).to_contain_text("revoked")
    assert get_chat_status() == 429


def test_fleet_page_refreshes_queue_depth(harness, page):
    engine = harness.start_engine()
    harness.configure_gateway({"only": [engine]}, pool={"max_inflight_tokens": 1})
    sign_in(page, harness.get_api_key("admin"))
    open_tab(page, "Fleet")
    expect(page.locator("#live")).to_contain_text("0 queued")
    engine.token_delay, engine.answer_tokens = 0.5, 200
    with harness.stream_chat():
        engine.answer_tokens = 1
        queued_request = harness.submit_chat()
        expect(page.locator("#live")).to_contain_text("1 queued")
    assert queued_request.result().status_code == 200
    expect(page.locator("#live")).to_contain_text("0 queued")


def test_cross_origin_form_is_rejected(harness, page):
    harness.configure_gateway({"only": [harness.start_engine()]}, build_owned_app(harness))
    sign_in(page, harness.get_api_key("owner"))
    # SameSite ignores the port, so the browser sends the session cookie with this form.
    other_origin = f"http://127.0.0.1:{harness.cluster.port + 1}/"
    form = f"""<form method="post" action="{harness.cluster.url}/console/history">
        <input name="version" value="1"><input name="based_on" value="1"><button>Go</button>"""
    page.route(other_origin, lambda route: route.fulfill(body=form, content_type="text/html"))
    page.goto(other_origin)
    click_button(page, "Go")
    expect(page.get_by_role("alert")).to_contain_text("came from another site")
    assert get_policy(harness)["version"] == 1
