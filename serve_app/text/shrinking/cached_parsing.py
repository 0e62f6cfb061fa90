"""Parses, counts and indexes each part of a text, with the results cached per app."""

from dataclasses import dataclass
from itertools import batched, chain

import numpy as np

from serve_app.common.arrays import IntArray
from serve_app.common.cache import hash_text
from serve_app.common.preemption import check_preemption
from serve_app.text.language.terms import TermIndex, TermVocabulary, build_term_index
from serve_app.text.parsing.headers_footers import find_headers_footers
from serve_app.text.parsing.parser import compute_layout, split_parts, split_passages
from serve_app.text.shrinking import caches
from serve_app.text.shrinking.plan import PromptCounter

_COUNT_BATCH_SIZE = 4096
# Trailing whitespace depends on what follows a part, so up to this many characters of it are
# excluded from the cache key.
_MAX_TRAILING_WHITESPACE = 8


@dataclass(frozen=True, slots=True)
class ParsedPart:
    app: str
    cache_key: bytes
    passages: list[str]
    layout: IntArray

    def get_token_counts(self, counter: PromptCounter) -> IntArray:
        return caches.TOKEN_COUNT_CACHE.get_or_compute(
            self.app, (self.cache_key, counter.tokenizer_name), lambda: self._count_tokens(counter)
        )

    def get_term_index(self, vocabulary: TermVocabulary) -> TermIndex:
        return caches.INDEX_CACHE.get_or_compute(
            self.app, self.cache_key, lambda: build_term_index(self.passages, vocabulary)
        )

    def _count_tokens(self, counter: PromptCounter) -> IntArray:
        # Exclude trailing whitespace, as `cache_key` does, so that the count is
        # request-independent.
        texts = [*self.passages[:-1], _strip_trailing_whitespace(self.passages[-1])]
        batches = map(list, batched(texts, _COUNT_BATCH_SIZE, strict=False))
        return np.fromiter(chain.from_iterable(map(counter.count_texts, batches)), np.int64)


def parse_parts(text: str, app: str, min_chars: int) -> list[ParsedPart]:
    headers_footers = find_headers_footers(text)
    return [_parse_part(part, app, headers_footers, min_chars) for part in split_parts(text)]


def _parse_part(text: str, app: str, headers_footers: list[str], min_chars: int) -> ParsedPart:
    check_preemption()
    body = _strip_trailing_whitespace(text)
    present_lines = tuple(sorted(line for line in headers_footers if line in body))
    # Hash all inputs into one digest: the cache assumes a fixed size per key.
    cache_key = hash_text(f"{min_chars} {present_lines} {body}")
    layout = caches.LAYOUT_CACHE.get_or_compute(
        app, cache_key, lambda: compute_layout(body, present_lines, min_chars)
    )
    passages = split_passages(body, layout)
    passages[-1] += text[len(body) :]
    return ParsedPart(app, cache_key, passages, layout)


def _strip_trailing_whitespace(text: str) -> str:
    return text[:-_MAX_TRAILING_WHITESPACE] + text[-_MAX_TRAILING_WHITESPACE:].rstrip() or text
