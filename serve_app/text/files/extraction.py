"""Decodes and extracts the files of one request, with the results cached per app."""

import base64
import re
import sys
from collections.abc import Sequence
from functools import partial
from urllib.parse import unquote_to_bytes

from serve_app.common.cache import AppScopedCache, hash_text
from serve_app.common.preemption import iter_preemptibly
from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.files import EncodedFile, UnreadableFileError
from serve_app.text.files.child_process import extract_in_child_process
from serve_app.text.files.formats import SUPPORTED_FORMATS_ADVICE, detect_format
from serve_app.text.files.model import (
    MAX_FILES,
    MAX_TEXT_BYTES,
    ExtractedText,
    ExtractionError,
    TextTooLargeError,
    describe_file,
)
from serve_app.text.language.sentences import count_utf8_bytes
from serve_app.text.parsing.decoding import TextDecodeError, UnknownEncodingError, decode_text

_PAGE_START_BYTES = 40
FILE_CACHE = AppScopedCache[ExtractedText](
    128 * 2**20, lambda file: sys.getsizeof(file.text) + _PAGE_START_BYTES * len(file.page_starts)
)

_DATA_URL_HEADER = re.compile(r"data:([^,]{0,500}),", re.IGNORECASE)
_CHARSET = re.compile(r';\s*charset="?([^;"]+)')
_URL_SAFE_ALPHABET = bytes.maketrans(b"-_", b"+/")


def extract_files(app: str, files: Sequence[EncodedFile]) -> list[ExtractedText]:
    if len(files) > MAX_FILES:
        raise BadRequestError(
            f"Send at most {MAX_FILES} files in a request, got {len(files)}.", files[-1].param
        )
    results, text_bytes = [], 0
    for file in iter_preemptibly(files):
        try:
            result = FILE_CACHE.get_or_compute(
                app, hash_text(file.data), partial(_extract_file, file)
            )
            text_bytes += count_utf8_bytes(result.text)
            if text_bytes > MAX_TEXT_BYTES:
                raise TextTooLargeError
        except (ExtractionError, TextDecodeError) as error:
            raise UnreadableFileError(describe_file(file.name, str(error)), file.param) from None
        results.append(result)
    return results


def _extract_file(file: EncodedFile) -> ExtractedText:
    media_type, data = _decode_data_url(file.data)
    if (file_format := detect_format(data, file.name)) != "text":
        return extract_in_child_process(file_format, data)
    if len(data) > MAX_TEXT_BYTES:
        raise TextTooLargeError
    charset = _CHARSET.search(media_type)
    try:
        text = decode_text(data, charset[1] if charset else None)
    except UnknownEncodingError as error:
        raise ExtractionError(
            f"{error}. {SUPPORTED_FORMATS_ADVICE}, and specify a text file's encoding"
        ) from None
    return ExtractedText(text.removeprefix("\ufeff"))


def _decode_data_url(url: str) -> tuple[str, bytes]:
    """Return the media type with its parameters, and the content. Plain base64 has no type."""
    header = _DATA_URL_HEADER.match(url)
    media_type, payload = (header[1].lower(), url[header.end() :]) if header else ("", url)
    if header and not media_type.endswith("base64"):
        return media_type, unquote_to_bytes(payload)
    digits = payload.encode().translate(_URL_SAFE_ALPHABET, b" \t\r\n").rstrip(b"=")
    try:
        return media_type, base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except ValueError:
        raise ExtractionError("has 'file_data' that is not valid base64") from None
