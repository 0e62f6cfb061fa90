"""Separates base64 and hexadecimal data from text. A model cannot read it, so it is never kept."""

import re
from collections.abc import Iterable, Iterator

from serve_app.text.parsing import levels
from serve_app.text.parsing.model import BlockType, PassageKind, PassageLayout

_CHAR = "[A-Za-z0-9+/_-]"
# The minimum lengths exclude hashes, keys and tokens, which a question may ask for.
_ENCODED_RUN = re.compile(
    rf"(?<!{_CHAR})(?={_CHAR}{{60}})(?:"
    # Wrapped lines, as in MIME and PEM. The line breaks may be JSON escapes.
    rf"(?:{_CHAR}{{60,128}}+(?:\r?\n {{0,16}}+|(?:\\r)?\\n)){{6,}}+"
    rf"(?:{_CHAR}{{1,128}}+={{0,2}}(?![^\r\n\"\\]))?"
    rf"|(?:(?<=base64,)|(?=(?:{_CHAR}|\\/){{512}}))(?:{_CHAR}++|\\/)++={{0,2}})"
)
_DIGIT_AND_LETTER = re.compile(r"\d[A-Za-z]")
_LONG_WORD = re.compile(r"[a-z]{4,}[/_-][a-z]{4,}[/_-]|[/_-][a-z]{4,}[/_-]")
_SAMPLE_CHARS = 2000


def find_binary_ranges(text: str) -> list[tuple[int, int]]:
    return [match.span() for match in _ENCODED_RUN.finditer(text) if _is_encoded(text, match)]


def remove_ranges(text: str, ranges: list[tuple[int, int]]) -> str:
    offsets = [0, *(offset for span in ranges for offset in span), len(text)]
    return "".join(text[start:end] for start, end in zip(offsets[::2], offsets[1::2], strict=True))


def insert_binary_passages(
    layouts: Iterable[PassageLayout], ranges: list[tuple[int, int]]
) -> Iterator[PassageLayout]:
    """Map the `layouts` of a text without `ranges` to the text with them."""
    pending_ranges, removed_chars, offset = ranges[::-1], 0, 0
    for layout in layouts:
        while pending_ranges and pending_ranges[-1][0] - removed_chars < layout.end:
            start, end = pending_ranges.pop()
            if offset < start:
                yield layout._replace(end=start)
                layout = layout._replace(block_type=BlockType.NONE, level=levels.REMAINDER)
            yield _build_binary_layout(end)
            offset, removed_chars = end, removed_chars + end - start
        offset = layout.end + removed_chars
        yield layout._replace(end=offset)
    yield from (_build_binary_layout(end) for _, end in reversed(pending_ranges))


def _build_binary_layout(end: int) -> PassageLayout:
    return PassageLayout(end, PassageKind.BINARY, BlockType.NONE, levels.HEADER_FOOTER)


def _is_encoded(text: str, match: re.Match[str]) -> bool:
    """Whether `match` is not a long number, a rule, a DNA sequence or a list of paths or hashes."""
    sample = text[match.start() : min(match.end(), match.start() + _SAMPLE_CHARS)]
    if text.endswith("base64,", 0, match.start()):
        return True
    is_hash_list = "\n" in sample and sample.islower()
    has_words = 200 * len(_LONG_WORD.findall(sample)) > len(sample)
    return not (is_hash_list or has_words) and _DIGIT_AND_LETTER.search(sample) is not None
