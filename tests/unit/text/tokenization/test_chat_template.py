import json

import pytest

from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.prompt import parse_prompt
from serve_app.text.tokenization.chat_template import ChatTemplate

PLAIN_TEMPLATE = "{% for m in messages %}[{{ m.role }}:{{ m.content }}]{% endfor %}"
CONTENT_PARTS = [{"type": "text", "text": text} for text in ("A", "", "B")]


def render_template(source, messages, backend="vllm", **fields):
    prompt = parse_prompt("chat", json.dumps({"messages": messages, **fields}).encode())
    return ChatTemplate(source, {}).render_prompt(prompt, backend)


def make_message_loop(iterable, body):
    return f"{{% for m in {iterable} %}}{body}{{% endfor %}}"


def make_part_loop(iterable):
    return f"{{% for p in {iterable} %}}{{% endfor %}}"


@pytest.mark.parametrize(
    ("source", "expects_parts"),
    [
        (make_message_loop("messages", "{{ m.content }}"), False),
        (make_message_loop("messages", make_part_loop("m.content")), True),
        (make_message_loop("messages[1:]", make_part_loop("m['content'] | list")), True),
        (
            make_message_loop(
                "messages", "{% set content = m.content %}" + make_part_loop("content")
            ),
            True,
        ),
        (
            "{% set a = messages %}{% set b = a[1:] %}"
            + make_message_loop("b", make_part_loop("m.content")),
            True,
        ),
        (
            "{% set ns = namespace(rest=messages) %}"
            + make_message_loop("ns.rest", make_part_loop("m.content")),
            True,
        ),
        (
            "{% set ns = namespace() %}{% set ns.rest = messages %}"
            + make_message_loop("ns.rest", make_part_loop("m.content")),
            True,
        ),
        (
            "{% macro show(x) %}"
            + make_part_loop("x")
            + "{% endmacro %}"
            + make_message_loop("messages", "{{ show(m.content) }}"),
            True,
        ),
        ("{% macro show(content) %}" + make_part_loop("content") + "{% endmacro %}", False),
        (make_message_loop("documents or []", make_part_loop("m.content")), False),
        ("{% set m = messages[0] %}" + make_part_loop("m.content"), False),
    ],
)
def test_template_receives_parts_only_when_it_iterates_over_content(source, expects_parts):
    probe = "|{{ messages[0].content is not string }}"
    text = render_template(source + probe, [{"role": "user", "content": CONTENT_PARTS}])
    assert text.endswith(f"|{expects_parts}")


def test_content_parts_are_joined_per_backend():
    messages = [{"role": "user", "content": CONTENT_PARTS}]
    assert render_template(PLAIN_TEMPLATE, messages) == "[user:A\nB]"
    assert render_template(PLAIN_TEMPLATE, messages, "transformers") == "[user:A  B]"


def test_developer_message_merges_into_system_unless_template_supports_role():
    messages = [{"role": role, "content": role[0]} for role in ("system", "user", "developer")]
    assert render_template(PLAIN_TEMPLATE, messages) == "[system:s\n\nd][user:u]"
    assert (
        render_template(PLAIN_TEMPLATE + "{# 'developer' #}", messages)
        == "[system:s][user:u][developer:d]"
    )


def test_transformers_ignores_vllm_only_fields():
    source = "{{ reasoning_effort }}|{{ add_generation_prompt }}|{{ mode }}"
    messages = [{"role": "user", "content": "Hi"}]
    fields = {"reasoning_effort": "low", "chat_template_kwargs": {"mode": "auto"}}
    assert render_template(source, messages, **fields) == "low|True|"
    assert render_template(source, messages, "transformers", **fields) == "|True|auto"


@pytest.mark.parametrize(
    ("source", "fields", "cause"),
    [
        ("{{ raise_exception('Roles must alternate') }}", {}, "Roles must alternate"),
        ("{{ 1 // n }}", {"chat_template_kwargs": {"n": 0}}, "by zero"),
        (PLAIN_TEMPLATE, {"continue_final_message": True}, "add_generation_prompt"),
    ],
)
def test_template_error_raises_bad_request_with_cause(source, fields, cause):
    with pytest.raises(BadRequestError, match=cause):
        render_template(source, [{"role": "user", "content": "Hi"}], **fields)
