"""Finds the parent of each block: its heading or lead-in."""

import re
from itertools import pairwise

from serve_app.text.diff.numbering import LabelLevel
from serve_app.text.diff.segmentation import SegmentedText
from serve_app.text.language.sentences import SENTENCE_END, count_utf8_bytes, is_complete_sentence

_CONDITION = re.compile(r"(?:如|若|倘|假如|一旦|(?:If|Where|When|In case|In the event) )[^,，]*$")
_TITLE = re.compile(r"\D{1,60}")
_MAX_TITLE_BYTES = 72
_MAX_RUN_IN_WORDS = 5


def split_into_sentences(text: str) -> list[str]:
    """A semicolon does not end a sentence here."""
    text += " "
    ends = (match.end() for match in SENTENCE_END.finditer(text) if match[0][0] not in ";；")
    parts = (text[start:end].strip() for start, end in pairwise([0, *ends, len(text)]))
    return [part for part in parts if part]


def is_lead_in(text: str) -> bool:
    """Whether `text` introduces what follows: a caption, or a condition without a main clause."""
    return text.rstrip("* ").endswith((":", "：")) or (
        count_utf8_bytes(text) <= _MAX_TITLE_BYTES
        and bool(
            _CONDITION.match(text) or (_TITLE.fullmatch(text) and not is_complete_sentence(text))
        )
    )


class BlockHierarchy:
    def __init__(self, side: SegmentedText) -> None:
        self._side = side
        self.parents: list[int | None] = []
        # A stack of (depth, block index) for the enclosing divisions and clauses.
        ancestors: list[tuple[int, int]] = []
        lead_in_index: int | None = None
        last_item_index = 0
        for index, block in enumerate(side.blocks):
            if block.level in (LabelLevel.DIVISION, LabelLevel.CLAUSE):
                depth = (
                    -2 if block.level is LabelLevel.DIVISION else block.address.clause.count(".")
                )
                if depth == 0 and lead_in_index == index - 1:
                    # The preceding lead-in is an unnumbered heading.
                    ancestors = [*(entry for entry in ancestors if entry[0] < -1), (-1, index - 1)]
                while ancestors and ancestors[-1][0] >= depth:
                    ancestors.pop()
                self.parents.append(ancestors[-1][1] if ancestors else None)
                ancestors.append((depth, index))
                lead_in_index = None
                continue
            parent = ancestors[-1][1] if ancestors else None
            # After its list, a lead-in is the parent of further items but not of paragraphs.
            has_list_items = (
                lead_in_index is not None
                and last_item_index > lead_in_index
                and self.get_body(lead_in_index)[-1] in ":："
            )
            is_list_closed = has_list_items and block.level is None
            self.parents.append(
                parent if lead_in_index is None or is_list_closed else lead_in_index
            )
            last_item_index = index if block.level is LabelLevel.ITEM else last_item_index
            # A name or value after a caption is not a heading, although it is unterminated.
            follows_caption = index > 0 and self.get_body(index - 1).endswith((":", "："))
            body = self.get_body(index)
            if (
                block.level is None
                and is_lead_in(body)
                and (not follows_caption or body[-1] in ":：")
            ):
                self.parents[index], lead_in_index = parent, index

    def get_body(self, index: int | None) -> str:
        if index is None:
            return ""
        return self._side.get_text(range(index, index + 1), include_labels=False).strip()

    def get_heading(self, index: int) -> str:
        """Returns the part of a block that applies to its children: a lead-in or run-in title."""
        parts = split_into_sentences(self.get_body(index)) or [""]
        is_run_in = parts[0].isascii() and len(parts[0].split()) <= _MAX_RUN_IN_WORDS
        return parts[-1] if is_lead_in(parts[-1]) else parts[0] * is_run_in
