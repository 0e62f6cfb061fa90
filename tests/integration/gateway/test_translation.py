"""Translated requests on models with several pools, and their overflow advice."""

from tokenizers import Tokenizer

from tests.support.gateway_harness import SHRINK_POLICY, make_prompt
from tests.support.tokenizers import download_smol, write_tokenizer

STRICT_TEMPLATE = (
    "{% for m in messages %}"
    "{% if m.role == 'system' and not loop.first %}{{ raise_exception('late') }}{% endif %}"
    "{{ m.content }}{% endfor %}"
)


def test_inline_system_entry_suits_the_fallback_template(harness, tmp_path):
    vocabulary = Tokenizer.from_file(str(download_smol() / "tokenizer.json"))
    tokenizer = write_tokenizer(tmp_path / "strict", vocabulary, STRICT_TEMPLATE)
    primary, fallback = harness.start_engine(), harness.start_engine(tokenizer=tokenizer)
    config = harness.build_config(
        {"primary": [primary], "spare": [fallback]},
        model={"pools": ["primary"], "fallbacks": [{"pool": "spare"}]},
    )
    config["pools"][1]["tokenizer"] = tokenizer
    harness.apply_config(config)
    primary.stop()
    items = [{"role": "user", "content": "Hello"}, {"role": "developer", "content": "Be brief."}]
    response = harness.post_json("/v1/responses", {"input": items})
    assert response.status_code == 200, response.text
    assert [message["role"] for message in fallback.requests[0]["messages"]] == ["user"]


def test_overflow_advice_names_truncation(harness):
    harness.configure_gateway({"only": [harness.start_engine()]}, {"app": SHRINK_POLICY})
    body = {"input": make_prompt(3000), "truncation": "disabled"}
    response = harness.post_json("/v1/responses", body)
    assert "set truncation to 'auto'" in response.json()["error"]["message"]
    assert "context_budget.shrink" not in response.text
