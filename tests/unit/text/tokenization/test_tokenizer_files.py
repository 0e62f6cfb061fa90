import json
import string

import huggingface_hub
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.prompt import parse_prompt
from serve_app.text.model_export import ModelExporter
from serve_app.text.tokenization.counter import TokenCounter, TokenizationSpec
from serve_app.text.tokenization.export import export_tokenizer
from serve_app.text.tokenization.files import TokenizerError, ensure_tokenizer_exported
from tests.support.tokenizers import write_tokenizer

TEMPLATE = "{% for m in messages %}{{ m.content }} {% endfor %}"
DUMMY_SPEC = TokenizationSpec("unused")
CHAT_BODY = {"messages": [{"role": "user", "content": "weighbridge z"}]}


def build_wordpiece_tokenizer():
    tokens = ["[UNK]", "[CLS]", "weigh", "##bridge", *string.ascii_lowercase]
    return build_tokenizer(
        models.WordPiece({token: token_id for token_id, token in enumerate(tokens)})
    )


def build_unigram_tokenizer():
    tokens = ["[UNK]", "[CLS]", "weigh", "bridge", *string.ascii_lowercase]
    return build_tokenizer(models.Unigram([(token, -1.0) for token in tokens], unk_id=0))


def build_tokenizer(model):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", None, [("[CLS]", 1)])
    return tokenizer


def create_counter(directory, tokenizer, template):
    """Export in this process, which saves the seconds that a subprocess takes to import torch."""
    export_tokenizer(write_tokenizer(directory / "source", tokenizer, template), directory)
    return TokenCounter(directory)


def count_sequences(counter, kind, fields):
    return counter.count_sequences(parse_prompt(kind, json.dumps(fields).encode()), DUMMY_SPEC)


@pytest.mark.parametrize(
    "build_model_tokenizer", [build_wordpiece_tokenizer, build_unigram_tokenizer]
)
def test_non_bpe_tokenizer_is_supported(tmp_path, build_model_tokenizer):
    counter = create_counter(tmp_path, build_model_tokenizer(), TEMPLATE)
    assert counter.count_texts(["weighbridge z", "", "中"]) == [3, 0, 1]
    with pytest.raises(BadRequestError, match="lone surrogate"):
        counter.count_texts(["\ud83d"])


def test_bos_token_is_added_to_completion_but_not_chat(tmp_path):
    counter = create_counter(tmp_path, build_wordpiece_tokenizer(), TEMPLATE)
    assert count_sequences(counter, "completion", {"prompt": "weighbridge z"}) == [4]
    assert count_sequences(counter, "chat", CHAT_BODY) == [3]
    assert count_sequences(counter, "chat", CHAT_BODY | {"add_special_tokens": True}) == [4]


def test_saved_truncation_and_padding_do_not_affect_count(tmp_path):
    tokenizer = build_wordpiece_tokenizer()
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=4)
    counter = create_counter(tmp_path, tokenizer, TEMPLATE)
    assert counter.count_texts(["a " * 50, "a"]) == [50, 1]


def test_tool_use_template_is_selected_when_request_has_tools(tmp_path):
    named_templates = [
        {"name": "default", "template": "a"},
        {"name": "tool_use", "template": "a b c"},
    ]
    counter = create_counter(tmp_path, build_wordpiece_tokenizer(), named_templates)
    assert count_sequences(counter, "chat", CHAT_BODY | {"tools": []}) == [1]
    assert count_sequences(
        counter, "chat", CHAT_BODY | {"tools": [{"function": {"name": "f"}}]}
    ) == [3]


def test_chat_is_rejected_with_hint_when_model_has_no_template(tmp_path):
    counter = create_counter(tmp_path, build_wordpiece_tokenizer(), None)
    with pytest.raises(BadRequestError, match="/v1/completions"):
        count_sequences(counter, "chat", CHAT_BODY)


def test_export_fails_on_invalid_template(tmp_path):
    with pytest.raises(Exception, match="endfor"):
        create_counter(tmp_path, build_wordpiece_tokenizer(), "{% for m in messages %}")


def test_missing_tokenizer_is_named_in_error(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for name in ("/no/such/directory", "nobody/no-such-model"):
        with pytest.raises(TokenizerError, match=f"{name}' is not a directory, and its download"):
            ensure_tokenizer_exported(name)


def test_export_is_cached_until_source_files_change(tmp_path, monkeypatch):
    monkeypatch.setattr(
        ModelExporter, "_run_script", lambda _self, _name, _source, directory: directory.mkdir()
    )
    name = write_tokenizer(tmp_path, build_wordpiece_tokenizer(), TEMPLATE)
    first_export = ensure_tokenizer_exported(name)
    assert ensure_tokenizer_exported(name) == first_export
    (tmp_path / "chat_template.jinja").write_text("changed")
    assert ensure_tokenizer_exported(name) != first_export
