"""Identifies a file's format from its content, since media types are often wrong."""

import re
from typing import Literal

from serve_app.text.files.model import EncryptedFileError, ExtractionError

FileFormat = Literal["pdf", "docx", "text"]

SUPPORTED_FORMATS_ADVICE = "Send a PDF, DOCX or text file"
_PDF_HEADER = re.compile(rb"\A(?:\xef\xbb\xbf)?\s*%PDF-|%PDF-\d\.\d[\r\n ]+%[\x80-\xff]")
# PDF readers accept a header anywhere within this many bytes.
_MAX_HEADER_OFFSET = 1024
_BINARY_EXTENSION = re.compile(r"\.(pdf|docx)$", re.IGNORECASE)
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
# The stream in which Office stores a password-protected document.
_ENCRYPTED_STREAM_NAME = "EncryptedPackage".encode("utf-16-le")
_UNSUPPORTED_SIGNATURES = {
    "an image": re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP", re.S),
    "a binary Office file, such as .doc or .xls": re.compile(_OLE_SIGNATURE),
    "an RTF file": re.compile(rb"\{\\rtf"),
    "a compressed archive": re.compile(rb"\x1f\x8b|7z\xbc\xaf|Rar!\x1a"),
}


def detect_format(data: bytes, file_name: str) -> FileFormat:
    """Any ZIP archive is "docx" until it is opened, and anything unrecognized is "text"."""
    if data.startswith(b"PK\x03\x04"):
        return "docx"
    if _PDF_HEADER.search(data, 0, _MAX_HEADER_OFFSET):
        return "pdf"
    if data.startswith(_OLE_SIGNATURE) and _ENCRYPTED_STREAM_NAME in data:
        raise EncryptedFileError
    for description, signature in _UNSUPPORTED_SIGNATURES.items():
        if signature.match(data):
            raise ExtractionError(
                f"is {description}, which is not supported. {SUPPORTED_FORMATS_ADVICE}"
            )
    # Such a file is often the error page of a failed download, which would decode as text.
    if data and (extension := _BINARY_EXTENSION.search(file_name)):
        raise ExtractionError(f"is damaged: it has no {extension[1].upper()} header")
    return "text"
