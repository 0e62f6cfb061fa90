"""Validates a request body and counts its prompt for each `TokenizationSpec`."""

import zlib
from collections.abc import Sequence
from itertools import takewhile

from msgspec import Struct, field
from msgspec.structs import replace

from serve_app.protocol.adapters.translation_job import translate_body
from serve_app.protocol.internal.translation import Translation
from serve_app.protocol.pooling import PoolingInputs, parse_pooling_inputs
from serve_app.protocol.prompt import Prompt, iter_message_texts, parse_prompt
from serve_app.protocol.request import PromptKind
from serve_app.text.shrinking.sanitization import sanitize_messages
from serve_app.text.tokenization.counter import TokenCounter, TokenizationSpec, get_token_counter
from serve_app.text.tokenization.inline_system import supports_inline_system
from serve_app.text.tokenization.input_anomalies import InputAnomalies, count_input_anomalies

# Below this size, an exact count costs about as much as an estimate.
_MIN_ESTIMATE_BYTES = 256 * 1024
_OVERSIZE_FACTOR = 2
_PREFIX_CHARS = 2048
_SLICE_COUNT = 48
_SLICE_CHARS = 128
SAMPLE_CHARS = _SLICE_COUNT * _SLICE_CHARS


class CountJob(Struct, frozen=True):
    kind: PromptKind = field(name="kind")
    body: bytes = field(name="body")
    specs: list[TokenizationSpec] = field(name="specs")
    image_hosts: Sequence[str] = field(name="image_hosts", default=())
    # A prompt above `_OVERSIZE_FACTOR` times this many tokens for every spec is only estimated.
    estimate_threshold: int | None = field(name="estimate_threshold", default=None)
    sanitize: bool = field(name="sanitize", default=False)
    # Set if `body` must first be translated from this protocol to chat.
    source_protocol: str | None = field(name="source_protocol", default=None)
    # A request is translated once, so the result must also suit the pools of its later tiers.
    other_specs: Sequence[TokenizationSpec] = field(name="other_specs", default=())


class TokenCount(Struct, frozen=True):
    max_sequence_tokens: int = field(name="max_sequence_tokens")
    total_tokens: int = field(name="total_tokens")
    is_exact: bool = field(name="is_exact")
    # The index of the longest input of an embeddings or rerank request.
    longest_index: int = field(name="longest_index", default=0)


class CountResult(Struct, frozen=True):
    counts: list[TokenCount] = field(name="counts")
    sequence_count: int = field(name="sequence_count")
    shrinkable: bool = field(name="shrinkable")
    prefix_hash: int = field(name="prefix_hash")
    is_estimated: bool = field(name="is_estimated", default=False)
    # Set if sanitization changed the prompt: the new JSON, and the original counts.
    sanitized_body: bytes | None = field(name="sanitized_body", default=None)
    unsanitized_counts: list[TokenCount] | None = field(name="unsanitized_counts", default=None)
    anomalies: InputAnomalies = field(name="anomalies", default=InputAnomalies())
    translation: Translation | None = field(name="translation", default=None)
    # If set, nothing was counted: the caller extracts the prompt's files, and counts again.
    has_files: bool = field(name="has_files", default=False)


def count_prompt(job: CountJob) -> CountResult:
    if job.kind in ("embed", "rerank"):
        return _count_pooling_inputs(parse_pooling_inputs(job.kind, job.body), job.specs)
    if job.source_protocol:
        specs = [*job.specs, *job.other_specs]
        # With no spec the template is unknown, and every template accepts the converted form.
        with translate_body(
            job.source_protocol,
            job.body,
            lambda: bool(job.specs) and all(map(supports_inline_system, specs)),
        ) as translation:
            chat_job = replace(job, body=translation.chat_body, source_protocol=None)
            return replace(count_prompt(chat_job), translation=translation)
    prompt = parse_prompt(job.kind, job.body, job.image_hosts)
    if prompt.has_files:
        return CountResult([], prompt.sequence_count, False, 0, has_files=True)
    texts = [text for message in prompt.messages for text in iter_message_texts(message)]
    result = CountResult(
        [],
        prompt.sequence_count,
        prompt.is_shrinkable,
        _compute_prefix_hash(prompt),
        anomalies=count_input_anomalies(texts),
    )
    if job.estimate_threshold and prompt.is_shrinkable and len(job.body) >= _MIN_ESTIMATE_BYTES:
        text = "".join(texts)
        estimates = [estimate_tokens(text, get_token_counter(spec.tokenizer)) for spec in job.specs]
        if min(estimates, default=0) > _OVERSIZE_FACTOR * job.estimate_threshold:
            counts = [TokenCount(estimate, estimate, is_exact=False) for estimate in estimates]
            return replace(result, counts=counts, is_estimated=True)
    counts = [count_prompt_tokens(prompt, spec) for spec in job.specs]
    messages, removed_chars = (
        sanitize_messages(prompt.messages) if job.sanitize else (prompt.messages, 0)
    )
    if not removed_chars:
        return replace(result, counts=counts)
    sanitized_prompt = prompt.with_messages(messages)
    return replace(
        result,
        counts=[count_prompt_tokens(sanitized_prompt, spec) for spec in job.specs],
        sanitized_body=sanitized_prompt.to_json(),
        unsanitized_counts=counts,
    )


def count_prompt_tokens(prompt: Prompt, spec: TokenizationSpec) -> TokenCount:
    lengths = get_token_counter(spec.tokenizer).count_sequences(prompt, spec)
    return TokenCount(max(lengths), sum(lengths), is_exact=not prompt.image_count)


def _count_pooling_inputs(inputs: PoolingInputs, specs: list[TokenizationSpec]) -> CountResult:
    counts = []
    for spec in specs:
        lengths = get_token_counter(spec.tokenizer).count_pooling_inputs(inputs, spec)
        max_length = max(lengths)
        counts.append(TokenCount(max_length, sum(lengths), True, lengths.index(max_length)))
    prefix = (inputs.query or inputs.texts[0])[:_PREFIX_CHARS]
    return CountResult(
        counts, len(inputs.texts), shrinkable=False, prefix_hash=zlib.crc32(prefix.encode())
    )


def _compute_prefix_hash(prompt: Prompt) -> int:
    """Hash the start of the conversation, which its later turns share."""
    leading_messages = takewhile(lambda message: message["role"] != "assistant", prompt.messages)
    prefixes = [
        text[:_PREFIX_CHARS] for message in leading_messages for text in iter_message_texts(message)
    ]
    return zlib.crc32("\0".join(prefixes[:3]).encode())


def estimate_tokens(text: str, counter: TokenCounter) -> int:
    if len(text) <= SAMPLE_CHARS:
        return counter.count_texts([text])[0]
    starts = (index * len(text) // _SLICE_COUNT for index in range(_SLICE_COUNT))
    sample_tokens = sum(
        counter.count_texts([text[start : start + _SLICE_CHARS] for start in starts])
    )
    return sample_tokens * len(text) // SAMPLE_CHARS
