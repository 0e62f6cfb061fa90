import pytest

from serve_app.text.parsing.model import PassageKind
from serve_app.text.parsing.parser import parse_document
from tests.unit.text.parsing.structure import get_ancestor_indices

HEADER = "name,city,sum\n"
ROWS = [f"part {index},Oslo,{index}.5\n" for index in range(12)]


def get_ancestors(text, row):
    """Return the header lines and captions of `row`, outermost first."""
    document = parse_document(text)
    passages = [passage.strip() for passage in document.passages]
    indices = get_ancestor_indices(document, passages.index(row.strip()))
    return [passages[index] for index in indices]


@pytest.mark.parametrize("row_index", [0, 1, 2, 6])
@pytest.mark.parametrize(
    "inserted_text",
    [
        "\n",
        "  \n",
        "\n" * 8,
        ",,\n",
        "checked by Ann\n",
        "short,1\n",
        "part 99,Os\nlo,3\n",
    ],
)
def test_rows_keep_header_after_blank_or_irregular_line(inserted_text, row_index):
    text = "".join([HEADER, *ROWS[:row_index], inserted_text, *ROWS[row_index:]])
    assert get_ancestors(text, ROWS[-1])[0] == HEADER.strip()


@pytest.mark.parametrize(
    "header_lines",
    [
        ["Part,,Money", "name,city,sum"],
        ["name,city,sum", ",,EUR"],
        ["Parts sold,,", "name,city,sum"],
        ["name,0.5,1.0"],
        ['"name","city\nor town","the ""sum"""'],
        ["name, city (if known), sum in €"],
    ],
)
def test_every_header_line_is_ancestor_of_rows(header_lines):
    assert get_ancestors("\n".join([*header_lines, "".join(ROWS)]), ROWS[-1]) == header_lines


@pytest.mark.parametrize("separator_text", ["\n", "\nCosts\n", "\nCosts\n\n"])
@pytest.mark.parametrize("header", ["item,place,cost", "item,2023,2024"])
def test_second_table_with_same_column_count_has_separate_header(separator_text, header):
    rows = [f"lot {index},7,8\n" for index in range(6)]
    text = "".join([HEADER, *ROWS, separator_text, header, "\n", *rows])
    assert get_ancestors(text, rows[-1])[-1] == header


SHEETS = {
    "words": ("name,city,team", "name,home,reason", "{},Oslo,Blue\n"),
    "figures": ("name,FY21,FY22", "name,Q1,Q2", "{},7,8\n"),
    "two columns": ("name,FY21", "name,Q1", "{},7\n"),
}


def parse_two_sheets(sheet_type, title, separator=","):
    first_header, second_header, row = (line.replace(",", separator) for line in SHEETS[sheet_type])
    first_sheet = f"{title.format('Approved')}\n{first_header}\n{row.format('Ann') * 9}"
    second_sheet = (
        f"{title.format('Banned')}\n{second_header}\n{row.format('Bo') * 9}{row.format('Zeb')}"
    )
    return get_ancestors(first_sheet + second_sheet, row.format("Zeb")), second_header


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("sheet_type", SHEETS)
@pytest.mark.parametrize("title", ["### {}", "### {}, by team, 2024", "Sheet: {}", "{}", "{}.csv"])
def test_title_ends_previous_table_without_blank_line(title, sheet_type, separator):
    ancestors, header = parse_two_sheets(sheet_type, title, separator)
    assert ancestors == [title.format("Banned"), header]


@pytest.mark.parametrize("sheet_type", ["words", "figures"])
@pytest.mark.parametrize("title", ["{},,", "these were {}", "{} follow."])
def test_header_after_note_or_padded_title_is_parent_of_rows(title, sheet_type):
    ancestors, header = parse_two_sheets(sheet_type, title)
    assert ancestors[-1] == header


@pytest.mark.parametrize("title", ["### Unpaid", "Sheet: Unpaid", "Unpaid", "Unpaid,,"])
def test_title_between_rows_is_ancestor_of_following_rows(title):
    text = "".join(["### Paid\n", HEADER, *ROWS[:6], title, "\n", *ROWS[6:]])
    assert title in get_ancestors(text, ROWS[-1])


@pytest.mark.parametrize(
    "introduction", ["Our parts, by city, in full\n", "零件,城市,金额如下\n\n"]
)
def test_introductory_line_is_caption_not_header(introduction):
    assert parse_document("".join([introduction, HEADER, *ROWS])).kinds[0] == PassageKind.CAPTION


def test_row_group_label_does_not_close_subheader():
    text = "Part\tShare\tShare\n\t2023\t2024\n" + "Bolts\t1%\t2%\n" * 4 + "Tools\t\t\n"
    ancestors = get_ancestors(text + "Saws\t3%\t4%\nAxes\t5%\t6%\n", "Axes\t5%\t6%")
    assert ancestors == ["Part\tShare\tShare", "2023\t2024", "Tools"]


def test_non_numeric_table_keeps_header_after_blank_line():
    text = "name,city\n" + "Ann,Oslo\n" * 5 + "\n" + "Bo,Lima\n" * 5 + "Cy,Rome\n"
    assert get_ancestors(text, "Cy,Rome")[0] == "name,city"


def test_markdown_table_keeps_header_after_blank_line():
    text = "| a | b |\n|---|---|\n| 1 | 2 |\n\n| 3 | 4 |\n| 5 | 6 |\n"
    assert get_ancestors(text, "| 5 | 6 |") == ["| a | b |\n|---|---|"]


@pytest.mark.parametrize("separator", [",", ", "])
def test_sentence_after_table_is_not_row(separator):
    table = "".join([HEADER, *ROWS]).replace(",", separator)
    assert (
        parse_document(f"{table}\nIn all, 12 parts were sold, and paid for.\n").kinds[-1]
        == PassageKind.PROSE
    )


@pytest.mark.parametrize(
    "text",
    [
        "When the goods arrive at the buyer's yard, the buyer\n" * 12,
        "Yes, I think so.\n\n" * 12,
        "1.\tThe buyer pays\n\n" * 12,
        "total = add(total, item)\n" * 12,
    ],
)
def test_prose_or_code_with_equal_separator_counts_is_not_table(text):
    assert PassageKind.TABLE_ROW not in parse_document(text).kinds


def test_min_chars_does_not_split_quoted_cell():
    text = "note,id\n" + '"A note that is long enough\nand goes on",1\n' * 20
    assert all(
        passage.count('"') % 2 == 0 for passage in parse_document(text, min_chars=16).passages
    )


def test_min_chars_may_extend_past_end_of_text():
    assert "".join(parse_document("# a\n" * 50, min_chars=64).passages) == "# a\n" * 50
