import json
import random

import pytest

from serve_app.text.tokenization.counter import TokenizationSpec, get_token_counter
from serve_app.text.tokenization.prompt_counting import CountJob, count_prompt, estimate_tokens
from tests.vllm.corpus import TEXTS


def generate_document(*kinds, char_count=300_000):
    """Concatenate one equal-length segment of each kind of text."""
    rng = random.Random(7)
    segment_chars = char_count // len(kinds)
    return "".join(
        "\n".join(rng.choices(TEXTS[kind], k=segment_chars // 5))[:segment_chars] for kind in kinds
    )


def count_request(tokenizer, estimate_threshold, **fields):
    kind = "completion" if "prompt" in fields else "chat"
    return count_prompt(
        CountJob(
            kind,
            json.dumps(fields).encode(),
            [TokenizationSpec(tokenizer)],
            estimate_threshold=estimate_threshold,
        )
    )


@pytest.mark.parametrize(
    "kinds",
    [["chinese"], ["english"], ["code"], ["emoji"], ["english", "chinese"], list(TEXTS)],
    ids=lambda kinds: "+".join(kinds[:3]),
)
def test_estimate_is_within_ten_percent_of_exact_count(smol_model, qwen_counter, kinds):
    text = generate_document(*kinds)
    for counter in (get_token_counter(smol_model), qwen_counter):
        assert estimate_tokens(text, counter) == pytest.approx(
            counter.count_texts([text])[0], rel=0.1
        )


def test_short_text_is_counted_exactly(qwen_counter):
    text = generate_document("chinese", char_count=5000)
    assert estimate_tokens(text, qwen_counter) == qwen_counter.count_texts([text])[0]


def test_prompt_far_over_limit_is_estimated(smol_model):
    result = count_request(
        smol_model, 8192, messages=[{"role": "user", "content": generate_document("english")}]
    )
    assert result.is_estimated
    assert not result.counts[0].is_exact


@pytest.mark.parametrize("size_to_limit_ratio", [0.5, 1, 1.7])
def test_prompt_near_limit_is_counted_exactly(smol_model, size_to_limit_ratio):
    messages = [{"role": "user", "content": generate_document("english")}]
    exact_result = count_request(smol_model, None, messages=messages)
    assert exact_result.counts[0].is_exact
    assert (
        count_request(
            smol_model,
            int(exact_result.counts[0].total_tokens / size_to_limit_ratio),
            messages=messages,
        )
        == exact_result
    )


def test_small_prompt_and_batch_are_never_estimated(smol_model):
    assert not count_request(smol_model, 10, prompt="word " * 5000).is_estimated
    assert not count_request(smol_model, 10, prompt=[generate_document("english")] * 2).is_estimated
