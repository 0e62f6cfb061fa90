"""Span types: the patterns or model that detect each type, and its weight."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from serve_app.config.base import Duration, NonEmptyStr, Pattern, Ratio, StrictModel
from serve_app.config.clause_types import CLAUSE_TYPES

ExampleText = Annotated[str, Field(min_length=1, max_length=1000)]


class SpanTypeConfig(StrictModel):
    weight: float = Field(
        default=1, ge=0, le=1000, description="Relative value of the type's spans."
    )
    patterns: list[Pattern] = Field(
        default=[], description="Match a sentence that states the clause's main provision."
    )
    weak_patterns: list[Pattern] = Field(
        default=[], description="Match a sentence that gives a supporting detail."
    )
    headings: list[Pattern] = Field(
        default=[], description="Match a heading above the sentence, without its number."
    )
    keywords: list[NonEmptyStr] = Field(
        default=[],
        description="Case-insensitive literal words. If set, a heading match alone counts only "
        "for a sentence that contains one. Requires `headings`.",
    )
    unless: list[Pattern] = Field(
        default=[], description="A sentence that matches any of these never has the type."
    )
    examples: list[ExampleText] = Field(
        default=[],
        max_length=32,
        description="Up to 32 example sentences of the type, for a cross-encoder or an embedding "
        "model. Excludes `labels`.",
    )
    labels: list[NonEmptyStr] = Field(
        default=[],
        description="Labels of a token-classification model, without the `B-` and `I-` prefixes.",
    )
    reranker: NonEmptyStr | None = Field(
        default=None,
        description="Reranker application whose model evaluates `examples` or `labels`.",
    )
    threshold: Ratio = Field(default=0.5, description="Minimum model score that counts as a match.")
    deadline: Duration = Field(default=10.0, description="Time limit for the model on one text.")

    @model_validator(mode="after")
    def _validate_matchers(self) -> Self:
        if not any((self.patterns, self.weak_patterns, self.headings, self.examples, self.labels)):
            raise ValueError("a span type needs patterns, headings, examples or labels")
        if self.keywords and not self.headings:
            raise ValueError("keywords need headings: they only filter heading matches")
        if self.examples and self.labels:
            raise ValueError("set examples or labels, not both: they need different models")
        if (self.examples or self.labels) and not self.reranker:
            raise ValueError(
                "examples and labels need a reranker: the application that runs the model"
            )
        if self.reranker and not (self.examples or self.labels):
            raise ValueError("reranker needs examples or labels")
        return self


BUILTIN_SPAN_TYPES = {name: SpanTypeConfig(**fields) for name, fields in CLAUSE_TYPES.items()}
