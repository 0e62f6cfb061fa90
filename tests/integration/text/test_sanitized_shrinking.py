"""Shrinking with `sanitize` enabled, counted with a real tokenizer."""

import json

import pytest

from serve_app.config.policy import TruncatePolicy
from serve_app.text.shrinking import job
from serve_app.text.shrinking.omission_notice import ENGLISH_NOTICE
from serve_app.text.shrinking.passage_table import GAP_MARKER
from serve_app.text.shrinking.sanitization import sanitize_messages
from serve_app.text.tokenization.counter import TokenizationSpec
from tests.unit.text.shrinking.prompts import CONTRACT, FACT, QUESTION, make_user_message

NOISY_CONTRACT = CONTRACT.replace(" river", "\x02 ri\ufeffver").replace(".\n", ".\x1b\n")


def shrink_noisy_contract(tokenizer, target_tokens, *, should_sanitize=True):
    messages = [make_user_message(NOISY_CONTRACT), make_user_message(QUESTION)]
    shrink_job = job.ShrinkJob(
        kind="chat",
        body=json.dumps({"messages": messages}).encode(),
        tokenization=TokenizationSpec(tokenizer),
        app="a",
        policy=TruncatePolicy(sanitize=should_sanitize),
        strategies=("paragraph_rank",),
        target_tokens=target_tokens,
        limit_tokens=target_tokens,
    )
    return job.run_shrink_job(shrink_job)


@pytest.mark.parametrize("target_tokens", [150, 400, 2000])
def test_removed_ranges_use_offsets_of_unsanitized_message(smol_model, target_tokens):
    result = shrink_noisy_contract(smol_model, target_tokens)
    text = NOISY_CONTRACT
    for gap in reversed(result.removed):
        text = text[: gap.start] + GAP_MARKER + text[gap.end :]
    expected_messages, _ = sanitize_messages([make_user_message(ENGLISH_NOTICE + text)])
    assert json.loads(result.prompt)[:1] == expected_messages
    assert FACT in text
    assert result.strategies == ["sanitize", "paragraph_rank"]


def test_no_strategy_runs_when_sanitized_prompt_fits(smol_model):
    original_count = shrink_noisy_contract(smol_model, 10**6, should_sanitize=False).original_count
    result = shrink_noisy_contract(smol_model, original_count.max_sequence_tokens - 1)
    assert result.original_count == original_count
    assert (result.strategies, result.removed) == (["sanitize"], [])
    assert json.loads(result.prompt) == [make_user_message(CONTRACT), make_user_message(QUESTION)]
