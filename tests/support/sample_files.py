"""Builds small PDF and DOCX files."""

import base64
import io
import zipfile
from xml.sax.saxutils import escape

from PIL import Image
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph, SimpleDocTemplate

CHINESE_FONT = "STSong-Light"
pdfmetrics.registerFont(UnicodeCIDFont(CHINESE_FONT))

_WORD_NAMESPACES = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
)
_RELATIONSHIP_TYPE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def build_file_object(content, name="sample.pdf"):
    return {
        "filename": name,
        "file_data": f"data:application/pdf;base64,{base64.b64encode(content).decode()}",
    }


def build_file_part(content, name="sample.pdf"):
    return {"type": "file", "file": build_file_object(content, name)}


def draw_pdf(*pages, **options):
    """Each page is a text with one paragraph to a line, or a function that draws on a canvas."""
    output = io.BytesIO()
    canvas = Canvas(output, pagesize=(600, 800), invariant=True, **options)
    for page in pages:
        canvas.setFont("Helvetica", 10)
        if callable(page):
            page(canvas)
        else:
            for index, line in enumerate(page.splitlines()):
                canvas.drawString(50, 680 - 36 * index, line)
        canvas.showPage()
    canvas.save()
    return output.getvalue()


def draw_depot_report():
    """Returns 12 pages, of about 2,000 tokens in all. Page N describes depot N."""
    filler = "The roof was inspected in week {}, and the inspector found it in good repair.\n"
    return draw_pdf(
        *(
            f"Depot {number} stores {number * 111} pallets.\n"
            + "".join(filler.format(number * 10 + week) for week in range(8))
            for number in range(1, 13)
        )
    )


def draw_scan(canvas):
    canvas.drawImage(ImageReader(Image.new("L", (8, 8), 200)), 0, 0, 600, 800)


def make_paragraph(text, **style):
    if not text.isascii():
        style |= {"fontName": CHINESE_FONT, "wordWrap": "CJK"}
    return Paragraph(escape(text), ParagraphStyle("body", **style))


def typeset_pdf(flowables, page_size=(600, 800), decorate_page=lambda canvas, document: None):
    output = io.BytesIO()
    SimpleDocTemplate(output, pagesize=page_size, invariant=True).build(
        flowables, decorate_page, decorate_page
    )
    return output.getvalue()


def make_run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{escape(text)}</w:t></w:r>'


def make_docx_paragraph(content, properties=""):
    """`content` is text, or XML if it starts with "<"."""
    runs = content if content.startswith("<") else make_run(content)
    return f"<w:p><w:pPr>{properties}</w:pPr>{runs}</w:p>"


def build_zip(entries):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return output.getvalue()


def build_docx(body, **parts):
    """`parts` maps relationship types, such as `numbering`, to the XML within their root."""

    def build_links(targets):
        links = "".join(
            f'<Relationship Id="{kind}" Type="{_RELATIONSHIP_TYPE}/{kind}" Target="{target}"/>'
            for kind, target in targets.items()
        )
        return f"<Relationships>{links}</Relationships>"

    return build_zip(
        {
            "_rels/.rels": build_links({"officeDocument": "/word/document.xml"}),
            "word/_rels/document.xml.rels": build_links({kind: f"{kind}.xml" for kind in parts}),
        }
        | {
            f"word/{kind}.xml": f"<w:{kind} {_WORD_NAMESPACES}>{content}</w:{kind}>"
            for kind, content in (parts | {"document": f"<w:body>{body}</w:body>"}).items()
        }
    )


def build_text_docx(text):
    return build_docx("".join(map(make_docx_paragraph, filter(None, text.splitlines()))))
