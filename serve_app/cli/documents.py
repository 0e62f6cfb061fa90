"""Reads a command's document. Text is decoded here, and the gateway extracts a PDF or DOCX."""

from collections.abc import Sequence
from pathlib import Path

from serve_app.cli.terminal import CommandError
from serve_app.cli.text_file import decode_content, read_content
from serve_app.protocol.files import encode_data_url
from serve_app.text.files.formats import detect_format
from serve_app.text.files.model import ExtractionError

# A text, or the `file` object of a request.
type Document = str | dict[str, str]


def read_document(file: Path, encoding: str | None = None) -> Document:
    content = read_content(file)
    try:
        file_format = detect_format(content, file.name)
    except ExtractionError as error:
        raise CommandError(f"{file} {error}") from None
    if file_format == "text":
        return decode_content(file, content, encoding)
    # A name that is not valid Unicode cannot be sent as JSON.
    name = file.name.encode(errors="replace").decode()
    return {"filename": name, "file_data": encode_data_url(content)}


def format_pages(pages: Sequence[int] | None) -> str:
    if not pages:
        return ""
    first, last = pages
    return f"page {first}" if first == last else f"pages {first}-{last}"
