"""Script detection, and sentence, line and paragraph boundaries, in English and Chinese prose."""

import re

# Sizes are in UTF-8 bytes, which give Chinese and English a similar information density.
TARGET_PASSAGE_BYTES = 240
MAX_SENTENCE_BYTES = 1600

# Whitespace after a boundary belongs to the preceding text, except the next line's indentation.
_TRAILING_SPACE = r"(?:\s{0,200}\n|[ \t]{0,200})"
_CLOSING_PUNCTUATION = r"""["'”’)\]）」』》]{0,3}"""
_ABBREVIATIONS = ("Mr", "Mrs", "Ms", "Dr", "No", "Inc", "Ltd", "Co", "Corp", "Art", "Sec", "vs")
# Excludes the period of an abbreviation, an initial or "e.g.".
_FULL_STOP = (
    r"\." + "".join(rf"(?<!\b{word}\.)" for word in _ABBREVIATIONS) + r"(?<![\s.][A-Za-z]\.)"
)

HAN = re.compile(r"[\u3400-\u9fff]")
PARAGRAPH_END = re.compile(r"\n[ \t\r]{0,200}\n(?:\s{0,200}\n)?")
LINE_END = re.compile(r"\n(?:\s{0,200}\n)?")
SENTENCE_END = re.compile(
    rf"(?:[。！？；]{{1,3}}{_CLOSING_PUNCTUATION}"
    rf"|(?:{_FULL_STOP}|[!?;؟।]){_CLOSING_PUNCTUATION}(?=\s)){_TRAILING_SPACE}"
)
_TERMINAL_PUNCTUATION = re.compile(rf"[.!?;。！？；]{_CLOSING_PUNCTUATION}\Z")
# A single newline is only a fallback boundary, because PDF text has newlines in mid-sentence.
_FALLBACK_BREAKS = (LINE_END, re.compile(r"[，、：]|[,:]\s"), re.compile(r"[\s,]"))
# CR CR LF is one line ending: Python's `csv` module can write it on Windows.
_BARE_CARRIAGE_RETURN = re.compile(r"\r(?!\r?\n)")


def is_chinese(text: str) -> bool:
    return 5 * HAN.subn("", text)[1] > len(text)


def count_utf8_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def is_complete_sentence(text: str) -> bool:
    return _TERMINAL_PUNCTUATION.search(text.rstrip()[-4:]) is not None


def split_long_sentence(text: str, start: int, end: int, min_chars: int) -> list[int]:
    """Returns the end offset of each part: only `end`, unless over `MAX_SENTENCE_BYTES`."""
    if 4 * (end - start) <= MAX_SENTENCE_BYTES:
        return [end]
    ends: list[int] = []
    while True:
        sample = text[start : start + TARGET_PASSAGE_BYTES]
        chars_per_byte = len(sample) / count_utf8_bytes(sample)
        target_end = start + max(min_chars, int(TARGET_PASSAGE_BYTES * chars_per_byte))
        max_end = start + int(MAX_SENTENCE_BYTES * chars_per_byte)
        if max(target_end, max_end) >= end:
            return [*ends, end]
        matches = (pattern.search(text, target_end, max_end) for pattern in _FALLBACK_BREAKS)
        start = next((match.end() for match in matches if match), target_end)
        ends.append(start)


def normalize_newlines(text: str) -> str:
    """Replace each bare CR with LF. The length of `text` is preserved."""
    return _BARE_CARRIAGE_RETURN.sub("\n", text) if "\r" in text else text
