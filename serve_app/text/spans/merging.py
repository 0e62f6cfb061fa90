"""Merges overlapping and adjacent matches into sorted, disjoint spans."""

from collections.abc import Iterable

from serve_app.text.spans.detection import STRONG_MATCH_SCORE, SpanMatch
from serve_app.text.spans.sentences import MAX_SPAN_CHARS


def merge_matches(text: str, matches: Iterable[SpanMatch]) -> list[SpanMatch]:
    merged_matches: list[SpanMatch] = []
    for match in _resolve_overlaps(matches):
        if merged_matches and _can_merge(text, merged_matches[-1], match):
            best_match = max(merged_matches[-1], match, key=lambda candidate: candidate.score)
            merged_matches[-1] = best_match._replace(start=merged_matches[-1].start, end=match.end)
        else:
            merged_matches.append(match)
    return merged_matches


def _resolve_overlaps(matches: Iterable[SpanMatch]) -> list[SpanMatch]:
    """An overlap takes the type with the top `weighted_score`. Sentences outrank entities."""
    disjoint_matches: list[SpanMatch] = []
    for match in sorted(matches, key=lambda candidate: candidate.start):
        if disjoint_matches and match.start < disjoint_matches[-1].end:
            previous = disjoint_matches[-1]
            best_match = max(
                previous,
                match,
                key=lambda item: (item.clause_index is not None, item.weighted_score),
            )
            disjoint_matches[-1] = best_match._replace(
                start=previous.start, end=max(previous.end, match.end)
            )
        else:
            disjoint_matches.append(match)
    return disjoint_matches


def _can_merge(text: str, previous: SpanMatch, match: SpanMatch) -> bool:
    return (
        match.clause_index is not None
        and (previous.type, previous.clause_index, previous.is_table)
        == (match.type, match.clause_index, match.is_table)
        # Keep strong and weak matches apart, so that a budget can select only the strong one.
        and (previous.score >= STRONG_MATCH_SCORE) == (match.score >= STRONG_MATCH_SCORE)
        and match.end - previous.start <= MAX_SPAN_CHARS
        and not text[previous.end : match.start].strip()
    )
