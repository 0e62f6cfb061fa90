import pytest

from serve_app.text.files.docx import package
from serve_app.text.files.docx.number_formats import format_number
from serve_app.text.files.docx.reader import read_docx
from serve_app.text.files.model import ExtractionError
from tests.support.sample_files import build_docx, build_text_docx, build_zip, make_run
from tests.support.sample_files import make_docx_paragraph as make_paragraph


def make_level(depth, number_format, template, extra=""):
    return (
        f'<w:lvl w:ilvl="{depth}"><w:start w:val="1"/><w:numFmt w:val="{number_format}"/>'
        f'<w:lvlText w:val="{template}"/>{extra}</w:lvl>'
    )


NUMBERING = (
    '<w:abstractNum w:abstractNumId="0">'
    + make_level(0, "upperRoman", "Article %1")
    + make_level(1, "decimalZero", "%1.%2", '<w:isLgl/><w:pStyle w:val="Clause"/>')
    + make_level(2, "lowerLetter", "(%3)")
    + '</w:abstractNum><w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    '<w:num w:numId="2"><w:abstractNumId w:val="0"/>'
    '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="9"/></w:lvlOverride></w:num>'
)
STYLES = (
    '<w:style w:styleId="Heading1"><w:pPr><w:outlineLvl w:val="0"/></w:pPr></w:style>'
    '<w:style w:styleId="Clause"><w:pPr><w:numPr><w:numId w:val="1"/></w:numPr></w:pPr></w:style>'
    '<w:style w:styleId="Boxed"><w:basedOn w:val="Clause"/></w:style>'
)
DELETED_MARK = "<w:rPr><w:del/></w:rPr>"


def make_item(content, depth, list_id=1, properties=""):
    numbering = f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{list_id}"/></w:numPr>'
    return make_paragraph(content, numbering + properties)


def make_table(*rows):
    return f"<w:tbl>{''.join(f'<w:tr>{"".join(row)}</w:tr>' for row in rows)}</w:tbl>"


def make_cell(text="", properties=""):
    content = text if text.startswith("<") else make_paragraph(text)
    return f"<w:tc><w:tcPr>{properties}</w:tcPr>{content}</w:tc>"


def read_blocks(*elements, **parts):
    content = build_docx("".join(elements), numbering=NUMBERING, styles=STYLES, **parts)
    return read_docx(content).text.split("\n\n")


def test_automatic_numbering_is_computed():
    assert read_blocks(
        make_item("Price", 0, properties='<w:pStyle w:val="Heading1"/>'),
        make_paragraph("Fees.", '<w:pStyle w:val="Clause"/>'),
        make_item("setup;", 2),
        make_item("support.", 2),
        make_paragraph("Taxes.", '<w:pStyle w:val="Boxed"/>'),
        make_item("duty.", 2),
        make_item("Not numbered.", 1, list_id=0, properties='<w:pStyle w:val="Clause"/>'),
        make_item("Term", 0),
        make_item("Notice.", 1),
        make_item("Annex", 0, list_id=2),
        make_item("Rates", 0, list_id=2),
    ) == [
        "# Article I Price",
        "1.01 Fees.",
        "(a) setup;",
        "(b) support.",
        "1.02 Taxes.",
        "(a) duty.",
        "Not numbered.",
        "Article II Term",
        "2.01 Notice.",
        "Article IX Annex",
        "Article X Rates",
    ]


@pytest.mark.parametrize(
    ("number", "number_format", "expected"),
    [
        (28, "lowerLetter", "bb"),
        (49, "lowerRoman", "xlix"),
        (12, "ordinal", "12th"),
        (22, "ordinal", "22nd"),
        (10, "chineseCountingThousand", "十"),
        (15, "japaneseCounting", "十五"),
        (105, "chineseCountingThousand", "一百零五"),
        (110, "chineseCountingThousand", "一百一十"),
        (3, "ideographTraditional", "丙"),
        (30, "decimalEnclosedCircle", "30"),
        (10**9, "upperLetter", "1000000000"),
    ],
)
def test_number_is_formatted(number, number_format, expected):
    assert format_number(number, number_format) == expected


def test_tracked_changes_are_accepted():
    deletion = "<w:del><w:r><w:delText>30</w:delText></w:r></w:del>"
    assert read_blocks(
        make_item(f"{make_run('Pay in ')}{deletion}<w:ins>{make_run('60 days.')}</w:ins>", 2),
        make_item(deletion, 2, properties=DELETED_MARK),
        make_item(f"<w:moveFrom>{make_run('Old.')}</w:moveFrom>{make_run('Stay.')}", 2),
        make_paragraph("Joined ", DELETED_MARK),
        make_paragraph(f"<w:moveTo>{make_run('here.')}</w:moveTo>"),
        make_table([make_cell("Kept")], ["<w:trPr><w:del/></w:trPr>", make_cell("Removed")]),
    ) == ["(a) Pay in 60 days.", "(b) Stay.", "Joined here.", "Kept"]


def test_footnote_is_inlined_once():
    reference = '<w:r><w:footnoteReference w:id="2"/></w:r>'
    note = make_paragraph(make_run("Excludes VAT.") + reference)
    assert read_blocks(
        make_paragraph(make_run("The fee is 500") + reference + make_run(".")),
        footnotes=f'<w:footnote w:id="2">{note}</w:footnote>',
    ) == ["The fee is 500 [Footnote: Excludes VAT.]."]


def test_only_displayed_text_is_read_and_only_once():
    text_box = f"<w:txbxContent>{make_paragraph('Boxed.')}</w:txbxContent>"
    content = (
        f"<w:r><w:instrText>REF a</w:instrText></w:r><w:hyperlink>{make_run('Link.')}</w:hyperlink>"
        f"{make_run('Hidden', '<w:vanish/>')}<w:r><mc:AlternateContent><mc:Choice>{text_box}"
        f"</mc:Choice><mc:Fallback>{text_box}</mc:Fallback></mc:AlternateContent></w:r>"
    )
    assert read_blocks(
        f"<w:sdt><w:sdtContent>{make_paragraph(content)}</w:sdtContent></w:sdt>",
        header=make_paragraph("Contract 17"),
        footer=make_paragraph("Page 1 of 3"),
    ) == ["Contract 17", "Link.", "Boxed."]


def test_merged_cells_become_self_contained_rows():
    first, next_ = '<w:vMerge w:val="restart"/>', "<w:vMerge/>"
    nested_table = make_table([make_cell("a"), make_cell("b|c")])
    table = make_table(
        [make_cell("Prices", '<w:gridSpan w:val="3"/>')],
        [make_cell("Region", first), make_cell("Fee", '<w:gridSpan w:val="2"/>')],
        [make_cell("", next_), make_cell("2018"), make_cell("2019")],
        [make_cell("North", first), make_cell("1.5"), make_cell("2.5")],
        [make_cell("", next_), make_cell("waived", '<w:gridSpan w:val="2"/>')],
        ['<w:trPr><w:gridBefore w:val="1"/></w:trPr>', make_cell(nested_table)],
    )
    assert read_blocks(table) == [
        "Prices",
        "| Region | Fee 2018 | Fee 2019 |\n|---|---|---|\n| North | 1.5 | 2.5 |\n"
        "| North | waived |  |\n|  | (a; b¦c) |  |",
    ]


def test_external_entity_is_not_resolved(tmp_path):
    (path := tmp_path / "entity.txt").write_text("entity text")
    document = (
        f'<!DOCTYPE d [<!ENTITY e SYSTEM "{path.as_uri()}">]>'
        f'<w:document xmlns:w="{package.W[1:-1]}">'
        "<w:p><w:r><w:t>Body.&e;</w:t></w:r></w:p></w:document>"
    )
    links = '<Relationships><Relationship Type="x/officeDocument" Target="d.xml"/></Relationships>'
    assert read_docx(build_zip({"_rels/.rels": links, "d.xml": document})).text == "Body."


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (build_text_docx("Text.")[:200], "is damaged or truncated"),
        (build_docx("<w:p>"), "is damaged: its part 'word/document.xml'"),
        (build_docx("<w:p/>"), "has no text"),
        (build_docx("<w:p><w:r><w:drawing/></w:r></w:p>"), "is scanned"),
        (build_zip({"xl/workbook.xml": ""}), "is an Excel workbook, which is not supported"),
        (build_zip({"a.txt": "a"}), "is a ZIP archive, which is not supported"),
        (build_text_docx("a" * 2**20), "more than 1 MiB of XML when unpacked"),
    ],
    ids=["truncated", "invalid XML", "empty", "images", "xlsx", "zip", "too large"],
)
def test_unreadable_docx_is_rejected_with_its_cause(monkeypatch, content, expected_message):
    monkeypatch.setattr(package, "MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(ExtractionError, match=expected_message):
        read_docx(content)
