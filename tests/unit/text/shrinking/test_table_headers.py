import json

import pytest

from tests.unit.text.shrinking.prompts import (
    TRUNCATING_STRATEGIES,
    generate_english,
    join_texts,
    make_user_message,
    run_shrink,
)

NAMES = [f"Part {index}" for index in range(150)]
NAMES[97] = "Royalties"
ROWS = [[name, 1000 + index, 2000 + index] for index, name in enumerate(NAMES)]
COLUMNS = ["item", "FY2023", "FY2024"]


def format_rows(template, rows=ROWS):
    return "".join(template.format(*row) for row in rows)


HTML_ROWS = format_rows("<tr><td>{}</td><td>{:,}</td><td>{:,}</td></tr>")
HTML_YEARS = "<tr><td>FY2023</td><td>FY2024</td></tr>"
LAYOUT_ROW = "  {:<38}   $   {:,}     $   {:,}\n"
LAYOUT_HEADER = f"{'':46}Year Ended June 30,\n{'':45}FY2023        FY2024\n{'':48}(in thousands)\n"
TABLES = {
    "html rowspan": '<table><tr><td rowspan="3">item</td><td colspan="2">Group</td></tr>'
    f"{HTML_YEARS}<tr><td>thousands</td><td>thousands</td></tr>{HTML_ROWS}</table>",
    "html thead": "<table>\n<caption>In thousands</caption>\n<thead>\n<tr><th>Group</th></tr>\n"
    f"{HTML_YEARS}\n<tr><th>item</th><th>net</th><th>net</th></tr>\n</thead>\n{HTML_ROWS}</table>",
    "markdown": "| | Year ended | |\n|-|-|-|\n| (In thousands) | FY2023 | FY2024 |\n"
    + format_rows("| {} | {:,} | {:,} |\n"),
    "layout with group labels": f"{LAYOUT_HEADER}Costs:\n{format_rows(LAYOUT_ROW, ROWS[:50])}\n"
    f"Income:\n  A label that wraps onto the\n{format_rows(LAYOUT_ROW, ROWS[50:])}",
    "layout across pages": f"{LAYOUT_HEADER}{format_rows(LAYOUT_ROW, ROWS[:50])}\n"
    f"{'':30}Page 4\n\f{format_rows(LAYOUT_ROW, ROWS[50:])}",
    "collapsed gaps": "Income (in thousands)\nYear Ended June 30,\nFY2023 FY2024\nCosts:\n"
    + format_rows("{} $ {:,} {:,}\n"),
    "json": json.dumps({"unit": "thousands", "columns": COLUMNS, "rows": ROWS}),
    "json indented": json.dumps(
        {"unit": "thousands", "result": {"columns": COLUMNS, "rows": ROWS}}, indent=1
    ),
    "json columns last": json.dumps({"rows": ROWS, "columns": COLUMNS, "unit": "thousands"}),
    "json header row": json.dumps([["thousands", *COLUMNS[1:]], *ROWS]),
    "json index": json.dumps(
        {"unit": "thousands", "columns": COLUMNS, "index": list(range(900)), "data": ROWS}
    ),
    "json records": json.dumps(
        {"unit": "thousands", "data": [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]}
    ),
    "json fenced": f"```json\n{json.dumps({'thousands': COLUMNS, 'rows': ROWS})}\n```",
    "json truncated": json.dumps({"unit": "thousands", "columns": COLUMNS, "rows": ROWS})[:-30],
    "python repr": "Result: " + repr({"unit": "thousands", "columns": COLUMNS, "rows": ROWS}),
}


def shrink_text(text, question, target_tokens, strategy="paragraph_rank"):
    messages = [make_user_message(text), make_user_message(question)]
    return join_texts(*run_shrink(messages, target_tokens, strategy).messages)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_kept_row_has_all_header_rows_and_unit(name, newline):
    text = f"{generate_english(20)}{TABLES[name]}\n\n{generate_english(20, 1)}"
    kept_text = shrink_text(text.replace("\n", newline), "What were royalties?", 330).replace(
        ",", ""
    )
    for expected in ("Royalties", "1097", "2097", "FY2023", "FY2024", "thousands"):
        assert expected in kept_text


def test_row_keeps_its_own_group_label():
    kept_text = shrink_text(TABLES["layout with group labels"], "What were royalties?", 150)
    assert "Income:" in kept_text


@pytest.mark.parametrize("strategy", TRUNCATING_STRATEGIES)
@pytest.mark.parametrize("target_tokens", range(70, 160, 15))
def test_header_is_not_kept_without_row(strategy, target_tokens):
    table = "| Warehouse | Stock |\n|-|-|\n" + f"| {'very ' * 60}long | 1,200 |\n" * 9
    text = f"{generate_english(1)}\n\n{table}\n{generate_english(20)}"
    kept_text = shrink_text(text, "Which stock is low?", target_tokens, strategy)
    assert ("Warehouse" in kept_text) == ("1,200" in kept_text)


def test_row_with_empty_first_cell_is_kept_without_preceding_rows():
    rows = [f"| | {name} | Oslo |\n" for name in ["Ann"] * 100 + ["Zoe"] + ["Bob"] * 100]
    header = "| Team | Name | City |\n|-|-|-|\n"
    kept_text = shrink_text(header + "".join(rows), "Where does Zoe live?", 150)
    assert header in kept_text
    assert rows[100] in kept_text
