"""Assesses whether moving or reordering unchanged text changes its meaning."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import IntEnum
from itertools import pairwise

from serve_app.text.diff.alignment import AlignmentLink
from serve_app.text.diff.lexer import Lexicon, tokenize_passage
from serve_app.text.diff.numbering import LabelLevel
from serve_app.text.diff.outline import BlockHierarchy, is_lead_in, split_into_sentences
from serve_app.text.diff.segmentation import SegmentedText, TextBlock
from serve_app.text.diff.vocabulary import TokenKind

# These are used as ordinary words far more often than as quantities.
_NON_NUMERIC_WORDS = frozenset(("一", "one", "first", "third"))
# A phrase that selects a list item by number. It excludes "the option a year on".
_OPTION_SELECTOR = re.compile(
    r"第[(（ _]*\w{1,2}[)） _]*种|\b(?i:option|alternative) (?!a (?!below|appl|shall|will|is\b))"
    r"(?:\(\w{1,4}\)|\w\b)(?! (?:day|week|month|year))"
)
# The title of a single option, which is not a selector.
_OPTION_TITLE = re.compile(r"(?:(?i:option|alternative) \S{1,3}?|第\w种\w{0,2}) ?(?:$|[:：.–—-])")
_PRECEDENCE_PHRASE = re.compile(
    r"顺序|次序|顺位|(?i:\border of pr(?:ece|ior|ef)"
    r"|\b(?:in this|(?<!under the )following|descending) order\b)"
)


class MoveImpact(IntEnum):
    NONE = 0
    # Formal, but a model may override it.
    POSSIBLE = 1
    # Substantive, but a model may override it.
    LIKELY = 2
    CERTAIN = 3


def assess_reordering(old: str, new: str, lexicon: Lexicon) -> MoveImpact:
    """Returns `NONE` unless `new` has the same sentences as `old` in a different order."""
    a, b = split_into_sentences(old), split_into_sentences(new)
    if a == b or sorted(a) != sorted(b):
        return MoveImpact.NONE
    old_bigrams, new_bigrams = Counter(pairwise(["", *a])), Counter(pairwise(["", *b]))
    removed_lead_ins, added_lead_ins = (
        [lead_in for lead_in, sentence in pairs if _has_number(sentence, lexicon)]
        for pairs in (old_bigrams - new_bigrams, new_bigrams - old_bigrams)
    )
    # The same lead-in is now followed by a different number.
    if any(
        is_lead_in(lead_in) for lead_in in set(removed_lead_ins) & set(added_lead_ins) if lead_in
    ):
        return MoveImpact.CERTAIN
    return MoveImpact.LIKELY if added_lead_ins else MoveImpact.POSSIBLE


def _has_number(text: str, lexicon: Lexicon) -> bool:
    return any(
        token.kind in (TokenKind.NUMBER, TokenKind.DATE)
        and text[token.start : token.end] not in _NON_NUMERIC_WORDS
        for token in tokenize_passage(text, lexicon)
    )


class MoveAnalyzer:
    def __init__(
        self, a: SegmentedText, b: SegmentedText, links: list[AlignmentLink], lexicon: Lexicon
    ) -> None:
        self._a, self._b, self._lexicon = a, b, lexicon
        self._old_outline, self._new_outline = BlockHierarchy(a), BlockHierarchy(b)
        paired_links = [link for link in links if link.a and link.b]
        self._link_of_a: dict[int | None, AlignmentLink] = {
            i: link for link in paired_links for i in link.a
        }
        self._link_of_b: dict[int | None, AlignmentLink] = {
            j: link for link in paired_links for j in link.b
        }
        self._parties_by_heading: dict[tuple[BlockHierarchy, int], list[str]] = {}
        self._impacts = {link.b[0]: self._compute_impact(link) for link in paired_links}
        self._reranked_indices = set(self._find_reranked_blocks(paired_links))

    def get_impact(self, link: AlignmentLink) -> MoveImpact:
        return max(self._impacts.get(j, MoveImpact.NONE) for j in link.b)

    def is_reranked(self, link: AlignmentLink) -> bool:
        """Whether the link changed position in a list that is ranked or selected from by number."""
        return link.b[0] in self._reranked_indices

    def _find_reranked_blocks(self, paired_links: list[AlignmentLink]) -> Iterator[int]:
        a, b = self._a.blocks, self._b.blocks
        positions_a, positions_b = (
            _compute_sibling_positions(a, self._old_outline),
            _compute_sibling_positions(b, self._new_outline),
        )
        items_by_parent = defaultdict[tuple[int | None, int], list[tuple[int, int]]](list)
        for i, j in sorted((link.a[0], link.b[0]) for link in paired_links):
            parent = self._new_outline.parents[j]
            if i not in positions_a or j not in positions_b or parent is None:
                continue
            # A chapter title names a subject, and does not rank the chapter's clauses.
            if b[parent].level is not LabelLevel.DIVISION or b[j].level is LabelLevel.ITEM:
                items_by_parent[self._old_outline.parents[i], parent].append((i, j))
        for (_, parent), items in items_by_parent.items():
            heading = self._new_outline.get_heading(parent)
            is_selection = _OPTION_SELECTOR.search(heading) and not _OPTION_TITLE.match(heading)
            is_ranking = _PRECEDENCE_PHRASE.search(heading)
            old_numbers, new_numbers = (
                [_get_block_number(a[i]) for i, _ in items],
                [_get_block_number(b[j]) for _, j in items],
            )
            is_permuted = sorted(old_numbers) == sorted(new_numbers)
            sorted_indices = sorted(j for _, j in items)
            for (i, j), old, new, expected_j in zip(
                items, old_numbers, new_numbers, sorted_indices, strict=True
            ):
                # Replacing "(1)" with "(a)" at the same position changes only the numbering style.
                is_shifted = positions_a[i] != positions_b[j] or (old + new).isdecimal()
                is_reordered = is_permuted or j != expected_j
                if old != new and (
                    (is_selection and (is_shifted or is_permuted)) or (is_ranking and is_reordered)
                ):
                    yield j

    def _compute_impact(self, link: AlignmentLink) -> MoveImpact:
        i, j = link.a[0], link.b[0]
        parent_a, parent_b = self._old_outline.parents[i], self._new_outline.parents[j]
        levels = {self._a.blocks[i].level, self._b.blocks[j].level}
        impact = MoveImpact.NONE
        parent_link_a, parent_link_b = self._link_of_a.get(parent_a), self._link_of_b.get(parent_b)
        is_same_parent = parent_link_a is not None and parent_link_a == parent_link_b
        parent_bodies = self._old_outline.get_body(parent_a), self._new_outline.get_body(parent_b)
        if not is_same_parent and parent_bodies[0] != parent_bodies[1]:
            if any(
                related_link and related_link.is_moved
                for related_link in (link, parent_link_a, parent_link_b)
            ):
                impact = self._assess_reparenting(i, j, levels, parent_bodies)
            elif self._a.get_labels(link.a) != self._b.get_labels(link.b):
                # The block did not move, so only its level or its enclosing headings changed.
                impact = (
                    MoveImpact.CERTAIN if self._has_party_changed(i, j) else MoveImpact.POSSIBLE
                )
        if link.is_moved and levels == {None}:
            first_sentence = "".join(split_into_sentences(self._new_outline.get_body(j))[:1])
            has_number = _has_number(first_sentence, self._lexicon)
            impact = max(impact, MoveImpact.LIKELY if has_number else MoveImpact.POSSIBLE)
        return impact

    def _has_party_changed(self, i: int, j: int) -> bool:
        old_parties, new_parties = (
            self._find_parties(self._old_outline, i),
            self._find_parties(self._new_outline, j),
        )
        return bool(old_parties and new_parties) and old_parties != new_parties

    def _assess_reparenting(
        self, i: int, j: int, levels: set[LabelLevel | None], parent_bodies: tuple[str, str]
    ) -> MoveImpact:
        if self._has_party_changed(i, j):
            return MoveImpact.CERTAIN
        parents = self._old_outline.parents[i], self._new_outline.parents[j]
        body = self._new_outline.get_body(j)
        is_value = len(split_into_sentences(body)) == 1 and parents == (i - 1, j - 1)
        has_lead_ins = levels == {None} and is_value and all(map(is_lead_in, parent_bodies))
        if has_lead_ins and _has_number(body, self._lexicon):
            return MoveImpact.CERTAIN
        is_dotted = "." in self._a.blocks[i].address.clause + self._b.blocks[j].address.clause
        is_subordinate = levels == {LabelLevel.ITEM} or (
            levels == {LabelLevel.CLAUSE} and is_dotted
        )
        return MoveImpact.LIKELY if is_subordinate else MoveImpact.POSSIBLE

    def _find_parties(self, outline: BlockHierarchy, index: int) -> list[str]:
        """Returns the parties of the nearest ancestor heading that names any."""
        parent = outline.parents[index]
        if parent is None:
            return []
        if (outline, parent) not in self._parties_by_heading:
            heading_tokens = tokenize_passage(outline.get_heading(parent), self._lexicon)
            keys = (token.key for token in heading_tokens if token.kind is TokenKind.PARTY)
            parties = list(dict.fromkeys(map(_normalize_party, keys)))
            self._parties_by_heading[outline, parent] = parties or self._find_parties(
                outline, parent
            )
        return self._parties_by_heading[outline, parent]


def _compute_sibling_positions(blocks: list[TextBlock], outline: BlockHierarchy) -> dict[int, int]:
    """Maps each numbered block's index to its 1-based position among its siblings."""
    positions, child_counts = {}, Counter[int | None]()
    for index, (block, parent) in enumerate(zip(blocks, outline.parents, strict=True)):
        if block.level is not None:
            positions[index] = child_counts[parent] = child_counts[parent] + 1
    return positions


def _get_block_number(block: TextBlock) -> str:
    return block.address.item or block.address.clause.rpartition(".")[2]


def _normalize_party(key: str) -> str:
    return {"your": "you", "our": "we"}.get(key, key.removesuffix("s"))
