"""Builds the alignment of two texts from matched blocks: splits, merges, moves and order."""

from collections import Counter
from itertools import chain
from typing import NamedTuple

from serve_app.common.preemption import check_preemption
from serve_app.text.diff.matching import BlockFeatures, match_blocks
from serve_app.text.diff.numbering import LabelLevel
from serve_app.text.diff.segmentation import SegmentedText
from serve_app.text.diff.sequences import find_longest_increasing_pairs

# An unmatched block joins an adjacent pair if this fraction of its terms is unmatched there.
_MIN_CONTAINMENT_RATIO = 0.7
_MAX_MERGED_LINKS = 6


class AlignmentLink(NamedTuple):
    """Corresponding block ranges of texts A and B. One is empty for an insertion or a deletion."""

    a: range
    b: range
    is_moved: bool = False


def align_blocks(side_a: SegmentedText, side_b: SegmentedText) -> list[AlignmentLink]:
    """Returns links that cover each block of both texts exactly once, in B's order."""
    a, b = BlockFeatures(side_a), BlockFeatures(side_b)
    block_pairs = match_blocks(a, b)
    matched = set(block_pairs), set(block_pairs.values())
    alignment = [_extend_pair(a, b, i, j, matched) for i, j in sorted(block_pairs.items())]
    alignment = _merge_split_clauses(a, b, _merge_resegmented_links(a, b, alignment))
    ordered_pairs = set(
        find_longest_increasing_pairs([(link.a.start, link.b.start) for link in alignment])
    )
    alignment = [
        link._replace(is_moved=(link.a.start, link.b.start) not in ordered_pairs)
        for link in alignment
    ]
    alignment += (
        AlignmentLink(range(0), range(j, j + 1)) for j in range(len(b.keys)) if j not in matched[1]
    )
    keyed_links = [((link.b.start, 1, 0), link) for link in alignment]
    # A deleted block is sorted after the block that preceded it in A.
    insertion_indices = {
        link.a.stop: link.b.stop for link in alignment if link.a and not link.is_moved
    }
    index = 0
    for i in range(len(a.keys)):
        index = insertion_indices.get(i, index)
        if i not in matched[0]:
            keyed_links.append(((index, 0, i), AlignmentLink(range(i, i + 1), range(0))))
    return [link for _, link in sorted(keyed_links, key=lambda entry: entry[0])]


def _extend_pair(
    a: BlockFeatures, b: BlockFeatures, i: int, j: int, matched: tuple[set[int], set[int]]
) -> AlignmentLink:
    """Extends the pair (`i`, `j`) over unmatched neighbours that were split off or merged in."""
    check_preemption()
    left, right = range(i, i + 1), range(j, j + 1)
    if a.keys[i] == b.keys[j]:
        return AlignmentLink(left, right)
    left = _extend_range(a, left, b, right, matched[0])
    return AlignmentLink(left, _extend_range(b, right, a, left, matched[1]))


def _extend_range(
    features: BlockFeatures,
    block_range: range,
    other_features: BlockFeatures,
    other_range: range,
    matched: set[int],
) -> range:
    unmatched_terms = Counter(
        chain.from_iterable(other_features.terms[index] for index in other_range)
    )
    unmatched_terms.subtract(features.terms[block_range.start])
    other_key = "".join(other_features.keys[index] for index in other_range)
    unmatched_length = len(other_key) - len(features.keys[block_range.start])
    for step in (1, -1):
        index = block_range.stop if step > 0 else block_range.start - 1
        while 0 <= index < len(features.keys) and index not in matched:
            terms, key = Counter(features.terms[index]), features.keys[index]
            overlap_count = sum(
                max(0, min(count, unmatched_terms[term])) for term, count in terms.items()
            )
            is_affix = other_key.endswith(key) if step > 0 else other_key.startswith(key)
            if overlap_count < max(2, _MIN_CONTAINMENT_RATIO * terms.total()) and not (
                is_affix and len(key) <= unmatched_length
            ):
                break
            unmatched_terms.subtract(terms)
            unmatched_length -= len(key)
            matched.add(index)
            block_range = range(min(index, block_range.start), max(index + 1, block_range.stop))
            index += step
    return block_range


def _merge_resegmented_links(
    a: BlockFeatures, b: BlockFeatures, alignment: list[AlignmentLink]
) -> list[AlignmentLink]:
    """Merges adjacent links whose combined content is equal but has different block boundaries."""
    merged_links: list[AlignmentLink] = []
    for link in alignment:
        merged_links.append(link)
        if _has_equal_content(a, b, link):
            continue
        for count in range(2, min(_MAX_MERGED_LINKS, len(merged_links)) + 1):
            first, second = merged_links[-count], merged_links[1 - count]
            if (first.a.stop, first.b.stop) != (second.a.start, second.b.start):
                break
            merged_link = AlignmentLink(
                range(first.a.start, link.a.stop), range(first.b.start, link.b.stop)
            )
            if _has_equal_content(a, b, merged_link):
                merged_links[-count:] = [merged_link]
                break
    return merged_links


def _merge_split_clauses(
    a: BlockFeatures, b: BlockFeatures, alignment: list[AlignmentLink]
) -> list[AlignmentLink]:
    """Merges a link into the previous one if it starts a numbered clause in only one text."""
    merged_links = alignment[:1]
    for link in alignment[1:]:
        previous, old, new = merged_links[-1], a.blocks[link.a.start], b.blocks[link.b.start]
        is_adjacent = (previous.a.stop, previous.b.stop) == (link.a.start, link.b.start)
        is_split = {old.level, new.level} == {None, LabelLevel.CLAUSE} and old.name and new.name
        if is_adjacent and is_split and len(previous.a) < _MAX_MERGED_LINKS:
            merged_links[-1] = AlignmentLink(
                range(previous.a.start, link.a.stop), range(previous.b.start, link.b.stop)
            )
        else:
            merged_links.append(link)
    return merged_links


def _has_equal_content(a: BlockFeatures, b: BlockFeatures, link: AlignmentLink) -> bool:
    return "".join(a.keys[i] for i in link.a) == "".join(b.keys[j] for j in link.b)
