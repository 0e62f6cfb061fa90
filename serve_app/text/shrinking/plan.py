"""The input, output and error types of `shrink_messages`.

`PassageScorer` and `ChunkSummarizer` are the optional models. Their calls block a worker thread.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from serve_app.config.policy import ShrinkStrategy, TruncatePolicy
from serve_app.config.spans import SpanTypeConfig
from serve_app.protocol.context_report import RemovedRange
from serve_app.protocol.internal.embedding import EmbedderStatus
from serve_app.protocol.prompt import Message
from serve_app.text.embedding.model import StaticEmbedder
from serve_app.text.spans.model_client import ModelQueryFunction

# For estimates only. An exact count uses the pool's `image_tokens`.
IMAGE_TOKEN_ESTIMATE = 1000


class PassageScorer(Protocol):
    def score_passages(
        self, app: str, query: str, passages: list[str], timeout_s: float
    ) -> list[float]:
        """Score the longest prefix of `passages` that `timeout_s` allows. Higher is more relevant.

        Returns an empty list if the model is unavailable or times out.
        """


class ChunkSummarizer(Protocol):
    @property
    def name(self) -> str:
        """The model's identifier in cache keys."""

    @property
    def context_tokens(self) -> int:
        """The maximum combined token count of a chunk and its summary."""

    def count_texts(self, texts: list[str]) -> list[int]:
        """Count each text separately, with the summary model's tokenizer."""

    def summarize_chunks(
        self, chunks: list[tuple[str, int]], concurrency: int, timeout_s: float
    ) -> list[str | None]:
        """Summarize each (text, max_tokens) chunk.

        An entry is None if its call failed, timed out or exceeded the token budget.
        """


class PromptCounter(Protocol):
    """Counts tokens with the tokenizer and chat template of the target pool."""

    @property
    def tokenizer_name(self) -> str:
        """The tokenizer's identifier in cache keys."""

    def count_prompt(self, messages: list[Message]) -> int:
        """Count the whole request with these `messages`, including template, tools and images."""

    def count_texts(self, texts: Sequence[str]) -> list[int]:
        """Count each text separately, without the template."""


@dataclass(frozen=True, slots=True)
class ShrinkPlan:
    app: str
    policy: TruncatePolicy
    strategies: tuple[ShrinkStrategy, ...]
    original_tokens: int
    target_tokens: int
    query: str | None = None
    # True for a completion request, which has no question: the model continues the text, so its
    # suffix is protected instead.
    is_continuation: bool = False
    reranker: PassageScorer | None = None
    summarizer: ChunkSummarizer | None = None
    # The span types of the gateway config, and the function that queries their models.
    span_types: Mapping[str, SpanTypeConfig] = field(default_factory=dict)
    query_model: ModelQueryFunction | None = None
    embedder: StaticEmbedder | None = None
    # Says why `embedder` is None.
    embedder_status: EmbedderStatus = "disabled"


@dataclass(frozen=True, slots=True)
class ShrunkPrompt:
    messages: list[Message]
    token_count: int
    strategies: list[str]
    removed: list[RemovedRange]
    advice: list[str]


class PromptDoesNotFitError(Exception):
    """No strategy reached `target_tokens`. The message gives the cause and the excess tokens."""
