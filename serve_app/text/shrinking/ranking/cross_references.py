"""Scores cross-references between clauses: citations by number, and defined terms."""

import re
from collections import defaultdict

import numpy as np

from serve_app.common.arrays import BoolArray
from serve_app.text.language.terms import build_term_index
from serve_app.text.parsing.headings import extract_clause_number
from serve_app.text.parsing.model import BlockType
from serve_app.text.shrinking.passage_table import PassageTable
from serve_app.text.shrinking.ranking.postings import Scores, sum_by_group
from serve_app.text.shrinking.ranking.query import WeightedQuery

_MAX_CITING_PASSAGES = 100
_CITATION = re.compile(
    r"\b(?:section|article|paragraph|clause)s?\s{1,8}(\d+(?:\.\d+)*)|(第[^\s第条條]{1,8}[条條])",
    re.IGNORECASE,
)
_DEFINITION = re.compile(
    r"""[^“"]{0,30}[“"]([^”"]{2,60})[”"]\W{0,3}"""
    r"(?:shall )?(?:means?|ha[sv]e? the meaning|[是系]指)"
)


def score_citations(table: PassageTable, scores: Scores) -> Scores:
    """Score each passage in [0, 1] by how strongly the top-scoring passages cite its clause."""
    clause_ids = table.get_block_ids(BlockType.CLAUSE)
    starts_by_label = defaultdict(list)
    for start in np.flatnonzero(table.block_types == BlockType.CLAUSE).tolist():
        label = extract_clause_number(table.passages[start]).rpartition(" ")[2]
        starts_by_label[label].append(start)
    clause_scores: Scores = np.zeros(clause_ids[-1] + 1)
    for passage in np.argsort(-scores, kind="stable")[:_MAX_CITING_PASSAGES].tolist():
        for label in dict.fromkeys(map("".join, _CITATION.findall(table.passages[passage]))):
            if clause_starts := starts_by_label.get(label):
                # Several documents may have a clause with this number, so use the nearest.
                nearest_start = clause_starts[np.abs(np.subtract(clause_starts, passage)).argmin()]
                if clause_ids[nearest_start] != clause_ids[passage]:
                    clause_scores[clause_ids[nearest_start]] += scores[passage] ** 4
    return np.minimum(clause_scores, 1)[clause_ids]


def score_definitions(
    table: PassageTable, query: WeightedQuery, term_weights: Scores
) -> tuple[BoolArray, Scores]:
    """Return the mask of definition passages, and each defined term's overlap with the query."""
    candidates = np.flatnonzero(query.term_counts.any(0)).tolist()
    defined_terms = {
        passage: match[1]
        for passage in candidates
        if (match := _DEFINITION.match(table.passages[passage]))
    }
    definition_index = build_term_index(list(defined_terms.values()))
    rows = query.terms.searchsorted(definition_index.terms).clip(max=query.terms.size - 1)
    query_mask = query.terms[rows] == definition_index.terms
    passage_indices = np.repeat(np.array(list(defined_terms), np.int64), definition_index.lengths)
    lengths = np.bincount(passage_indices, minlength=table.passage_count)
    match_counts = sum_by_group(passage_indices, query_mask, lengths.size)
    match_weights = sum_by_group(passage_indices, query_mask * term_weights[rows], lengths.size)
    return lengths > 0, match_weights * (match_counts / lengths.clip(1))
