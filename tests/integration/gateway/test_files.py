"""Files in chat requests and in the contract endpoints."""

import json
import sys

from serve_app.text.files import child_process
from tests.support.contract_samples import CONTRACT, PAYMENT_CLAUSE, REVISED_CONTRACT
from tests.support.gateway_harness import (
    PREVIEW_PATH,
    SHRINK_POLICY,
    count_message_tokens,
    make_user_messages,
)
from tests.support.sample_files import (
    build_docx,
    build_file_object,
    build_file_part,
    build_text_docx,
    draw_depot_report,
    draw_pdf,
    draw_scan,
    make_docx_paragraph,
)
from tests.support.waiting import wait_until

SCAN_WARNING = (
    "The file 'sample.pdf' has pages that were not read, because they are scanned or image-only: 2."
)


def count_held_bytes(harness):
    pipelines = [ingress.pipeline for ingress in harness.cluster.gateway._ingresses]
    return sum(pipeline.file_extractor._semaphore.used_bytes for pipeline in pipelines)


def test_file_is_counted_and_charged_as_its_text(harness, engine):
    messages = make_user_messages([build_file_part(draw_pdf("The fee is 500.", draw_scan)), "Fee?"])
    sent_messages = harness.post_json(PREVIEW_PATH, {"messages": messages}).json()["messages"]
    assert "The fee is 500." in sent_messages[0]["content"][0]["text"]

    body = harness.post_chat(messages).json()
    assert body["usage"]["prompt_tokens"] == count_message_tokens(sent_messages)
    assert body["context_report"]["advice"] == [SCAN_WARNING]
    wait_until(lambda: not count_held_bytes(harness))


def test_report_gives_file_and_pages_of_removed_text(harness):
    harness.configure_gateway({"only": [harness.start_engine(8192)]}, {"app": SHRINK_POLICY})
    content = [
        build_file_part(b"Deliveries are accepted on weekdays.", "notes.txt"),
        build_file_part(draw_depot_report(), "depots.pdf"),
        {"type": "text", "text": "How many pallets does depot 9 store?"},
    ]
    body = {"messages": make_user_messages(content)}
    full_text = harness.post_json(PREVIEW_PATH, body).json()["messages"][0]["content"][1]["text"]
    result = harness.post_json(PREVIEW_PATH, body | {"context_budget": {"max_input_tokens": 300}})
    kept_text = "".join(part["text"] for part in result.json()["messages"][0]["content"])
    assert '<attachment filename="depots.pdf">' in kept_text
    assert "Depot 9 stores 999 pallets." in kept_text

    removed = [item for item in result.json()["context_report"]["removed"] if item["file_index"]]
    assert {item["file"] for item in removed} == {"depots.pdf"}
    for item in removed:
        offsets = (item["start"], item["end"] - 1)
        assert item["pages"] == [full_text.count("[Page ", 0, offset + 6) for offset in offsets]


def test_pdf_in_tool_result_of_other_protocols_is_reported_by_page(harness):
    harness.configure_gateway({"only": [harness.start_engine(8192)]}, {"app": SHRINK_POLICY})
    file, question = build_file_object(draw_depot_report()), "What does depot 9 store?"
    source = {"type": "base64", "media_type": "application/pdf"}
    document = {"type": "document", "source": source | {"data": file["file_data"].split(",")[1]}}
    tool_use = {"type": "tool_use", "id": "1", "name": "read", "input": {}}
    tool_result = {"type": "tool_result", "tool_use_id": "1", "content": [document]}
    messages = [
        {"role": "user", "content": question},
        {"role": "assistant", "content": [tool_use]},
        {"role": "user", "content": [tool_result]},
    ]
    items = [
        {"role": "user", "content": question},
        {"type": "function_call", "call_id": "1", "name": "read", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": [{"type": "input_file"} | file]},
    ]
    for path, body in (
        ("/v1/messages", {"messages": messages, "max_tokens": 5}),
        ("/v1/responses", {"input": items}),
    ):
        response = harness.post_json(path, body | {"context_budget": {"max_input_tokens": 400}})
        assert response.status_code == 200, response.text
        last_range = response.json()["context_report"]["removed"][-1]
        assert (last_range["message"], last_range["pages"][1]) == (2, 12)


def test_unreadable_file_is_rejected_before_any_engine_work(harness, engine):
    for part, code in (
        (build_file_part(draw_pdf(draw_scan)), "unreadable_file"),
        ({"type": "file", "file": {"file_id": "file-1"}}, "invalid_request"),
    ):
        response = harness.post_chat(make_user_messages(["Read this.", part]), stream=True)
        error = response.json()["error"]
        assert (response.status_code, error["code"]) == (400, code)
        assert error["param"] == "messages[0].content[1]"
    assert [row.prompt_tokens for row in harness.wait_for_closed_rows(2)] == [0, 0]
    assert not count_held_bytes(harness)


def test_hung_parser_does_not_stall_another_app(harness, monkeypatch, tmp_path):
    harness.configure_gateway({"only": [harness.start_engine()]}, {"app": {}, "other": {}})
    started, released = tmp_path / "started", tmp_path / "released"
    script = (
        f"import os, sys, time; sys.stdin.buffer.read(); open({str(started)!r}, 'w')\n"
        f"while not os.path.exists({str(released)!r}): time.sleep(0.01)\n"
        "os.kill(os.getpid(), 14)"
    )
    messages = make_user_messages([build_file_part(draw_pdf("The fee is 500."))])
    with monkeypatch.context() as patch:
        patch.setattr(child_process, "_COMMAND", (sys.executable, "-c", script))
        hung_request = harness.submit_chat(messages)
        wait_until(started.exists)
    try:
        assert harness.post_chat(messages, "other").status_code == 200
        assert not hung_request.done()
    finally:
        released.touch()
    assert "parser crashed" in hung_request.result().json()["error"]["message"]
    assert harness.post_chat(messages).status_code == 200


def test_docx_headings_are_no_difference_from_pdf(harness, engine):
    heading = '<w:outlineLvl w:val="0"/>'
    paragraphs = {"1. Fees": heading, "The fee is 500.": "", "Notices": heading, "By post.": ""}
    docx = build_docx("".join(make_docx_paragraph(*item) for item in paragraphs.items()))
    pdf = draw_pdf("\n".join(paragraphs).replace("500", "600"))
    files = {"file_a": build_file_object(docx, "draft.docx"), "file_b": build_file_object(pdf)}
    response = harness.post_json("/v1/diff", files | {"budget_tokens": 0})
    *lines, _ = map(json.loads, response.text.splitlines())
    assert [line["diff_type"] for line in lines] == ["substantive"]
    assert lines[0]["text_a"].endswith("The fee is 500.")


def test_contract_endpoints_return_text_and_pages_for_files(harness, engine):
    pdf = build_file_object(draw_pdf("Cover.", draw_scan, CONTRACT))
    result = harness.post_json("/v1/spans", {"file": pdf}).json()
    payment_span = next(span for span in result["spans"] if PAYMENT_CLAUSE in span["text"])
    assert (payment_span["pages"], result["warnings"]) == ([3, 3], [SCAN_WARNING])

    response = harness.post_json("/v1/analyze", {"file": pdf, "instruction": "Explain."})
    *lines, summary = map(json.loads, response.text.splitlines())
    assert payment_span["text"] in [line["text"] for line in lines]
    assert summary["warnings"] == [SCAN_WARNING]

    docx = build_file_object(build_text_docx(REVISED_CONTRACT), "new.docx")
    response = harness.post_json("/v1/diff", {"file_a": pdf, "file_b": docx, "budget_tokens": 0})
    *lines, summary = map(json.loads, response.text.splitlines())
    change = next(line for line in lines if "10%" in (line["text_a"] or ""))
    assert "5%" in change["text_b"]
    assert (change["pages_a"], change["pages_b"]) == ([3, 3], None)
    assert summary["warnings"] == [SCAN_WARNING]

    response = harness.post_json("/v1/spans", {"file": pdf, "text": "Text."})
    assert response.json()["error"]["message"] == "Send exactly one of 'text' and 'file'."
