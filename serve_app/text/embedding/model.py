"""Tokenizes texts and compares tokens. A text's embedding is the sum of its tokens' vectors."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from serve_app.common.logging import log_exception
from serve_app.common.preemption import check_preemption, iter_preemptibly
from serve_app.text.language.abbreviations import transform_except_abbreviations
from serve_app.text.language.normalization import normalize_text
from serve_app.text.language.terms import TermArray, TermIndex

FloatArray = NDArray[np.float32]

# Digits and punctuation would outweigh the label of a table row. Lexical ranking matches numbers.
_NON_LETTERS = re.compile(r"[\W\d_]+")
# Bounds the work for one text. The sum over more tokens has little meaning.
_MAX_TEXT_CHARS = 4000
_BATCH_TOKENS = 2048


class EmbeddingError(Exception):
    """A loaded model failed on a text, for example because its tokenizer has no unknown token."""


@dataclass(frozen=True, slots=True)
class EmbeddedTexts:
    """Determines each text's cosine to any query, in less memory than its embedding."""

    # The model's token IDs, in the role of terms.
    tokens: TermIndex
    # The norm of each text's embedding.
    norms: FloatArray

    @property
    def size_bytes(self) -> int:
        return self.tokens.terms.nbytes + self.tokens.lengths.nbytes + self.norms.nbytes


class StaticEmbedder:
    """Thread-safe. `directory` has the output of `export.py`."""

    def __init__(self, directory: Path) -> None:
        # The model's identifier in cache keys.
        self.name = str(directory)
        # Memory-mapped, so the processes of a node share the rows, and unused rows are not read.
        self._vectors = np.asarray(np.load(directory / "vectors.npy", mmap_mode="r"))
        self._scales = np.load(directory / "scales.npy")
        # A token's norm is its weight: it is greater for a rarer token.
        self.token_norms: FloatArray = np.load(directory / "norms.npy")
        self._encode_text = _load_tokenizer(directory)

    def embed_texts(self, texts: Sequence[str]) -> EmbeddedTexts:
        try:
            return self._embed_texts(texts)
        except Exception as error:
            log_exception("embedding_model", error)
            raise EmbeddingError from None

    def _embed_texts(self, texts: Sequence[str]) -> EmbeddedTexts:
        sequences = [self._tokenize_text(text) for text in iter_preemptibly(texts)]
        token_ids = np.fromiter(chain.from_iterable(sequences), np.uint32)
        lengths = np.fromiter(map(len, sequences), np.int64)
        scales, squared_norms = self._scales[token_ids], np.zeros(len(texts), np.float32)
        offsets = pairwise([0, *np.cumsum(lengths).tolist()])
        for index, (start, stop) in enumerate(iter_preemptibly(offsets)):
            vector = scales[start:stop] @ self._vectors.take(token_ids[start:stop], axis=0)
            squared_norms[index] = vector @ vector
        return EmbeddedTexts(TermIndex(token_ids, lengths), np.sqrt(squared_norms))

    def compute_dot_products(self, row_tokens: TermArray, column_tokens: TermArray) -> FloatArray:
        # Sums of int8 products are exact in float32, so the BLAS thread count has no effect.
        row_vectors = self._vectors[row_tokens].astype(np.float32)
        products = np.empty((row_tokens.size, column_tokens.size), np.float32)
        for start in range(0, column_tokens.size, _BATCH_TOKENS):
            check_preemption()
            batch = slice(start, start + _BATCH_TOKENS)
            column_vectors = self._vectors.take(column_tokens[batch], axis=0).astype(np.float32)
            products[:, batch] = row_vectors @ column_vectors.T
        products *= self._scales[row_tokens, None]
        products *= self._scales[column_tokens]
        return products

    def _tokenize_text(self, text: str) -> list[int]:
        # Lower case, because the vocabulary splits most capitalized words into unrelated pieces.
        # An abbreviation keeps its case: "IT" and "US" are not "it" and "us".
        text = transform_except_abbreviations(normalize_text(text[:_MAX_TEXT_CHARS]), str.lower)
        return self._encode_text(_NON_LETTERS.sub(" ", text).strip())


def _load_tokenizer(directory: Path) -> Callable[[str], list[int]]:
    # Imported lazily: the Ingress imports this module only for its types.
    from sentencepiece import SentencePieceProcessor
    from tokenizers import Tokenizer

    if (unigram_path := directory / "unigram.model").exists():
        return SentencePieceProcessor(str(unigram_path)).encode
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    tokenizer.no_padding()
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids
