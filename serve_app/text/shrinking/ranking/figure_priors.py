"""Query-independent signals for the rows of figures that questions most often need.

A question such as "is it capital-intensive?" resembles none of the rows that answer it. A report's
main statements are recognizable anyway: the rest of the report repeats their figures.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from serve_app.common.arrays import BoolArray
from serve_app.text.language.terms import is_figure_term, is_number_term
from serve_app.text.parsing.model import PassageKind
from serve_app.text.shrinking import caches
from serve_app.text.shrinking.passage_table import PassageTable
from serve_app.text.shrinking.ranking.bm25 import sum_windows
from serve_app.text.shrinking.ranking.informativeness import KEY_FIGURE_COUNT, match_key_figures
from serve_app.text.shrinking.ranking.postings import Postings, Scores

# The fraction of a passage's terms. Text from a PDF can have tables that do not parse as tables.
_MIN_NUMBER_FRACTION = 0.15
# A figure that occurs in this many passages has the full score.
_FULL_RECURRENCE = 4
# In terms. A window covers about one financial statement.
_STATEMENT_RADIUS = 200
# The distinct key figures that give a window, and a whole text, the full score. The latter
# excludes a contract's price lists and table of contents.
_STATEMENT_KEY_FIGURES, _REPORT_KEY_FIGURES = 3, 5


class FigurePriors(NamedTuple):
    # In [0, 1]: positive for the rows of figures in a financial report.
    row_weights: Scores
    # In [0, 1], and already multiplied by `row_weights`.
    signals: dict[str, Scores]


def compute_figure_priors(table: PassageTable, postings: Postings, app: str) -> FigurePriors:
    figure_mask, number_mask = is_figure_term(postings.terms), is_number_term(postings.terms)
    min_figures = np.where(table.kinds == PassageKind.TABLE_ROW, 1, 2)
    row_mask = (postings.sum_by_passage(figure_mask) >= min_figures) & (
        postings.sum_by_occurrence(number_mask) >= _MIN_NUMBER_FRACTION * postings.lengths
    )
    key_figure_masks = (
        _find_key_figures(table, app) & row_mask if row_mask.any() else row_mask[None]
    )
    first_key_figure_mask = (key_figure_masks & (key_figure_masks.cumsum(1) == 1)).any(0)
    window_sums = sum_windows(1.0 * key_figure_masks, postings.lengths, _STATEMENT_RADIUS)
    nearby_counts = (window_sums > 0).sum(0)

    # Only the first occurrence scores, because the others would add nothing to the prompt.
    recurrence = np.zeros(table.passage_count)
    np.maximum.at(
        recurrence,
        postings.get_first_passages()[figure_mask],
        np.log(postings.document_frequencies[figure_mask]) / np.log(_FULL_RECURRENCE),
    )
    # The sum of a row's word IDs is a hash of its label.
    label_hashes = postings.sum_by_passage(1.0 * postings.terms * ~number_mask) * row_mask
    is_new_label = np.zeros(table.passage_count)
    is_new_label[np.unique(label_hashes, return_index=True)[1]] = 1
    signals = {
        "figure_recurrence": recurrence.clip(max=1),
        "is_new_label": is_new_label,
        "is_key_figure": first_key_figure_mask,
        "nearby_key_figures": (nearby_counts / _STATEMENT_KEY_FIGURES).clip(max=1),
    }
    row_weights = row_mask * min(key_figure_masks.any(1).sum() / _REPORT_KEY_FIGURES, 1.0)
    return FigurePriors(row_weights, {name: row_weights * row for name, row in signals.items()})


def _find_key_figures(table: PassageTable, app: str) -> BoolArray:
    """Return a mask with one row per key figure and one column per passage."""
    bit_sets = [
        caches.LAYOUT_CACHE.get_or_compute(
            app, (part.cache_key, "key_figures"), partial(match_key_figures, part.passages)
        )
        for part in table.parts
    ]
    return np.concatenate(bit_sets) >> np.arange(KEY_FIGURE_COUNT)[:, None] & 1 > 0
