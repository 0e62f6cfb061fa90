"""Maps old clause numbers to new ones, to check the citations of renumbered clauses."""

from serve_app.text.diff.alignment import AlignmentLink
from serve_app.text.diff.numbering import Citation, ClauseAddress
from serve_app.text.diff.segmentation import SegmentedText

# A link with more blocks than this is a long paragraph that was segmented by sentence.
_MAX_LINK_BLOCKS = 12


class RenumberingMap:
    def __init__(self, a: SegmentedText, b: SegmentedText, links: list[AlignmentLink]) -> None:
        paired_links = [link for link in links if link.a and link.b]
        self._address_pairs = {
            (a.blocks[i].address, b.blocks[j].address)
            for link in paired_links
            for i, j in (*((link.a[0], j) for j in link.b), *((i, link.b[0]) for i in link.a))
        }
        labelled_pairs = {
            (a.blocks[i].address, b.blocks[j].address)
            for link in paired_links
            for i in link.a
            if a.blocks[i].level is not None
            for j in link.b[:_MAX_LINK_BLOCKS]
        }
        self._unchanged_addresses = {old for old, new in labelled_pairs if old == new}
        # An address is reassigned if its clause was renumbered, or another clause now has it.
        known_addresses = {block.address for block in a.blocks if block.level is not None}
        self.reassigned_addresses = {
            address for pair in labelled_pairs for address in pair
        } & known_addresses - self._unchanged_addresses

    def is_renumbered_citation(self, old: Citation | None, new: Citation | None) -> bool:
        if (
            not old
            or not new
            or old.is_external
            or new.is_external
            or old.subaddress != new.subaddress
        ):
            return False
        clauses = ClauseAddress(old.address.clause), ClauseAddress(new.address.clause)
        is_same_item = old.address.item == new.address.item
        return (old.address, new.address) in self._address_pairs or (
            is_same_item and clauses in self._address_pairs
        )

    def is_stale(self, citation: Citation | None) -> bool:
        """Whether `citation`, which is identical in both texts, now refers to another clause."""
        if not citation or citation.is_external or citation.address in self._unchanged_addresses:
            return False
        return not self.reassigned_addresses.isdisjoint(
            (citation.address, ClauseAddress(citation.address.clause))
        )
