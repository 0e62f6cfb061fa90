"""The Messages API, through the `anthropic` SDK."""

import base64
import json
import re

import anthropic
import pytest

from serve_app.gateway.http import keep_alive
from tests.integration.gateway.test_budgets import build_budgeted_app
from tests.support.gateway_harness import (
    SHRINK_POLICY,
    count_message_tokens,
    make_prompt,
    make_user_messages,
    parse_sse_events,
)
from tests.support.messages_client import count_input_tokens, create_anthropic_client, fetch_message
from tests.support.simulated_protocol import ScriptedReply
from tests.support.waiting import wait_until

MESSAGES_PATH = "/v1/messages"
HELLO = make_user_messages("Hello")
READ_TOOL = {"name": "read", "description": "Reads a file.", "input_schema": {"type": "object"}}


def make_text_block(text):
    return {"type": "text", "text": text}


def make_contract(clause_count):
    return "".join(f"{i}. The Supplier shall deliver lot {i}.\n\n" for i in range(clause_count))


def test_sdk_finishes_run_of_tool_calls_with_stable_prefix(harness, engine):
    client, engine.cached_tokens = create_anthropic_client(harness), 16
    for is_streaming, display in [(False, "summarized"), (True, "summarized"), (True, "omitted")]:
        engine.requests.clear()
        engine.scripted_replies = [
            ScriptedReply("Reading.", "I need both.", [("read", {"p": "甲"}), ("read", {"p": 2})]),
            ScriptedReply("\n", tool_calls=[("read", {})]),
            ScriptedReply("Done."),
        ]
        messages, replies = make_user_messages("Compare the files."), []
        while not replies or replies[-1].stop_reason == "tool_use":
            header = make_text_block(f"x-anthropic-billing-header: cch={len(replies)}")
            reply = fetch_message(
                client,
                is_streaming,
                system=[header, make_text_block("Be brief.")],
                messages=messages,
                tools=[READ_TOOL],
                thinking={"type": "adaptive", "display": display},
                context_management={"edits": [{"type": "clear_thinking_20251015"}]},
                metadata={"user_id": "ann"},
            )
            replies.append(reply)
            results = [
                {"type": "tool_result", "tool_use_id": block.id, "content": "Text."}
                for block in reply.content
                if block.type == "tool_use"
            ]
            messages += [
                {"role": "assistant", "content": reply.content},
                {"role": "user", "content": results},
                {"role": "system", "content": f"Turn {len(replies)} has ended."},
            ]

        thinking, text, *calls = replies[0].content
        assert thinking.thinking == ("" if display == "omitted" else "I need both.")
        assert (text.text, [call.input for call in calls]) == ("Reading.", [{"p": "甲"}, {"p": 2}])
        assert [block.type for block in replies[1].content] == ["tool_use"]
        assert (replies[2].content[0].text, replies[2].stop_reason) == ("Done.", "end_turn")
        for reply, record in zip(replies, engine.records[-3:], strict=True):
            assert (reply.model, reply.usage.cache_read_input_tokens) == ("chat", 16)
            assert count_input_tokens(reply.usage) == record.prompt_tokens
            assert reply.usage.output_tokens == record.completion_tokens

        first, second, third = (json.dumps(body["messages"])[:-1] for body in engine.requests)
        assert second.startswith(first)
        assert third.startswith(second)
        assert engine.requests[1]["messages"][2]["reasoning"] == "I need both."
    assert {row.user for row in harness.wait_for_closed_rows(9)} == {"ann"}


def test_stop_reasons_and_unrequested_thinking(harness, engine):
    client = create_anthropic_client(harness)
    for is_streaming in (False, True):
        engine.scripted_replies = [
            ScriptedReply("One", reasoning="Hidden.", stop_reason="END"),
            ScriptedReply(tool_calls=[("read", {"path": "a" * 100})]),
        ]
        message = fetch_message(client, is_streaming, messages=HELLO, stop_sequences=["END"])
        assert [block.type for block in message.content] == ["text"]
        assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", "END")
        message = fetch_message(
            client, is_streaming, messages=HELLO, tools=[READ_TOOL], max_tokens=5
        )
        assert message.stop_reason == "max_tokens"


def test_count_is_of_unshrunk_prompt_and_is_free(harness):
    engine = harness.start_engine(2048)
    harness.configure_gateway({"only": [engine]}, {"app": SHRINK_POLICY})
    client = create_anthropic_client(harness)
    data = base64.b64encode(make_contract(20).encode()).decode()
    source = {"type": "base64", "media_type": "text/plain", "data": data}
    with_file = make_user_messages(
        [{"type": "document", "source": source}, make_text_block("Who?")]
    )

    # The larger body is translated on the Estimator.
    for token_count in (100, 30_000):
        count = client.messages.count_tokens(model="chat", messages=make_prompt(token_count))
        assert count.input_tokens == token_count
    file_tokens = client.messages.count_tokens(model="chat", messages=with_file).input_tokens
    assert (engine.requests, harness.get_usage()["window"]["spent"]) == ([], 0)
    assert fetch_message(client, False, messages=with_file).usage.input_tokens == file_tokens > 200


def test_report_points_at_client_items(harness):
    engine = harness.start_engine(2048)
    harness.configure_gateway({"only": [engine]}, {"app": SHRINK_POLICY})
    client, contract = create_anthropic_client(harness), make_contract(1000)
    document = {"type": "document", "title": "Contract", "context": "Signed in May."}
    document["source"] = {"type": "text", "media_type": "text/plain", "data": contract}
    messages = [
        *HELLO,
        {"role": "assistant", "content": "Hi."},
        *make_user_messages([document, make_text_block("Who delivers lot 77?")]),
    ]
    for is_streaming in (False, True):
        message = fetch_message(client, is_streaming, system="Be brief.", messages=messages)
        report, sent_text = message.context_report, json.dumps(engine.requests[-1]["messages"])
        assert message.usage.input_tokens == report["input_tokens"] < 2048
        ranges = [r for r in report["removed"] if r["path"] == "messages[2].content[0]"]
        assert {removed["message"] for removed in ranges} == {2}
        for clause in re.finditer(r"deliver lot \d+\.", contract):
            is_removed = any(r["start"] <= clause.start() < r["end"] for r in ranges)
            assert is_removed == (clause[0] not in sent_text)
        assert "deliver lot 77." in sent_text


def test_sdk_raises_its_own_errors(harness, engine):
    client = create_anthropic_client(harness)

    def fetch_error(error_type, error_client=client, **fields):
        with pytest.raises(error_type) as error_info:
            fetch_message(error_client, True, **{"messages": HELLO} | fields)
        assert error_info.value.body["type"] == "error"
        assert error_info.value.request_id
        return error_info.value.body["error"]

    error = fetch_error(anthropic.BadRequestError, messages=make_prompt(20_000))
    limit = error["context_report"]["limit"]
    assert error["message"].startswith(f"prompt is too long: 20000 tokens > {limit} maximum")
    assert error["type"] == "invalid_request_error"
    assert fetch_error(anthropic.NotFoundError, model="other")["type"] == "not_found_error"
    stranger = create_anthropic_client(harness, "stranger")
    assert fetch_error(anthropic.AuthenticationError, stranger)["type"] == "authentication_error"

    # The image is in the second chat message. The larger body is translated on the Estimator.
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    for system in ("Be brief.", "a " * 20_000):
        error = fetch_error(
            anthropic.BadRequestError, system=system, messages=make_user_messages([image])
        )
        assert error["param"] == "messages[0]"
        assert error["message"].startswith("messages[0] has an image")

    # Without a delay, the error can arrive with the first token, and the request fails over.
    engine.error_after_tokens, engine.token_delay = 4, 0.05
    error = fetch_error(anthropic.APIStatusError)
    assert (error["type"], error["code"]) == ("api_error", "stream_interrupted")


def test_budget_ends_answer_then_refuses_with_short_retry_after(harness):
    engine = harness.start_engine(8192)
    harness.configure_gateway(
        {"only": [engine]}, build_budgeted_app(600, "reject"), model={"reserve_output_tokens": 100}
    )
    client, engine.answer_tokens, engine.token_delay = create_anthropic_client(harness), 5000, 0.001
    message = fetch_message(client, True, messages=HELLO, max_tokens=5000)
    assert (message.stop_reason, message.usage.output_tokens < 1000) == ("max_tokens", True)
    harness.wait_for_closed_rows(1)
    with pytest.raises(anthropic.RateLimitError) as error_info:
        fetch_message(client, False, messages=HELLO)
    assert error_info.value.body["error"]["type"] == "rate_limit_error"
    assert 1 <= int(error_info.value.response.headers["retry-after"]) <= 60


def test_dropped_stream_is_charged_exactly(harness, engine):
    engine.answer_tokens, engine.stall_after = 100, 20
    with create_anthropic_client(harness).messages.stream(
        model="chat", max_tokens=100, messages=HELLO
    ) as stream:
        for _ in zip(range(20), stream.text_stream, strict=False):
            pass
    [row] = harness.wait_for_closed_rows(1)
    wait_until(lambda: engine.records[0].outcome == "aborted")
    assert (row.status, row.endpoint, engine.records[0].completion_tokens) == (
        499,
        MESSAGES_PATH,
        20,
    )
    assert row.charged_tokens == count_message_tokens(HELLO) + 20


def test_pings_precede_first_token_and_do_not_prevent_failover(harness, monkeypatch):
    monkeypatch.setattr(keep_alive, "FIRST_PING_DELAY_S", 0.05)
    monkeypatch.setattr(keep_alive, "PING_INTERVAL_S", 0.05)
    engines = [harness.start_engine(), harness.start_engine()]
    harness.configure_gateway({"only": engines})
    for engine in engines:
        engine.pause_generation()
    with create_anthropic_client(harness).messages.stream(
        model="chat", max_tokens=100, messages=HELLO
    ) as stream:
        wait_until(lambda: any(engine.running_count for engine in engines))
        survivor, failed_engine = sorted(engines, key=lambda engine: engine.running_count)
        failed_engine.stop()
        survivor.resume_generation()
        assert stream.get_final_message().usage.output_tokens == survivor.answer_tokens

    survivor.stall_after = 2
    body = {"model": "chat", "max_tokens": 100, "messages": HELLO, "stream": True}
    with harness.http.stream(
        "POST", MESSAGES_PATH, json=body, headers=harness.get_auth_headers()
    ) as response:
        lines = response.iter_lines()
        # Each test consumes the lines up to its match.
        assert "event: content_block_delta" in lines
        assert "event: ping" in lines


def test_chat_and_completions_carry_requested_model_name(harness, engine):
    assert harness.post_chat().json()["model"] == "chat"
    assert harness.post_chat(model="only", echo=True).json()["model"] == "only"
    *chunks, _ = parse_sse_events(
        harness.post_json("/v1/completions", {"prompt": "a", "stream": True})
    )
    assert {chunk["model"] for chunk in chunks} == {"chat"}
