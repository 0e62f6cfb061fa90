"""Normalizes amounts and dates, so that equal values have equal keys."""

import re

from serve_app.text.language.numerals import (
    CHINESE_AMOUNT,
    CHINESE_AMOUNT_CHARS,
    CHINESE_DIGITS,
    DECIMAL,
    SCALE_EXPONENTS,
    apply_scale,
    convert_numerals_to_digits,
    parse_chinese_amount,
)

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})(?:r?uary|ch|il|e|y|ust|t|(?:t?em|o)?ber)?\b"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_MONTH_OR_DAY = rf"(?:\d\d?|[{CHINESE_DIGITS}十]{{1,3}})"
# Excludes "01/04/2025", where the order of day and month is ambiguous.
DATE = (
    rf"[\d〇○零{CHINESE_DIGITS}]{{4}}年{_MONTH_OR_DAY}月{_MONTH_OR_DAY}[日号]"
    r"|\d{4}[-/.]\d\d?[-/.]\d\d?(?![-/.]?\d)"
    rf"|(?:{_DAY} (?:day )?(?:of )?{_MONTH}\.?|{_MONTH}\.? {_DAY}),? \d{{4}}(?!\d)"
)
# A space separates thousands only before 0, as in "1 000": "2 100" may be two numbers.
DIGITS = (
    r"(?:- ?(?:[$€£¥] ?)?\.?|(?<![\w.)])\.)?"
    r"(?:\d{1,3}(?:(?:,| (?=0))\d{3}(?!\d))++|\d++)(?:(?:[.,:/]| ?- ?)\d++)*+"
)
SPELLED_NUMBER = (
    r"(?i:(?:twen|thir|for|fif|six|seven|eigh|nine)ty-"
    r"(?:one|two|three|four|five|six|seven|eight|nine)|per ?cent)\b"
    rf"|[百千万]分之{CHINESE_AMOUNT}"
)
_THOUSANDS_SEPARATOR = re.compile(r",(?=\d{3}(?!\d))| |(?<=\d)\.00$")
_RATIO_SYMBOLS = {"百分之": "%", "千分之": "‰", "万分之": "‱"}


def normalize_date(date: str) -> str:
    parts = re.findall(rf"\d+|[A-Z][a-z]{{2}}|[〇○零{CHINESE_DIGITS}十]+", date)
    if month := next((part for part in parts if part in _MONTHS), None):
        parts.remove(month)
        parts = [parts[1], str(_MONTHS.index(month) + 1), parts[0]]
    return "-".join(normalize_number(part).lstrip("0") for part in parts)


def normalize_number(number: str) -> str:
    if number in ("percent", "per cent"):
        return "%"
    if symbol := _RATIO_SYMBOLS.get(number[:3]):
        return normalize_number(number[3:]) + symbol
    if number[0] in CHINESE_AMOUNT_CHARS:
        return parse_chinese_amount(number)
    if number[0].isalpha():
        # In prose, "one" to "nine" are converted only before a unit.
        return convert_numerals_to_digits(f"{number} days").removesuffix(" days")
    return _THOUSANDS_SEPARATOR.sub("", number)


def combine_number_keys(first: str, second: str) -> str:
    """Returns the key of a two-token amount ("5 %", "5 million"), or "" for any other pair."""
    if not DECIMAL.fullmatch(first):
        return ""
    if second in SCALE_EXPONENTS:
        return apply_scale(first, second)
    return first + second if second in _RATIO_SYMBOLS.values() else ""
