"""Views of a `ParsedDocument` that are convenient to assert on."""

from itertools import pairwise
from typing import NamedTuple

from serve_app.text.parsing.headings import extract_clause_number, extract_title
from serve_app.text.parsing.model import NO_PARENT, BlockType, PassageKind


class OutlineSection(NamedTuple):
    text: str
    # The enclosing headings, outermost first, including the section's own.
    heading_path: tuple[str, ...]
    # Empty unless the section is a clause.
    clause_number: str


def build_outline(document):
    """Split `document` at every clause and section."""
    block_types = document.block_types.tolist()
    starts = {0, *(index for index, value in enumerate(block_types) if value >= BlockType.CLAUSE)}
    return [
        OutlineSection(
            "".join(document.passages[start:stop]),
            get_heading_path(document, start),
            extract_clause_number(document.passages[start])
            if block_types[start] == BlockType.CLAUSE
            else "",
        )
        for start, stop in pairwise([*sorted(starts), len(block_types)])
    ]


def get_heading_path(document, passage_index):
    return tuple(
        extract_title(document.passages[index])
        for index in [*get_ancestor_indices(document, passage_index), passage_index]
        if document.kinds[index] == PassageKind.HEADING
    )


def get_ancestor_indices(document, passage_index):
    """Outermost first."""
    indices = []
    while (passage_index := document.parents[passage_index]) != NO_PARENT:
        indices.insert(0, passage_index)
    return indices
