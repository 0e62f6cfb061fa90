"""The parser's data model. A passage is the smallest span that is kept or removed whole."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from serve_app.common.arrays import BoolArray, IntArray

NO_PARENT = -1


class PassageKind(IntEnum):
    PROSE = 0
    HEADING = 1
    CODE = 2
    # A page number, or a running header or footer.
    HEADER_FOOTER = 3
    # Base64 or hexadecimal data.
    BINARY = 4
    # A table's title or unit.
    CAPTION = 5
    TABLE_HEADER = 6
    TABLE_ROW = 7
    # Header information that follows the rows, such as a JSON object's last keys.
    TABLE_TRAILER = 8


class BlockType(IntEnum):
    """The largest block that starts at a passage.

    A block ends where the next block of the same or a greater type starts.
    """

    NONE = 0
    ITEM = 1
    PARAGRAPH = 2
    # "(a)" or "（一）", within a clause.
    SUBCLAUSE = 3
    SPEAKER_TURN = 4
    TABLE = 5
    CLAUSE = 6
    SECTION = 7


class PassageLayout(NamedTuple):
    """The properties of a passage that do not depend on earlier passages."""

    end: int
    kind: PassageKind
    block_type: BlockType
    # The passage closes every open passage at this level or deeper.
    level: int


@dataclass(frozen=True, slots=True)
class ParsedDocument:
    """Parallel sequences with one entry per passage. `passages` concatenates to the source text.

    A passage is a sentence, a few short sentences, a heading or a table row. Its parent is the
    passage that it depends on: a row's header, that header's caption, the sentence that introduces
    a list, or else the enclosing heading. Only a trailer is the parent of an earlier passage.
    """

    passages: list[str]
    kinds: IntArray
    block_types: IntArray
    levels: IntArray
    parents: IntArray


def is_tabular(kinds: IntArray) -> BoolArray:
    return kinds >= PassageKind.CAPTION
