import textwrap
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from serve_app.text.diff.comparison import compare_texts

ENGLISH = """SUPPLY AGREEMENT

This agreement is made between Acme Ltd and Borealis Inc.

1. Goods

1.1 The Seller shall deliver 1,200 non-perishable crates within 30 days, subject to Section 2.1 \
and to the schedule. Risk passes on delivery.

1.2 The Buyer may reject goods that: (a) arrive damaged; or (b) differ from the sample.

2. Payment

2.1 The Buyer shall pay $4.50 for each crate. Section 1.2 applies to every invoice.

Late sums bear interest at 10% a year, from the day on which they fell due.

3. Notices. Notices under Section 2. Payment are given in writing.
"""
CHINESE = """供货合同

甲方：青松贸易有限公司

第一章 货物

第一条 乙方应当于2025年3月31日前交付1,200箱 Model X 型货物，并依照第三条办理验收。

风险自交付时转移。

第二条 有下列情形之一的，甲方可以拒收：

（一）包装破损；

（二）与样品不符。

第二章 价款

第三条 每箱价款为4.50元。第二条规定的情形除外。逾期按10%计息，期限为30日。
"""
FRAGMENTS = st.sampled_from(
    [
        *ENGLISH.split("\n\n"),
        *CHINESE.split("\n\n"),
        *("\n", "\n\n", "\r\n", " ", "\ufeff", "\u200b", "。", ". ", "1.", "(a)", "第一条", "- "),
        *("²", "１．", "一百点", "#", "Section 2", "\ud800", "①", "Part A ", "İß", "\x1c", "\0"),
    ]
)
TEXTS = st.lists(FRAGMENTS | st.text(max_size=5), max_size=14).map("".join)
ZERO_WIDTH_CHARS = "\ufeff\u200b\u200c\u200d\u2060\xad"


def wrap_text(text, width):
    if text.isascii():
        return "\n".join(textwrap.fill(line, width) for line in text.split("\n"))
    lines = text.split("\n")
    return "\n".join(
        line[offset : offset + width]
        for line in lines
        for offset in range(0, len(line) or 1, width)
    )


@st.composite
def draw_layout(draw, text, newlines=("\n", "\r\n", "\n    ", "\n\n")):
    text = wrap_text(text, draw(st.integers(12 if text.isascii() else 2, 90)))
    newline = draw(st.sampled_from(newlines))
    return draw(st.sampled_from(["", "\ufeff"])) + text.replace("\n", newline)


@settings(deadline=None, max_examples=200)
@given(TEXTS, TEXTS)
def test_every_non_whitespace_character_is_covered_exactly_once(a, b):
    result = compare_texts(a, b)
    locations = [
        (difference.location_in_a, difference.location_in_b) for difference in result.differences
    ]
    for side, text in enumerate((a, b)):
        coverage_counts = Counter(
            offset
            for pair in locations + result.unchanged_ranges
            for offset in range(*pair[side] or (0,))
        )
        visible_offsets = [
            offset
            for offset, char in enumerate(text)
            if not char.isspace() and char not in ZERO_WIDTH_CHARS
        ]
        assert all(coverage_counts[offset] == 1 for offset in visible_offsets)
    assert len({difference.clause_id for difference in result.differences}) == len(locations)
    for difference, location in zip(result.differences, locations, strict=True):
        assert (difference.diff_type == "missing") == (None in location)
        assert difference.summary and 0 <= difference.distance <= 1


@settings(deadline=None)
@given(TEXTS)
def test_identical_texts_have_no_differences(text):
    assert compare_texts(text, text).differences == []


@pytest.mark.parametrize("text", [ENGLISH, CHINESE], ids=["en", "zh"])
@settings(deadline=None)
@given(st.data())
def test_layout_change_causes_no_difference(text, data):
    assert (
        compare_texts(data.draw(draw_layout(text)), data.draw(draw_layout(text))).differences == []
    )


@pytest.mark.parametrize("text", [ENGLISH, CHINESE], ids=["en", "zh"])
@settings(deadline=None)
@given(st.data())
def test_edit_location_is_independent_of_layout(text, data):
    def summarize_differences(variant):
        differences = compare_texts(text, variant).differences
        return [
            (difference.clause_id, difference.summary, difference.location_in_a)
            for difference in differences
        ]

    edited_text = text.replace("10%", "5%").replace("may", "must").replace("可以", "应当")
    # Blank lines are excluded: after a period, one starts a paragraph and can narrow a location.
    assert summarize_differences(
        data.draw(draw_layout(edited_text, ("\n", "\r\n", "\n    ")))
    ) == summarize_differences(edited_text)


def test_space_as_thousands_separator_causes_no_difference():
    assert compare_texts("The fee is 1 000 euros.", "The fee is 1000 euros.").differences == []


def test_line_break_between_words_counts_as_space():
    assert compare_texts(
        "The carrier is not\nable to sail.", "The carrier is notable to sail."
    ).differences


def test_wrapping_inside_words_causes_no_difference():
    line = " ".join(ENGLISH.split())
    wrapped_text = "\n".join(line[offset : offset + 33] for offset in range(0, len(line), 33))
    assert compare_texts(ENGLISH, wrapped_text).differences == []
