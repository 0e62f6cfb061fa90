"""Renders the kept passages, gap markers and insertions as messages."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from serve_app.common.arrays import BoolArray, IntArray
from serve_app.protocol.prompt import Message, get_part_text
from serve_app.text.parsing.model import PassageKind
from serve_app.text.shrinking.message_texts import replace_part_text
from serve_app.text.shrinking.passage_table import GAP_MARKER, PassageTable

# (offset in the original message, output text for that offset).
OffsetText = tuple[int, str]


class TextInsertion(NamedTuple):
    """Generated text that replaces `covered_passages`: a summary or a back-reference."""

    passage_index: int  # inserted before this passage, or in the gap that contains it
    text: str
    token_count: int
    covered_passages: IntArray


def render_messages(
    table: PassageTable,
    keep_mask: BoolArray,
    insertions: Iterable[TextInsertion] = (),
    rank_order: Iterable[int] = (),
) -> list[Message]:
    """Build the output messages. A non-empty `rank_order` reorders each message's kept runs."""
    text_by_passage = _render_passages(table, keep_mask, insertions)
    indices_by_message = defaultdict(list)
    for passage in text_by_passage:
        indices_by_message[int(table.message_indices[passage])].append(passage)

    ranks = {passage: rank for rank, passage in enumerate(rank_order)}
    messages = []
    for message_index, message in enumerate(table.messages):
        if indices := indices_by_message.get(message_index):
            texts = (
                _reorder_blocks_by_rank(table, keep_mask, text_by_passage, indices, ranks)
                if ranks
                else [text_by_passage[passage] for passage in indices]
            )
            segments = list(zip(table.starts[indices].tolist(), texts, strict=True))
            messages.append(message | {"content": _rebuild_content(message["content"], segments)})
        elif message_index not in table.dropped_messages:
            messages.append(message)
    return messages


def _render_passages(
    table: PassageTable, keep_mask: BoolArray, insertions: Iterable[TextInsertion]
) -> dict[int, str]:
    """Map each kept passage and each gap start to its output text, for changed messages only."""
    gaps = dict(table.iter_runs(~keep_mask))
    changed_mask = np.isin(table.message_indices, table.message_indices[~keep_mask])
    indices = np.union1d(np.flatnonzero(keep_mask & changed_mask), np.array(list(gaps), np.int64))
    inserted_texts, covered_mask = defaultdict(list), np.zeros(table.passage_count, np.bool_)
    for insertion in insertions:
        if changed_mask[insertion.passage_index]:
            position = indices.searchsorted(insertion.passage_index, "right") - 1
            inserted_texts[int(indices[position])].append(insertion.text)
            covered_mask[insertion.covered_passages] = True
    text_by_passage = {
        index: GAP_MARKER if index in gaps else table.passages[index] for index in indices.tolist()
    }
    for index, texts in inserted_texts.items():
        # Omit the gap marker if insertions cover the whole gap.
        is_gap_covered = index in gaps and covered_mask[index : gaps[index]].all()
        text_by_passage[index] = "".join(texts) + ("" if is_gap_covered else text_by_passage[index])
    return text_by_passage


def _reorder_blocks_by_rank(
    table: PassageTable,
    keep_mask: BoolArray,
    text_by_passage: dict[int, str],
    indices: list[int],
    ranks: dict[int, int],
) -> list[str]:
    """Sort the blocks of each document by rank. The question and the titles keep their position."""
    # Counts the titles and closing tags before each passage.
    document_ids = np.cumsum(table.title_mask)

    def is_movable(block: list[int]) -> bool:
        first = block[0]
        return bool(
            keep_mask[first] and not (table.question_mask[first] or table.title_mask[first])
        )

    def get_rank(block: list[int]) -> tuple[int, int]:
        rank = min(ranks.get(passage, len(ranks)) for passage in block)
        return int(document_ids[block[0]]), rank

    blocks = _group_passages_into_blocks(table, keep_mask, indices)
    sorted_blocks = iter(sorted(filter(is_movable, blocks), key=get_rank))
    texts = []
    for original_block in blocks:
        block = next(sorted_blocks) if is_movable(original_block) else original_block
        texts += [text_by_passage[passage] for passage in block]
        # Mark the discontinuity: the next block did not follow this one in the original.
        if block is not original_block and keep_mask[block[-1]]:
            texts[-1] += GAP_MARKER
    return texts


def _group_passages_into_blocks(
    table: PassageTable, keep_mask: BoolArray, indices: list[int]
) -> list[list[int]]:
    """Group `indices` into blocks, each a kept run and the gap after it.

    A gap after a heading or before a table row does not end a block.
    """
    blocks = [indices[:1]]
    for passage in indices[1:]:
        block = blocks[-1]
        under_heading = len(block) > 1 and table.kinds[block[-2]] == PassageKind.HEADING
        in_table = table.kinds[passage] == PassageKind.TABLE_ROW
        after_gap = not (keep_mask[block[-1]] or under_heading or in_table)
        if after_gap or any(
            mask[passage] != mask[block[-1]] for mask in (table.question_mask, table.title_mask)
        ):
            blocks.append([])
        blocks[-1].append(passage)
    return blocks


def _rebuild_content(content: str | list[Any], segments: list[OffsetText]) -> str | list[Any]:
    if isinstance(content, str):
        return "".join(text for _, text in segments)
    parts, end, index = [], 0, 0
    for part in content:
        if (old_text := get_part_text(part)) is None:
            parts.append(part)
            continue
        end, start_index = end + len(old_text), index
        while index < len(segments) and segments[index][0] < end:
            index += 1
        if new_text := "".join(text for _, text in segments[start_index:index]):
            parts.append(replace_part_text(part, new_text))
    return parts
