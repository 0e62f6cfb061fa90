import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from serve_app.text.language.sentences import MAX_SENTENCE_BYTES
from serve_app.text.parsing.headings import extract_title
from serve_app.text.parsing.model import NO_PARENT, PassageKind
from serve_app.text.parsing.parser import parse_document

FRAGMENTS = [
    "# A\n",
    "第一节 概述\n",
    "|a|b|\n",
    "|-|-|\n",
    "\n",
    "\r\n",
    " ",
    "\ufeff",
    "好。" * 50,
]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text()).map("".join), st.sampled_from([0, 30]))
def test_passages_concatenate_to_text_and_parents_precede_children(text, min_chars):
    document = parse_document(text, min_chars)
    assert "".join(document.passages) == text
    assert all(document.passages)
    assert all(parent < passage for passage, parent in enumerate(document.parents))


@pytest.mark.parametrize(
    "line",
    [
        "第五节 重要事项",
        "三、主营业务",
        "（二）经营模式",
        "1、管理模式",
        "ARTICLE V",
        "4.2 Term of Use",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_heading_is_parent_of_following_text(line, newline):
    document = parse_document(f"\ufeff{line}{newline}Some text.")
    assert document.kinds.tolist() == [PassageKind.HEADING, PassageKind.PROSE]
    assert document.parents.tolist() == [NO_PARENT, 0]
    assert extract_title(document.passages[0]) == line


@pytest.mark.parametrize(
    "line",
    ["二、公司全体董事出席会议。", "1. The buyer pays on delivery", "Section 4 shall survive"],
)
def test_numbered_sentence_is_not_heading(line):
    assert set(parse_document(f"{line}\nSome text.").kinds) == {PassageKind.PROSE}


def test_heading_closes_sections_at_same_or_deeper_level():
    document = parse_document("# A\n## B\n### C\n## D\ntext\n# E\n")
    assert document.parents.tolist() == [NO_PARENT, 0, 1, 0, 3, NO_PARENT]


def test_row_parent_is_header_of_same_table():
    document = parse_document("# T\n| a |\n|---|\n| 1 |\n| 2 |\n\n| b |\n|---|\n| 3 |\n")
    assert document.passages[1] == "| a |\n|---|\n"
    assert document.parents.tolist() == [NO_PARENT, 0, 1, 1, 0, 4]


def test_prose_is_not_split_at_abbreviations_decimals_or_hard_line_breaks():
    sentence = "Dr. Lee of Acme Inc. paid 3.5 dollars, e.g. by\ncheque, to J. Smith at noon. "
    passages = parse_document(sentence * 40).passages
    assert len(passages) > 5
    assert all(passage.endswith("noon. ") for passage in passages)


def test_lines_without_sentence_punctuation_are_split_at_line_ends():
    passages = parse_document("12:00 worker up\n" * 1000).passages
    assert len(passages) > 5
    assert all(passage.endswith("\n") for passage in passages)


@pytest.mark.parametrize("fragment", ["7", " ", "\n", "字", "word ", "|", "."])
def test_passage_length_is_bounded_for_text_without_breaks(fragment):
    assert max(map(len, parse_document(fragment * 20_000).passages)) <= MAX_SENTENCE_BYTES


def test_min_chars_bounds_passage_count_for_short_rows():
    assert len(parse_document("|a|\n" * 10_000, min_chars=400).passages) <= 100
