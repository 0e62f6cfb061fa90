"""Spans, analysis and comparison through HTTP, the CLI and the console."""

import json

from playwright.sync_api import expect
from typer.testing import CliRunner

from serve_app.cli.main import app
from tests.support.browser import launch_chromium, open_page, sign_in
from tests.support.contract_samples import CONTRACT, REVISED_CONTRACT
from tests.support.waiting import wait_until

DIFF_BODY = {"model": "chat", "contract_a": CONTRACT, "contract_b": REVISED_CONTRACT}
CHINESE_CONTRACT = "第一条 乙方应当在三十日内支付价款。\n第二条 本合同争议提交仲裁委员会仲裁。\n"


def test_diff_streams_results_and_charges_partial_work_on_disconnect(harness, engine):
    engine.stall_after = 2
    with harness.http.stream(
        "POST", "/v1/diff", json=DIFF_BODY, headers=harness.get_auth_headers()
    ) as response:
        lines = response.iter_lines()
        assert json.loads(next(lines))["diff_type"] == "missing"
        wait_until(lambda: [record.completion_tokens for record in engine.records] == [2, 2])
    rows = harness.wait_for_closed_rows(3)
    assert {row.status for row in rows} == {499}
    assert sum(row.prompt_tokens for row in rows) == sum(r.prompt_tokens for r in engine.records)
    wait_until(lambda: engine.running_count == harness.get_metric("weighbridge_leases") == 0)


def test_contract_commands_decode_gb18030_and_bom_files(harness, engine, tmp_path):
    def run_cli(*arguments):
        env = {
            "OPENAI_BASE_URL": f"{harness.cluster.url}/v1",
            "OPENAI_API_KEY": harness.get_api_key(),
        }
        return CliRunner().invoke(app, list(map(str, arguments)), env=env)

    old_path, new_path = tmp_path / "旧.txt", tmp_path / "新.txt"
    old_path.write_bytes(CHINESE_CONTRACT.replace("\n", "\r\n").encode("gb18030"))
    new_path.write_text(CHINESE_CONTRACT.replace("三十", "六十"), encoding="utf-8-sig")
    assert "jurisdiction" in run_cli("spans", old_path).stdout
    result = run_cli("diff", old_path, new_path, "--budget-tokens", 0)
    assert "substantive (lines 1 → 1; by rules)" in result.stdout
    assert "1 substantive. 0 tokens used." in result.stderr
    *lines, summary_line = map(
        json.loads, run_cli("analyze", new_path, "有何风险？", "--json").stdout.splitlines()
    )
    assert {line["status"] for line in lines} == {"answered"}
    assert summary_line["total_tokens_used"] == harness.get_usage()["window"]["spent"]
    failed_result = run_cli("diff", old_path, new_path, "--model", "none")
    assert (failed_result.exit_code, "'none' does not exist" in failed_result.stderr) == (1, True)


def test_console_renders_comparison_incrementally(harness, engine):
    engine.answer_text = json.dumps({"diff_type": "formal", "summary": "<b>Reworded</b>"})
    engine.pause_generation()
    with launch_chromium() as browser, open_page(browser, harness.cluster.url) as page:
        sign_in(page, harness.get_api_key())
        page.get_by_role("link", name="Compare").click()
        page.get_by_label("Earlier version").fill(f"🧑‍🚀{CONTRACT}")
        file = {
            "name": "b.txt",
            "mimeType": "text/plain",
            "buffer": f"🧑‍🚀{REVISED_CONTRACT}".encode("utf-16"),
        }
        page.get_by_label("A file for version B").set_input_files(file)
        page.get_by_label("Model token budget").fill("5000")
        page.get_by_role("button", name="Compare").click()
        expect(page.get_by_role("status")).to_have_text("1 of 3 differences…")
        engine.resume_generation()
        expect(page.get_by_role("status")).to_contain_text("3 differences. ")
        cards = page.locator("#differences article")
        expect(cards.locator(".badge")).to_have_text(["substantive", "formal", "missing"])
        expect(cards.first.locator("del")).to_have_text("10")
        expect(cards.first.locator("ins")).to_have_text("5")
        expect(cards.nth(1)).to_contain_text("<b>Reworded</b>")
