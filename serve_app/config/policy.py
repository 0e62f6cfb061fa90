"""An app's `truncate_policy`: how to handle a prompt that exceeds its token limit."""

import re
from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from serve_app.config.base import Duration, NonEmptyStr, Pattern, Ratio, StrictModel, require_unique


def _validate_tag_name(name: str) -> str:
    if not re.fullmatch(r"[^\W\d][\w.:-]{0,63}", name):
        raise ValueError(f"{name!r:.80} is not a tag name. For <context>, write context")
    return name


ShrinkStrategy = Literal[
    "deduplicate",
    "compact_history",
    "drop_oldest_turns",
    "head_tail",
    "paragraph_rank",
    "summarize_first",
]
# A single Literal, because a union would report one error per member for an invalid step.
PolicyStep = Literal["route_to_larger_model", ShrinkStrategy, "reject"]
TagName = Annotated[str, AfterValidator(_validate_tag_name)]


class SummarizeFirstConfig(StrictModel):
    chunk_tokens: int = Field(
        default=4000,
        ge=128,
        description="Chunk size. It is lowered to fit the summary model's context window, as "
        "counted by that model's tokenizer.",
    )
    parallel: int = Field(
        default=4, ge=1, le=64, description="Maximum number of chunks summarized concurrently."
    )
    summary_model: NonEmptyStr | None = Field(
        default=None,
        description="Summarizer application or pool that writes the summaries. If unset, they are "
        "extractive.",
    )
    target_ratio: Ratio | None = Field(
        default=None,
        description="Maximum size of the summary, as a fraction of the original. If unset, it may "
        "fill the token budget.",
    )
    deadline: Duration = Field(
        default=30.0, description="Time limit for all of a request's summaries."
    )


class PassageWeightConfig(StrictModel):
    weight: float = Field(ge=0, le=1000, description="Multiplier of the matching passages' scores.")
    pattern: Pattern | None = Field(
        default=None,
        description="Matches passages, and everything under a matching heading. Set either this "
        "or `type`.",
    )
    type: NonEmptyStr | None = Field(default=None, description="Span type whose spans match.")

    @model_validator(mode="after")
    def _validate_pattern_or_type(self) -> Self:
        if (self.pattern is None) == (self.type is None):
            raise ValueError("a weight needs either a pattern or a type")
        return self


class ParagraphRankConfig(StrictModel):
    keep_ratio: Ratio | None = Field(
        default=None,
        description="Maximum size of the result, including any summary, as a fraction of the "
        "original prompt. If unset, it may fill the token budget.",
    )
    preserve_order: bool = Field(
        default=True,
        description="If false, the retained parts of a message are ordered by descending score. "
        "The question keeps its position.",
    )
    always_keep: list[Pattern] = Field(
        default=[],
        description="A match pins the passages that it overlaps, and their turn, under every "
        "strategy.",
    )
    weights: list[PassageWeightConfig] = Field(
        default=[], description="Score multipliers, by pattern or span type."
    )
    reranker: NonEmptyStr | None = Field(
        default=None, description="Name of a Reranker application."
    )
    rerank_deadline: Duration = Field(
        default=2.0,
        description="Time limit for the Reranker. The models of weighted span types share a "
        "second limit of the same length.",
    )

    def find_unknown_type_errors(self, known_types: Collection[str]) -> list[str]:
        return [
            f"paragraph_rank.weights[{index}]: type {rule.type!r:.80} is not one of "
            + ", ".join(known_types)
            for index, rule in enumerate(self.weights)
            if rule.type and rule.type not in known_types
        ]


class TruncatePolicy(StrictModel):
    order: list[PolicyStep] = Field(
        default=["route_to_larger_model", "reject"],
        description="Steps that run, in order, until the prompt fits.",
    )
    downgrade_after: Duration | None = Field(
        default=None,
        description="Shrink the prompt for a smaller pool if the wait for a larger one would "
        "exceed this. Disabled if unset.",
    )
    sanitize: bool = Field(
        default=False,
        description="Remove control characters and byte-order marks from every request, whether "
        "or not it fits.",
    )
    on_full_text_task: Literal["reject", "shrink"] = Field(
        default="reject",
        description="Whether to refuse or shrink a prompt whose task needs every line of its text, "
        "such as a translation.",
    )
    shrinkable_system_tags: list[TagName] = Field(
        default=[],
        max_length=32,
        description="Names of the tags whose content may be shrunk in system messages, such as "
        "`context` for `<context>…</context>`. All other system text is protected.",
    )
    summarize_first: SummarizeFirstConfig = Field(
        default=SummarizeFirstConfig(), description="Settings of the `summarize_first` strategy."
    )
    paragraph_rank: ParagraphRankConfig = Field(
        default=ParagraphRankConfig(), description="Settings of the `paragraph_rank` strategy."
    )

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        require_unique("order: step", self.order)
        if "reject" in self.order[:-1]:
            raise ValueError("order: steps after 'reject' would never run")
        if self.downgrade_after and not get_shrink_strategies(self.order):
            raise ValueError("downgrade_after needs a shrinking strategy in order")
        return self


def get_shrink_strategies(steps: list[PolicyStep]) -> tuple[ShrinkStrategy, ...]:
    """Return the steps that modify the prompt."""
    return tuple(step for step in steps if step != "route_to_larger_model" and step != "reject")
