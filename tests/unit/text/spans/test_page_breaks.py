import random

import pytest

from serve_app.text.spans.page_breaks import mask_page_breaks
from tests.unit.text.spans.helpers import find_span_texts

SENTENCE_PREFIX, SENTENCE_SUFFIX = (
    "This Agreement shall be governed by the laws of",
    "New York in all respects.",
)
PAGE = "Elm grows apples. " * 20
FEE_CLAUSE_PREFIX = "3. Fees\nThe Customer shall pay the monthly fee in dollars"
CONFIDENTIALITY_CLAUSE = (
    "The Supplier shall keep all Confidential Information in confidence and shall not disclose it."
)


@pytest.mark.parametrize("page_break", ["\nPage 7 of 9\n", "\n\n- 7 -\n\n<PAGE>\n\n", "\n\n\f"])
def test_sentence_is_matched_across_page_break(page_break):
    text = SENTENCE_PREFIX + page_break + SENTENCE_SUFFIX
    assert find_span_texts(text) == [("jurisdiction", text)]


@pytest.mark.parametrize(
    "page_break", ["\n\n{}\n\n", "\r\n\r\n      {}\r\n\r\n", "   {}\n\n\n\n\n\n", "\n{}/9\n"]
)
def test_bare_number_is_masked_only_in_page_sequence(page_break):
    clause = SENTENCE_PREFIX + page_break.format(7) + SENTENCE_SUFFIX
    assert find_span_texts(f"{PAGE}{page_break.format(6)}{PAGE}{clause}") == [
        ("jurisdiction", clause)
    ]
    for before in ("", PAGE + page_break.format(2) + PAGE, "Apples." + page_break.format(6)):
        assert mask_page_breaks(before + clause) == before + clause


@pytest.mark.parametrize("lead_in", ["of", "of:"])
@pytest.mark.parametrize("amount", ["\n\n250\n\n", "  250\n\n\n\n\n", "  250\xa0\n\f", "\n70/30\n"])
def test_amount_is_not_masked_as_page_number(lead_in, amount):
    text = f"{FEE_CLAUSE_PREFIX} {lead_in}{amount}{CONFIDENTIALITY_CLAUSE}"
    assert mask_page_breaks(text) == text


def test_clauses_around_amount_keep_their_types():
    text = f"{FEE_CLAUSE_PREFIX} of\n\n250\n\n{CONFIDENTIALITY_CLAUSE}"
    assert [type_name for type_name, _ in find_span_texts(text)] == ["payment", "confidentiality"]


@pytest.mark.parametrize("ending", ["Elm Trading Limited", "Elm, as in Exhibit A", "the"])
@pytest.mark.parametrize(
    "title", ["", "Confidentiality\n", "Confidentiality: ", "Section 9 Secrecy\n", "b) "]
)
def test_clauses_on_adjacent_pages_keep_their_types(ending, title):
    fee = f"The Customer shall pay the monthly fee of $500 to the account of {ending}"
    first, second = find_span_texts(f"{fee}\n\n\n\n\n{title}{CONFIDENTIALITY_CLAUSE}")
    assert (first, second[0]) == (("payment", fee), "confidentiality")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("The Customer shall pay the fee to Elm Limited", "Supplier shall keep it secret."),
        ("The Customer shall pay the fee to Elm Limited", "eBay shall keep it secret."),
        ("乙方逾期交货的，应向甲方支付违约金一万元", "争议提交北京仲裁委员会仲裁。"),
        ("乙方逾期交货的，应向甲方支付违约金一万元，", "保密条款\n双方应保守商业秘密。"),
    ],
)
def test_missing_period_does_not_join_pages(before, after):
    text = f"{before}\n- 3 -\n{after}"
    assert mask_page_breaks(text) == text


@pytest.mark.parametrize(
    ("type_name", "previous_line", "clause", "page_break"),
    [
        ("payment", "Apples are red.", "Payment is due within 30 days of invoice", "\n" * 6),
        (
            "jurisdiction",
            "Apples are red.",
            "This Agreement is governed by the laws of New York",
            "\f",
        ),
        ("liability", "货物为苹果。", "乙方逾期交货的，应向甲方支付违约金一万元", "\n第 {} 页\n"),
    ],
)
@pytest.mark.parametrize("separator", ["\n", "\n\n"])
def test_clause_ending_every_page_is_not_masked_as_footer(
    type_name, previous_line, clause, page_break, separator
):
    text = "".join(
        f"Order {n}\n{previous_line}{separator}{clause}{page_break.format(n)}" for n in (1, 2, 3)
    )
    assert [(span_type, clause in span_text) for span_type, span_text in find_span_texts(text)] == [
        (type_name, True)
    ] * 3


def test_lower_case_page_start_continues_sentence():
    text = "This Agreement shall be governed\n\n- 7 -\n\nby the laws of New York."
    assert find_span_texts(text) == [("jurisdiction", text)]


def test_wrapped_chinese_is_matched_across_page_break():
    text = "乙方未能按照约定的时间和地点交货\n且经催告仍未交货的，应当支付违约\n第 3 页\n金一万元。"
    assert find_span_texts(text) == [("liability", text)]


def test_chinese_word_is_matched_across_page_break():
    text = "乙方逾期交货的，应当向甲方支付违\n第 3 页\n约金一万元。"
    assert find_span_texts(text) == [("liability", text)]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_chinese_word_is_matched_across_any_line_ending(line_end):
    text = f"乙方逾期交货的，应当向甲方支付违{line_end}约金一万元。"
    assert find_span_texts(text) == [("liability", text)]


def test_repeated_footer_is_skipped_inside_sentence():
    footer = "\n\nContract No.: 2025-17\n\n\n\n\n\n"
    clause = SENTENCE_PREFIX + footer + SENTENCE_SUFFIX
    text = f"Elm grows apples.{footer}Oak sells them.{footer}{clause}"
    assert find_span_texts(text) == [("jurisdiction", clause)]


@pytest.mark.parametrize(
    "text",
    [
        "Governing Law\n\n\n\n\n\nThe parties choose Ohio.",
        f"{SENTENCE_PREFIX}\n\n\n\n\n\n8. Notices",
        f"{SENTENCE_PREFIX}\n\n{SENTENCE_SUFFIX}",
    ],
)
def test_titles_new_clauses_and_paragraphs_are_not_joined(text):
    assert mask_page_breaks(text) == text


def test_masking_preserves_offsets():
    fragments = [
        SENTENCE_PREFIX,
        SENTENCE_SUFFIX,
        "\n",
        "\n\n",
        "\r\n",
        "\n" * 6,
        "\f",
        "  7",
        "- 3 -",
        "Footer",
        "违约",
    ]
    rng = random.Random(0)
    for iteration in range(2000):
        text = "".join(rng.choices(fragments, k=iteration % 40))
        assert all(
            new in (old, " ", "\n") for old, new in zip(text, mask_page_breaks(text), strict=True)
        )
