"""The `deduplicate` strategy: replaces verbatim repeats with back-references."""

import re
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from serve_app.common.arrays import BoolArray, IntArray
from serve_app.text.language.sentences import is_chinese
from serve_app.text.parsing.model import NO_PARENT, BlockType, PassageKind
from serve_app.text.shrinking.passage_table import PassageTable
from serve_app.text.shrinking.rendering import TextInsertion

# A shorter duplicate saves little over its back-reference, and is often coincidental.
_MIN_DUPLICATE_TOKENS = 64
_EXCERPT_BYTES = 36
_SHINGLE_BYTES = 64
_SHINGLE_HASH_FACTORS = np.cumprod(np.full(_SHINGLE_BYTES // 8, 0x9E3779B97F4A7C15, np.uint64))
# At the start of a line, or after a line number or a diff marker.
_INDENTATION = re.compile(r"(?<![^\r\n])(?:[+-]|\d{1,6}[:|→\t]? ?)?[ \t]|\\n(?: |\\t)")


def find_duplicates(table: PassageTable) -> IntArray:
    """Return each duplicate passage's source: the start index of its run's first occurrence.

    Unique passages get `NO_PARENT`.
    """
    # A row's meaning depends on its header, so each table is compared as a whole.
    in_table = (table.kinds >= PassageKind.TABLE_HEADER) & (table.block_types != BlockType.TABLE)
    boundaries = [*np.flatnonzero(~in_table).tolist(), table.passage_count]
    texts = [
        _normalize_whitespace("".join(table.passages[start:end]))
        for start, end in pairwise(boundaries)
    ]
    message_indices = table.message_indices[boundaries[:-1]].tolist()
    is_pinned = np.logical_or.reduceat(table.pinned_mask, boundaries[:-1]).tolist() if texts else []

    sources = np.full(table.passage_count, NO_PARENT)
    first_index_by_text: dict[str, int] = {}
    is_duplicate = [False] * len(texts)
    index = 0
    while index < len(texts):
        source, length = first_index_by_text.setdefault(texts[index], index), 0
        while (
            source + length < index
            and index + length < len(texts)
            and texts[source + length] == texts[index + length]
            and not (is_pinned[index + length] or is_duplicate[source + length])
            and (message_indices[source + length], message_indices[index + length])
            == (message_indices[source], message_indices[index])
        ):
            length += 1
        passage_range = slice(boundaries[index], boundaries[index + length])
        if length and table.token_counts[passage_range].sum() >= _MIN_DUPLICATE_TOKENS:
            sources[passage_range] = boundaries[source]
            is_duplicate[index : index + length] = [True] * length
        index += max(length, 1)

    # Keep the ancestors of unique passages, even if those ancestors are duplicates.
    unique_mask = sources == NO_PARENT
    for descendants, ancestors in table.iter_ancestors():
        sources[ancestors[unique_mask[descendants]]] = NO_PARENT
    return sources


def estimate_unique_fractions(texts: list[str]) -> NDArray[np.float64]:
    """Return the fraction of each text that repeats no earlier text, ignoring whitespace.

    It compares shingles at content-defined offsets, so it needs no parsing.
    """
    encoded_texts = [text.encode(errors="replace").translate(None, b" \t\r\n") for text in texts]
    data = np.frombuffer(b"".join([*encoded_texts, bytes(_SHINGLE_BYTES)]), np.uint8)
    # Sample about one offset in 32, by a hash of the three bytes at it.
    offsets = np.flatnonzero((data[:-2] * 73 + data[1:-1] * 151 + data[2:] * 29) < 8)
    offsets = offsets[offsets < data.size - _SHINGLE_BYTES]
    shingles = sliding_window_view(data, _SHINGLE_BYTES)[offsets].view(np.uint64)
    _, first_indices = np.unique(shingles @ _SHINGLE_HASH_FACTORS, return_index=True)
    text_indices = np.cumsum(list(map(len, encoded_texts))).searchsorted(offsets, "right")
    unique_counts = np.bincount(text_indices[first_indices], minlength=len(texts))
    # A text without a sample counts as a repeat, unless it is too short to be one.
    fractions = unique_counts / np.bincount(text_indices, minlength=len(texts)).clip(1)
    return np.where([len(text) < _MIN_DUPLICATE_TOKENS for text in encoded_texts], 1, fractions)


def build_back_references(table: PassageTable, keep_mask: BoolArray) -> list[TextInsertion]:
    """Build a back-reference for each removed duplicate run whose first occurrence is kept."""
    sources = np.where(keep_mask, NO_PARENT, table.duplicate_sources)
    starts = np.flatnonzero((sources != np.roll(sources, 1)) | table.message_start_mask)
    return [
        TextInsertion(
            start, _format_back_reference(table, int(sources[start])), 0, np.arange(start, stop)
        )
        for start, stop in pairwise([*starts.tolist(), table.passage_count])
        if sources[start] != NO_PARENT and keep_mask[sources[start]]
    ]


def _normalize_whitespace(text: str) -> str:
    """Collapse whitespace, except indentation, which is syntax in source code and YAML."""
    if not _INDENTATION.search(text):
        return " ".join(text.split())
    return "\n".join(filter(None, map(str.rstrip, text.splitlines())))


def _format_back_reference(table: PassageTable, source: int) -> str:
    prefix = " ".join("".join(table.passages[source : source + 2]).split())
    excerpt = prefix.encode(errors="replace")[:_EXCERPT_BYTES].decode(errors="ignore")
    return (
        f"[同上文：“{excerpt}…”]\n" if is_chinese(excerpt) else f'[Same as above: "{excerpt}…"]\n'
    )
