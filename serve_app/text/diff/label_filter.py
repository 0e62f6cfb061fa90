"""Filters out label candidates that are quantities rather than clause numbers."""

import re
from collections import Counter
from itertools import takewhile

from serve_app.text.diff.numbering import ClauseLabel, LabelLevel

_UNIT = re.compile(
    r"[万亿元倍个年月日天周吨次份名%％]|工作日|小时"
    r"|(?i:(?:(?:business|working|calendar) )?(?:hour|day|week|month|year)s?|per ?cent)\b"
)
# How many labels to search for a sibling item, so that a nested list can be skipped.
_NEIGHBOUR_WINDOW = 12


def filter_plausible_labels(text: str, labels: dict[int, ClauseLabel]) -> dict[int, ClauseLabel]:
    labels = _drop_outlier_labels(labels)
    ordered_labels = list(labels.values())
    values = {label.value for label in ordered_labels}
    prefix_counts = Counter(label.value.rpartition(".")[0] for label in ordered_labels)

    def is_plausible(index: int, offset: int, label: ClauseLabel) -> bool:
        prefix, _, suffix = label.value.rpartition(".")
        if not suffix.isdecimal() or (number := int(suffix)) <= 1:
            return True
        follows_colon = text[max(0, offset - 2) : offset].rstrip().endswith((":", "："))
        if label.level is LabelLevel.ITEM:
            quantity_cue_count = follows_colon + bool(_UNIT.match(text, label.end))
            return quantity_cue_count == 0 or (
                quantity_cue_count == 1 and _has_nearby_item(ordered_labels, index, number)
            )
        if not label.is_digits_only or not prefix:
            return True
        if follows_colon:
            return f"{prefix}.{number - 1}" in values or f"{prefix}.{number + 1}" in values
        return prefix_counts[prefix] > 1 or len(ordered_labels) < 3

    return {
        offset: candidate
        for index, (offset, candidate) in enumerate(labels.items())
        if is_plausible(index, offset, candidate)
    }


def _has_nearby_item(labels: list[ClauseLabel], index: int, number: int) -> bool:
    """Whether an item of the same clause is numbered within 2 of `number`."""
    preceding = labels[max(0, index - _NEIGHBOUR_WINDOW) : index][::-1]
    following = labels[index + 1 : index + _NEIGHBOUR_WINDOW]
    return any(
        item.value.isdecimal() and abs(int(item.value) - number) <= 2
        for neighbours in (preceding, following)
        for item in takewhile(lambda label: label.level is LabelLevel.ITEM, neighbours)
    )


def _drop_outlier_labels(labels: dict[int, ClauseLabel]) -> dict[int, ClauseLabel]:
    """Drops numeric labels far from all others: they are quantities that start a sentence."""
    leading_numbers = {
        offset: int(first_component)
        for offset, label in labels.items()
        if (first_component := label.value.partition(".")[0]).isdecimal()
    }
    counts = Counter((labels[offset].level, number) for offset, number in leading_numbers.items())
    clause_count = sum(label.level is LabelLevel.CLAUSE for label in labels.values())

    def is_in_sequence(label: ClauseLabel, number: int) -> bool:
        if number <= 1 or sum(counts[label.level, number + step] for step in range(-2, 3)) > 1:
            return True
        if label.level is LabelLevel.ITEM:
            return not any(map(str.isdecimal, label.name))
        # An excerpt of one or two clauses has no sequence to check against.
        return not label.is_digits_only or (clause_count < 3 and number < 100)

    return {
        offset: label
        for offset, label in labels.items()
        if is_in_sequence(label, leading_numbers.get(offset, 0))
    }
