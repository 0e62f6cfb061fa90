import re

import pytest

from serve_app.text.shrinking.passage_table import GAP_MARKER
from tests.unit.text.shrinking.prompts import (
    QUESTION,
    TRUNCATING_STRATEGIES,
    generate_chinese,
    generate_english,
    join_texts,
    make_assistant_message,
    make_user_message,
    run_shrink,
)

CLAUSES = {
    "chinese": [
        f"第{index}条 {generate_chinese(2, index)}\n但是，{generate_chinese(1, -index)}\n"
        for index in range(1, 60)
    ],
    "english": [
        f"{index}.1 {generate_english(2, index)}However, {generate_english(1, -index)}\n"
        for index in range(1, 60)
    ],
    "no line breaks": [
        f"Section {index}.1 Some Title. {generate_english(3, index)}" for index in range(1, 60)
    ],
}


def shrink_document(text, question, target_tokens, **options):
    result = run_shrink(
        [make_user_message(text), make_user_message(question)],
        target_tokens,
        "paragraph_rank",
        **options,
    )
    return result.messages[0]["content"]


@pytest.mark.parametrize("strategy", TRUNCATING_STRATEGIES)
@pytest.mark.parametrize("style", CLAUSES)
@pytest.mark.parametrize("target_tokens", [300, 777])
def test_clause_is_not_split_when_it_fits(style, strategy, target_tokens):
    clauses = CLAUSES[style]
    result = run_shrink(
        [make_user_message("".join(clauses)), make_user_message("Which river? 山水如何？")],
        target_tokens,
        strategy,
    )
    text = result.messages[0]["content"]
    kept_clauses = [clause for clause in clauses if clause in text]
    assert len(kept_clauses) >= 3
    assert text.replace(GAP_MARKER, "") == "".join(kept_clauses)


def test_long_top_ranked_clause_is_kept_whole():
    items = [
        f"({letter}) {generate_english(9, seed).strip()}\n" for seed, letter in enumerate("abcdef")
    ]
    items[2] = "(c) The termination fee for Oslo is 500.\n"
    clause = "Section 90. Charges\n" + "".join(items)
    other_clauses = [
        f"Section {index}. A termination fee may apply to lot {index}.\n" for index in range(1, 90)
    ]
    assert len(clause) > 1500
    assert clause in shrink_document(
        "".join(other_clauses) + clause + "Section 91. End\n",
        "What is the termination fee for Oslo?",
        900,
    )


def test_clause_over_budget_is_reduced_to_relevant_sentence():
    fact = "违约金为五万元。"
    long_clause = f"第一条 {generate_chinese(40)}{fact}{generate_chinese(40, 1)}"
    text = f"{long_clause}\n第二条 {generate_chinese(3)}"
    assert fact in shrink_document(text, "违约金是多少？", 200)


@pytest.mark.parametrize("strategy", TRUNCATING_STRATEGIES)
@pytest.mark.parametrize(
    ("header", "row"),
    [
        (
            "| Item | Note | Sum |\n|---|---|---|\n",
            "| part {} | Sold. Paid; gone | 1,200 |\n",
        ),
        ("Item\tNote\tSum\n", "part {}\tSold. Paid; gone\t1,200\n"),
        (
            "Item        Note                Sum\n",
            "part {}    Sold. Paid; gone    1,200\n",
        ),
        ("<table><tr><th>Item</th></tr>", "<tr><td>part {}. Sold; gone</td></tr>"),
    ],
)
def test_table_row_is_kept_whole_with_header_and_caption(header, row, strategy):
    rows = [row.format(index) for index in range(200)]
    caption_and_header = f"Spare parts\n\n(in thousands)\n\n{header}"
    result = run_shrink(
        [
            make_user_message(caption_and_header + "".join(rows)),
            make_user_message("What about part 77?"),
        ],
        400,
        strategy,
    )
    text = result.messages[0]["content"]
    kept_rows = [row for row in rows if row in text]
    assert len(kept_rows) >= 3
    assert text.replace(GAP_MARKER, "") == caption_and_header + "".join(kept_rows)


def test_key_figure_rows_are_kept_without_question():
    header = "单位：元\n\n| 项目 | 本年 |\n|---|---|\n"
    names = ["营业收入", "净利润", "经营活动产生的现金流量净额", "总资产", "基本每股收益"]
    key_rows = [f"| {name} | {index}.25 |\n" for index, name in enumerate(names)]
    other_rows = "".join(f"| 其他{index} | {index * 7919}.{index} |\n" for index in range(400))
    table = f"{header}{other_rows}{''.join(key_rows)}"
    text = f"{generate_chinese(300)}\n{table}\n{generate_chinese(300, 1)}"
    result = run_shrink(
        [make_user_message(text), make_user_message("请总结全文。")],
        300,
        "summarize_first",
        "paragraph_rank",
    )
    assert all(part in join_texts(*result.messages) for part in [header, *key_rows])


def test_list_item_is_kept_with_introductory_sentence():
    introduction = "This duty does not cover anything that is:\n"
    items = "".join(f"- {generate_english(2, index).strip()}\n" for index in range(40))
    text = shrink_document(
        f"{generate_english(80)}{introduction}{items}- known to the zebra;\n",
        "Which zebra?",
        70,
    )
    assert re.search(f"{introduction}.*zebra", text, re.DOTALL)


def test_clause_cited_by_answer_is_kept():
    clauses = CLAUSES["english"].copy()
    clauses[50] = "51.1 The termination fee is as set out in Section 7.1 above.\n"
    assert clauses[6] in shrink_document("".join(clauses), QUESTION, 200)


def test_query_matches_synonym():
    fact = "Either side can cancel by letter.\n\n"
    assert fact in shrink_document(
        generate_english(200) + fact + generate_english(200, 1), "Who may terminate?", 150
    )


@pytest.mark.parametrize("template", ["Made with {name}.\n\n{body}", "{body}Signed for {name}."])
def test_document_named_in_question_gets_most_of_budget(template):
    def build_contract(name, fee):
        return template.format(
            name=name,
            body=f"{generate_english(120, fee)}The fee is {fee}.\n\n{generate_english(120)}",
        )

    documents = [
        make_user_message(build_contract(name, fee))
        for name, fee in [("Acme", 11), ("Borax", 22), ("Cleo", 33)]
    ]
    question = make_user_message("In the deal with Borax, what is the fee?")
    result = run_shrink([*documents, make_assistant_message("Ok"), question], 400, "paragraph_rank")
    lengths = [len(message["content"]) for message in result.messages[:3]]
    assert "The fee is 22." in result.messages[1]["content"]
    assert lengths[1] > lengths[0] + lengths[2]


@pytest.mark.parametrize("rule", [{"type": "jurisdiction"}, {"pattern": "Paris"}])
def test_policy_weight_promotes_or_demotes_matches(rule):
    clause = "The river goes to arbitration in Paris.\n\n"
    text = generate_english(200) + clause + generate_english(200, 1)

    def shrink_with_weight(weight, question):
        return shrink_document(
            text, question, 200, paragraph_rank={"weights": [rule | {"weight": weight}]}
        )

    assert clause not in shrink_with_weight(1, "Which lamp is yellow?")
    assert clause in shrink_with_weight(100, "Which lamp is yellow?")
    assert clause not in shrink_with_weight(0, "Where is the arbitration?")
