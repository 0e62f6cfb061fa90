"""Extracts the paragraphs, tables, notes, headers and footers of a DOCX file."""

import re
from collections.abc import Iterator
from itertools import chain

from serve_app.text.files.docx.numbering import ListNumbering
from serve_app.text.files.docx.package import (
    DocxPackage,
    Element,
    W,
    get_integer,
    get_value,
    is_enabled,
)
from serve_app.text.files.docx.styles import StyleSheet, resolve_property
from serve_app.text.files.model import (
    ExtractedText,
    ExtractionError,
    mark_struck_text,
    merge_struck_text,
)
from serve_app.text.files.symbols import SYMBOL_CHARS
from serve_app.text.files.tables import Cell, Row, count_header_rows, is_merged_row, render_table
from serve_app.text.language.sentences import is_complete_sentence

_DELETIONS = (W + "del", W + "moveFrom")
# Properties, text that is not displayed, and the duplicate of a drawing for older readers.
_SKIPPED_TAGS = frozenset({
    *_DELETIONS,
    *(W + name for name in ("pPr", "rPr", "sdtPr", "tblPr", "trPr", "tcPr", "sectPr", "rt")),
    "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback",
})  # fmt: skip
_MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
_TEXT_TAGS = (W + "t", _MATH + "t")
# An equation's structure is markup, without which "A/B" would read as "AB".
_MATH_DELIMITERS = {
    _MATH + "num": ("(", ")/"),
    _MATH + "den": ("(", ")"),
    _MATH + "sup": ("^(", ")"),
    _MATH + "sub": ("_(", ")"),
    _MATH + "rad": ("√(", ")"),
    _MATH + "d": ("(", ")"),
}
_DRAWING = "{http://schemas.openxmlformats.org/drawingml/2006/"
_OMISSIONS_BY_TAG = {
    W + "altChunk": "has embedded documents that were not read. Save it in Word to merge them",
    _DRAWING + "main}blip": "has images that were not read",
} | dict.fromkeys(
    (W + "object", _DRAWING + "chart}chart", _DRAWING + "diagram}relIds"),
    "has embedded worksheets, charts or diagrams that were not read. Send a PDF to include them",
)
# A tab would make a line look like a table row.
_CHARS_BY_TAG = {W + "tab": " ", W + "ptab": " ", W + "br": "\n", W + "cr": "\n"} | {
    W + "noBreakHyphen": "-"
}
_NOTE_KINDS = {W + "footnoteReference": "footnote", W + "endnoteReference": "endnote"}
# Contracts often apply a heading style to whole clauses.
_MAX_HEADING_CHARS, _MAX_HEADING_DEPTH = 120, 6
# Word's own limit.
_MAX_COLUMNS = 63
# A table with a longer row lays out prose, which must remain divisible into sentences.
_MAX_ROW_CHARS = 4000
_PAGE_LABEL = re.compile(r"(?i:page|of|[第共页頁\W\d])*")


def read_docx(data: bytes) -> ExtractedText:
    package = DocxPackage(data)
    reader = _BlockReader(package)
    if not (blocks := list(reader.iter_blocks(package.document))):
        has_images = next(package.document.iter(W + "drawing", W + "pict"), None) is not None
        raise ExtractionError(
            "is scanned: it has images, and no text. Run OCR on it first"
            if has_images
            else "has no text"
        )
    headers, footers = (
        dict.fromkeys(
            block
            for part in package.load_parts(kind)
            for block in reader.iter_blocks(part)
            if not _PAGE_LABEL.fullmatch(block)
        )
        for kind in ("header", "footer")
    )
    omissions = {
        _OMISSIONS_BY_TAG[str(item.tag)] for item in package.document.iter(*_OMISSIONS_BY_TAG)
    }
    text = merge_struck_text("\n\n".join([*headers, *blocks, *footers]))
    return ExtractedText(text, [], sorted(omissions))


def _iter_nearest(parent: Element, *tags: str) -> Iterator[Element]:
    """Yield the outermost descendants with `tags`, through insertions and content controls."""
    for child in parent:
        if child.tag in tags:
            yield child
        elif child.tag not in _SKIPPED_TAGS:
            yield from _iter_nearest(child, *tags)


def _is_deleted(element: Element, properties_path: str) -> bool:
    return any(element.find(f"{properties_path}/{tag}") is not None for tag in _DELETIONS)


def _iter_rows(table: Element) -> Iterator[Element]:
    return (row for row in _iter_nearest(table, W + "tr") if not _is_deleted(row, W + "trPr"))


class _BlockReader:
    def __init__(self, package: DocxPackage) -> None:
        self._styles = StyleSheet(package.load_parts("styles"))
        self._numbering = ListNumbering(package.load_parts("numbering"), self._styles)
        self._notes = {
            (kind, note.get(W + "id")): note
            for kind in _NOTE_KINDS.values()
            for part in package.load_parts(f"{kind}s")
            for note in part
        }

    def iter_blocks(self, parent: Element, is_inline: bool = False) -> Iterator[str]:
        """Yield each paragraph and table. With `is_inline`, there is no Markdown markup."""
        text = ""
        for element in _iter_nearest(parent, W + "p", W + "tbl"):
            if element.tag == W + "tbl":
                yield from filter(None, [text.strip(), *self._iter_table(element, is_inline)])
                text = ""
                continue
            text_boxes: list[Element] = []
            text = self._append_runs(text, element, text_boxes)
            # Deleting a paragraph's mark joins it to the next paragraph.
            if not _is_deleted(element, f"{W}pPr/{W}rPr"):
                if paragraph := self._format_paragraph(element, text.strip(), is_inline):
                    yield paragraph
                text = ""
            for text_box in text_boxes:
                yield from self.iter_blocks(text_box, is_inline)
        if text.strip():
            yield text.strip()

    def _format_paragraph(self, paragraph: Element, text: str, is_inline: bool) -> str:
        sources = self._styles.list_sources(paragraph)
        label = self._numbering.advance_counter(sources)
        depth = resolve_property(sources, "outlineLvl")
        if not text:
            return "" if label == "•" else label
        is_heading = len(text) <= _MAX_HEADING_CHARS and not is_complete_sentence(text)
        text = f"{label} {text}".lstrip()
        if is_heading and not is_inline and depth is not None and depth < _MAX_HEADING_DEPTH:
            return f"{'#' * (depth + 1)} {' '.join(text.split())}"
        return text

    def _append_runs(self, text: str, parent: Element, text_boxes: list[Element]) -> str:
        for child in parent:
            tag = child.tag
            if tag in _TEXT_TAGS:
                run_text = (child.text or "").translate(SYMBOL_CHARS)
                # A footnote mark or an exponent must not become another digit.
                joins_digits = text[-1:].isdigit() and run_text[:1].isdigit()
                if joins_digits and get_value(parent, "rPr", "vertAlign") == "superscript":
                    text += "^"
                is_struck = any(is_enabled(parent, "rPr", name) for name in ("strike", "dstrike"))
                text += mark_struck_text(run_text) if is_struck else run_text
            elif tag in _MATH_DELIMITERS:
                opening, closing = _MATH_DELIMITERS[tag]
                text += f"{opening}{self._append_runs('', child, text_boxes)}{closing}"
            elif tag == W + "ffData":
                text += _format_form_field(child)
            elif tag in _CHARS_BY_TAG:
                text += _CHARS_BY_TAG[tag]
            elif tag == W + "sym":
                text += _decode_symbol(child)
            elif tag in _NOTE_KINDS:
                text += self._format_note(_NOTE_KINDS[tag], child.get(W + "id"))
            elif tag == W + "txbxContent":
                text_boxes.append(child)
            elif tag not in _SKIPPED_TAGS and not is_enabled(child, "rPr", "vanish"):
                text = self._append_runs(text, child, text_boxes)
        return text

    def _format_note(self, kind: str, note_id: str | None) -> str:
        """A note is inlined, so that it is kept and compared together with its clause."""
        # Removing it prevents both a cycle and unbounded repetition.
        if (note := self._notes.pop((kind, note_id), None)) is None:
            return ""
        return f" [{kind.title()}: {' '.join(self.iter_blocks(note, is_inline=True))}]"

    def _iter_table(self, table: Element, is_inline: bool) -> Iterator[str]:
        cells = [list(_iter_nearest(row, W + "tc")) for row in _iter_rows(table)]
        # A table with one column is a frame, and may hold the real tables.
        if all(len(row_cells) == 1 for row_cells in cells):
            for (element,) in cells:
                yield from self.iter_blocks(element, is_inline)
            return
        rows = self._build_rows(table)
        # Empty cells stay, since a value's index in its row identifies its column.
        texts = [[cell.text for cell in dict.fromkeys(row)] for row in rows]
        if is_inline:
            yield " ".join(f"({'; '.join(row_texts)})" for row_texts in texts)
            return
        is_prose = any(sum(map(len, row_texts)) > _MAX_ROW_CHARS for row_texts in texts)
        # A row that spans the whole table is a title, if it comes first.
        while rows and not is_prose and is_merged_row(rows[0]):
            yield rows.pop(0)[0].text
        if is_prose:
            yield from (cell.text for cell in dict.fromkeys(chain(*rows)) if cell.text)
        elif rows:
            yield "".join(render_table(rows, count_header_rows(rows)))

    def _build_rows(self, table: Element) -> list[Row]:
        rows: list[Row] = []
        for row_element in _iter_rows(table):
            row = [Cell()] * min(get_integer(row_element, "trPr", "gridBefore") or 0, _MAX_COLUMNS)
            for element in _iter_nearest(row_element, W + "tc"):
                text = "\n\n".join(self.iter_blocks(element, is_inline=True))
                if row and get_value(element, "tcPr", "hMerge") in ("", "continue"):
                    cell = row[-1]
                elif (
                    get_value(element, "tcPr", "vMerge") in ("", "continue")
                    and rows
                    and len(row) < len(rows[-1])
                ):
                    cell = rows[-1][len(row)]
                else:
                    cell = Cell()
                cell.text = cell.text or text
                row += [cell] * min(get_integer(element, "tcPr", "gridSpan") or 1, _MAX_COLUMNS)
            rows.append(row)
        width = max(map(len, rows), default=0)
        return [row + [Cell()] * (width - len(row)) for row in rows if any(c.text for c in row)]


def _format_form_field(field: Element) -> str:
    """A legacy checkbox or drop-down list stores its value as a property, with no text."""
    if (checkbox := field.find(W + "checkBox")) is not None:
        name = "default" if get_value(checkbox, "checked") is None else "checked"
        return "☒" if is_enabled(checkbox, name) else "☐"
    index = get_integer(field, "ddList", "result")
    if index is None:
        index = get_integer(field, "ddList", "default") or 0
    entries = field.findall(f"{W}ddList/{W}listEntry")
    return (get_value(entries[index]) or "") if index < len(entries) else ""


def _decode_symbol(symbol: Element) -> str:
    code = symbol.get(W + "char", "")
    return (
        chr(int(code, 16)).translate(SYMBOL_CHARS) if re.fullmatch("[0-9A-Fa-f]{4}", code) else ""
    )
