"""Content that must be neither lost nor attributed to the wrong column, section or page."""

import io

import pypdfium2 as pdfium
import pytest
from reportlab.pdfbase import pdfdoc
from reportlab.platypus import PageBreak, Table

from serve_app.text.files.docx.reader import read_docx
from serve_app.text.files.model import ExtractionError
from serve_app.text.files.pdf.reader import read_pdf
from serve_app.text.files.tables import is_figure
from tests.support.sample_files import (
    build_docx,
    draw_pdf,
    draw_scan,
    make_docx_paragraph,
    make_paragraph,
    make_run,
    typeset_pdf,
)
from tests.unit.text.files.test_docx import make_cell, make_table, read_blocks
from tests.unit.text.files.test_pdf import GRID, RIGHT_ALIGNED, find_pages, list_rows, read_rows

SITE_ROWS = [["Site", "2018", "2019"], ["Oslo", "1.5", "2.5"], ["Rome", "3.5", "4.5"]]


@pytest.mark.parametrize(
    ("rows", "label_width", "expected_table_count"),
    [
        ([["Employee", "Salary", "Bonus"], ["Ann", "90,000", "500"]], 100, 2),
        ([["Site", "2020", "2021"], ["Oslo", "5.5", "6.5"]], 100, 2),
        ([["Role", "Owner", "Duty"], ["Buyer", "Acme", "Pays"]], 250, 2),
        ([["Bern", "n/a", "n/a"], ["Riga", "5.5", "6.5"]], 100, 1),
        ([["Owner", "Ann", "Bob"], ["Staff", "5", "6"], ["Rating", "High", "Low"]], 100, 1),
    ],
    ids=["other header", "other years", "other columns", "missing values", "mixed values"],
)
def test_ruled_table_on_next_page_keeps_its_own_header(rows, label_width, expected_table_count):
    first = Table(SITE_ROWS, [100, 60, 60], style=GRID)
    second = Table(rows, [label_width, 60, 60], style=GRID)
    text = read_pdf(typeset_pdf([first, PageBreak(), second])).text
    assert list_rows(text) == SITE_ROWS + rows
    assert text.count("|---|---|---|") == expected_table_count


def test_unruled_table_with_other_columns_does_not_continue_previous_page():
    first = Table(SITE_ROWS, [150, 80, 80])
    second = Table([["Setup", "10%", "1,000"], ["Support", "20%", "2,000"]], [300, 60, 60])
    text = read_pdf(typeset_pdf([first, PageBreak(), make_paragraph("Fees"), second])).text
    assert "| Rome | 3.5 | 4.5 |\n\nFees\n\n|" in text


def test_label_row_before_page_break_keeps_its_page():
    first = Table([*SITE_ROWS, ["Depots:", "", ""]], [150, 80, 80])
    second = Table([["Bern", "5.5", "6.5"], ["Riga", "7.5", "8.5"]], [150, 80, 80])
    result = read_pdf(typeset_pdf([first, PageBreak(), second]))
    assert find_pages(result, "| Depots: |") == (1, 1)
    assert find_pages(result, "| Bern |") == (2, 2)


@pytest.mark.parametrize("text", ["$1.2m", "(3.5bn)", "US$ 40", "EUR 1,000", "25 bps", "1.2亿元"])
def test_amount_with_unit_is_figure(text):
    assert is_figure(text)


@pytest.mark.parametrize("text", ["£000", "RMB 000", "3M", "Q1", "2019"])
def test_unit_or_period_is_not_figure(text):
    assert not is_figure(text)


def test_first_row_of_abbreviated_amounts_is_not_part_of_header():
    rows = [["", "Q1", "Q2"], ["Revenue", "$1.2m", "$1.4m"], ["Margin", "12.0%", "14.0%"]]
    assert read_rows(Table(rows, [150, 60, 60], [12] * 3, style=RIGHT_ALIGNED)) == rows


def test_stacked_header_without_merged_cells_is_flattened():
    rows = [["Item", "Sales", "Sales"], ["", "2019", "2018"], ["Tea", "1.5", "2.5"]]
    (text,) = read_blocks(make_table(*(map(make_cell, row) for row in rows)))
    assert list_rows(text) == [["Item", "Sales 2019", "Sales 2018"], rows[2]]


@pytest.mark.parametrize(("angle", "y"), [(90, 545), (270, 605)])
def test_rotated_column_names_stay_in_their_cells(angle, y):
    def draw_page(canvas):
        table = Table([["Site", "", ""], *SITE_ROWS[1:]], [80, 40, 40], [70, 20, 20], style=GRID)
        table.wrapOn(canvas, 0, 0)
        table.drawOn(canvas, 100, 500)
        for x, text in ((200, "Net sales"), (240, "Net cost"), (500, "Side note")):
            canvas.saveState()
            canvas.translate(x, y)
            canvas.rotate(angle)
            canvas.drawString(0, 0, text)
            canvas.restoreState()
        canvas.drawString(100, 700, "The table gives the sales and the cost of each site.")

    text = read_pdf(draw_pdf(draw_page)).text
    assert list_rows(text) == [["Site", "Net sales", "Net cost"], *SITE_ROWS[1:]]
    assert text.endswith("|\n\nSide note")


@pytest.mark.parametrize("page_count", [1, 3])
def test_scan_with_long_stamp_is_rejected(page_count):
    def draw_page(canvas):
        draw_scan(canvas)
        canvas.drawString(20, 785, "DocuSign Envelope ID: 8F3A1C22-77B1-4E0D-9A55-0C1D2E3F4A5B")

    with pytest.raises(ExtractionError, match="is scanned"):
        read_pdf(draw_pdf(*[draw_page] * page_count))


def test_page_whose_content_was_cut_from_file_is_reported():
    content = draw_pdf("First.", "Second.", "Third.", pageCompression=0)
    start = content.rindex(b"endobj", 0, content.index(b"Second."))
    end = content.index(b"endobj", start + 1)
    assert read_pdf(content[:start] + content[end:]).omissions == [
        "has pages that were not read, because they are damaged: 2"
    ]


def test_ellipsis_in_quotation_is_kept():
    text = 'The court held that "the seller is liable . . . . The buyer is not."'
    assert read_pdf(draw_pdf(text)).text == text


@pytest.mark.parametrize("is_table", [False, True])
def test_line_numbers_are_removed_only_from_prose(is_table):
    lines = [
        f"the defendant did not deliver lot {number} to the plaintiff" for number in range(10, 38)
    ]

    def draw_page(canvas):
        for index, line in enumerate(lines):
            canvas.drawRightString(50, 740 - 24 * index, str(index + 1))
            canvas.drawString(80, 740 - 24 * index, line)
            canvas.drawString(450, 740 - 24 * index, "1.50" * is_table)

    text = read_pdf(draw_pdf(draw_page)).text
    if is_table:
        assert list_rows(text)[-1] == ["28", lines[-1], "1.50"]
    else:
        assert text == " ".join(lines)


def test_repeated_amount_and_resumed_section_title_are_kept():
    def make_page(title):
        def draw_page(canvas):
            canvas.drawString(50, 750, title)
            canvas.drawString(50, 600, "Services.")
            canvas.drawString(50, 80, "Total due: 500.00")

        return draw_page

    titles = ["Europe"] * 2 + ["Asia"] * 3 + ["Europe"] * 2
    blocks = read_pdf(draw_pdf(*map(make_page, titles))).text.split("\n\n")
    assert [block for block in blocks if block in titles] == ["Europe", "Asia", "Europe"]
    assert blocks.count("Total due: 500.00") == len(titles)


def test_text_typed_onto_page_is_read():
    def draw_page(canvas):
        canvas.drawString(50, 700, "Purchase price:")
        canvas.beginForm("typed", 0, 0, 170, 22)
        canvas.setFont("Helvetica", 10)
        canvas.drawString(2, 10, "five dollars")
        canvas.endForm()
        appearance = {"N": pdfdoc.PDFObjectReference(pdfdoc.xObjectName("typed"))}
        annotation = {
            "Subtype": "/FreeText",
            "Rect": pdfdoc.PDFArray([122, 690, 292, 712]),
            "AP": pdfdoc.PDFDictionary(appearance),
        }
        canvas._addAnnotation(pdfdoc.PDFDictionary(annotation))

    assert read_pdf(draw_pdf(draw_page)).text == "Purchase price: five dollars"


def test_embedded_file_of_pdf_is_reported():
    document, output = pdfium.PdfDocument(draw_pdf("See the exhibit.")), io.BytesIO()
    document.new_attachment("exhibit.txt").set_data(b"Exhibit")
    document.save(output)
    assert "embedded files that were not read" in read_pdf(output.getvalue()).omissions[0]


def test_struck_text_is_marked_in_both_formats():
    def draw_page(canvas):
        canvas.drawString(50, 700, "Interest is at most 105% a year.")
        start, end = (50 + canvas.stringWidth(f"Interest is {text}") for text in ("", "at most 10"))
        canvas.line(start, 703, end, 703)
        # Neither an underline nor a line across the page is a strikethrough.
        canvas.line(end, 698.5, end + 14, 698.5)
        canvas.drawString(50, 600, "Target.")
        canvas.line(20, 603, 580, 603)

    expected = ["Interest is ~~at most 10~~5% a year.", "Target."]
    assert read_pdf(draw_pdf(draw_page)).text.split("\n\n") == expected
    struck_runs = make_run("at most ", "<w:strike/>") + make_run("10", "<w:dstrike/>")
    runs = make_run("Interest is ") + struck_runs + make_run("5% a year.", '<w:strike w:val="0"/>')
    assert read_blocks(make_docx_paragraph(runs)) == expected[:1]


def make_field(xml):
    return f"<w:r><w:fldChar><w:ffData>{xml}</w:ffData></w:fldChar></w:r>"


def make_equation(xml):
    namespace = "http://schemas.openxmlformats.org/officeDocument/2006/math"
    return f'<oMath xmlns="{namespace}">{xml}</oMath>'


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        (make_field('<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>'), "☒"),
        (make_field('<w:checkBox><w:default w:val="0"/></w:checkBox>'), "☐"),
        (
            make_field(
                '<w:ddList><w:result w:val="1"/>'
                '<w:listEntry w:val="Ohio"/><w:listEntry w:val="Utah"/></w:ddList>'
            ),
            "Utah",
        ),
        (make_equation("<f><num><r><t>A+B</t></r></num><den><t>C</t></den></f>"), "(A+B)/(C)"),
        (make_equation("<sSup><e><d><t>1+r</t></d></e><sup><t>n</t></sup></sSup>"), "(1+r)^(n)"),
        ('<w:r><w:sym w:char="F0A3"/><w:sym w:char="F02D"/><w:t>5</w:t></w:r>', "≤−5"),
    ],
    ids=["checked", "unchecked", "drop-down list", "fraction", "power", "operators"],
)
def test_docx_value_that_is_stored_as_markup_is_read(runs, expected):
    assert read_blocks(make_docx_paragraph(runs)) == [expected]


def test_nested_docx_table_keeps_its_columns():
    rows = [["Account", "Debit", "Credit"], ["Sales", "", "1,000"]]
    table = make_table(*(map(make_cell, row) for row in rows))
    assert list_rows(*read_blocks(make_table([make_cell(table)]))) == rows
    assert "(Sales; ; 1,000)" in read_blocks(make_table([make_cell("Ledger"), make_cell(table)]))[0]


def test_image_in_docx_is_reported():
    image = '<blip xmlns="http://schemas.openxmlformats.org/drawingml/2006/main"/>'
    runs = make_run("Results:") + f"<w:r><w:drawing>{image}</w:drawing></w:r>"
    result = read_docx(build_docx(make_docx_paragraph(runs)))
    assert result.omissions == ["has images that were not read"]


def test_embedded_worksheet_of_docx_is_reported():
    content = build_docx(make_docx_paragraph(make_run("Results:") + "<w:r><w:object/></w:r>"))
    assert "worksheets, charts or diagrams that were not read" in read_docx(content).omissions[0]
