"""Request bodies are validated before they are counted or proxied."""

import json

import pytest

from serve_app.protocol.adapters import ChatAdapter, CompletionsAdapter
from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.prompt import parse_prompt


def parse_test_prompt(adapter=ChatAdapter, hosts=(), **fields):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi"}]} | fields)
    return parse_prompt(adapter.prompt_kind, adapter().parse_request(body.encode()).body, hosts)


def make_part_body(**part):
    return {"messages": [{"role": "user", "content": [part]}]}


def make_image_body(url):
    return make_part_body(type="image_url", image_url={"url": url})


INVALID_BODIES = {
    "truncate_prompt_tokens": {"truncate_prompt_tokens": 10},
    "kv_transfer_params": {"kv_transfer_params": {"prompt_token_ids": [1]}},
    "chat_template_kwargs.chat_template": {"chat_template_kwargs": {"chat_template": "x"}},
    "unknown field `max_tokens`": {"context_budget": {"max_tokens": 5}},
    "only text, images and files": make_part_body(type="video_url", video_url={"url": "data:,"}),
    "uuid": make_part_body(type="text", text="a", uuid="1", image_url="http://127.0.0.1/a"),
    "data: URL": make_image_body("http://127.0.0.1/a.png"),
    "tool_calls": {"messages": [{"role": "assistant", "tool_calls": [{}]}]},
    "tools": {"tools": [{"type": "function"}]},
    "at most 20000": {"messages": [{"role": "user", "content": ""}] * 20_001},
    "'prompt' must be": {"adapter": CompletionsAdapter, "prompt": ["a", 1]},
}


@pytest.mark.parametrize(("expected_message", "fields"), INVALID_BODIES.items(), ids=INVALID_BODIES)
def test_invalid_body_error_names_the_cause(expected_message, fields):
    with pytest.raises(BadRequestError, match=expected_message):
        parse_test_prompt(**fields)


def test_image_host_must_match_the_full_authority():
    hosts = ["images.example"]
    allowed_body = make_image_body("https://Images.example/a.png")
    assert parse_test_prompt(hosts=hosts, **allowed_body).image_count == 1
    for url in ("https://images.example.test/a", "https://b.test\\@images.example/", "file:///a"):
        with pytest.raises(BadRequestError):
            parse_test_prompt(hosts=hosts, **make_image_body(url))


def test_byte_order_mark_is_ignored():
    assert ChatAdapter().parse_request(b'\xef\xbb\xbf{"model": "m"}').options.model == "m"
