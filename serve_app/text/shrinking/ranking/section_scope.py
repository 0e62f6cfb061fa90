"""Scores each document or top-level section by how specifically the question refers to it."""

import re

import numpy as np

from serve_app.common.arrays import IntArray
from serve_app.text.language.terms import extract_terms
from serve_app.text.parsing.model import PassageKind
from serve_app.text.shrinking.passage_table import PassageTable
from serve_app.text.shrinking.ranking.bm25 import compute_idf, sum_weighted_rows
from serve_app.text.shrinking.ranking.postings import Scores, find_run_starts, normalize_scores
from serve_app.text.shrinking.ranking.query import WeightedQuery

_MIN_SECTIONS = 3
# The first terms of a section usually identify its subject and parties.
_SECTION_PREFIX_TERMS = 120
# Down-weights the query terms that only identify the section, for ranking within it.
_SCOPE_TERM_WEIGHT = 0.4
# Shorter sections are clauses, and a capitalized word names their topic instead of a document.
_MIN_DOCUMENT_TERMS = 500
# Applies if a name from the question occurs only in the best section, and in its prefix.
_NAMED_SECTION_WEIGHT = 2
_MAX_SAMPLE_PASSAGES = 8
_CAPITALIZED_WORD = re.compile(r"[A-Z]\w*")


def score_section_scope(
    table: PassageTable, query: WeightedQuery, lengths: IntArray, is_transcript: bool
) -> tuple[Scores, Scores]:
    """Return each passage's section score, and the query weights for ranking within a section."""
    section_ids = _assign_main_sections(table, lengths)
    if not section_ids[-1]:
        return np.zeros(table.passage_count), query.weights
    section_starts = find_run_starts(section_ids)
    term_offsets = np.cumsum(lengths) - lengths
    prefix_mask = term_offsets - term_offsets[section_starts][section_ids] < _SECTION_PREFIX_TERMS
    in_section = np.add.reduceat(query.term_counts, section_starts, axis=1) > 0
    in_prefix = np.add.reduceat(query.term_counts * prefix_mask, section_starts, axis=1) > 0
    term_weights = query.weights * compute_idf(in_section.sum(1), section_starts.size) ** 2

    name_mask = query.name_mask & (in_section.sum(1) == 1)
    for row in np.flatnonzero(name_mask & ~in_prefix.any(1)).tolist():
        # A party's name may first appear after the prefix, as in a signature block.
        name_mask[row] = _is_proper_noun(table, query, row)
    scope_matches = in_prefix | (in_section & name_mask[:, None])
    other_sentences = ~query.sentence_mask[name_mask].any(0)
    content_term_mask = query.sentence_mask[:, other_sentences].any(1)
    weights = query.weights * np.where(content_term_mask, 1, _SCOPE_TERM_WEIGHT)
    scores = normalize_scores(sum_weighted_rows(term_weights, scope_matches))
    # In a transcript a name refers to a speaker, and not to a section.
    section_terms = np.median(np.add.reduceat(lengths, section_starts))
    if section_terms >= _MIN_DOCUMENT_TERMS and not is_transcript:
        matched_count = in_section[name_mask, scores.argmax()].sum()
        if query.missing_name_count:
            # The question names something that the text does not, so the best section is a guess.
            scores *= (matched_count / (matched_count + query.missing_name_count)) ** 2
        elif in_prefix[name_mask, scores.argmax()].any():
            scores *= _NAMED_SECTION_WEIGHT
    return scores[section_ids], weights


def _is_proper_noun(table: PassageTable, query: WeightedQuery, row: int) -> bool:
    """Whether the query term in `row` is always capitalized in a sample of non-heading passages."""
    passage_indices = np.flatnonzero(
        (query.term_counts[row] > 0) & (table.kinds != PassageKind.HEADING)
    )
    text = " ".join(
        table.passages[index] for index in passage_indices[:_MAX_SAMPLE_PASSAGES].tolist()
    )
    return bool(text) and query.terms[row] not in extract_terms(_CAPITALIZED_WORD.sub(" ", text))


def _assign_main_sections(table: PassageTable, lengths: IntArray) -> IntArray:
    """Return section ids: one per long text if there are several, else per top-level heading."""
    text_ids = np.cumsum(table.text_start_mask) - 1
    start_mask = table.text_start_mask & (
        np.bincount(text_ids, lengths)[text_ids] > 2 * _SECTION_PREFIX_TERMS
    )
    heading_mask = table.kinds == PassageKind.HEADING
    sorted_levels = np.sort(table.levels[heading_mask])
    if start_mask.sum() < 2 and sorted_levels.size >= _MIN_SECTIONS:
        start_mask = heading_mask & (table.levels <= sorted_levels[_MIN_SECTIONS - 1])
    section_ids = np.cumsum(start_mask)
    return section_ids - section_ids[0]
