import json
import random

import pytest
from tokenizers import Tokenizer

from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.prompt import parse_prompt
from serve_app.text.tokenization.counter import TokenizationSpec, get_token_counter
from serve_app.text.tokenization.files import ensure_tokenizer_exported
from serve_app.text.tokenization.prompt_counting import CountJob, TokenCount, count_prompt
from tests.vllm.corpus import TEXTS

DUMMY_SPEC = TokenizationSpec("unused")


def make_user_message(content):
    return {"role": "user", "content": content}


def make_tool_call_message(arguments):
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def make_chat_prompt(*messages, **fields):
    return parse_prompt("chat", json.dumps({"messages": messages, **fields}).encode())


def count_request(spec, kind="chat", **fields):
    [count] = count_prompt(CountJob(kind, json.dumps(fields).encode(), [spec])).counts
    return count


def test_tool_schemas_are_counted(qwen_counter):
    schema = {"type": "object", "description": "word " * 500}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    [count_without_tools] = qwen_counter.count_sequences(
        make_chat_prompt(make_user_message("Hi")), DUMMY_SPEC
    )
    [count_with_tools] = qwen_counter.count_sequences(
        make_chat_prompt(make_user_message("Hi"), tools=tools, tool_choice="none"), DUMMY_SPEC
    )
    assert count_with_tools > count_without_tools + 500


def test_tool_calls_and_results_are_counted(qwen_counter):
    result = {"role": "tool", "tool_call_id": "c1", "content": "row " * 200}
    prompt = make_chat_prompt(
        make_user_message("Hi"), make_tool_call_message(json.dumps({"q": "word " * 300})), result
    )
    assert qwen_counter.count_sequences(prompt, DUMMY_SPEC)[0] > 500


# Each count is the `usage.prompt_tokens` that vLLM 0.36 reported.
@pytest.mark.parametrize(
    ("fields", "tokens"),
    [
        ({"messages": [make_user_message("a" + " a" * 19)]}, 50),
        ({"messages": [make_user_message("a" + " a" * 2009)]}, 2040),
        (
            {
                "messages": [make_user_message("hi"), {"role": "assistant", "content": "Well"}],
                "continue_final_message": True,
                "add_generation_prompt": False,
            },
            32,
        ),
    ],
)
def test_template_tokens_are_counted(smol_model, fields, tokens):
    assert count_request(TokenizationSpec(smol_model), **fields) == TokenCount(
        tokens, tokens, is_exact=True
    )


def test_batch_count_has_maximum_and_total(smol_model):
    expected = TokenCount(max_sequence_tokens=7, total_tokens=12, is_exact=True)
    assert (
        count_request(TokenizationSpec(smol_model), "completion", prompt=[" a" * 5, " a" * 7])
        == expected
    )
    assert (
        count_request(TokenizationSpec(smol_model), "completion", prompt=[[9] * 7, [9] * 5])
        == expected
    )


def test_image_adds_image_tokens_and_makes_count_inexact(smol_model):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "iVBO" * 200_000}}
    text = {"type": "text", "text": "What is this?"}
    spec = TokenizationSpec(smol_model, image_tokens=300)
    tokens = count_request(spec, messages=[make_user_message([text])]).total_tokens + 600
    assert count_request(spec, messages=[make_user_message([image, text, image])]) == TokenCount(
        tokens, tokens, False
    )


def test_literal_special_token_counts_as_one_token(smol_model, qwen_counter):
    for counter in (get_token_counter(smol_model), qwen_counter):
        assert counter.count_texts(["<|endoftext|>", "a<|im_end|><|im_start|>"]) == [1, 3]


def test_control_character_outside_vocabulary_is_dropped(smol_model):
    assert get_token_counter(smol_model).count_texts(["page\x1d", "\x04", "page"]) == [1, 0, 1]


def test_empty_input_counts_zero_tokens(smol_model):
    assert get_token_counter(smol_model).count_texts([]) == []
    assert get_token_counter(smol_model).count_texts(["", "a", ""]) == [0, 1, 0]


def test_random_text_count_matches_tokenizers_library(smol_model, qwen_tokenizer, qwen_counter):
    rng = random.Random(4)
    samples = [text for texts in TEXTS.values() for text in texts]

    def generate_fragment():
        character = chr(rng.randrange(rng.choice([0x100, 0x400, 0xD800])))
        sample = rng.choice(samples)
        return rng.choice([character, sample[rng.randrange(len(sample)) :][:12]])

    texts = ["".join(generate_fragment() for _ in range(6)) for _ in range(3000)]
    for counter, directory in [
        (get_token_counter(smol_model), ensure_tokenizer_exported(smol_model)),
        (qwen_counter, qwen_tokenizer),
    ]:
        reference = Tokenizer.from_file(f"{directory}/tokenizer.json")
        for text in texts:
            expected = len(reference.encode(text, add_special_tokens=False))
            assert counter.count_texts([text]) == [expected], ascii(text)


def test_lone_surrogate_in_tool_call_arguments_is_rejected(qwen_counter):
    with pytest.raises(BadRequestError, match="lone surrogate"):
        qwen_counter.count_sequences(
            make_chat_prompt(make_user_message("Hi"), make_tool_call_message('{"q": "\\ud83d"}')),
            DUMMY_SPEC,
        )


@pytest.mark.parametrize("depth", [100, 100_000])
def test_deeply_nested_tool_call_arguments_are_rejected(qwen_counter, depth):
    arguments = '{"q": ' + "[" * depth + "]" * depth + "}"
    with pytest.raises(BadRequestError, match="arguments are nested more than 64 levels"):
        qwen_counter.count_sequences(
            make_chat_prompt(make_user_message("Hi"), make_tool_call_message(arguments)), DUMMY_SPEC
        )
