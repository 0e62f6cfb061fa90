import pytest
from pydantic import ValidationError

from serve_app.config.applications import RerankerArgs
from serve_app.config.gateway import GatewayConfig
from serve_app.config.spans import BUILTIN_SPAN_TYPES, SpanTypeConfig
from serve_app.protocol.errors import BadRequestError
from serve_app.router.control.policy_validation import (
    drop_disallowed_settings,
    validate_owner_policy,
)
from tests.unit.text.shrinking.prompts import (
    generate_english,
    join_texts,
    make_user_message,
    run_shrink,
)

CUSTOM_TYPES = {"warranty": {"patterns": ["warrants"]}}


def build_weight_policy(*names):
    return {"paragraph_rank": {"weights": [{"type": name, "weight": 100} for name in names]}}


def build_config(span_types, policy=None, **overrides):
    app = {"app": "a", "department": "d", "key_sha256": [], "truncate_policy": policy or {}}
    fields = {"pools": [{"name": "p"}], "models": {"m": {"pools": ["p"]}}, "departments": {"d": {}}}
    return GatewayConfig.model_validate(
        fields | {"apps": [app], "span_types": span_types} | overrides
    )


def test_span_types_entry_adds_or_replaces_a_type():
    types = build_config(CUSTOM_TYPES | {"payment": {"patterns": ["owes"]}}).all_span_types
    assert list(types) == [*BUILTIN_SPAN_TYPES, "warranty"]
    assert types["payment"] == SpanTypeConfig(patterns=["owes"])


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"weight": 2}, "needs patterns"),
        ({"patterns": ["(?<=a)b"]}, "not an RE2 pattern"),
        ({"patterns": ["a"], "keywords": ["a"]}, "need headings"),
        ({"examples": ["A."]}, "need a reranker"),
        ({"patterns": ["a"], "reranker": "r"}, "needs examples or labels"),
        ({"examples": ["A."], "labels": ["ORG"], "reranker": "r"}, "not both"),
    ],
)
def test_invalid_span_type_is_rejected(fields, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        build_config({"mine": fields})


def test_token_classification_reranker_requires_model():
    with pytest.raises(ValidationError, match="needs a model"):
        RerankerArgs(kind="token-classification")


def test_config_rejects_weight_for_unknown_type():
    build_config(CUSTOM_TYPES, build_weight_policy("warranty", *BUILTIN_SPAN_TYPES))
    with pytest.raises(ValidationError, match=r"app a: .*'warranty' is not one of parties"):
        build_config({}, build_weight_policy("warranty"))


def test_owner_weight_is_rejected_or_dropped_when_type_is_unknown():
    before, after = build_config(CUSTOM_TYPES), build_config({})
    policy = validate_owner_policy(
        build_weight_policy("warranty", "payment"), before, before.apps_by_name["a"]
    )
    assert drop_disallowed_settings(policy, before, before.apps_by_name["a"]) is policy
    remaining_rules = drop_disallowed_settings(
        policy, after, after.apps_by_name["a"]
    ).paragraph_rank.weights
    assert [rule.type for rule in remaining_rules] == ["payment"]
    with pytest.raises(BadRequestError, match="'warranty' is not one of"):
        validate_owner_policy(build_weight_policy("warranty"), after, after.apps_by_name["a"])


def score_warranty_passages(name, app, query, passages, timeout_s):
    return [float("warrants" in passage) for passage in passages]


@pytest.mark.parametrize(
    ("fields", "query_model", "is_kept"),
    [
        (CUSTOM_TYPES["warranty"], None, True),
        ({"examples": ["It is guaranteed."], "reranker": "r"}, score_warranty_passages, True),
        ({"examples": ["It is guaranteed."], "reranker": "r"}, None, False),
    ],
)
def test_shrinking_applies_weights_of_custom_types(fields, query_model, is_kept):
    clause = "The maker warrants the river for two years.\n\n"
    messages = [
        make_user_message(generate_english(200) + clause + generate_english(200, 1)),
        make_user_message("Which lamp is yellow?"),
    ]
    types = {"warranty": SpanTypeConfig(**fields)}
    result = run_shrink(
        messages,
        200,
        "paragraph_rank",
        span_types=types,
        query_model=query_model,
        **build_weight_policy("warranty"),
    )
    assert (clause in join_texts(*result.messages)) == is_kept
    assert any("'warranty'" in line for line in result.advice) != is_kept
