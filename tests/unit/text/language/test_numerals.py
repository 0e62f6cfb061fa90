import pytest

from serve_app.text.language.numerals import (
    convert_numerals_to_digits,
    parse_chinese_amount,
    parse_chinese_numeral,
)


@pytest.mark.parametrize(
    ("numeral", "as_ordinal", "as_amount"),
    [
        ("十", "10", "10"),
        ("二〇二五", "2025", "2025"),
        ("壹佰贰拾万零伍佰", "1200500", "1200500"),
        ("十二点三四亿", "1234000000", "1234000000"),
        ("一百五", "105", "150"),
        ("五六", "56", "五六"),
        ("半", "半", "半"),
    ],
)
def test_elision_and_ambiguity_apply_only_to_amounts(numeral, as_ordinal, as_amount):
    assert parse_chinese_numeral(numeral) == as_ordinal
    assert parse_chinese_amount(numeral) == as_amount


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("一般为三日", "一般为 3日"),
        ("百分之十", " 10%"),
        ("one of them has one day", "one of them has 1 day"),
    ],
)
def test_single_digit_in_prose_is_converted_only_before_a_unit(text, expected):
    assert convert_numerals_to_digits(text) == expected
