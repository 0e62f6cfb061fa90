"""Detects page numbers and running headers and footers in extracted text."""

import re
from collections import defaultdict

import numpy as np

from serve_app.text.language.sentences import normalize_newlines
from serve_app.text.parsing.tables import UNIT_CAPTION

PAGE_NUMBER = (
    r"\d{1,4} ?/ ?\d{1,4}|[-–—] ?\d{1,4} ?[-–—]|(?:Page|PAGE) \d{1,4}(?: of \d{1,4})?"
    r"|第 ?\d{1,4} ?页(?:[ ,，/]{0,3}共 ?\d{1,4} ?页)?|<PAGE>|\[Page \d{1,4}\]"
    r"|(?<=\n\n) {0,80}\d{1,3}(?=\s\s)"
)
# A short line that is not a sentence, a table row or a Markdown heading.
_CANDIDATE_LINE = re.compile(
    r"\n[ \t\f]{0,80}+([^\s|#<√□][^\n|\t:：]{3,79}+)(?<![.。;；,，?？])(?=\n)"
)
_MIN_PAGES = 4
_MIN_PAGE_CHARS = 300
_MAX_LINES = 8


def find_headers_footers(text: str) -> list[str]:
    """Return the short lines that repeat at regular, page-sized intervals."""
    offsets_by_line = defaultdict(list)
    for match in _CANDIDATE_LINE.finditer(normalize_newlines(text)):
        offsets_by_line[match[1].rstrip()].append(match.start())
    lines = [
        line
        for line, offsets in offsets_by_line.items()
        if len(offsets) >= _MIN_PAGES and _is_periodic(offsets) and not UNIT_CAPTION.search(line)
    ]
    return sorted(lines, key=lambda line: -len(offsets_by_line[line]))[:_MAX_LINES]


def _is_periodic(offsets: list[int]) -> bool:
    gaps = np.sort(np.diff(offsets))
    p20_gap, median_gap, p80_gap = (int(gaps[len(gaps) * decile // 10]) for decile in (2, 5, 8))
    return median_gap >= _MIN_PAGE_CHARS and p80_gap <= 5 * p20_gap
