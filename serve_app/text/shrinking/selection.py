"""Greedy knapsack selection: adds units in priority order until the token budget is used."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from serve_app.common.arrays import BoolArray, IntArray
from serve_app.common.preemption import check_preemption
from serve_app.config.policy import ShrinkStrategy
from serve_app.text.parsing import levels
from serve_app.text.parsing.model import NO_PARENT, PassageKind, is_tabular
from serve_app.text.shrinking.passage_table import PassageTable
from serve_app.text.shrinking.rendering import TextInsertion
from serve_app.text.shrinking.units import SelectionUnits


@dataclass(frozen=True, slots=True)
class SelectionStage:
    strategy: ShrinkStrategy
    order: IntArray
    max_tokens: float = math.inf
    # Add only units that open no new gap, and omit their headings, to minimize the gap count.
    contiguous: bool = False
    # Charged to the budget before the units.
    insertions: list[TextInsertion] = field(default_factory=list)


class PassageSelection:
    """The set of kept passages, initially the pinned ones.

    `used_tokens` estimates the tokens added to that initial set, including gap markers.
    """

    def __init__(self, table: PassageTable, units: SelectionUnits) -> None:
        self._table = table
        self._units = units
        self._token_counts: list[int] = table.token_counts.tolist()
        self._parents: list[int] = table.parents.tolist()
        self._is_message_start: list[bool] = table.message_start_mask.tolist()
        self._is_message_end: list[bool] = table.message_end_mask.tolist()
        self._is_kept: list[bool] = table.pinned_mask.tolist()
        self._is_binary: list[bool] = (table.kinds == PassageKind.BINARY).tolist()
        self._is_header: list[bool] = _find_table_headers(table).tolist()
        self._is_section_heading: list[bool] = _find_section_headings(table).tolist()
        self.used_tokens = 0
        self.insertions: list[TextInsertion] = []
        # The first passage index of each selected unit, in selection order, and the strategy that
        # selected it.
        self.selected_units: dict[int, ShrinkStrategy] = {}

    def apply_stage(self, stage: SelectionStage, token_budget: int) -> None:
        token_limit = min(token_budget, self.used_tokens + stage.max_tokens)
        for insertion in stage.insertions:
            title_index = int(self._table.title_indices[insertion.passage_index])
            if title_index != NO_PARENT:
                self._try_add_passages([title_index], token_limit - insertion.token_count)
            if self.used_tokens + insertion.token_count <= token_limit and (
                title_index == NO_PARENT or self._is_kept[title_index]
            ):
                self.used_tokens += insertion.token_count
                self.insertions.append(insertion)
        units, gap_tokens = self._units, self._table.gap_tokens
        columns = (column[stage.order].tolist() for column in (units.starts, units.stops))
        for start, stop in zip(*columns, strict=True):
            if (
                stop - start == 1
                and self.used_tokens + self._token_counts[start] - gap_tokens > token_limit
            ):
                continue
            if stage.contiguous and not self._is_adjacent(start, stop):
                continue
            if self._try_add_passages(
                range(start, stop), token_limit, include_headings=not stage.contiguous
            ):
                self.selected_units[start] = stage.strategy

    def add_preferred_passages(self, passage_mask: BoolArray, token_budget: int) -> None:
        """Add the passages in `passage_mask` with their ancestors, last first, before any stage."""
        units = self._units
        for passage in np.flatnonzero(passage_mask)[::-1].tolist():
            unit = units.unit_ids[passage]
            unit_range = range(units.starts[unit], units.stops[unit])
            # A request that follows a document is not part of its last section.
            add_passages = partial(
                self._try_add_passages,
                token_limit=token_budget,
                include_headings=not self._table.query_mask[passage],
            )
            if self._is_kept[passage] or not add_passages(unit_range):
                add_passages([passage])

    def build_keep_mask(self) -> BoolArray:
        return self._table.fill_small_gaps(np.array(self._is_kept, np.bool_))

    def _try_add_passages(
        self, passages: Iterable[int], token_limit: float, *, include_headings: bool = True
    ) -> bool:
        """Add `passages` and their ancestors, or roll back if that exceeds `token_limit`.

        Returns whether any passage was added.
        """
        check_preemption()
        added_passages, token_cost, gap_tokens = [], 0, self._table.gap_tokens
        for passage in passages:
            if self._is_binary[passage] or self._is_header[passage]:
                continue
            first_passage = passage
            while (
                passage != NO_PARENT and self.used_tokens + token_cost - gap_tokens <= token_limit
            ):
                is_needed = (
                    include_headings
                    or passage == first_passage
                    or not self._is_section_heading[passage]
                )
                if is_needed and not self._is_kept[passage]:
                    token_cost += (
                        self._token_counts[passage]
                        + self._count_new_gaps(passage, passage + 1) * gap_tokens
                    )
                    self._is_kept[passage] = True
                    added_passages.append(passage)
                passage = self._parents[passage]
            if self.used_tokens + token_cost - gap_tokens > token_limit:
                break
        if self.used_tokens + token_cost <= token_limit:
            self.used_tokens += token_cost
            return bool(added_passages)
        for passage in added_passages:
            self._is_kept[passage] = False
        return False

    def _is_adjacent(self, start: int, stop: int) -> bool:
        """Whether the range is next to kept text or an end of its message.

        Binary data and table headers in between are ignored, since neither is selected itself.
        """
        while not (self._is_message_start[start] or self._is_kept[start - 1]) and (
            self._is_binary[start - 1] or self._is_header[start - 1]
        ):
            start -= 1
        while not (self._is_message_end[stop - 1] or self._is_kept[stop]) and (
            self._is_binary[stop] or self._is_header[stop]
        ):
            stop += 1
        return self._count_new_gaps(start, stop) <= 0

    def _count_new_gaps(self, start: int, stop: int) -> int:
        """Return the change in gap count from keeping the range: 1, 0 or -1."""
        gap_before = not (self._is_message_start[start] or self._is_kept[start - 1])
        gap_after = not (self._is_message_end[stop - 1] or self._is_kept[stop])
        return gap_before + gap_after - 1


def _find_table_headers(table: PassageTable) -> BoolArray:
    """Mask the headers and captions that have rows. They are kept only as a row's ancestors."""
    has_children = np.zeros(table.passage_count + 1, np.bool_)
    has_children[table.parents] = True
    # The rows of a header at the end of a page are under its repetition on the next page.
    ends_page = (table.levels == levels.HEADER) & (
        np.roll(table.kinds, -1) == PassageKind.HEADER_FOOTER
    )
    is_header = is_tabular(table.kinds) & (table.kinds != PassageKind.TABLE_ROW)
    header_mask: BoolArray = is_header & (has_children[:-1] | ends_page)
    return header_mask


def _find_section_headings(table: PassageTable) -> BoolArray:
    """Mask the headings below a document's title, and the sentences that introduce a list."""
    is_heading = (table.kinds == PassageKind.HEADING) & ~table.title_mask
    heading_mask: BoolArray = is_heading | (table.kinds == PassageKind.PROSE)
    return heading_mask
