"""Differences in which the text is unchanged but its position changes the meaning."""

import pytest

from serve_app.text.diff.comparison import compare_texts


def collect_classifications(a, b):
    return {
        (difference.diff_type, difference.is_certain)
        for difference in compare_texts(a, b).differences
    }


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (
            "1. {}\n\n1.1 Pay the price.\n\n{}2. {}\n\n2.1 Deliver to the site.\n\n{}",
            "1.2 Insure the goods in transit.\n\n",
            "2.2 Insure the goods in transit.",
        ),
        (
            "1. {}:\n(a) pay the price;\n{}\n2. {}:\n(a) deliver to the site;\n{}",
            "(b) insure the goods in transit;\n",
            "(b) insure the goods in transit;",
        ),
        (
            "第一条 {}\n1.1 按期支付货款。\n{}第二条 {}\n2.1 妥善包装货物。\n{}",
            "1.2 承担运输和保险费用。\n",
            "2.2 承担运输和保险费用。",
        ),
    ],
    ids=["dotted", "lettered", "zh"],
)
@pytest.mark.parametrize("has_parties", [True, False])
def test_clause_moved_under_another_heading_is_substantive(text, old, new, has_parties):
    english = ("Buyer's duties", "Seller's duties") if has_parties else ("Money", "Carriage")
    chinese = ("甲方义务", "乙方义务") if has_parties else ("价款", "交付")
    first, second = english if text.isascii() else chinese
    a, b = text.format(first, old, second, ""), text.format(first, "", second, new)
    assert collect_classifications(a, b) == {("substantive", has_parties)}


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        ("Deposit:\n\n{}\n\nMonthly rent:\n\n{}", "$5,000", "$1,200"),
        ("{}:\n\n$5,000\n\n{}:\n\n$1,200", "Deposit", "Monthly rent"),
        ("如甲方违约。赔偿{}元。如乙方违约。赔偿{}元。", "十万", "一万"),
        ("甲方：\n{}\n乙方：\n{}\n", "北京星辰公司", "上海明月商行"),
        ("1. The {} shall:\n(a) pay the price;\n\n2. The {} shall:\n(a) pack;", "Buyer", "Seller"),
    ],
)
def test_values_swapped_between_lead_ins_are_substantive(text, first, second):
    assert ("substantive", True) in collect_classifications(
        text.format(first, second), text.format(second, first)
    )


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("all tax", "all freight", "formal"), ("$5 a day", "$9 in all", "substantive")],
)
def test_reordered_sentences_are_uncertain(first, second, expected):
    text = "The Buyer orders. It pays {}. The Seller ships. It pays {}."
    assert collect_classifications(text.format(first, second), text.format(second, first)) == {
        (expected, False)
    }


@pytest.mark.parametrize(
    ("citation", "is_stale"),
    [("Section 2", True), ("Section 3", False), ("Section 2 of the Act", False)],
)
def test_unchanged_citation_of_renumbered_clause_is_substantive(citation, is_stale):
    text = f"1. {{}}\n\n2. {{}}\n\n3. Survival. {citation} survives termination."
    fees, secrecy = "Fees. The Buyer pays the fees.", "Secrecy. Each keeps secrets safe."
    differences = compare_texts(text.format(fees, secrecy), text.format(secrecy, fees)).differences
    substantive = [
        (difference.summary, difference.is_certain)
        for difference in differences
        if difference.diff_type != "formal"
    ]
    assert substantive == [("reference 2 now points elsewhere", True)] * is_stale


def test_external_citation_does_not_track_renumbering():
    text = "第一条 {}\n第二条 {}\n第三条 依照民法典第{}条处理。"
    payment, delivery = "甲方按期付款。", "乙方按期交货。"
    assert ("substantive", True) in collect_classifications(
        text.format(payment, delivery, "二"), text.format(delivery, payment, "一")
    )


@pytest.mark.parametrize("header", ["", "Task\tBuyer\tSeller\n"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Freight\t500\t", "Freight\t\t500"),
        ("Bolts\t5\t100", "Bolts\t5100\t"),
        ("Steel bolts\tnuts\t5", "Steel\tbolts nuts\t5"),
        ("| 500 | |", "| | 500 |"),
    ],
)
def test_value_moved_to_another_cell_is_substantive(header, old, new):
    assert collect_classifications(header + old, header + new) == {("substantive", True)}


def test_change_in_leading_empty_cells_is_substantive():
    header = "Task\tBuyer\tSeller\n"
    assert collect_classifications(f"{header}\t500\t", f"{header}\t\t500") == {
        ("substantive", True)
    }


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("1.\tFees\n\t(a)\tPay the price.", "1.\t\tFees\n\t\t(a) Pay the price."),
        ("Item\tQty\tPrice\nBolts\t5\t100", "\tItem\tQty\tPrice\r\n\tBolts\t5\t100"),
        ("Item\tQty\tPrice\nBolts\t5\t100", "Item Qty Price Bolts 5 100"),
        ("Name:\tAnn\nTitle:\tChair", "Name:\t\tAnn\nTitle:\t\tChair"),
        ("The whole compensation is due.", "The whole compen-\nsation is due."),
        ("The whole com-\r\n  pensation is due.", "The whole compen\xad\nsation is due."),
        ("A non-exclusive licence.", "A non-\nexclusive licence."),
        ("1. Fees\n-------\nThe Buyer pays.", "1. Fees\n====\nThe Buyer pays."),
    ],
)
def test_indentation_hyphenation_and_underlines_cause_no_difference(a, b):
    assert collect_classifications(a, b) == collect_classifications(b, a) == set()


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        ("争议按第（1）种方式解决：\n（1）{}；\n（2）{}；", "提交仲裁", "向法院起诉"),
        ("第九条 争议按第1种方式解决：\n1. {}。\n2. {}。", "提交仲裁", "向法院起诉"),
        ("They prevail in this order:\n(a) {};\n(b) {};", "the signed form", "our usual terms"),
    ],
)
def test_swap_in_ranked_or_selected_list_is_substantive(text, first, second):
    a, b = text.format(first, second), text.format(second, first)
    assert collect_classifications(a, b) == {("substantive", True)}


@pytest.mark.parametrize(
    "text",
    [
        "第一条 货物以木箱包装。\n\n第二条 货到付款。\n\n第三条 期满终止。第{}条继续有效。",
        "规格另行约定。附件{}为准。",
    ],
)
def test_citation_at_sentence_start_is_not_parsed_as_label(text):
    assert collect_classifications(text.format("一"), text.format("二")) == {("substantive", True)}


@pytest.mark.parametrize(
    ("text", "moved_text"),
    [
        (
            "You must:\n\n(a) pay the price.\n\n{}You keep your copy if you:\n\n(a) mark it.\n\n{}",
            "(b) Insure the goods while they are in transit.\n\n",
        ),
        (
            "The Buyer shall:\n\n(a) pay.\n\n{}Crates are oak.\n\n"
            "The Seller shall:\n\n(a) pack.\n\nLids are tin.\n\n{}",
            "Headings are for ease of reading and nothing else.\n\n",
        ),
    ],
    ids=["you and your", "after the list"],
)
def test_move_is_not_certainly_substantive_when_party_is_unchanged(text, moved_text):
    classifications = collect_classifications(
        text.format(moved_text, ""), text.format("", moved_text)
    )
    assert classifications and ("substantive", True) not in classifications
