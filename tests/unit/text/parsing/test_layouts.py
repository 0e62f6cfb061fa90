import json

import pytest

from serve_app.text.parsing.model import PassageKind
from serve_app.text.parsing.parser import parse_document
from tests.unit.text.parsing.structure import build_outline, get_heading_path


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("name,note,sum\r\n", 'part {},"Sold, paid.\nGone",12.5\r\n'),
        ("name;note;sum\n", "part {};sold;12,5\n"),
        ("name\tnote\tsum\n", "part {}\t\tnone\n"),
        ("name        sum   state\n", "part {:<4}   120   open\n"),
        (" name | sum\n------+-----\n", " part {} | 12\n"),
        (
            "| name | sum |\n+======+=====+\n",
            "| part {} | 12 |\n+------+-----+\n",
        ),
    ],
)
@pytest.mark.parametrize("fence", ["", "```\n"])
def test_each_row_is_one_passage_with_header_as_parent(header, row, fence):
    rows = [row.format(index) for index in range(400)]
    document = parse_document(f"{fence}{header}{''.join(rows)}{fence}")
    header_index = document.passages.index(header)
    assert document.passages[header_index + 1 : header_index + 401] == rows
    assert set(document.parents[header_index + 1 : header_index + 401]) == {header_index}


def test_second_html_header_row_is_parent_of_rows():
    header = "<table><tr><th>2020</th></tr><tr><th>name</th><th>sum</th></tr>"
    document = parse_document(f"{header}<tr><td>a</td><td>1</td></tr></table>")
    assert document.parents.tolist() == [-1, 0, 1]


def test_list_items_ending_in_semicolons_are_not_table():
    assert set(parse_document("a. the date of each disclosure;\n" * 6).kinds) == {PassageKind.PROSE}


def test_log_line_is_one_passage():
    line = "2024-05-01 12:00:00 ERROR the connection to the store was refused. Giving up; bye\n"
    assert parse_document(line * 5).passages == [line] * 5


@pytest.mark.parametrize("indent", [None, 2])
def test_json_array_is_split_between_objects(indent):
    text = json.dumps([{"name": "a long enough name" * 3, "sum": 1}] * 50, indent=indent)
    assert all(
        passage.count("{") == passage.count("}") == 1 for passage in parse_document(text).passages
    )


def test_code_heading_path_has_class_and_function_but_no_comment():
    document = parse_document("class A:\n    def f(self):\n        # why\n        return 1\n")
    assert get_heading_path(document, len(document.passages) - 1) == ("class A:", "def f(self):")


@pytest.mark.parametrize(
    "line", ["（二）审议批准董事会的报告\n；", "依照本法\n第八条、第九条\n办理。"]
)
def test_wrapped_line_does_not_end_article(line):
    text = f"第五条 股东会行使下列职权：\n（一）选举董事；\n{line}\n第六条 公司设董事会。"
    assert [section.clause_number for section in build_outline(parse_document(text))] == [
        "第五条",
        "第六条",
    ]


def test_article_may_start_with_character_that_is_also_unit():
    text = "第四条 公司设董事会。\n第五条 年度报告应当公开。\n第六条 个人不得兼任。"
    assert [section.clause_number for section in build_outline(parse_document(text))] == [
        "第四条",
        "第五条",
        "第六条",
    ]
