"""Opens the XML parts of a DOCX archive, within the limit on their unpacked size."""

import io
import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from urllib.parse import unquote

from lxml import etree

from serve_app.text.files.formats import SUPPORTED_FORMATS_ADVICE
from serve_app.text.files.model import MAX_UNPACKED_BYTES, EncryptedFileError, ExtractionError

Element = etree._Element

_NAMESPACE = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
_STRICT_NAMESPACE = "http://purl.oclc.org/ooxml/wordprocessingml/main"
# The prefix of a WordprocessingML tag or attribute.
W = f"{{{_NAMESPACE}}}"
_OTHER_FORMATS = {
    "xl/workbook.xml": "an Excel workbook",
    "ppt/presentation.xml": "a PowerPoint presentation",
    "content.xml": "an OpenDocument file",
}
_ENCRYPTED_FLAG = 1
_PARSER = etree.XMLParser(
    resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
)


def get_value(element: Element | None, *path: str) -> str | None:
    """Return `w:val` of the descendant at `path`. It is "" if that element has no value."""
    for name in path:
        element = None if element is None else element.find(W + name)
    return None if element is None else element.get(W + "val", "")


def get_integer(element: Element | None, *path: str) -> int | None:
    value = get_value(element, *path)
    return int(value) if value and value.isdecimal() else None


def is_enabled(element: Element | None, *path: str) -> bool:
    return get_value(element, *path) not in (None, "0", "false", "off")


class DocxPackage:
    def __init__(self, data: bytes) -> None:
        try:
            self._archive = zipfile.ZipFile(io.BytesIO(data))
        except zipfile.BadZipFile:
            raise ExtractionError(
                "is damaged or truncated: it is not a valid ZIP archive"
            ) from None
        self._entries = {entry.filename.lower(): entry for entry in self._archive.infolist()}
        self._unpacked_bytes = 0
        description = next(filter(None, map(_OTHER_FORMATS.get, self._entries)), None)
        path = next((path for kind, path in self._iter_links("") if kind == "officeDocument"), None)
        if description or not path:
            raise ExtractionError(
                f"is {description or 'a ZIP archive'}, which is not supported. "
                + SUPPORTED_FORMATS_ADVICE
            )
        self.document = self._parse_part(path)
        self._links = list(dict.fromkeys(self._iter_links(path)))

    def load_parts(self, kind: str) -> list[Element]:
        """Return the document's parts of one relationship type, such as "footnotes"."""
        return [
            self._parse_part(path)
            for link_kind, path in self._links
            if link_kind == kind and path in self._entries
        ]

    def _iter_links(self, source_path: str) -> Iterator[tuple[str, str]]:
        """Yield the type and the target path of each relationship of a part."""
        directory, name = posixpath.split(source_path)
        if (path := posixpath.join(directory, "_rels", f"{name}.rels")) in self._entries:
            for link in self._parse_part(path):
                target = posixpath.join(directory, unquote(link.get("Target", "")))
                kind = link.get("Type", "").rpartition("/")[2]
                yield kind, posixpath.normpath(target).lstrip("/").lower()

    def _parse_part(self, path: str) -> Element:
        if not (entry := self._entries.get(path)):
            raise ExtractionError("is damaged: its main document is missing")
        if entry.flag_bits & _ENCRYPTED_FLAG:
            raise EncryptedFileError
        self._unpacked_bytes += entry.file_size
        if self._unpacked_bytes > MAX_UNPACKED_BYTES:
            raise ExtractionError(
                f"has more than {MAX_UNPACKED_BYTES // 2**20} MiB of XML when unpacked. "
                "Send it in parts"
            )
        try:
            with self._archive.open(entry) as stream:
                # An entry can hold more than it declares, so the read has its own limit.
                data = stream.read(entry.file_size)
            return etree.fromstring(
                data.replace(_STRICT_NAMESPACE.encode(), _NAMESPACE.encode()), _PARSER
            )
        except zipfile.BadZipFile, zlib.error, EOFError, etree.XMLSyntaxError:
            raise ExtractionError(f"is damaged: its part {path!r:.60} is corrupt") from None
