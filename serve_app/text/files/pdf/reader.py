"""Extracts the text of a PDF. Call it only in a child process: PDFium is not thread-safe."""

from contextlib import closing
from itertools import accumulate, groupby

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from serve_app.text.files.model import MAX_PAGES, EncryptedFileError, ExtractedText, ExtractionError
from serve_app.text.files.pdf.assembly import DocumentAssembler
from serve_app.text.files.pdf.model import Paragraph
from serve_app.text.files.pdf.pages import Page, read_page
from serve_app.text.files.pdf.paragraphs import resolve_hyphens
from serve_app.text.files.pdf.running_lines import remove_running_lines

# Besides its stamps, a scan may have a little text of its own, such as a signer's name.
_MAX_SCAN_CHARS = 50
_MAX_LISTED_RANGES = 20
_TEXT_ANNOTATIONS = (raw.FPDF_ANNOT_WIDGET, raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_STAMP)
_IMAGE, _UNDECODABLE, _DAMAGED = (
    "scanned or image-only",
    "in a font with no text mapping",
    "damaged",
)
_FILE_ERRORS = {
    _IMAGE: "is scanned: its pages are images, with no text. Run OCR on it first",
    _UNDECODABLE: "has no readable text: its fonts do not map to Unicode. Run OCR on it first",
    _DAMAGED: "is damaged: its pages cannot be loaded",
}


def read_pdf(data: bytes) -> ExtractedText:
    document = _open_document(data)
    if len(document) > MAX_PAGES:
        raise ExtractionError(
            f"has {len(document):,} pages, and the limit is {MAX_PAGES:,}. Send it in parts"
        )
    pages = [_load_page(document, index) for index in range(len(document))]
    remove_running_lines([page for page in pages if page])
    defects = [_find_defect(page) for page in pages]
    if not any(
        page and page.count_chars() for page, d in zip(pages, defects, strict=True) if not d
    ):
        defect = next(filter(None, defects), None)
        raise ExtractionError(
            _FILE_ERRORS[defect] if defect else "has no text: its pages are blank"
        )

    assembler = DocumentAssembler(len(pages))
    for index, (page, defect) in enumerate(zip(pages, defects, strict=True)):
        if defect:
            notice = f"[Page {index + 1} could not be read: it is {defect}.]"
            assembler.add_region(index, [Paragraph(notice)])
        if page:
            for blocks in page.list_regions():
                assembler.add_region(index, blocks)
            if page.other_text:
                assembler.add_region(index, [Paragraph(page.other_text)])
    texts = resolve_hyphens(assembler.render_pages())
    omissions = [
        f"has pages that were not read, because they are {defect}: "
        + _format_pages([page_defect == defect for page_defect in defects])
        for defect in dict.fromkeys(filter(None, defects))
    ]
    has_figures = [
        bool(page and page.has_figures and not defect)
        for page, defect in zip(pages, defects, strict=True)
    ]
    if any(has_figures):
        omissions.append(f"has images that were not read, on pages: {_format_pages(has_figures)}")
    if document.count_attachments():
        omissions.append("has embedded files that were not read. Send each one separately")
    return ExtractedText("".join(texts), [0, *accumulate(map(len, texts[:-1]))], omissions)


def _open_document(data: bytes) -> pdfium.PdfDocument:
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise EncryptedFileError from None
        raise ExtractionError("is damaged or truncated: it cannot be opened as a PDF") from None
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        raise ExtractionError(
            "is a dynamic XFA form, which is not supported. Print it to PDF first"
        )
    document.init_forms()
    return document


def _load_page(document: pdfium.PdfDocument, index: int) -> Page | None:
    """Return None if the page is damaged."""
    try:
        with closing(document[index]) as page:
            if not _has_text_annotations(page):
                # PDFium repairs a file that has lost bytes, and leaves the affected pages empty.
                is_lost = not (
                    raw.FPDFPage_CountObjects(page)
                    or raw.FPDF_DocumentHasValidCrossReferenceTable(document)
                )
                return None if is_lost else read_page(page)
            # Form fields and typed-in text are page text only after flattening and reloading.
            raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
        with closing(document[index]) as page:
            return read_page(page)
    except pdfium.PdfiumError:
        return None


def _has_text_annotations(page: pdfium.PdfPage) -> bool:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        subtype = raw.FPDFAnnot_GetSubtype(annotation)
        raw.FPDFPage_CloseAnnot(annotation)
        if subtype in _TEXT_ANNOTATIONS:
            return True
    return False


def _find_defect(page: Page | None) -> str | None:
    if page is None:
        return _DAMAGED
    if page.is_undecodable:
        return _UNDECODABLE
    char_count = page.count_chars()
    is_image = page.resembles_scan and char_count - page.count_stamp_chars() <= _MAX_SCAN_CHARS
    return _IMAGE if is_image or (page.has_images and not char_count) else None


def _format_pages(page_mask: list[bool]) -> str:
    """Format the numbers of the pages that are true in `page_mask`, as in "2, 5-7"."""
    ranges, last = [], 0
    for is_selected, run in groupby(page_mask):
        first, last = last + 1, last + len(list(run))
        if is_selected:
            ranges.append(str(first) if first == last else f"{first}-{last}")
    suffix = " and others" if len(ranges) > _MAX_LISTED_RANGES else ""
    return ", ".join(ranges[:_MAX_LISTED_RANGES]) + suffix
