"""Splits a prompt into summary chunks at the largest available block boundaries."""

import numpy as np

from serve_app.common.arrays import IntArray
from serve_app.text.parsing.model import BlockType
from serve_app.text.shrinking.passage_table import PassageTable


def assign_chunks(table: PassageTable, token_counts: IntArray, max_tokens: int) -> IntArray:
    """Return each passage's chunk id. A chunk exceeds `max_tokens` only if it is one passage.

    Each chapter or appendix starts a chunk, so it has the same chunks, and the same cached
    summaries, in every prompt that contains it.
    """
    block_starts = table.part_start_mask.copy()
    for block_type in (BlockType.CLAUSE, BlockType.SUBCLAUSE, BlockType.PARAGRAPH, BlockType.NONE):
        block_ids = np.cumsum(block_starts) - 1
        is_oversized = np.bincount(block_ids, token_counts)[block_ids] > max_tokens
        block_starts |= is_oversized & (table.block_types >= block_type)

    start_indices = np.flatnonzero(block_starts)
    block_sizes = np.bincount(np.cumsum(block_starts) - 1, token_counts).tolist()
    chunk_starts, chunk_tokens = table.part_start_mask.copy(), 0.0
    for start_index, block_size in zip(start_indices.tolist(), block_sizes, strict=True):
        if chunk_starts[start_index] or chunk_tokens + block_size > max_tokens:
            chunk_starts[start_index], chunk_tokens = True, 0
        chunk_tokens += block_size
    return np.cumsum(chunk_starts) - 1
