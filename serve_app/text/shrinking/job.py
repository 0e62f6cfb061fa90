"""Shrinks the prompt of one request body. Runs on the Truncation deployment."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct, field

from serve_app.common.preemption import check_preemption
from serve_app.config.policy import ShrinkStrategy, TruncatePolicy
from serve_app.config.spans import SpanTypeConfig
from serve_app.protocol.context_report import RemovedRange
from serve_app.protocol.internal.embedding import EmbedderStatus
from serve_app.protocol.internal.jobs import JobTicket
from serve_app.protocol.prompt import Message, Prompt, parse_prompt
from serve_app.protocol.request import PromptKind
from serve_app.text.embedding.model import StaticEmbedder
from serve_app.text.shrinking.plan import (
    ChunkSummarizer,
    PassageScorer,
    PromptDoesNotFitError,
    ShrinkPlan,
)
from serve_app.text.shrinking.sanitization import restore_original_offsets, sanitize_messages
from serve_app.text.shrinking.shrinker import shrink_messages
from serve_app.text.spans.model_client import ModelQueryFunction
from serve_app.text.tokenization.counter import TokenizationSpec, get_token_counter
from serve_app.text.tokenization.prompt_counting import TokenCount, count_prompt_tokens


class ShrinkJob(Struct, frozen=True):
    kind: PromptKind = field(name="kind")
    body: bytes = field(name="body")
    tokenization: TokenizationSpec = field(name="tokenization")
    app: str = field(name="app")
    policy: TruncatePolicy = field(name="policy")
    strategies: tuple[ShrinkStrategy, ...] = field(name="strategies")
    target_tokens: int = field(name="target_tokens")
    # A prompt whose exact count is within this limit was overestimated, and is not shrunk.
    limit_tokens: int = field(name="limit_tokens")
    query: str | None = field(name="query", default=None)
    image_hosts: Sequence[str] = field(name="image_hosts", default=())
    # The span types in the config, in addition to the built-in ones.
    span_types: dict[str, SpanTypeConfig] = field(name="span_types", default_factory=dict)
    # The exact count of `body`, if the caller has it.
    original_count: TokenCount | None = field(name="original_count", default=None)
    ticket: JobTicket = field(name="ticket", default=JobTicket())


class ShrinkResult(Struct, frozen=True, tag="shrink_result"):
    original_count: TokenCount = field(name="original_count")
    count: TokenCount = field(name="count")
    # The JSON for `messages`, or for a completion's `prompt`.
    prompt: bytes = field(name="prompt")
    strategies: list[str] = field(name="strategies")
    removed: list[RemovedRange] = field(name="removed")
    advice: list[str] = field(name="advice")


class NotShrunk(Struct, frozen=True, tag="not_shrunk"):
    original_count: TokenCount = field(name="original_count")
    # Why the prompt cannot fit, or None if it already fits.
    failure_reason: str | None = field(name="failure_reason")


class SummaryUsage(Struct, frozen=True):
    """A summary model's prompt and output tokens, and its number of calls, for one job."""

    tokens: int = field(name="tokens", default=0)
    calls: int = field(name="calls", default=0)


@dataclass(frozen=True, slots=True)
class TemplatePromptCounter:
    prompt: Prompt
    tokenization: TokenizationSpec

    @property
    def tokenizer_name(self) -> str:
        return self.tokenization.tokenizer

    def count_prompt(self, messages: list[Message]) -> int:
        check_preemption()
        return count_prompt_tokens(
            self.prompt.with_messages(messages), self.tokenization
        ).max_sequence_tokens

    def count_texts(self, texts: Sequence[str]) -> list[int]:
        check_preemption()
        return get_token_counter(self.tokenization.tokenizer).count_texts(texts)


def run_shrink_job(
    job: ShrinkJob,
    reranker: PassageScorer | None = None,
    summarizer: ChunkSummarizer | None = None,
    query_model: ModelQueryFunction | None = None,
    embedder: StaticEmbedder | None = None,
    embedder_status: EmbedderStatus = "disabled",
) -> ShrinkResult | NotShrunk:
    """The models are optional, and their failure never fails the job."""
    original_prompt = parse_prompt(job.kind, job.body, job.image_hosts)
    original_count = job.original_count or count_prompt_tokens(original_prompt, job.tokenization)
    messages, removed_chars = (
        sanitize_messages(original_prompt.messages)
        if job.policy.sanitize
        else (original_prompt.messages, 0)
    )
    prompt = original_prompt.with_messages(messages)
    sanitized_count = (
        count_prompt_tokens(prompt, job.tokenization) if removed_chars else original_count
    )
    applied_steps = ["sanitize"] if removed_chars else []
    if sanitized_count.max_sequence_tokens <= max(job.limit_tokens, job.target_tokens):
        if not removed_chars:
            return NotShrunk(original_count, None)
        return ShrinkResult(
            original_count, sanitized_count, prompt.to_json(), applied_steps, [], []
        )

    plan = ShrinkPlan(
        job.app,
        job.policy,
        job.strategies,
        sanitized_count.max_sequence_tokens,
        job.target_tokens,
        job.query,
        is_continuation=prompt.is_raw_text,
        reranker=reranker,
        summarizer=summarizer,
        span_types=job.span_types,
        query_model=query_model,
        embedder=embedder,
        embedder_status=embedder_status,
    )
    try:
        output = shrink_messages(messages, TemplatePromptCounter(prompt, job.tokenization), plan)
    except PromptDoesNotFitError as error:
        return NotShrunk(original_count, str(error))
    result = prompt.with_messages(output.messages)
    return ShrinkResult(
        original_count,
        TokenCount(output.token_count, output.token_count, is_exact=not result.image_count),
        result.to_json(),
        applied_steps + output.strategies,
        restore_original_offsets(output.removed, original_prompt.messages)
        if removed_chars
        else output.removed,
        output.advice,
    )
