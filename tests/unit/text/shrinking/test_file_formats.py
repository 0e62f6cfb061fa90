"""Variants of CSV dialect and line ending are shrunk like the canonical dialect."""

import csv
import io

import pytest

from serve_app.text.parsing.parser import parse_document
from serve_app.text.shrinking.passage_table import GAP_MARKER
from tests.unit.text.shrinking.prompts import (
    CONTRACT,
    FACT,
    QUESTION,
    generate_english,
    join_texts,
    make_user_message,
    run_shrink,
)

TABLE = [["id", "customer", "note", "amount"]]
TABLE += [
    [index, "Zebediah" if index == 217 else "Ann", "Late. Call, or write", index / 4]
    for index in range(400)
]
LINE_ENDS = ["\n", "\r\n", "\r", "\r\r\n"]


def format_csv_lines(table, **dialect):
    file = io.StringIO()
    csv.writer(file, lineterminator="\n", **dialect).writerows(table)
    return file.getvalue().splitlines()


CSV_DIALECTS = {
    "default": format_csv_lines(TABLE),
    "all quoted": format_csv_lines(TABLE, quoting=csv.QUOTE_ALL),
    "all quoted, with BOM": format_csv_lines(TABLE, quoting=csv.QUOTE_ALL),
    "semicolons": format_csv_lines(TABLE, delimiter=";"),
    "tabs": format_csv_lines(TABLE, delimiter="\t"),
    "pipes": format_csv_lines(TABLE, delimiter="|"),
    "spaced": [
        line.replace("\t", ", ")
        for line in format_csv_lines(TABLE, delimiter="\t", quoting=csv.QUOTE_NONNUMERIC)
    ],
    "two spaced columns": [f"{row[1]}, {row[3]}" for row in TABLE],
}
CSV_DIALECTS["all quoted, with BOM"][0] = "\ufeff" + CSV_DIALECTS["all quoted"][0]


@pytest.mark.parametrize("line_end", [*LINE_ENDS, "\n\n", "\n \n"])
@pytest.mark.parametrize("dialect", CSV_DIALECTS)
def test_csv_keeps_header_and_complete_rows_including_answer(dialect, line_end):
    lines = CSV_DIALECTS[dialect]
    text = f"{generate_english(40)}{line_end.join(lines)}\n\n{generate_english(40, 1)}"
    result = run_shrink(
        [make_user_message(text), make_user_message("What does Zebediah owe?")],
        200,
        "paragraph_rank",
    )
    kept_lines = result.messages[0]["content"].replace(GAP_MARKER, "\n").splitlines()
    assert {lines[0], lines[218]} <= set(kept_lines)
    assert {line for line in kept_lines if "Ann" in line or "Call" in line} <= set(lines)


def test_csv_cells_are_not_detected_as_question():
    rows = [f"Where is lamp {index}?,By window {index}\n" for index in range(300)]
    rows[217] = "Where is the zebra?,Outside\n"
    text = "".join(["question,answer\n", *rows])
    kept_text = join_texts(
        *run_shrink([make_user_message(f"{text}\nAnd the zebra?")], 97, "paragraph_rank").messages
    )
    assert kept_text.startswith(f"question,answer\n{GAP_MARKER}")
    assert rows[217] in kept_text


@pytest.mark.parametrize("separator", ["\n", "\n\n"])
@pytest.mark.parametrize("cell", ["7", "much"])
@pytest.mark.parametrize(
    "question",
    [
        "From this table, tell me what Zebediah owes",
        "Hello, please check, what does Zebediah owe",
        "Hello, team\nPlease find what Zebediah owes.",
        "请看下表,Zebediah欠多少钱",
    ],
)
def test_question_with_commas_is_not_detected_as_csv_header(question, cell, separator):
    comma_count = question.count(",")
    header, row = "name" + ",amount" * comma_count, f",{cell}" * comma_count + "\n"
    text = f"{question}{separator}{header}\n{f'Ann{row}' * 200}Zebediah{row}{f'Ann{row}' * 200}"
    kept_text = join_texts(*run_shrink([make_user_message(text)], 200, "paragraph_rank").messages)
    assert kept_text.startswith(question)
    assert header in kept_text
    assert f"Zebediah{row}" in kept_text


@pytest.mark.parametrize("layout", ["{0}\n\n{1}\n", "{0}\n{1}\n", "{1}\n{0}\n\n"])
def test_question_next_to_short_table_is_used_as_query(layout):
    question = "Using the contract below, find the termination fee"
    table = "name,amount\n" + "".join(f"p{index},{index}\n" for index in range(10))
    text = layout.format(question, table) + CONTRACT
    kept_text = join_texts(*run_shrink([make_user_message(text)], 200, "paragraph_rank").messages)
    assert question in kept_text
    assert FACT in kept_text


@pytest.mark.parametrize("line_end", LINE_ENDS)
def test_markdown_structure_is_independent_of_line_ending(line_end):
    table = "| a | b |\n|---|---|\n| 1 | 2 |\n\n"
    text = "".join(
        f"# Part {index}\n\n{generate_english(32, index)}- one\n- two\n\n{table}"
        for index in range(3)
    )
    expected, actual = parse_document(text), parse_document(text.replace("\n", line_end))
    assert [passage.replace(line_end, "\n") for passage in actual.passages] == expected.passages
    assert actual.parents.tolist() == expected.parents.tolist()


@pytest.mark.parametrize("line_end", LINE_ENDS)
def test_question_is_detected_with_any_line_ending(line_end):
    text = f"{CONTRACT}{QUESTION}\n\nA) None\nB) Some".replace("\n", line_end)
    kept_text = join_texts(*run_shrink([make_user_message(text)], 200, "paragraph_rank").messages)
    assert FACT in kept_text
    assert kept_text.endswith(text[text.index(QUESTION) :])
