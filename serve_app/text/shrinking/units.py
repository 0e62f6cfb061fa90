"""Groups passages into selection units: a whole clause if it fits, otherwise smaller blocks."""

import numpy as np

from serve_app.common.arrays import BoolArray, IntArray
from serve_app.text.parsing.model import BlockType, PassageKind, is_tabular
from serve_app.text.shrinking.passage_table import PassageTable
from serve_app.text.shrinking.ranking.postings import (
    Scores,
    broadcast_group_max,
    find_run_starts,
    sum_by_group,
)

# A clause that exceeds both limits is split into its subclauses, paragraphs or items.
MAX_COMPOUND_UNIT_CHARS = 1500
_MAX_UNIT_BUDGET_FRACTION = 0.25
# A unit's score is a weighted sum of its maximum and mean passage scores.
_MAX_SCORE_WEIGHT = 0.65


class SelectionUnits:
    def __init__(self, table: PassageTable, token_budget: int) -> None:
        self._table = table
        self.unit_ids: IntArray = np.cumsum(_find_unit_starts(table, token_budget)) - 1
        self.starts: IntArray = find_run_starts(self.unit_ids)
        self.stops: IntArray = np.append(self.starts[1:], table.passage_count)
        # A heading or table header is never selected alone, only as the ancestor of a selected
        # passage.
        leaf_mask = ~np.isin(np.arange(table.passage_count), table.parents) | np.isin(
            table.kinds, (PassageKind.PROSE, PassageKind.CODE, PassageKind.TABLE_ROW)
        )
        # Binary data is never kept.
        leaf_mask &= table.kinds != PassageKind.BINARY
        self._selectable_mask = self.build_unit_mask(
            leaf_mask & ~table.pinned_mask & ~table.duplicate_mask
        )

    def build_unit_mask(self, passage_mask: BoolArray) -> BoolArray:
        return np.bincount(self.unit_ids[passage_mask], minlength=self.starts.size) > 0

    def aggregate_scores(self, passage_scores: Scores) -> Scores:
        token_counts = self._table.token_counts + 1
        mean = sum_by_group(self.unit_ids, passage_scores * token_counts) / sum_by_group(
            self.unit_ids, token_counts
        )
        return (
            _MAX_SCORE_WEIGHT * broadcast_group_max(self.unit_ids, passage_scores)[self.starts]
            + (1 - _MAX_SCORE_WEIGHT) * mean
        )

    def rank_units(self, scores: Scores) -> IntArray:
        """Return the selectable units in descending order of the per-unit `scores`."""
        order = np.argsort(-scores, kind="stable")
        return order[self._selectable_mask[order]]

    def build_clause_mask(self, unit: int, token_budget: int) -> BoolArray:
        """Mask the units of the clause that contains `unit`, if the clause fits `token_budget`."""
        table = self._table
        clause_ids = table.get_block_ids(BlockType.CLAUSE)
        clause_mask = clause_ids == clause_ids[self.starts[unit]]
        is_clause_within_budget = (
            table.block_types[clause_mask][0] == BlockType.CLAUSE
            and table.token_counts[clause_mask].sum() <= token_budget
        )
        return self.build_unit_mask(clause_mask & is_clause_within_budget)

    def count_tokens(self) -> IntArray:
        return np.add.reduceat(self._table.token_counts * ~self._table.pinned_mask, self.starts)


def _find_unit_starts(table: PassageTable, token_budget: int) -> BoolArray:
    # A unit's cost includes its ancestors and a gap marker after each.
    context_tokens = np.full(table.passage_count, 2 * table.gap_tokens)
    for descendants, ancestors in table.iter_ancestors():
        context_tokens[descendants] += table.token_counts[ancestors] + table.gap_tokens

    clause_ids = table.get_block_ids(BlockType.CLAUSE)
    in_clause = (table.block_types[find_run_starts(clause_ids)] == BlockType.CLAUSE)[clause_ids]
    standalone_mask = (
        ~in_clause | is_tabular(table.kinds) | table.duplicate_mask | table.question_mask
    )
    start_mask: BoolArray = standalone_mask | np.roll(standalone_mask, 1) | table.text_start_mask
    final_mask = np.zeros(table.passage_count, np.bool_)
    for block_type in (BlockType.CLAUSE, BlockType.SUBCLAUSE, BlockType.PARAGRAPH, BlockType.ITEM):
        start_mask |= ~final_mask & (table.block_types >= block_type)
        unit_ids = np.cumsum(start_mask) - 1
        unit_tokens = table.sum_group_tokens(unit_ids)
        unit_chars = sum_by_group(unit_ids, table.ends - table.starts)[unit_ids]
        total_tokens = unit_tokens + context_tokens[find_run_starts(unit_ids)][unit_ids]
        is_compact = (unit_chars <= MAX_COMPOUND_UNIT_CHARS) | (
            unit_tokens <= _MAX_UNIT_BUDGET_FRACTION * token_budget
        )
        final_mask = (total_tokens <= token_budget) & (is_compact | (block_type is BlockType.ITEM))
    return start_mask | ~final_mask
