"""The result of extracting a file, and the limits on one."""

import re
from bisect import bisect_right
from collections.abc import Sequence

from msgspec import Struct, field

MAX_PAGES = 1000
# The uncompressed size of the XML parts that are read from one DOCX file.
MAX_UNPACKED_BYTES = 64 * 2**20
# These two apply to all the files of one request together. Text is measured in UTF-8.
MAX_FILES = 200
MAX_TEXT_BYTES = 16 * 2**20

_ADJACENT_STRIKE_MARKS = re.compile(r"(?<=[^\s~])~~( *)~~(?=[^\s~])")


class ExtractionError(Exception):
    """The message is a predicate, to be appended to the file's name."""


class EncryptedFileError(ExtractionError):
    def __init__(self) -> None:
        super().__init__("is encrypted. Send a copy that opens without a password")


class TextTooLargeError(ExtractionError):
    def __init__(self) -> None:
        super().__init__(
            f"brings the request's files to more than {MAX_TEXT_BYTES // 2**20} MiB of text. "
            "Send fewer or smaller files"
        )


class ExtractedText(Struct, frozen=True):
    text: str = field(name="text")
    # The offset in `text` of each page. Empty unless the file is a PDF.
    page_starts: list[int] = field(name="page_starts", default=[])
    # Content that is missing from `text`. Each is a predicate, to be appended to the file's name.
    omissions: list[str] = field(name="omissions", default=[])

    def list_warnings(self, file_name: str) -> list[str]:
        return [describe_file(file_name, omission) for omission in self.omissions]


def mark_struck_text(text: str) -> str:
    """Add Markdown strikethrough, so that a redline's deletions do not read as current text."""
    return text.replace(text.strip(), f"~~{text.strip()}~~", 1) if text.strip() else text


def merge_struck_text(text: str) -> str:
    """Join adjacent results of `mark_struck_text`."""
    return _ADJACENT_STRIKE_MARKS.sub(r"\1", text)


def describe_file(file_name: str, predicate: str) -> str:
    return f"The file {file_name!r} {predicate.rstrip('.')}."


def find_page_range(page_starts: Sequence[int], start: int, end: int) -> tuple[int, int] | None:
    """Return the first and last page, from 1, of the characters from `start` to `end`."""
    if not page_starts:
        return None
    first, last = (max(1, bisect_right(page_starts, offset)) for offset in (start, end - 1))
    return first, max(first, last)
