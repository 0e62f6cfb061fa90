"""Extracts index terms from passages: English stems, numbers and Chinese character bigrams."""

import re
import sys
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import Stemmer
from numpy.typing import NDArray

from serve_app.common.arrays import BoolArray, IntArray
from serve_app.common.preemption import check_preemption
from serve_app.text.language.abbreviations import join_ampersand_abbreviations
from serve_app.text.language.normalization import normalize_text

TermArray = NDArray[np.uint32]
CodePointArray = NDArray[np.uint32]
CharClassArray = NDArray[np.uint8]

_OTHER, _LETTER, _DIGIT, _NUMBER_SEPARATOR, _CJK, _LINE_BREAK = range(6)
# A term ID depends only on the term's text, so separately built indexes can be concatenated. The ID
# ranges are, in increasing order: bigrams, words, numbers, figures.
_WORD_ID_BASE, _NUMBER_ID_BASE, _FIGURE_ID_BASE = 0xA0000000, 0xE0000000, 0xF0000000
# A figure is a number that is unlikely to recur by chance, unlike a year, "1.2" or "100.00".
_FIGURE = re.compile(r"(?![01.]+$)(?=.{4})\d+[.,].*")
# Passages per batch, which bounds peak memory for a long text.
_BATCH_SIZE = 2000
_MAX_VOCABULARY_SIZE = 100_000


@dataclass(frozen=True, slots=True)
class TermIndex:
    """The term IDs of all passages, concatenated: each passage's words, then its bigrams."""

    terms: TermArray
    # The term count of each passage.
    lengths: IntArray


class TermVocabulary(dict[str, int]):
    """Memoizes the term ID of each word."""

    def __init__(self) -> None:
        # A stemmer is stateful, so threads cannot share one.
        self._stem_word = Stemmer.Stemmer("english", 0).stemWord

    def __missing__(self, word: str) -> int:
        if len(self) >= _MAX_VOCABULARY_SIZE:
            self.clear()
        stem = self._stem_word(word)
        stem_hash = zlib.crc32(stem.encode())
        if stem[0].isdigit():
            id_base = _FIGURE_ID_BASE if _FIGURE.match(stem) else _NUMBER_ID_BASE
            self[word] = id_base + (stem_hash >> 4)
        else:
            self[word] = _WORD_ID_BASE + (stem_hash >> 2)
        return self[word]


def is_number_term(terms: TermArray) -> BoolArray:
    return terms >= _NUMBER_ID_BASE


def is_figure_term(terms: TermArray) -> BoolArray:
    return terms >= _FIGURE_ID_BASE


def build_term_index(
    passages: Sequence[str], vocabulary: TermVocabulary | None = None
) -> TermIndex:
    """Pass the same `vocabulary` to several calls to stem each word only once."""
    shared_vocabulary = TermVocabulary() if vocabulary is None else vocabulary
    batches = (
        passages[start : start + _BATCH_SIZE] for start in range(0, len(passages), _BATCH_SIZE)
    )
    return concatenate_indexes([_index_batch(batch, shared_vocabulary) for batch in batches])


def concatenate_indexes(indexes: Sequence[TermIndex]) -> TermIndex:
    return TermIndex(
        np.concatenate([np.empty(0, np.uint32), *(term_index.terms for term_index in indexes)]),
        np.concatenate([np.empty(0, np.int64), *(term_index.lengths for term_index in indexes)]),
    )


def extract_terms(text: str) -> TermArray:
    """Returns the term IDs of `text`, with duplicates. It may have any length."""
    chunk_chars = 10_000
    return build_term_index(
        [text[start : start + chunk_chars] for start in range(0, len(text), chunk_chars)]
    ).terms


def _index_batch(passages: Sequence[str], vocabulary: TermVocabulary) -> TermIndex:
    check_preemption()
    texts = [join_ampersand_abbreviations(normalize_text(passage)).lower() for passage in passages]
    code_points = np.frombuffer(f" {' '.join(texts)} ".encode("utf-32-le", "replace"), np.uint32)
    char_classes = _build_char_class_table().take(code_points)
    ends = np.cumsum([len(text) + 1 for text in texts])
    words, word_offsets = _extract_word_terms(code_points, char_classes, vocabulary)
    bigrams, bigram_offsets = _extract_bigram_terms(code_points, char_classes)
    passage_indices = ends.searchsorted(np.concatenate([word_offsets, bigram_offsets]))
    ordered_terms = np.concatenate([words, bigrams])[np.argsort(passage_indices, kind="stable")]
    return TermIndex(ordered_terms, np.bincount(passage_indices, minlength=len(passages)))


@cache
def _build_char_class_table() -> CharClassArray:
    characters = np.arange(sys.maxunicode + 1, dtype=np.uint32).view("U1")
    char_classes = np.full(characters.size, _OTHER, np.uint8)
    char_classes[np.strings.isalnum(characters)] = _LETTER
    char_classes[np.strings.isdecimal(characters)] = _DIGIT
    # Kana and Han: scripts that put no spaces between words.
    char_classes[0x3040:0xA000] = _CJK
    char_classes[[ord("."), ord(",")]] = _NUMBER_SEPARATOR
    char_classes[[ord("\n"), ord("\r")]] = _LINE_BREAK
    return char_classes


def _extract_word_terms(
    code_points: CodePointArray, char_classes: CharClassArray, vocabulary: TermVocabulary
) -> tuple[TermArray, IntArray]:
    """Returns the term IDs and start offsets of words, and of numbers with their separators."""
    is_digit = char_classes == _DIGIT
    is_digit[1:-1] |= (char_classes[1:-1] == _NUMBER_SEPARATOR) & is_digit[:-2] & is_digit[2:]
    is_letter = char_classes == _LETTER
    in_word = is_letter | is_digit
    starts = np.flatnonzero((is_letter[1:] > is_letter[:-1]) | (is_digit[1:] > is_digit[:-1])) + 1
    # Replacing other characters with spaces and calling `split` is much faster than a regex.
    spaced_code_points = np.where(in_word, code_points, np.uint32(ord(" ")))
    spaced_code_points = np.insert(spaced_code_points, starts[in_word[starts - 1]], ord(" "))
    words = str(spaced_code_points.data, "utf-32-le").split()
    return np.fromiter(map(vocabulary.__getitem__, words), np.uint32, len(words)), starts


def _extract_bigram_terms(
    code_points: CodePointArray, char_classes: CharClassArray
) -> tuple[TermArray, IntArray]:
    if _CJK not in char_classes:
        return np.empty(0, np.uint32), np.empty(0, np.int64)
    # Skip newlines, which may occur inside a Chinese word.
    offsets = np.flatnonzero(char_classes != _LINE_BREAK)
    is_cjk = char_classes[offsets] == _CJK
    starts = np.flatnonzero(is_cjk[:-1] & is_cjk[1:])
    first, second = offsets[starts], offsets[starts + 1]
    return code_points[first] << np.uint32(16) | code_points[second], first
