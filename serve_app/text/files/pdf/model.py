"""The elements of a page. Coordinates are in points, with text upright and y pointing down."""

from dataclasses import dataclass
from typing import NamedTuple

from serve_app.text.files.tables import Row


class Word(NamedTuple):
    text: str
    left: float
    right: float
    baseline: float
    # The font size. A distance in "em" is a multiple of it.
    size: float
    # The index in the content stream, which is usually in reading order.
    order: int
    # Whether whitespace precedes it, and whether that is in the PDF rather than inferred.
    follows_space: bool
    follows_explicit_space: bool


class Rule(NamedTuple):
    """A horizontal line at y = `position`, or a vertical line at x = `position`."""

    position: float
    start: float
    end: float


class Segment(NamedTuple):
    """The words between two wide gaps of a line."""

    text: str
    left: float
    right: float

    @property
    def center(self) -> float:
        return (self.left + self.right) / 2


@dataclass(frozen=True, slots=True)
class Line:
    words: list[Word]
    segments: list[Segment]
    text: str
    left: float
    right: float
    baseline: float
    size: float


@dataclass(slots=True)
class Paragraph:
    text: str
    # Whether it may continue in the next column or page, and whether it may be a continuation.
    is_open: bool = False
    can_continue: bool = False


@dataclass(slots=True)
class Table:
    rows: list[Row]
    # The x coordinates of a ruled table's grid lines. Empty for an aligned table, whose first row
    # is its header, and has only empty cells if it has none.
    column_edges: list[float]
    top: float
    # The left and right of the last column, relative to the left of the first.
    last_column: tuple[float, float]


Block = Paragraph | Table
