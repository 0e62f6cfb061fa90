"""Removes page numbers and running headers and footers, which interrupt sentences and tables."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from serve_app.text.files.pdf.model import Line
from serve_app.text.files.pdf.pages import Page

# A running line is among the outermost lines, and within this fraction of the page's height.
_MAX_LINES, _MARGIN_FRACTION = 3, 0.13
_MAX_RUNNING_CHARS = 200
_MIN_PAGES = 3
# In em, between baselines.
_MIN_GAP = 1.8
# In points.
_POSITION_STEP = 4
_NUMBER = r"(\d{1,4})"
_PAGE_NUMBER = re.compile(
    rf"^(?:[-–—]|[A-Z]-)? ?{_NUMBER} ?(?:[-–—]|(?:/|of) ?\d{{1,4}})?$"
    rf"|\b(?i:page|seite|página|p\.) ?{_NUMBER}(?=$| ?(?:of|von|de|sur|[/|]))"
    rf"|第 ?{_NUMBER} ?[页頁](?![:：])|[|·•] {_NUMBER}$|^{_NUMBER} [|·•]"
)
# A statement may repeat its unit on each page, and equal amounts on several pages are all content.
_UNIT_OR_AMOUNT = re.compile(
    r"[单單]位|(?i:in (?:thousands|millions|billions))"
    r"|[$€£¥￥] ?\d|\d,\d{3}\b|(?<![\w.])\d+\.\d\d$"
)
# Odd and even pages may have different running lines.
_MAX_PAGE_INTERVAL = 2


def remove_running_lines(pages: Sequence[Page]) -> None:
    for _ in range(_MAX_LINES):
        _remove_outermost_lines(pages, 0)
        _remove_outermost_lines(pages, -1)
    watermarks = set()
    for page in pages:
        if page.other_text in watermarks and page.count_chars() > len(page.other_text):
            page.other_text = ""
        watermarks.add(page.other_text)


def _remove_outermost_lines(pages: Sequence[Page], line_index: int) -> None:
    """Remove each page's first (0) or last (-1) line, if it repeats at the same position."""
    occurrences = defaultdict(list)
    for index, page in enumerate(pages):
        if len(page.lines) + len(page.ruled_tables) + page.has_images < 2 or not page.lines:
            continue
        line = page.lines[line_index]
        text, number = _remove_page_number(line)
        if len(text) > _MAX_RUNNING_CHARS or _UNIT_OR_AMOUNT.search(text):
            continue
        if number is not None:
            # A page number differs from the page's index by a constant.
            occurrences[text, "offset", number - index].append(index)
        elif (distance := _get_margin_distance(page, line_index)) is not None:
            occurrences[text, "distance", round(distance / _POSITION_STEP)].append(index)
    for (text, _, _), indices in occurrences.items():
        if len(indices) >= max(2, min(_MIN_PAGES, len(pages) - 1)):
            # A text stays on the first page of each run, since it names the document or a section.
            for previous_index, index in pairwise([-_MAX_PAGE_INTERVAL - 1, *indices]):
                if not text or index - previous_index <= _MAX_PAGE_INTERVAL:
                    del pages[index].lines[line_index]


def _get_margin_distance(page: Page, line_index: int) -> float | None:
    """Return a line's distance from the page's edge, or None if it belongs to the body."""
    lines = page.lines[:_MAX_LINES] if line_index == 0 else page.lines[: -_MAX_LINES - 1 : -1]
    line = lines[0]
    distance = line.baseline - page.top if line_index == 0 else page.bottom - line.baseline
    gap = max((abs(b.baseline - a.baseline) for a, b in pairwise(lines)), default=math.inf)
    # A table's repeated header has several segments, and its rows may be widely spaced.
    min_gap = _MIN_GAP * line.size * (1 if len(line.segments) < 3 else 2)
    is_in_margin = distance < _MARGIN_FRACTION * (page.bottom - page.top)
    return distance if is_in_margin and gap > min_gap else None


def _remove_page_number(line: Line) -> tuple[str, int | None]:
    """Return the line's text without its page number, and that number."""
    texts = [segment.text for segment in line.segments]
    for index in (len(texts) - 1, 0):
        if match := _PAGE_NUMBER.search(texts[index]):
            is_whole = match[0] == texts[index]
            texts[index] = "" if is_whole else texts[index].replace(match[0], "")
            return " ".join(texts).strip(), int(match[match.lastindex or 0])
    return line.text, None
