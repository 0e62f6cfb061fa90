from collections import Counter

import pytest
from pydantic import ValidationError

from serve_app.config.rules import RoutingRule
from serve_app.gateway.contracts.rule_matching import render_template, select_arm, select_rule
from serve_app.text.spans.job import TypedSpan
from tests.unit.router.scheduling.harness import build_config


@pytest.mark.parametrize(
    ("when", "is_match"),
    [
        ({"keywords": ["late  PAYMENTS", "other"]}, True),
        ({"keywords": ["违约金"]}, True),
        ({"keywords": ["royalty"]}, False),
        ({"min_span_tokens": 40, "max_span_tokens": 40, "table": False}, True),
        ({"min_span_tokens": 41}, False),
        ({"max_span_tokens": 39}, False),
        ({"table": True}, False),
        ({"apps": ["other"]}, False),
        ({"types": ["payment"], "load": {"pool": "p", "below": 0.5}}, False),
        ({"load": {"pool": "p", "above": 0, "below": 0.6}}, True),
    ],
)
def test_rule_matches_only_when_all_conditions_hold(when, is_match):
    rules, span = [RoutingRule(name="r", when=when)], TypedSpan(0, 9, "payment", 1, 1, 40, False)
    selected_rule = select_rule(rules, "app", span, "Late\npayments 违约\n金", {"p": 0.5})
    assert selected_rule.name == ("r" if is_match else "default")


def test_arms_are_sampled_by_weight_and_template_values_are_not_expanded():
    rule = RoutingRule(name="r", use=[{"weight": 9}, {"weight": 1}])
    arm_counts = Counter(select_arm(rule, "app", str(key).encode()) for key in range(10_000))
    assert (round(arm_counts[0], -3), round(arm_counts[1], -3)) == (9000, 1000)
    assert (
        render_template("{text} {instruction}", text="{instruction}", instruction="go")
        == "{instruction} go"
    )


@pytest.mark.parametrize(
    ("rule", "expected_message"),
    [
        ({"use": [{"template": "{text} {os}"}]}, "{os} is not one of"),
        ({"use": [{"template": "{instruction}"}]}, "must contain {text}"),
        ({"use": [{"model": "gpt"}]}, "no model is named 'gpt'"),
        ({"when": {"types": ["rent"]}}, "no span type is named 'rent'"),
        ({"when": {"load": {"pool": "p"}}}, "above, below or both"),
        ({"fallback": [{"extract": "a"}, {}]}, "would never run"),
        ({"fallback": [{"extract": "a", "model": "chat"}]}, "calls no model"),
    ],
)
def test_invalid_rule_is_rejected(rule, expected_message):
    with pytest.raises(ValidationError) as raised:
        build_config(rules=[{"name": "r"} | rule])
    assert expected_message in str(raised.value)
