"""Requests that shrinking must handle correctly. `expected` in each file states the rule."""

import json
from pathlib import Path

import pytest

from serve_app.config.policy import TruncatePolicy, get_shrink_strategies
from serve_app.text.shrinking import job
from serve_app.text.shrinking.message_texts import join_message_text
from serve_app.text.tokenization.counter import TokenizationSpec

CASE_PATHS = sorted(Path(__file__).with_name("cases").glob("*.json"))


@pytest.mark.parametrize("path", CASE_PATHS, ids=lambda path: path.stem)
def test_case_is_refused_or_keeps_required_strings(path, qwen_tokenizer):
    case = json.loads(path.read_text(encoding="utf-8"))
    policy = TruncatePolicy.model_validate(case["truncate_policy"])
    limit = case["request"]["context_budget"]["max_input_tokens"]
    result = job.run_shrink_job(
        job.ShrinkJob(
            kind="chat",
            body=json.dumps(case["request"]).encode(),
            tokenization=TokenizationSpec(qwen_tokenizer),
            app="cases",
            policy=policy,
            strategies=get_shrink_strategies(policy.order),
            # The target under the default safety margin.
            target_tokens=limit * 95 // 100,
            limit_tokens=limit,
        )
    )
    if case["status"] == 400:
        assert result.failure_reason
        return
    assert result.count.max_sequence_tokens <= limit
    text = "\n".join(map(join_message_text, json.loads(result.prompt)))
    assert [string for string in case["must_keep"] if string not in text] == []
