"""Decodes a user's text file, in a given encoding or the one that chardet detects."""

import codecs
import re

import chardet

# A short list is more accurate on short files than all of chardet's encodings.
_CANDIDATE_ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030",
    "big5", "cp932", "cp949", "cp1251", "cp1252",
)  # fmt: skip
# Below this confidence, detection is usually wrong: raise instead of decoding incorrectly.
_MIN_CONFIDENCE = 0.01
# chardet rules out Chinese encodings if few bytes are non-ASCII, so it sees only the ends of each
# ASCII run. An even number of bytes is omitted, which keeps UTF-16 aligned.
_ASCII_RUN = re.compile(rb"([\t-\r -~]{4})(?:[\t-\r -~]{2}(?=[\t-\r -~]{4}))++")
# Windows saves Big5 as cp950. Python's other Big5 codecs map some punctuation differently.
_WINDOWS_CODECS = {"big5": "cp950", "big5hkscs": "cp950"}
# Python registers these as codecs, but they are escape schemes and not file encodings.
_ESCAPE_CODECS = ("idna", "punycode", "raw-unicode-escape", "unicode-escape", "utf-7")
_PDF_AND_OFFICE_SIGNATURES = (b"%PDF-", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class TextDecodeError(Exception):
    """The message is a predicate, to be appended to the file's name."""


class UnknownEncodingError(TextDecodeError):
    pass


def decode_text(data: bytes, encoding: str | None = None) -> str:
    if data.startswith(_PDF_AND_OFFICE_SIGNATURES):
        raise TextDecodeError("is a PDF or office file. Save it as text first.")
    if not (encoding := encoding or _detect_encoding(data)):
        raise UnknownEncodingError("is binary, or its encoding could not be detected")
    try:
        if codecs.lookup(encoding).name in _ESCAPE_CODECS:
            raise LookupError("not a text file encoding")
        text = data.decode(encoding)
    except (LookupError, ValueError) as error:
        raise TextDecodeError(f"cannot be decoded as {encoding}: {error}") from None
    if not text.strip():
        raise TextDecodeError("is empty")
    return text


def _detect_encoding(data: bytes) -> str | None:
    result = chardet.detect(
        _ASCII_RUN.sub(rb"\1", data),
        # The first invalid byte can be anywhere in the file. `max_bytes` must be positive.
        max_bytes=len(data) or 1,
        compat_names=False,
        include_encodings=_CANDIDATE_ENCODINGS,
        no_match_encoding=None,
    )
    encoding = result["encoding"] if result["confidence"] >= _MIN_CONFIDENCE else None
    return encoding and _WINDOWS_CODECS.get(encoding, encoding)
