from types import SimpleNamespace

import pytest

from serve_app.text.tokenization import inline_system
from serve_app.text.tokenization.chat_template import ChatTemplate
from serve_app.text.tokenization.counter import TokenizationSpec

LATE_SYSTEM_ERROR = (
    "{% if m.role == 'system' and not loop.first %}{{ raise_exception('') }}{% endif %}"
)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{% for m in messages %}{{ m.content }}{% endfor %}", True),
        ("{% for m in messages %}" + LATE_SYSTEM_ERROR + "{{ m.content }}{% endfor %}", False),
        ("{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}", False),
        ("{% for m in messages | sort(attribute='role') %}{{ m.content }}{% endfor %}", False),
    ],
    ids=["renders", "rejects", "drops", "moves"],
)
def test_template_must_render_system_message_in_order(source, expected, monkeypatch):
    template = ChatTemplate(source, {})
    counter = SimpleNamespace(
        render_prompt=lambda prompt, spec: [template.render_prompt(prompt, spec.backend)]
    )
    monkeypatch.setattr(inline_system, "get_token_counter", lambda _: counter)
    assert inline_system.supports_inline_system(TokenizationSpec(source)) is expected
