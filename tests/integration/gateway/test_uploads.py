"""Requests whose body arrives long after their headers."""

import threading

from tests.integration.gateway.test_budgets import build_budgeted_app
from tests.support.gateway_harness import PREVIEW_PATH, make_prompt


def test_budget_exhausted_during_upload_is_refused_before_heavy_work(harness):
    engine = harness.start_engine(32_768)
    harness.configure_gateway({"only": [engine]}, build_budgeted_app(300, "reject"))
    started, exhausted = threading.Event(), threading.Event()

    def iter_body():
        yield b'{"text": "The Supplier shall pay'
        started.set()
        exhausted.wait(90)
        yield b' within 30 days."}'

    headers = harness.get_auth_headers("app")
    upload = harness.executor.submit(
        harness.http.post, "/v1/spans", content=iter_body(), headers=headers
    )
    assert started.wait(90)
    assert harness.post_chat(make_prompt(200), max_tokens=8).status_code == 200
    harness.wait_for_closed_rows(1)
    assert harness.post_chat(make_prompt(200), max_tokens=8).status_code == 429
    preview = {"messages": make_prompt(50)}
    harness.wait_on_all_replicas(
        lambda: harness.post_json(PREVIEW_PATH, preview).status_code == 429
    )
    exhausted.set()
    assert upload.result().status_code == 429
