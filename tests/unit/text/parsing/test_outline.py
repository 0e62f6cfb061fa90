import pytest

from serve_app.text.parsing.model import BlockType, PassageKind
from serve_app.text.parsing.parser import parse_document
from tests.unit.text.parsing.structure import build_outline, get_ancestor_indices

SENTENCE = "The goods travel by river and are paid for on the day that they arrive."


def parse_outline(text):
    return [
        (section.clause_number, section.heading_path)
        for section in build_outline(parse_document(text))
    ]


def get_ancestors(text, substring):
    document = parse_document(text)
    index = next(index for index, passage in enumerate(document.passages) if substring in passage)
    return [
        document.passages[ancestor].strip().partition("\n")[0]
        for ancestor in reversed(get_ancestor_indices(document, index))
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\n\n"])
def test_chinese_articles_are_clauses_under_chapter_heading(newline):
    lines = [
        "第一章 总则",
        "第一条 为了规范，制定本法。",
        "（一）名称；",
        "第二条 依照第一条办理。",
    ]
    path = ("第一章 总则",)
    assert parse_outline(newline.join(lines)) == [("", path), ("第一条", path), ("第二条", path)]


@pytest.mark.parametrize("separator", [" ", "\n", "\n\n"])
def test_english_clauses_are_detected_with_or_without_line_breaks(separator):
    clauses = ["Article V Payment.", f"Section 5.1 Late Fees. {SENTENCE}", f"5.2 {SENTENCE}"]
    text = separator.join(clauses)
    assert parse_outline(text) == [
        ("Article V", ("Article V Payment.",)),
        ("Section 5.1", ("Article V Payment.", "Section 5.1 Late Fees.")),
        ("5.2", ("Article V Payment.",)),
    ]
    assert [section.text.strip() for section in build_outline(parse_document(text))] == clauses


def test_reference_or_number_at_line_start_is_not_clause():
    assert parse_outline("The buyer pays under\nSection 4.2 of this deal, about\n1.5 million.") == [
        ("", ())
    ]


def test_speaker_labels_start_speaker_turns():
    text = f"Ann Lee: {SENTENCE} {SENTENCE}\nChair: yes\n发言人1：大家好"
    assert parse_document(text).block_types.tolist() == [
        BlockType.SPEAKER_TURN,
        BlockType.NONE,
        BlockType.SPEAKER_TURN,
        BlockType.SPEAKER_TURN,
    ]


def test_fenced_code_is_one_passage_without_headings():
    text = "# Use\n```sh\n# install it\nmake. Then run.\n```\nDone."
    assert parse_document(text).kinds.tolist() == [
        PassageKind.HEADING,
        PassageKind.CODE,
        PassageKind.PROSE,
    ]


def test_table_tag_in_prose_does_not_start_table():
    assert set(parse_document(f"Use a <table> for this. {SENTENCE}").kinds) == {PassageKind.PROSE}


def test_table_split_by_page_break_keeps_first_header_and_caption():
    pages = "".join(f"{'好' * 400}。\n{page} / 9\n年度报告\n" for page in range(1, 6))
    table = "单位：元\n| 项目 | 本年 |\n|-|-|\n| 甲 | 1.5 |\n"
    table += "6 / 9\n年度报告\n| 乙 | 2.5 |\n|-|-|\n| 丙 | 3.5 |\n"
    assert get_ancestors(pages + table, "丙") == ["| 乙 | 2.5 |", "| 项目 | 本年 |", "单位：元"]


def test_row_ancestors_include_subheader_and_row_group():
    text = "| a | b | c |\n|-|-|-|\n| | 2023 | 2024 |\n| Per share | | |\n| Basic | 1.5 | 2.5 |\n"
    assert get_ancestors(text, "Basic") == [
        "| Per share | | |",
        "| | 2023 | 2024 |",
        "| a | b | c |",
    ]


def test_table_does_not_inherit_previous_caption():
    text = "Sales\n\n| a |\n|-|\n| 1 |\n\nCosts\n\n| b |\n|-|\n| 2 |\n\n| c |\n|-|\n| 3 |\n"
    assert (get_ancestors(text, "2"), get_ancestors(text, "3")) == (["| b |", "Costs"], ["| c |"])


def test_page_break_does_not_split_sentence():
    text = "The buyer will not make an offer of\n\n- 11 -\n\nemployment to anyone."
    assert parse_document(text).passages == [text]


def test_nested_list_depth_is_bounded():
    assert len(get_ancestors("These:\n" + "(a) more of these:\n" * 100 + "(b) last", "last")) == 1
