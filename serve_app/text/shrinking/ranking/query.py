"""Converts a question into weighted terms and their per-passage frequencies."""

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from serve_app.common.arrays import BoolArray
from serve_app.text.language.terms import TermArray, build_term_index, extract_terms, is_number_term
from serve_app.text.language.thesaurus import load_synonyms
from serve_app.text.shrinking.ranking.bm25 import compute_idf
from serve_app.text.shrinking.ranking.postings import Postings, Scores
from serve_app.text.shrinking.request_classification import (
    extract_search_terms,
    remove_function_words,
)

# The frequency matrix has terms × passages cells, so a larger text is searched for fewer terms.
_MIN_TERMS, _MAX_TERMS, _MAX_MATRIX_CELLS = 16, 64, 4_000_000
_MAX_QUERY_CHARS = 8000
# A query term has a higher weight if it is repeated or occurs in a short sentence.
_REPEAT_WEIGHT = 1.2
_SENTENCE_LENGTH_EXPONENT = 0.3
# Adjacent query terms match as a phrase if they are at most this many terms apart in the text.
_MAX_PHRASE_DISTANCE = 3

_SENTENCE_END = re.compile(r"[:;?：；？。\n]|\.\s")
# A single letter occurs in almost any text, in any language.
_SINGLE_LETTER = re.compile(r"(?<!&)\b[A-Za-z]\b(?!&)")
_PROPER_NAME = re.compile(r"(?<=\W)(?=\w{0,40}[A-Z])\w+(?:&\w\b)?|《[^》]{1,40}》")


@dataclass(frozen=True, slots=True)
class WeightedQuery:
    """Each array has one row per query term that occurs in the text, directly or as a synonym."""

    terms: TermArray
    weights: Scores
    name_mask: BoolArray
    # The number of words in the question's names that occur nowhere in the text.
    missing_name_count: int
    # One column per sentence of the question.
    sentence_mask: BoolArray
    # One column per passage.
    term_counts: Scores
    synonym_counts: Scores
    # One row per phrase instead of per term, and one column per passage.
    phrase_counts: Scores


def get_max_query_terms(passage_count: int) -> int:
    return min(max(_MAX_MATRIX_CELLS // passage_count, _MIN_TERMS), _MAX_TERMS)


def compute_term_coverage(postings: Postings, question: str) -> float:
    """Return the IDF-weighted fraction of the question's words that occur in the text."""
    terms = np.unique(extract_search_terms(_SINGLE_LETTER.sub(" ", question[-_MAX_QUERY_CHARS:])))
    frequencies = np.array(
        [postings.get_document_frequency(term) for term in terms[~is_number_term(terms)].tolist()]
    )
    weights = compute_idf(frequencies, postings.passage_count)
    return float(weights[frequencies > 0].sum() / weights.sum()) if weights.size else 1.0


def build_weighted_query(postings: Postings, question: str) -> WeightedQuery | None:
    """Return None if no query term or synonym occurs in any passage."""
    question = question[-_MAX_QUERY_CHARS:]
    sentences = build_term_index(_SENTENCE_END.split(remove_function_words(question)))
    terms, term_indices, query_counts = np.unique(
        sentences.terms, return_inverse=True, return_counts=True
    )
    sentence_mask = np.zeros((terms.size, sentences.lengths.size), np.bool_)
    sentence_indices = np.repeat(np.arange(sentences.lengths.size), sentences.lengths)
    sentence_mask[term_indices, sentence_indices] = True
    length_weights = (
        sentence_mask * np.maximum(sentence_mask.sum(0), 1) ** -_SENTENCE_LENGTH_EXPONENT
    ).max(1)
    weights = length_weights * (1 + _REPEAT_WEIGHT * np.log(query_counts))

    synonym_lists = [sorted(load_synonyms().get(term, ())) for term in terms.tolist()]
    document_frequencies = np.array([
        sum(map(postings.get_document_frequency, (term, *synonyms)))
        for term, synonyms in zip(terms.tolist(), synonym_lists, strict=True)
    ])  # fmt: skip
    if not document_frequencies.any():
        return None
    max_terms = get_max_query_terms(postings.passage_count)
    ranked_rows = np.argsort(
        -weights / np.log1p(np.maximum(document_frequencies, 1)), kind="stable"
    )
    rows = np.sort(ranked_rows[document_frequencies[ranked_rows] > 0][:max_terms])
    name_mask = np.isin(terms, extract_terms(" ".join(_PROPER_NAME.findall(question))))
    return WeightedQuery(
        terms[rows],
        weights[rows],
        name_mask[rows],
        int((name_mask & (document_frequencies == 0)).sum()),
        sentence_mask[rows],
        np.array([postings.count_terms([term]) for term in terms[rows].tolist()]),
        np.array([postings.count_terms(synonym_lists[row]) for row in rows]),
        _count_phrases(postings, terms[rows], sentences.terms),
    )


def _count_phrases(postings: Postings, terms: TermArray, query_sequence: TermArray) -> Scores:
    row_by_term = {term: row for row, term in enumerate(terms.tolist())}
    query_rows = map(row_by_term.get, query_sequence.tolist())
    pairs = {
        (min(left, right), max(left, right))
        for left, right in pairwise(query_rows)
        if left is not None and right is not None and left != right
    }
    # Pairs that are not phrases are counted in the last row (index -1), which is discarded.
    phrase_ids = np.full((terms.size, terms.size), -1)
    for phrase_id, (left, right) in enumerate(sorted(pairs)[: terms.size]):
        phrase_ids[left, right] = phrase_ids[right, left] = phrase_id
    hit_positions = np.flatnonzero(np.isin(postings.term_sequence, terms))
    rows = terms.searchsorted(postings.term_sequence[hit_positions])
    passages = postings.sequence_passages[hit_positions]
    adjacent_mask = (np.diff(hit_positions) <= _MAX_PHRASE_DISTANCE) & (
        passages[1:] == passages[:-1]
    )
    counts = np.zeros((min(len(pairs), terms.size) + 1, postings.passage_count))
    np.add.at(
        counts, (phrase_ids[rows[:-1], rows[1:]][adjacent_mask], passages[1:][adjacent_mask]), 1
    )
    return counts[:-1]
