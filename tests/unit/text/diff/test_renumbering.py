"""When renumbering changes the meaning, and how reused numbers are assigned to clauses."""

import pytest

from serve_app.text.diff.comparison import compare_texts

FORM, TERMS = "the form that both signed last spring;", "our usual printed terms of sale;"
FIGS = "dried figs packed in glass jars;"
PRECEDENCE_LEAD_IN, SELECTION_LEAD_IN = "They prevail in this order:", "Option 1 applies:"


def format_list(lead_in, labels, *items):
    return "\n".join([lead_in, *map(" ".join, zip(labels.split(), items, strict=False))])


def collect_certain_diff_types(a, b):
    differences = compare_texts(a, b).differences + compare_texts(b, a).differences
    return {difference.diff_type for difference in differences if difference.is_certain}


@pytest.mark.parametrize(
    "lead_in", [PRECEDENCE_LEAD_IN, SELECTION_LEAD_IN, "1. It has the option a year on to:"]
)
@pytest.mark.parametrize("labels", ["(1) (2)", "(i) (ii)"])
def test_numbering_style_change_is_formal_under_any_lead_in(lead_in, labels):
    a, b = format_list(lead_in, "(a) (b)", FORM, TERMS), format_list(lead_in, labels, FORM, TERMS)
    assert collect_certain_diff_types(a, b) == {"formal"}


@pytest.mark.parametrize(
    ("lead_in", "labels", "expected"),
    [
        (PRECEDENCE_LEAD_IN, "(a) (b) (c)", "formal"),
        ("1. The Supplier shall deliver the goods under this order:", "(a) (b) (c)", "formal"),
        ("1. It has the option a year on to:", "(a) (b) (c)", "formal"),
        ("Option B:", "(a) (b) (c)", "formal"),
        ("9. Order of Precedence", "9.1 9.2 9.3", "formal"),
        (SELECTION_LEAD_IN, "(1) (2) (3)", "substantive"),
        ("Option (a) applies:", "(a) (b) (c)", "substantive"),
    ],
)
def test_renumbering_after_insertion_is_substantive_only_in_selection_list(
    lead_in, labels, expected
):
    items = [item.capitalize() for item in (FIGS, FORM, TERMS)]
    a, b = format_list(lead_in, labels, *items[1:]), format_list(lead_in, labels, *items)
    assert collect_certain_diff_types(a, b) == {"missing", expected}


@pytest.mark.parametrize(
    ("lead_in", "labels", "items"),
    [
        (PRECEDENCE_LEAD_IN, "(i) (ii)", (TERMS, FORM)),
        (PRECEDENCE_LEAD_IN, "(1) (2) (3)", (FIGS, TERMS, FORM)),
        (PRECEDENCE_LEAD_IN, "(2) (1)", (FORM, TERMS)),
        (SELECTION_LEAD_IN, "(2) (3)", (FORM, TERMS)),
    ],
)
def test_change_of_rank_or_selected_item_is_substantive(lead_in, labels, items):
    a, b = format_list(lead_in, "(1) (2)", FORM, TERMS), format_list(lead_in, labels, *items)
    assert "substantive" in collect_certain_diff_types(a, b)


@pytest.mark.parametrize("step", [1, -1])
def test_chapter_title_does_not_make_clause_order_substantive(step):
    lead_in, clauses = "第一章 清偿顺序", ["货物以木箱包装。", "货到付款。"]
    a, b = (
        format_list(lead_in, "第一条 第二条", *clauses),
        format_list(lead_in, "第五条 第六条", *clauses[::step]),
    )
    assert collect_certain_diff_types(a, b) == {"formal"}


EXHIBIT = "\n\nEXHIBIT A\n\nSection 1. Crates are oak.\n\nSection 2. Lids are tin."
SUPPLEMENT = "\n\n补充协议\n\n第一条 运费另计。\n\n第二条 保险另办。\n\n第三条 其余不变。"
RUN_IN = "第一条 货物以木箱包装。第二条 30日内付款。第三条 期满终止。"


@pytest.mark.parametrize(
    ("text", "clause_id"),
    [
        (f"Section 1. Goods are packed. Section 2. Fees are due in 30 days.{EXHIBIT}", "Section 2"),
        (f"It is agreed. Section 1. Pay in 30 days. Section 2. Pack well.{EXHIBIT}", "Section 1"),
        (f"{EXHIBIT}\n\nEXHIBIT B\n\nSection 1. Pack. Section 2. Pay in 30 days.", "Section 2"),
        (
            "Article I. Pack. Article II. Pay in 30 days.\n\nArticle I. Oak.\n\nArticle II. Tin.",
            "Article II",
        ),
        (RUN_IN + SUPPLEMENT, "第二条"),
        (f"双方约定如下。{RUN_IN}{SUPPLEMENT}", "第二条"),
        ("第一条 货物以木箱包装。第二条于30日后生效。\n\n第二条 货到付款。", "第一条"),
    ],
)
def test_run_in_clause_keeps_its_id_when_annex_reuses_the_number(text, clause_id):
    (difference,) = compare_texts(text, text.replace("30", "60")).differences
    assert (difference.clause_id, difference.diff_type, difference.is_certain) == (
        clause_id,
        "substantive",
        True,
    )
