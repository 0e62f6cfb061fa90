"""Counts artifacts of faulty text extraction, a common cause of empty responses."""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from serve_app.common.preemption import check_preemption

# Scanning UTF-8 bytes is several times faster than a regex over a Chinese `str`.
_C0_CONTROL_BYTES = bytes([*range(0x09), *range(0x0E, 0x20), 0x7F])
_C1_CONTROL_PATTERN = re.compile(rb"\xc2[\x80-\x84\x86-\x9f]")
_REPLACEMENT_CHAR = "\ufffd"
# Shorter lines repeat by chance, or as table borders.
_MIN_BLOCK_BYTES = 120
# Below this fraction of the text, duplicate lines are normal, as in any annual report.
_MIN_DUPLICATE_RATIO = 0.05
# Each call on a slice holds the GIL, and so delays the counts of other apps.
_SLICE_CHARS = 128 * 1024


class InputAnomalies(Struct, frozen=True):
    nul_chars: int = field(name="nul_chars", default=0)
    # Every control character that `sanitize` removes, including NUL.
    control_chars: int = field(name="control_chars", default=0)
    replacement_chars: int = field(name="replacement_chars", default=0)
    repeated_blocks: int = field(name="repeated_blocks", default=0)


def count_input_anomalies(texts: Iterable[str]) -> InputAnomalies:
    nul_count = control_count = replacement_count = byte_count = duplicate_bytes = block_count = 0
    unique_blocks: set[bytes] = set()
    for text in _iter_slices("\n".join(texts)):
        data = text.encode(errors="replace")
        byte_count += len(data)
        c0_count = len(data) - len(data.translate(None, _C0_CONTROL_BYTES))
        nul_count += data.count(0) if c0_count else 0
        control_count += c0_count + len(_C1_CONTROL_PATTERN.findall(data))
        replacement_count += text.count(_REPLACEMENT_CHAR)
        blocks = [line for line in data.split(b"\n") if len(line) >= _MIN_BLOCK_BYTES]
        new_blocks = set(blocks) - unique_blocks
        unique_blocks |= new_blocks
        block_count += len(blocks)
        duplicate_bytes += sum(map(len, blocks)) - sum(map(len, new_blocks))
    is_repetitive = duplicate_bytes >= _MIN_DUPLICATE_RATIO * byte_count
    repeated_count = block_count - len(unique_blocks) if is_repetitive else 0
    return InputAnomalies(nul_count, control_count, replacement_count, repeated_count)


def _iter_slices(text: str) -> Iterator[str]:
    """Each slice ends at a line end, unless one line exceeds `_SLICE_CHARS`."""
    start = 0
    while start < len(text):
        check_preemption()
        end = start + _SLICE_CHARS
        if end < len(text):
            end = text.rfind("\n", start, end) + 1 or end
        yield text[start:end]
        start = end
