import io
import re

import pypdfium2 as pdfium
import pytest
from PIL import Image
from reportlab.lib.pdfencrypt import StandardEncryption
from reportlab.platypus import PageBreak, Table

from serve_app.text.files.model import ExtractionError, find_page_range
from serve_app.text.files.pdf import reader
from serve_app.text.files.pdf.reader import read_pdf
from serve_app.text.parsing.model import PassageKind
from serve_app.text.parsing.parser import parse_document
from tests.support.sample_files import (
    CHINESE_FONT,
    draw_pdf,
    draw_scan,
    make_paragraph,
    typeset_pdf,
)

GRID = [("GRID", (0, 0), (-1, -1), 0.5, "black")]
CHINESE = [("FONTNAME", (0, 0), (-1, -1), CHINESE_FONT)]
RIGHT_ALIGNED = [("ALIGN", (1, 0), (-1, -1), "RIGHT")]
SMALL_PAGE = (600, 330)


def list_rows(text):
    lines = [line for line in text.splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in lines]


def read_rows(*flowables, **options):
    return list_rows(read_pdf(typeset_pdf(list(flowables), **options)).text)


def find_pages(result, text):
    start = result.text.index(text)
    return find_page_range(result.page_starts, start, start + len(text))


def draw_running_lines(canvas, document):
    canvas.drawString(72, document.pagesize[1] - 25, "Acme Annual Report")
    canvas.drawCentredString(300, 20, f"- {document.page} -")


@pytest.mark.parametrize(
    "text",
    [
        " ".join(f"the supplier delivers lot {number} on time" for number in range(70)) + ".",
        "".join(f"乙方应当按时交付第{number}批货物并承担运费" for number in range(70)) + "。",
    ],
    ids=["english", "chinese"],
)
def test_paragraph_is_rejoined_across_lines_pages_and_running_lines(text):
    result = read_pdf(typeset_pdf([make_paragraph(text)], SMALL_PAGE, draw_running_lines))
    assert result.text == f"Acme Annual Report\n\n{text}"
    assert find_pages(result, text) == (1, len(result.page_starts))
    assert len(result.page_starts) > 1


def test_consecutive_clauses_stay_separate():
    clauses = [f"{number}.1 The Buyer pays{' each invoice' * 13} in full." for number in (1, 2, 3)]
    assert read_pdf(typeset_pdf(list(map(make_paragraph, clauses)))).text == "\n\n".join(clauses)


def test_hyphen_at_line_break_is_kept_only_in_compound():
    def draw_page(canvas):
        canvas.drawString(
            50, 700, "The long term of the lease is fixed, and so is all of the oper-"
        )
        canvas.drawString(50, 688, "ating cost that the tenant will have to bear under the long-")
        canvas.drawString(50, 676, "term plan.")

    text = read_pdf(draw_pdf(draw_page)).text
    assert "operating cost" in text
    assert "long-term plan" in text


def test_numbered_heading_and_sole_page_number_are_not_running_lines():
    def make_page(number):
        def draw_page(canvas):
            canvas.drawString(50, 770, f"Article {number}")
            canvas.drawString(50, 700, "Reserved.")

        return draw_page

    text = read_pdf(draw_pdf(*map(make_page, range(1, 6)))).text
    assert text == "\n\n".join(f"Article {number}\n\nReserved." for number in range(1, 6))
    assert read_pdf(draw_pdf("Page 1", "Page 2", "Page 3")).text.count("Page") == 3


def test_two_columns_are_read_in_order():
    def draw_page(canvas):
        for x, side in ((50, "left"), (310, "right")):
            for row in range(8):
                canvas.drawString(x, 700 - 12 * row, f"line {row} of the {side} column has text")

    text = read_pdf(draw_pdf(draw_page)).text
    assert re.findall(r"(\d) of the (\w+)", text) == [
        (str(row), side) for side in ("left", "right") for row in range(8)
    ]
    assert "|" not in text


def test_ruled_table_rejoins_wrapped_cells_and_flattens_merged_header():
    rows = [
        ["项目", "期末余额", "", "期初余额"],
        ["", "账面余额", "坏账准备", ""],
        [make_paragraph("一年内到期的非流动资产"), "1,234,567.\n89", "", "-5.00"],
        ["华北", "1.00", "2.00", "3.00"],
        ["", "4.00", "5.00", "6.00"],
    ]
    merges = [((0, 0), (0, 1)), ((1, 0), (2, 0)), ((3, 0), (3, 1)), ((0, 3), (0, 4))]
    style = GRID + CHINESE + [("SPAN", *merge) for merge in merges]
    assert read_rows(Table(rows, [70] * 4, style=style)) == [
        ["项目", "期末余额 账面余额", "期末余额 坏账准备", "期初余额"],
        ["一年内到期的非流动资产", "1,234,567.89", "", "-5.00"],
        ["华北", "1.00", "2.00", "3.00"],
        ["华北", "4.00", "5.00", "6.00"],
    ]


@pytest.mark.parametrize("repeated_rows", [0, 1])
@pytest.mark.parametrize(
    "style",
    [
        GRID,
        [("INNERGRID", (0, 0), (-1, -1), 0.5, "black")],
        [
            ("BOX", (0, 0), (-1, -1), 0.5, "black"),
            ("LINEBEFORE", (0, 0), (-1, -1), 0.5, "black"),
            ("LINEBELOW", (0, 0), (-1, 0), 0.5, "black"),
        ],
        [("LINEBELOW", (0, 0), (-1, -1), 0.5, "black")],
        [],
    ],
    ids=["grid", "no border", "vertical rules", "horizontal rules", "no rules"],
)
def test_table_over_several_pages_has_one_header(style, repeated_rows):
    rows = [["Site", "2018", "2019"]]
    rows += [[f"Depot {number}", f"{number},100", f"({number}.50)"] for number in range(1, 31)]
    table = Table(rows, [150, 80, 80], style=style + RIGHT_ALIGNED, repeatRows=repeated_rows)
    result = read_pdf(typeset_pdf([table], SMALL_PAGE, draw_running_lines))
    assert list_rows(result.text) == rows
    assert find_pages(result, "| Depot 30 |") == (len(result.page_starts),) * 2

    document = parse_document(result.text)
    assert document.kinds[-1] == PassageKind.TABLE_ROW
    assert document.passages[document.parents[-1]].startswith("| Site | 2018 | 2019 |")


def test_unruled_text_table_continues_without_repeated_header():
    rows = [["Site", "Manager", "Status"]]
    rows += [[f"Depot {number}", f"Manager {number}", "open"] for number in range(12)]
    assert read_rows(Table(rows, [100] * 3), page_size=SMALL_PAGE) == rows


def test_row_that_a_page_break_divides_is_rejoined():
    style = GRID + CHINESE
    first = Table([["项目", "金额"], ["购建固定资产和其他长", "1,000.00"]], [112, 80], style=style)
    second = Table([["期资产支付的现金", ""], ["合计", "2,000.00"]], [112, 80], style=style)
    assert read_rows(first, PageBreak(), second) == [
        ["项目", "金额"],
        ["购建固定资产和其他长期资产支付的现金", "1,000.00"],
        ["合计", "2,000.00"],
    ]


def test_table_with_own_caption_does_not_continue_previous_page():
    first, second = (
        Table([["Site", year], ["Oslo", "1.5"]], style=GRID) for year in ("2018", "2019")
    )
    text = read_pdf(typeset_pdf([first, PageBreak(), make_paragraph("Next year"), second])).text
    assert text.count("|---|---|") == 2


def test_unruled_statement_keeps_figures_in_their_columns():
    def draw_page(canvas):
        canvas.drawCentredString(300, 720, "STATEMENTS OF OPERATIONS")
        canvas.drawCentredString(450, 700, "Year Ended December 31,")
        for x, year in ((380, "2017"), (450, "2018"), (520, "2019")):
            canvas.drawCentredString(x, 688, year)
        rows = [
            ("Net sales", "1,500", "2,500", "3,500"),
            ("Operating expenses:", "", "", ""),
            ("Depreciation of property and", "", "", ""),
            ("equipment", "(70)", "—", "90"),
            ("Impairment", "", "12", ""),
        ]
        for index, (label, *figures) in enumerate(rows):
            canvas.drawString(50, 674 - 12 * index, label)
            for x, figure in zip((410, 480, 550), figures, strict=True):
                canvas.drawRightString(x, 674 - 12 * index, figure)
        for x in (350, 420, 490):
            canvas.drawString(x, 674, "$")

    text = read_pdf(draw_pdf(draw_page)).text
    assert text.startswith("STATEMENTS OF OPERATIONS\n\n|")
    assert list_rows(text) == [
        ["", *(f"Year Ended December 31, {year}" for year in (2017, 2018, 2019))],
        ["Net sales", "$ 1,500", "$ 2,500", "$ 3,500"],
        ["Operating expenses:", "", "", ""],
        ["Depreciation of property and equipment", "(70)", "—", "90"],
        ["Impairment", "", "12", ""],
    ]


def test_unruled_text_table_rejoins_wrapped_cells():
    rows = [
        ["Role", "Owner", "Duty"],
        ["Buyer", "Acme", "Pays each invoice within thirty days of receiving it"],
        ["Seller", "Bolt", "Delivers"],
    ]
    cells = [list(map(make_paragraph, row)) for row in rows]
    assert (
        read_rows(Table(cells, [80, 80, 120], style=[("VALIGN", (0, 0), (-1, -1), "TOP")])) == rows
    )


@pytest.mark.parametrize("angle", [90, 180, 270])
def test_rotated_table_is_read_upright(angle):
    rows = [["Site", "Cost"], ["Oslo", "1.50"], ["Bergen", "2.50"]]

    def draw_page(canvas):
        canvas.translate(300, 400)
        canvas.rotate(angle)
        table = Table(rows, style=GRID)
        table.wrapOn(canvas, 200, 200)
        table.drawOn(canvas, 0, 0)

    assert list_rows(read_pdf(draw_pdf(draw_page)).text) == rows


def test_watermark_and_footnote_mark_do_not_corrupt_text():
    def draw_page(canvas):
        canvas.drawString(50, 400, "The fee is 500")
        x = 50 + canvas.stringWidth("The fee is 500")
        canvas.setFontSize(6)
        canvas.drawString(x, 404, "1")
        canvas.translate(60, 380)
        canvas.rotate(45)
        canvas.drawString(0, 0, "CONFIDENTIAL DRAFT")

    assert read_pdf(draw_pdf(draw_page)).text == "The fee is 500^1\n\nCONFIDENTIAL DRAFT"


def test_form_field_value_is_read():
    def draw_page(canvas):
        canvas.drawString(50, 700, "Tenant:")
        canvas.acroForm.textfield(name="tenant", value="Ada Lovelace", x=100, y=690, height=20)

    assert "Ada Lovelace" in read_pdf(draw_pdf(draw_page)).text


def test_scanned_pages_among_text_are_marked_and_blank_pages_are_not():
    result = read_pdf(draw_pdf("First.", draw_scan, draw_scan, "", "Fifth.", draw_scan))
    assert result.omissions == [
        "has pages that were not read, because they are scanned or image-only: 2-3, 6"
    ]
    assert re.findall(r"\[Page (\d) could not be read", result.text) == ["2", "3", "6"]
    assert find_pages(result, "Fifth.") == (5, 5)


def test_large_image_beside_text_is_reported_and_a_logo_is_not():
    def draw_image_page(width, height):
        def draw_page(canvas):
            canvas.drawString(72, 600, f"Revenue by segment, at width {width}:")
            canvas.drawInlineImage(Image.new("L", (8, 8)), 72, 300, width, height)

        return draw_page

    result = read_pdf(draw_pdf(draw_image_page(80, 40), draw_image_page(400, 200)))
    assert result.omissions == ["has images that were not read, on pages: 2"]


def test_owner_password_alone_does_not_prevent_reading():
    encryption = StandardEncryption("", "owner", canCopy=0)
    assert read_pdf(draw_pdf("Open.", encrypt=encryption)).text == "Open."


def draw_stamped_scan(canvas):
    draw_scan(canvas)
    canvas.drawString(400, 20, "Scanned with a phone")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (draw_pdf(draw_scan), "is scanned"),
        (draw_pdf(draw_stamped_scan, draw_stamped_scan), "is scanned"),
        (draw_pdf(""), "pages are blank"),
        (draw_pdf("Secret.", encrypt="password"), "is encrypted"),
        (draw_pdf("Text.")[:300], "is damaged"),
    ],
    ids=["scan", "stamped scan", "blank", "encrypted", "truncated"],
)
def test_unreadable_pdf_is_rejected_with_its_cause(content, expected_message):
    with pytest.raises(ExtractionError, match=expected_message):
        read_pdf(content)


def test_page_limit_is_checked_before_any_page_is_read(monkeypatch):
    document, output = pdfium.PdfDocument.new(), io.BytesIO()
    for _ in range(1001):
        document.new_page(10, 10)
    document.save(output)
    monkeypatch.delattr(reader, "read_page")
    with pytest.raises(ExtractionError, match="has 1,001 pages, and the limit is 1,000"):
        read_pdf(output.getvalue())
