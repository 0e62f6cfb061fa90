"""Reads a page's characters from PDFium, and groups them into words."""

import ctypes
import math
import re
import sys
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from serve_app.text.files.pdf.model import Word
from serve_app.text.files.symbols import SYMBOL_CHARS

_SAMPLE_SIZE = 40
# The tangent of the largest angle at which text still belongs to a horizontal line.
_MAX_SLOPE = 0.1
# Distances between characters, as fractions of their height, that start a new word.
_MIN_WORD_GAP, _MIN_VERTICAL_SHIFT = 0.25, 0.2
# PDFium reports a hyphen at the end of a line as U+0002 or U+FFFE.
_CHAR_REPLACEMENTS = (
    dict.fromkeys([*range(32), 0x7F, 0x200B, 0xFEFF, 0xFFFF], "")
    | dict.fromkeys(b"\t\n\r", " ")
    | dict.fromkeys((2, 0xAD, 0xFFFE), "-")
    | SYMBOL_CHARS
    # Ligatures, and the radicals that some fonts map Chinese characters to.
    | {
        code: unicodedata.normalize("NFKC", chr(code))
        for code in (*range(0xFB00, 0xFB07), *range(0x2E80, 0x2FD6))
    }
    | dict(zip(map(ord, "⺠⻄⻅⻆⻉⻋⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻨⻩⻬⻮⻰"),
               "民西见角贝车长门青韦页风飞食马骨鬼鱼鸟麦黄齐齿龙", strict=True))
)  # fmt: skip
_PLAIN_CHAR = re.compile("[a-z0-9 ]")


@cache
def _decode_char(code: int) -> str:
    return _CHAR_REPLACEMENTS.get(code, chr(min(code, sys.maxunicode)))


class PageCharacters:
    def __init__(self, page: pdfium.PdfPage) -> None:
        self._text_page = page.get_textpage()
        self._handle = handle = self._text_page.raw
        codes = [raw.FPDFText_GetUnicode(handle, i) for i in range(self._text_page.count_chars())]
        self._chars = list(map(_decode_char, codes))
        indices = [index for index, char in enumerate(self._chars) if not char.isspace()]
        self._sample = indices[:: len(indices) // _SAMPLE_SIZE + 1]
        angles = (raw.FPDFText_GetCharAngle(handle, index) for index in self._sample)
        counts = Counter(round(math.degrees(angle) / 90) % 4 for angle in angles)
        quarter_turns = max(counts, key=counts.__getitem__, default=0)
        # Maps the page's coordinates to those of `Word`.
        self.transform = pdfium.PdfMatrix().rotate(90 * quarter_turns, ccw=True).scale(1, -1)

    def is_undecodable(self) -> bool:
        """Whether the fonts lack a Unicode mapping, and their glyph codes are not ASCII either."""
        unmapped_count = sum(raw.FPDFText_HasUnicodeMapError(self._handle, i) for i in self._sample)
        if 2 * unmapped_count <= len(self._sample):
            return False
        return 2 * len(_PLAIN_CHAR.findall("".join(self._chars))) < len(self._chars)

    def read_words(self, boundaries: Sequence[float]) -> tuple[list[Word], list[Word], list[Word]]:
        """Return the horizontal words, the vertical ones, and the rest, such as a watermark's.

        No word crosses one of the sorted x coordinates in `boundaries`.
        """
        words: list[Word] = []
        vertical_words: list[Word] = []
        diagonal_words: list[Word] = []
        a, b, c, d, _, _ = self.transform.get()
        matrix, x, y = raw.FS_MATRIX(), ctypes.c_double(), ctypes.c_double()
        for start, end, left, right, height in self._iter_word_ranges(boundaries):
            text = "".join(self._chars[start:end])
            if not text.isascii():
                # PDFium reports each half of a surrogate pair as a character.
                text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            raw.FPDFText_GetMatrix(self._handle, start, matrix)
            raw.FPDFText_GetCharOrigin(self._handle, start, x, y)
            size = raw.FPDFText_GetFontSize(self._handle, start) * math.hypot(matrix.c, matrix.d)
            follows_space = start > 0 and self._chars[start - 1].isspace()
            word = Word(
                text,
                left,
                right,
                baseline=b * x.value + d * y.value,
                # A Type 3 font can have any scale.
                size=size if height / 4 < size < 4 * height else max(height, 1),
                order=start,
                follows_space=follows_space,
                follows_explicit_space=follows_space
                and not raw.FPDFText_IsGenerated(self._handle, start - 1),
            )
            slope_y, slope_x = b * matrix.a + d * matrix.b, a * matrix.a + c * matrix.b
            if abs(slope_y) <= _MAX_SLOPE * abs(slope_x):
                words.append(word)
            elif abs(slope_x) <= _MAX_SLOPE * abs(slope_y):
                vertical_words.append(word)
            else:
                diagonal_words.append(word)
        return words, vertical_words, diagonal_words

    def _iter_word_ranges(
        self, boundaries: Sequence[float]
    ) -> Iterator[tuple[int, int, float, float, float]]:
        """Yield each word's start index, end index, left, right and height."""
        a, b, c, d, _, _ = self.transform.get()
        limits = [*boundaries, math.inf]
        box, get_box, handle = raw.FS_RECTF(), raw.FPDFText_GetLooseCharBox, self._handle
        start: int | None = None
        word_left = word_right = word_y = height = limit = 0.0
        for index, char in enumerate([*self._chars, " "]):
            if not char:
                continue
            if char.isspace():
                if start is not None:
                    yield start, index, word_left, word_right, height
                start = None
                continue
            get_box(handle, index, box)
            x0, y0, x1, y1 = box.left, box.bottom, box.right, box.top
            left, right, y = a * x0 + c * y0, a * x1 + c * y1, b * x0 + d * y0
            if left > right:
                left, right = right, left
            if start is not None:
                if (
                    word_left - 1 <= left <= word_right + _MIN_WORD_GAP * height
                    and abs(y - word_y) <= _MIN_VERTICAL_SHIFT * height
                    and left + right <= 2 * limit
                ):
                    word_right = max(word_right, right)
                    continue
                yield start, index, word_left, word_right, height
            start, word_left, word_right, word_y = index, left, right, y
            height = abs(b * x1 + d * y1 - y)
            limit = limits[bisect_right(boundaries, (left + right) / 2)]
