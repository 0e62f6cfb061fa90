"""Counts tokens exactly, with one tokenizer and its chat templates."""

import json
import os
import threading
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import fastokens  # type: ignore[import-untyped]
import tokenizers
from cachetools import LRUCache, cached
from msgspec import Struct, field

from serve_app.common.preemption import iter_preemptibly
from serve_app.config.pools import BackendName
from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.pooling import PoolingInputs
from serve_app.protocol.prompt import Prompt
from serve_app.text.tokenization.chat_template import ChatTemplate
from serve_app.text.tokenization.files import ensure_tokenizer_exported

# In fastokens' shared thread pool, a small prompt would wait for every large one ahead of it.
os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")
# `tokenizers` takes about 100 bytes of memory for each character of a text, and is not preemptible.
_MAX_SLICE_CHARS = 256 * 1024


class TokenizationSpec(Struct, frozen=True):
    """Everything that determines a token count. Pools with equal specs share one count."""

    tokenizer: str = field(name="tokenizer")
    backend: BackendName = field(name="backend", default="vllm")
    image_tokens: int = field(name="image_tokens", default=1024)


class TokenCounter:
    def __init__(self, directory: Path) -> None:
        settings = json.loads((directory / "settings.json").read_bytes())
        self._tokenizer_path = str(directory / "tokenizer.json")
        self._fast_tokenizer = (
            fastokens.Tokenizer.from_file(self._tokenizer_path) if settings["fast"] else None
        )
        # Load eagerly, so that its first use does not block an event loop.
        _load_reference_tokenizer(self._tokenizer_path)
        self._added_token_count: int = settings["added_tokens"]
        self._added_pair_token_count: int = settings["added_pair_tokens"]
        self._lowercases_inputs: bool = settings["lowercase"]
        self._templates = {
            name: ChatTemplate(source, settings["special_tokens"])
            for name, source in settings["templates"].items()
        }

    @property
    def is_fast(self) -> bool:
        """False if `fastokens` does not support this tokenizer, as with most pooling models."""
        return self._fast_tokenizer is not None

    def count_texts(self, texts: Sequence[str]) -> list[int]:
        """Return each text's token count, without special tokens or a chat template."""
        try:
            lengths = self._count_with_fastokens(texts)
            return self._count_with_reference(texts) if lengths is None else lengths
        except UnicodeEncodeError:
            # Tool-call arguments are nested JSON strings, which decoding the body does not check.
            raise BadRequestError(
                "A tool call's arguments contain a lone surrogate. Remove it.",
                "messages",
            ) from None

    def _count_with_fastokens(self, texts: Sequence[str]) -> list[int] | None:
        if self._fast_tokenizer is None:
            return None
        try:
            _, end_offsets = self._fast_tokenizer.encode_batch_flat(list(texts))
        except ValueError:
            # For example a control character missing from the vocabulary, which engines drop.
            return None
        return [end - start for start, end in pairwise(memoryview(end_offsets).cast("Q"))]

    def _count_with_reference(self, texts: Sequence[str]) -> list[int]:
        for text in texts:
            text.encode()  # `tokenizers` would report a lone surrogate as a TypeError.
        encodings = _load_reference_tokenizer(self._tokenizer_path).encode_batch_fast(
            list(texts), add_special_tokens=False
        )
        return [len(encoding) for encoding in encodings]

    def render_prompt(self, prompt: Prompt, spec: TokenizationSpec) -> list[str]:
        """Return the text of each sequence, as the engine will tokenize it."""
        if prompt.is_raw_text:
            return [message["content"] for message in prompt.messages]
        tool_template = self._templates.get("tool_use") if prompt.render_options.tools else None
        if template := tool_template or self._templates.get("default"):
            return [template.render_prompt(prompt, spec.backend)]
        raise BadRequestError("This model has no chat template. Use /v1/completions.", "model")

    def count_sequences(self, prompt: Prompt, spec: TokenizationSpec) -> list[int]:
        """Return the `prompt_tokens` that the engine will report for each sequence."""
        if prompt.token_ids:
            return [len(ids) for ids in prompt.token_ids]
        if (add_special_tokens := prompt.render_options.add_special_tokens) is None:
            add_special_tokens = prompt.is_raw_text
        overhead_tokens = (
            self._added_token_count * add_special_tokens + prompt.image_count * spec.image_tokens
        )
        return [
            token_count + overhead_tokens
            for token_count in self.count_texts(self.render_prompt(prompt, spec))
        ]

    def count_pooling_inputs(self, inputs: PoolingInputs, spec: TokenizationSpec) -> list[int]:
        """Return the tokens that the engine will read for each text, with the query if any."""
        lengths = [self._count_pooling_text(text) for text in inputs.texts]
        if inputs.query is None:
            return [length + self._added_token_count for length in lengths]
        query_tokens = self._count_pooling_text(inputs.query)
        # vLLM tokenizes the query alone if the document is empty.
        return [
            query_tokens + length + self._added_pair_token_count
            if text or spec.backend != "vllm"
            else query_tokens + self._added_token_count
            for text, length in zip(inputs.texts, lengths, strict=True)
        ]

    def _count_pooling_text(self, text: str) -> int:
        slices = _split_before_spaces(text.lower() if self._lowercases_inputs else text)
        return sum(self.count_texts([part])[0] for part in iter_preemptibly(slices))


def _split_before_spaces(text: str) -> Iterator[str]:
    """Yield slices of at most `_MAX_SLICE_CHARS`. A token rarely spans the start of a word."""
    start = 0
    while (limit := start + _MAX_SLICE_CHARS) < len(text):
        space_index = text.rfind(" ", start + 1, limit)
        end = limit if space_index < 0 else space_index
        yield text[start:end]
        start = end
    yield text[start:]


@cached(LRUCache(maxsize=32), condition=threading.Condition())
def _load_reference_tokenizer(path: str) -> tokenizers.Tokenizer:
    """Load the tokenizer that engines use, the fallback for texts that `fastokens` rejects."""
    return tokenizers.Tokenizer.from_file(path)


@cached(LRUCache(maxsize=32), condition=threading.Condition())
def get_token_counter(tokenizer: str) -> TokenCounter:
    """The first call for each `tokenizer` is slow: make it off the event loop."""
    return TokenCounter(ensure_tokenizer_exported(tokenizer))
