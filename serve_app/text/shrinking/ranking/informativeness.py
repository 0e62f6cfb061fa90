"""Query-independent passage scores, for extractive summaries and requests without a question."""

import re

import numpy as np

from serve_app.common.arrays import BoolArray, IntArray
from serve_app.common.preemption import iter_preemptibly
from serve_app.text.language.terms import extract_terms, is_number_term
from serve_app.text.parsing.model import PassageKind
from serve_app.text.shrinking.passage_table import PassageTable
from serve_app.text.shrinking.ranking.postings import Postings, Scores, normalize_scores

_NUMBER_WEIGHT = 7
_RESULT_WEIGHT = 3
_LEAD_FRACTION, _LEAD_WEIGHT = 0.15, 0.5
_TABLE_ROW_WEIGHT = 0.7
# Added to each passage's token count, so that term density does not favour very short passages.
_LENGTH_SMOOTHING_TOKENS = 10
# A term's weight is multiplied by this for each higher-ranked passage that contains it.
_REDUNDANCY_DECAY = 0.3
_GREEDY_ROUNDS = 12

# Row labels of the key figures in a financial report.
_KEY_FIGURE_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"[营營][业業][总總]?收入|\b(?:revenues?|net sales|turnover)\b",
        r"[净淨]利[润潤]|\b(?:net (?:income|profit|loss|earnings)|profit for the)\b",
        r"[归歸][属屬].{0,12}[净淨]利[润潤]|\b(?:profit|income|loss) attributable\b",
        r"[经經][营營]活[动動].{0,8}[现現]金流量[净淨]|\bcash.{0,30}\boperati(?:ng|ons)\b",
        r"[总總][资資][产產]|[资資][产產][总總合][额額计計]|\btotal assets\b",
        r"[净淨][资資][产產](?!收益)|[权權]益[总總合][额額计計]|\b(?:total|holders.?) equity\b",
        r"每股(?:收益|盈[利余餘])|\bEPS\b|\bper (?:basic |diluted |common )?share\b",
    )
]
KEY_FIGURE_COUNT = len(_KEY_FIGURE_PATTERNS)
_AMOUNT = re.compile(r"\d[.,]\d")
_FIGURES = re.compile(r"\d[\W\d]*")
_MAX_LABEL_CHARS = 80
# Terms that indicate financial results, forecasts and decisions.
_KEYWORDS = """
    revenue sales earnings EPS profit income dividend share guidance outlook expect forecast
    conclude decide 收入 利润 分红 预计 结论 决定
"""


def score_informativeness(table: PassageTable, postings: Postings) -> Scores:
    """Score each passage in [0, 1] by term weight per token, discounting redundant terms."""
    if not postings.terms.size:
        return np.zeros(table.passage_count)
    number_mask = is_number_term(postings.terms)
    # A recurring term is likely to be a topic. A term in only one passage rarely is.
    topic_weights = np.where(
        postings.document_frequencies == 1, 0.3, np.minimum(postings.document_frequencies, 8) ** 0.4
    )
    term_weights = np.where(number_mask, _NUMBER_WEIGHT, topic_weights)
    priors = _compute_passage_priors(table, postings, number_mask)

    scores = np.zeros(table.passage_count)
    remaining_mask = np.ones(table.passage_count, np.bool_)
    # Greedy maximum coverage, in a fixed number of growing batches to bound the cost.
    for fraction in np.geomspace(0.005, 0.4, _GREEDY_ROUNDS):
        scores[remaining_mask] = (postings.sum_by_passage(term_weights) * priors)[remaining_mask]
        batch_size = max(1, int(fraction * table.passage_count) - int((~remaining_mask).sum()))
        order = np.argsort(-np.where(remaining_mask, scores, -1), kind="stable")
        batch_mask = np.zeros(table.passage_count, np.bool_)
        batch_mask[order[:batch_size]] = True
        term_weights *= _REDUNDANCY_DECAY ** postings.sum_by_term(batch_mask & remaining_mask)
        remaining_mask &= ~batch_mask
    return normalize_scores(scores)


def _compute_passage_priors(
    table: PassageTable, postings: Postings, number_mask: BoolArray
) -> Scores:
    """Return per-passage multipliers that favour reported results, early position and brevity."""
    keyword_counts = postings.sum_by_passage(np.isin(postings.terms, extract_terms(_KEYWORDS)))
    result_counts = np.minimum(keyword_counts, 2) * (postings.sum_by_passage(number_mask) > 0)
    relative_position = table.compute_prefix_sums(table.token_counts) / np.maximum(
        table.sum_group_tokens(table.message_indices), 1
    )
    priors = (1 + _RESULT_WEIGHT * result_counts) * (
        1 + _LEAD_WEIGHT * np.exp(-relative_position / _LEAD_FRACTION)
    )
    # Rows are mostly numbers, and would otherwise outrank the prose that explains them.
    priors[table.kinds >= PassageKind.TABLE_HEADER] *= _TABLE_ROW_WEIGHT
    priors[table.kinds == PassageKind.HEADER_FOOTER] = 0
    priors_per_token: Scores = priors / (table.token_counts + _LENGTH_SMOOTHING_TOKENS)
    return priors_per_token


def match_key_figures(passages: list[str]) -> IntArray:
    """Return, for each passage, the bit set of the `_KEY_FIGURE_PATTERNS` that it matches."""
    bit_sets = np.zeros(len(passages), np.int64)
    for index, passage in enumerate(iter_preemptibly(passages)):
        if _AMOUNT.search(passage):
            labels = _FIGURES.sub(" ", passage)
            bit_sets[index] = sum(
                1 << bit
                for bit, pattern in enumerate(_KEY_FIGURE_PATTERNS)
                if pattern.search(labels)
            )
    return bit_sets


def find_key_figure_rows(table: PassageTable) -> IntArray:
    """Return the index of the first table row that matches each of `_KEY_FIGURE_PATTERNS`."""
    row_indices = np.flatnonzero(table.kinds >= PassageKind.TABLE_HEADER).tolist()
    rows = {i: table.passages[i] for i in row_indices if _AMOUNT.search(table.passages[i])}
    first_matches = (
        next((i for i, row in rows.items() if pattern.search(row, 0, _MAX_LABEL_CHARS)), None)
        for pattern in _KEY_FIGURE_PATTERNS
    )
    return np.array([index for index in first_matches if index is not None], np.int64)
