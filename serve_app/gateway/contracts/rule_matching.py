"""Selects the routing rule and the arm for a span."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from serve_app.config.rules import DEFAULT_RULE, PLACEHOLDER, RoutingRule, RuleCondition
from serve_app.gateway.pipeline.cohorts import hash_to_unit_interval
from serve_app.text.spans.job import TypedSpan


def select_rule(
    rules: Sequence[RoutingRule], app: str, span: TypedSpan, text: str, loads: Mapping[str, float]
) -> RoutingRule:
    """Return the first matching rule. `text` is the span's text, and `loads` is by pool name."""
    normalized_text = _normalize_text(text)
    return next(
        (rule for rule in rules if _is_condition_met(rule.when, app, span, normalized_text, loads)),
        DEFAULT_RULE,
    )


def select_arm(rule: RoutingRule, app: str, key: bytes) -> int:
    """Sample an arm's index by weight, deterministically for each `key`."""
    cumulative_weights = list(accumulate(arm.weight for arm in rule.use))
    sample = hash_to_unit_interval(f"rule {rule.name}", app, key) * cumulative_weights[-1]
    return sum(bound <= sample for bound in cumulative_weights[:-1])


def render_template(template: str, **values: str) -> str:
    # Substitute in one pass, so that placeholders inside `values` are not expanded.
    return PLACEHOLDER.sub(lambda match: values[match[1]], template)


def _normalize_text(text: str) -> str:
    """Remove case and whitespace: a line can break inside a phrase or a Chinese word."""
    return "".join(text.casefold().split())


def _is_condition_met(
    condition: RuleCondition,
    app: str,
    span: TypedSpan,
    normalized_text: str,
    loads: Mapping[str, float],
) -> bool:
    if load := condition.load:
        pool_load = loads.get(load.pool, 1)
        if (load.above is not None and pool_load <= load.above) or (
            load.below and pool_load >= load.below
        ):
            return False
    return (
        (not condition.apps or app in condition.apps)
        and (not condition.types or span.type in condition.types)
        and condition.table in (None, span.is_table)
        and (condition.min_span_tokens or 0)
        <= span.token_count
        <= (condition.max_span_tokens or span.token_count)
        and (
            not condition.keywords
            or any(_normalize_text(keyword) in normalized_text for keyword in condition.keywords)
        )
    )
