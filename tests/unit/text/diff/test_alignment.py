import pickle

import pytest

from serve_app.text.diff.comparison import compare_texts

PACKING = "The Seller packs the goods in sealed wooden crates."
PAYMENT = "The Buyer pays each invoice within 30 days of receipt."
INTEREST = "Late sums bear interest at the central bank's rate."
NOTICES = "Notices are given in writing at the registered office."
AUDIT = "An independent auditor may inspect the warehouse yearly."


def number_clauses(*clauses):
    return "\n\n".join(f"{number}. {clause}" for number, clause in enumerate(clauses, 1))


def list_clause_diff_types(a, b):
    return [
        (difference.clause_id, difference.diff_type)
        for difference in compare_texts(a, b).differences
    ]


def test_inserted_clause_is_missing_and_later_clauses_are_renumbered():
    a, b = (
        number_clauses(PACKING, PAYMENT, NOTICES),
        number_clauses(PACKING, AUDIT, PAYMENT, NOTICES),
    )
    assert list_clause_diff_types(a, b) == [("2", "missing"), ("3", "formal"), ("4", "formal")]
    added = compare_texts(a, b).differences[0]
    assert (added.location_in_a, b[slice(*added.location_in_b)]) == (None, f"2. {AUDIT}")


def test_deleted_clause_gets_suffixed_id_when_its_number_is_reused():
    a, b = number_clauses(PACKING, AUDIT, PAYMENT), number_clauses(PACKING, PAYMENT)
    assert list_clause_diff_types(a, b) == [("2#2", "missing"), ("2", "formal")]


def test_moved_paragraph_is_formal():
    a = "\n\n".join([PACKING, PAYMENT, INTEREST, NOTICES])
    (moved,) = compare_texts(a, "\n\n".join([PAYMENT, INTEREST, NOTICES, PACKING])).differences
    assert (moved.diff_type, moved.is_certain, moved.summary) == ("formal", False, "moved")
    assert a[slice(*moved.location_in_a)] == PACKING


def test_sentences_reordered_within_a_clause_are_formal():
    a, b = number_clauses(f"{NOTICES} {INTEREST}"), number_clauses(f"{INTEREST} {NOTICES}")
    assert list_clause_diff_types(a, b) == [("1", "formal")]


def test_numbers_swapped_between_similar_paragraphs_are_substantive():
    text = number_clauses(
        "Deposit.\n\nThe Buyer pays {} in cash.", "Balance.\n\nThe Buyer pays {} in cash."
    )
    a, b = text.format("10%", "90%"), text.format("90%", "10%")
    assert list_clause_diff_types(a, b) == [("1", "substantive"), ("2", "substantive")]


def test_edit_in_moved_clause_is_substantive():
    a = number_clauses(PAYMENT, PACKING, INTEREST, NOTICES)
    b = number_clauses(PACKING, INTEREST, NOTICES, PAYMENT.replace("30", "60"))
    assert list_clause_diff_types(a, b)[-1] == ("4", "substantive")


def test_item_moved_to_another_list_is_substantive():
    item = "\n(b) copy the manual for any other purpose."
    permissions = "The Buyer may:\n(a) use the software at its own premises;"
    prohibitions = "The Buyer must never:\n(a) sell the software to another firm;"
    a, b = (
        number_clauses(permissions + item, prohibitions),
        number_clauses(permissions, prohibitions + item),
    )
    assert list_clause_diff_types(a, b) == [("2(b)", "substantive")]


@pytest.mark.parametrize("summary", ["split", "merged"])
def test_split_or_merged_clause_is_one_formal_difference(summary):
    texts = (
        number_clauses(PACKING, f"{PAYMENT} {INTEREST}"),
        number_clauses(PACKING, PAYMENT, INTEREST),
    )
    (difference,) = compare_texts(*(texts if summary == "split" else texts[::-1])).differences
    assert (difference.diff_type, difference.summary) == ("formal", summary)


def test_edit_in_split_clause_is_substantive():
    a = number_clauses(PACKING, f"{PAYMENT} {INTEREST}")
    b = number_clauses(PACKING, PAYMENT.replace("30", "45"), INTEREST)
    assert list_clause_diff_types(a, b) == [("2", "substantive")]


def test_sentence_moved_to_next_clause_is_formal():
    a, b = (
        number_clauses(f"{PAYMENT} {INTEREST}", NOTICES),
        number_clauses(PAYMENT, f"{INTEREST} {NOTICES}"),
    )
    assert list_clause_diff_types(a, b) == [("1", "formal")]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Section 2", "Section 3", "formal"),
        ("Sections 1 and 2", "Sections 2 and 3", "formal"),
        ("Section 2", "Section 1", "substantive"),
        ("Section 2 of the Securities Act", "Section 3 of the Securities Act", "substantive"),
    ],
)
def test_changed_citation_is_formal_only_if_it_tracks_renumbering(old, new, expected):
    a = number_clauses(PACKING, PAYMENT, f"The duties in {old} outlast this agreement.")
    b = number_clauses(AUDIT, PACKING, PAYMENT, f"The duties in {new} outlast this agreement.")
    assert list_clause_diff_types(a, b)[-1] == ("4", expected)


def test_chinese_citation_that_tracks_renumbering_is_formal():
    a = "第一条 货物以木箱包装后交付。\n第二条 违反第一条约定的，赔偿损失。"
    b = "第一条 标的为仪器。\n第二条 货物以木箱包装后交付。\n第三条 违反第二条约定的，赔偿损失。"
    assert list_clause_diff_types(a, b) == [
        ("第一条", "missing"),
        ("第二条", "formal"),
        ("第三条", "formal"),
    ]


def test_nested_list_item_id_includes_parent_clause_number():
    a = f"1. Goods\n  1. {PACKING}\n  2. {AUDIT}\n2. Money\n  1. {INTEREST}\n  2. {PAYMENT}"
    assert list_clause_diff_types(a, a.replace("30", "60")) == [("2.2", "substantive")]


def test_label_after_page_number_is_detected():
    text = f"{{}}.1 {PACKING}  14\n\n{{}}.2 {PAYMENT}"
    assert list_clause_diff_types(text.format(1, 1), text.format(2, 2)) == [
        ("2.1", "formal"),
        ("2.2", "formal"),
    ]


def test_single_edit_is_located_among_thousands_of_identical_clauses():
    clauses = [PAYMENT] * 3000
    edited = [*clauses[:1700], PAYMENT.replace("30", "60"), *clauses[1701:]]
    assert list_clause_diff_types(number_clauses(*clauses), number_clauses(*edited)) == [
        ("1701", "substantive")
    ]


def test_edit_in_very_long_line_is_summarized():
    line = " ".join(f"word{index % 977}x" for index in range(20_000))
    (difference,) = compare_texts(f"{line} shall {line}", f"{line} may {line}").differences
    assert difference.summary == "shall → may"


def test_every_clause_is_missing_when_one_text_is_empty():
    assert list_clause_diff_types("", number_clauses(PACKING, PAYMENT)) == [
        ("1", "missing"),
        ("2", "missing"),
    ]
    assert list_clause_diff_types("", " \n") == []


def test_diff_result_round_trips_through_pickle():
    result = compare_texts(number_clauses(PACKING, PAYMENT), number_clauses(PACKING, AUDIT))
    assert pickle.loads(pickle.dumps(result)) == result


@pytest.mark.parametrize(
    "labels", ["a. b.", "i. ii.", "1） 2）", "⑴ ⑵", "（a） （b）", "一、 二、", "１．１ １．２"]
)
def test_numbering_style_change_is_formal(labels):
    text = f"1. Duties:\n{{}} {PACKING}\n{{}} {NOTICES}"
    diff_types = list_clause_diff_types(text.format("(1)", "(2)"), text.format(*labels.split()))
    assert {diff_type for _, diff_type in diff_types} == {"formal"}


@pytest.mark.parametrize(
    ("first", "second", "clause_id"),
    [
        ("一、", "二、", "第三条.2"),
        ("（一）", "（二）", "第三条（二）"),
        ("3.1 ", "3.1A Z", "3.1A"),
    ],
)
def test_subclause_id_includes_article_number(first, second, clause_id):
    a = f"第三条 验收\n{first}乙方送货上门。\n{second}甲方在十五日内验收。"
    assert list_clause_diff_types(a, a.replace("十五", "十六")) == [(clause_id, "substantive")]


def test_label_out_of_sequence_in_one_text_is_still_detected():
    a = f"1.1 {PACKING}\n\n1.2 {AUDIT}\n\n1.3 {NOTICES}\n\n2.1 {INTEREST}\n\n2.2 {PAYMENT}"
    b = f"4.1 {PACKING}\n\n4.2 {NOTICES}\n\n5.1 {INTEREST}\n\n5.2 {PAYMENT}\n\n1.2 {AUDIT}"
    assert {diff_type for _, diff_type in list_clause_diff_types(a, b)} == {"formal"}


def test_out_of_order_number_does_not_end_nested_list():
    a = f"1. Goods\n  1. {PACKING}\n  4. {AUDIT}\n  2. {NOTICES}\n  3. {PAYMENT}"
    assert list_clause_diff_types(a, a.replace("30", "60")) == [("1.3", "substantive")]


def test_table_edit_is_located_to_its_row():
    rows = "Item\tUnit\tPrice\nStorage\tpallet\t4.50\nHandling\tpallet\t2.10\nLabels\tbox\t0.30\n"
    a = f"{number_clauses(PACKING, PAYMENT, INTEREST, NOTICES, AUDIT)}\n\n{rows}"
    (difference,) = compare_texts(a, a.replace("2.10", "2.01")).differences
    assert a[slice(*difference.location_in_a)] == "Handling\tpallet\t2.10"


def test_clause_numbering_can_start_at_zero():
    a = f"0. {PACKING}\n\n{number_clauses(NOTICES, PAYMENT)}"
    assert list_clause_diff_types(a, a.replace("30", "60")) == [("2", "substantive")]
