"""Declarative rules that route each span of `/v1/analyze` to a model or a pattern."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from serve_app.config.base import (
    Duration,
    Name,
    NonEmptyStr,
    Pattern,
    PoolName,
    PositiveTokenCount,
    StrictModel,
)

PLACEHOLDER = re.compile(r"\{(\w+)\}")
_PLACEHOLDER_NAMES = ("text", "instruction", "type")


def _validate_template(template: str) -> str:
    placeholders = PLACEHOLDER.findall(template)
    if unknown_names := [name for name in placeholders if name not in _PLACEHOLDER_NAMES]:
        raise ValueError(
            f"{{{unknown_names[0]}}} is not one of {{text}}, {{instruction}} and {{type}}"
        )
    if "text" not in placeholders:
        raise ValueError("a template must contain {text}, the placeholder for the span")
    return template


class LoadCondition(StrictModel):
    pool: PoolName = Field(
        description="Pool whose utilization is tested: the fraction of its capacity in use. It is "
        "1 while requests are queued for the pool, or it has no replica."
    )
    above: Annotated[float, Field(ge=0, lt=1)] | None = Field(
        default=None,
        description="The utilization must be above this. Set `above`, `below` or both.",
    )
    below: Annotated[float, Field(gt=0, le=1)] | None = Field(
        default=None, description="The utilization must be below this."
    )

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("load must set above, below or both")
        if (self.above or 0) >= (self.below or 1):
            raise ValueError(f"above ({self.above}) must be less than below ({self.below})")
        return self


class RuleCondition(StrictModel):
    """Every field that is set must match. A list matches if any of its items does."""

    apps: list[Name] = Field(default=[], description="The calling app.")
    types: list[Name] = Field(default=[], description="The span's type.")
    keywords: list[NonEmptyStr] = Field(
        default=[], description="Text that occurs in the span, ignoring case and whitespace."
    )
    min_span_tokens: PositiveTokenCount | None = Field(
        default=None, description="Minimum length of the span, in tokens of the request's model."
    )
    max_span_tokens: PositiveTokenCount | None = Field(
        default=None, description="Maximum length of the span, in tokens of the request's model."
    )
    table: bool | None = Field(default=None, description="Whether the span is in a table.")
    load: LoadCondition | None = Field(default=None, description="A pool's utilization.")

    @model_validator(mode="after")
    def _validate_token_range(self) -> Self:
        if (self.min_span_tokens or 0) > (self.max_span_tokens or 10**15):
            raise ValueError("min_span_tokens is above max_span_tokens")
        return self


class RuleStep(StrictModel):
    """A model call or, with `extract`, a pattern search."""

    model: Name | None = Field(
        default=None,
        description="A model or one of its pools. Defaults to the request's model. The step fails "
        "for an app that may not use it.",
    )
    max_tokens: PositiveTokenCount = Field(
        default=256, description="Output limit of the model call."
    )
    timeout: Duration = Field(
        default=60.0, description="Time limit of the model call, including its wait in the queue."
    )
    template: Annotated[str, AfterValidator(_validate_template)] = Field(
        default="{text}\n\n{instruction}",
        description="Prompt template. It must contain `{text}`, the span, and may contain "
        "`{instruction}` and `{type}`.",
    )
    extract: Pattern | None = Field(
        default=None,
        description="Pattern whose matches are the answer, without a model call. Excludes the "
        "keys above.",
    )

    @model_validator(mode="after")
    def _validate_extract_fields(self) -> Self:
        if self.extract and (model_call_keys := self.model_fields_set - {"extract", "weight"}):
            raise ValueError(f"extract calls no model, so it takes no {min(model_call_keys)}")
        return self


class WeightedRuleStep(RuleStep):
    weight: float = Field(
        default=1, gt=0, le=10**6, description="Relative probability that this step is selected."
    )


class RoutingRule(StrictModel):
    name: Name = Field(description="Unique name of the rule.")
    when: RuleCondition = Field(
        default=RuleCondition(),
        description="Conditions under which the rule applies. By default, it always does.",
    )
    use: list[WeightedRuleStep] = Field(
        default=[WeightedRuleStep()],
        min_length=1,
        description="Steps, of which one is selected at random by `weight`. Defaults to a call to "
        "the request's model.",
    )
    fallback: list[RuleStep] = Field(
        default=[],
        description="Steps to try in order if the selected step fails, returns nothing or does "
        "not fit the budget.",
    )

    @model_validator(mode="after")
    def _validate_fallback_order(self) -> Self:
        if any(step.extract for step in self.fallback[:-1]):
            raise ValueError("fallback: steps after an extract would never run")
        return self


# Applies to a span that matches no configured rule.
DEFAULT_RULE = RoutingRule(name="default")
