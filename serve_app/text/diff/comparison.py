"""Compares two versions of a contract clause by clause."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from msgspec import Struct, field

from serve_app.text.diff.alignment import AlignmentLink, align_blocks
from serve_app.text.diff.classifier import DiffClassifier, DiffType
from serve_app.text.diff.segmentation import SegmentedText, segment_texts


class ClauseDifference(Struct, frozen=True):
    # Unique within a comparison. It is the clause's number in B, or else in A, if it has one.
    clause_id: str = field(name="clause_id")
    # "missing" means that only one text, either A or B, has the clause.
    diff_type: DiffType = field(name="diff_type")
    summary: str = field(name="summary")
    # Character offsets into the original, unnormalized texts.
    location_in_a: tuple[int, int] | None = field(name="location_in_a")
    location_in_b: tuple[int, int] | None = field(name="location_in_b")
    # If true, a model may not override `diff_type`.
    is_certain: bool = field(name="is_certain")
    # The fraction of words changed, from 0 to 1. Higher values are sent to a model first.
    distance: float = field(name="distance")


class DiffResult(Struct, frozen=True):
    # In reading order.
    differences: list[ClauseDifference]
    unchanged_ranges: list[tuple[tuple[int, int], tuple[int, int]]]


def compare_texts(a: str, b: str) -> DiffResult:
    """Raises `BadRequestError` if either text exceeds `MAX_BLOCKS` or `MAX_LINES`."""
    old, new = segment_texts(a, b)
    alignment = align_blocks(old, new)
    classifier = DiffClassifier(old, new, alignment)
    unchanged_ranges, changed_links = [], list[AlignmentLink]()
    for link, is_unchanged in _mark_unchanged_links(alignment, classifier):
        if is_unchanged:
            unchanged_ranges.append((old.get_source_range(link.a), new.get_source_range(link.b)))
        elif changed_links and (
            merged_link := _merge_adjacent_links(old, new, changed_links[-1], link)
        ):
            changed_links[-1] = merged_link
        else:
            changed_links.append(link)
    clause_ids = _assign_clause_ids(old, new, changed_links)
    differences = [
        ClauseDifference(
            clause_id=clause_id,
            location_in_a=old.get_source_range(link.a) if link.a else None,
            location_in_b=new.get_source_range(link.b) if link.b else None,
            **classifier.classify_link(link)._asdict(),
        )
        for link, clause_id in zip(changed_links, clause_ids, strict=True)
    ]
    return DiffResult(differences, unchanged_ranges)


def _mark_unchanged_links(
    alignment: list[AlignmentLink], classifier: DiffClassifier
) -> Iterator[tuple[AlignmentLink, bool]]:
    """Yields (link, is_unchanged), merging links that differ only in their block boundaries."""
    for is_unchanged, group in groupby(alignment, classifier.is_unchanged):
        group_links = list(group)
        if not is_unchanged and len(group_links) > 1:
            merged_link = AlignmentLink(
                _merge_contiguous_ranges([link.a for link in group_links]),
                _merge_contiguous_ranges([link.b for link in group_links]),
            )
            is_moved = all(link.is_moved for link in group_links)
            if not is_moved and classifier.is_unchanged(merged_link):
                group_links, is_unchanged = [merged_link], True
        yield from ((link, is_unchanged) for link in group_links)


def _merge_contiguous_ranges(block_ranges: list[range]) -> range:
    """Returns the union of `block_ranges`, or an empty range if it is not contiguous."""
    indices = sorted(index for block_range in block_ranges for index in block_range)
    merged_range = range(indices[0], indices[-1] + 1) if indices else range(0)
    return merged_range if len(merged_range) == len(indices) else range(0)


def _merge_adjacent_links(
    a: SegmentedText, b: SegmentedText, first: AlignmentLink, second: AlignmentLink
) -> AlignmentLink | None:
    """Returns one link for adjacent changes to the same clause, or None."""
    if first.is_moved != second.is_moved:
        return None
    block_ranges = []
    for side, first_range, second_range in ((a, first.a, second.a), (b, first.b, second.b)):
        if not first_range and not second_range:
            block_ranges.append(first_range)
        elif (
            first_range
            and second_range
            and first_range.stop == second_range.start
            and side.blocks[first_range[-1]].clause_index
            == side.blocks[second_range[0]].clause_index
        ):
            block_ranges.append(range(first_range.start, second_range.stop))
        else:
            return None
    return AlignmentLink(block_ranges[0], block_ranges[1], first.is_moved)


def _assign_clause_ids(
    a: SegmentedText, b: SegmentedText, changed_links: list[AlignmentLink]
) -> list[str]:
    clause_ids = [
        (b.blocks[link.b[0]].name if link.b else "")
        or (a.blocks[link.a[0]].name if link.a else "")
        or f"¶{(link.b or link.a)[0] + 1}"
        for link in changed_links
    ]
    id_counts = Counter[str]()
    # If a deleted clause's number is reused in B, the deleted clause gets the "#2" suffix.
    for index in sorted(range(len(clause_ids)), key=lambda index: not changed_links[index].b):
        id_counts[clause_ids[index]] += 1
        if id_counts[clause_ids[index]] > 1:
            clause_ids[index] += f"#{id_counts[clause_ids[index]]}"
    return clause_ids
