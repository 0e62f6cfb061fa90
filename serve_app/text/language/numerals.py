"""Patterns and parsers for spelled-out numbers, in English and Chinese."""

import re
from collections.abc import Iterable
from decimal import Decimal

_WORDS_UNDER_20 = """
    one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen
"""
_TENS_WORDS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORD_VALUES = {word: value for value, word in enumerate(_WORDS_UNDER_20.split(), 1)}
_WORD_VALUES |= {word: 10 * value for value, word in enumerate(_TENS_WORDS.split(), 2)}
_NUMBER_WORD = "|".join(_WORD_VALUES)
_DIGIT_WORD = "|".join(_WORDS_UNDER_20.split()[:9])
_UNDER_100 = rf"(?:(?:{_TENS_WORDS.replace(' ', '|')})[- ](?:{_DIGIT_WORD})|{_NUMBER_WORD})\b"
_SCALE_WORD = r"(?:hundred|thousand|million|billion|trillion)\b"
_UNIT_WORD = r"(?:per ?cent|hour|day|week|month|year|dollar|euro|pound)s?\b"
_DIGITS = r"\d{1,15}+(?:,\d{3}(?!\d)){0,4}+(?:\.\d{1,8}+)?"
_HALF = r"(?:[- ]and[- ]a[- ]half\b)?"
_COEFFICIENT = rf"{_UNDER_100}(?: point(?: (?:zero|oh|{_DIGIT_WORD})\b){{1,8}})?{_HALF}"
_JOINER = "(?:,? and |[- ])"
_ENGLISH_NUMERAL = re.compile(
    rf"\b(?:(?:half an?|(?:a )?quarter of a|an?|(?<![\d.]){_DIGITS}|{_COEFFICIENT})"
    rf"(?:[- ]{_SCALE_WORD}){{1,2}}"
    rf"(?:(?:{_JOINER}|, (?={_UNDER_100} hundred))"
    rf"{_COEFFICIENT}(?:[- ]{_SCALE_WORD}){{1,2}}){{0,8}}"
    rf"(?:{_JOINER}(?!(?:{_DIGIT_WORD})-(?!{_SCALE_WORD})){_COEFFICIENT})?"
    # 1 to 9 match only before a unit: "one of the two parties" contains no quantity.
    rf"|(?!(?:{_DIGIT_WORD})\b(?![- ](?:(?:\(\d+\) )?{_UNIT_WORD}"
    rf"|and.a.half|point (?:zero|oh|{_DIGIT_WORD})\b)))"
    rf"{_COEFFICIENT})",
    re.IGNORECASE,
)
_FRACTION_WORDS = {"half": Decimal("0.5"), "quarter": Decimal("0.25")}

CHINESE_DIGITS = "一二三四五六七八九"
_DIGIT_VARIANTS = "两兩壹贰貳叁肆伍陆陸柒捌玖"
CHINESE_AMOUNT_CHARS = f"〇零{CHINESE_DIGITS}{_DIGIT_VARIANTS}十百千万萬亿億拾佰仟廿卅卌半"
# Any amount, including financial forms such as 壹佰贰拾万.
CHINESE_AMOUNT = rf"[{CHINESE_AMOUNT_CHARS}]{{1,24}}(?:点[{CHINESE_AMOUNT_CHARS}]{{1,8}})?"
# The number of a clause or heading, such as the 二十一 of 第二十一条.
CHINESE_ORDINAL = f"[{CHINESE_DIGITS}十百千零〇两]{{1,8}}"

_CANONICAL_CHARS = str.maketrans(
    f"〇{_DIGIT_VARIANTS}參拾佰仟萬億", "零二二一二二三四五六六七八九三十百千万亿"
)
_DIGITS_BY_VALUE = f"零{CHINESE_DIGITS}"
_PLACE_VALUES = {"十": 10, "百": 100, "千": 1000}
_GROUP_CHAR = f"[{_DIGITS_BY_VALUE}十百千]"
# A canonical numeral without the scales 万 and 亿.
_GROUP = rf"[{_DIGITS_BY_VALUE}十]{_GROUP_CHAR}{{0,12}}+(?:点[{_DIGITS_BY_VALUE}]{{1,8}})?"
_GROUP_IN_NUMERAL = re.compile(rf"{_GROUP}(?:(?<={_GROUP_CHAR}{{2}})|$)")
_CHINESE_SCALE = "[百千万亿]"
_CHINESE_NUMERAL = re.compile(
    # Digits with scales, as in 3万5千, 1.2亿 and 2万5.
    rf"(?P<mixed>(?<![\d.])(?:{_DIGITS} ?{_CHINESE_SCALE}{{1,3}}+(?![分克米瓦卡])){{1,4}}+"
    r"(?:\d{1,4}+(?![\d.年月%]))?)"
    rf"|(?P<ratio>[百千万]分之)(?P<ratio_digits>{_DIGITS})"
    rf"|(?P<tenths>[{CHINESE_DIGITS}\d]成(?:[{CHINESE_DIGITS}半](?![年月日个次]))?)(?![不员功本立为])"
    rf"|(?P<spelled_ratio>[百千万]分之)?(?P<spelled>[{_DIGITS_BY_VALUE}十][{_DIGITS_BY_VALUE}十百千万亿]{{0,23}}+"
    rf"(?:点[{_DIGITS_BY_VALUE}]{{1,8}}+{_CHINESE_SCALE}{{0,2}})?)"
)
_MIXED_TERM = re.compile(rf"({_DIGITS}) ?({_CHINESE_SCALE}*)")
# In prose, a single character is a number only before a unit: 一般 contains no quantity.
_CHINESE_UNIT = re.compile("[元年月日天倍]|[个個]月")
_RATIO_EXPONENTS = {"百分之": 0, "千分之": -1, "万分之": -2}

_AMOUNT_VARIANTS = str.maketrans(
    {"廿": "二十", "卅": "三十", "卌": "四十", "萬": "万", "億": "亿", "○": "〇"}
)
_DIGIT = f"[{CHINESE_DIGITS}{_DIGIT_VARIANTS}]"
# A final digit with no 零 before it has the next lower magnitude: 三千五 is 3,500.
_ELIDED_MAGNITUDE = re.compile(
    rf"[百佰千仟]{_DIGIT}(?=万)|[百佰千仟万]{_DIGIT}(?=亿|$)|亿{_DIGIT}$"
)
_LOWER_MAGNITUDES = dict(zip("百佰千仟万亿", (*"十十百百千", "千万"), strict=True))
# No single value: 五六万 is 50,000 to 60,000, and 一亿五千 may omit a final 万.
_AMBIGUOUS_AMOUNT = re.compile(
    rf"^{_DIGIT}{{2}}$|{_DIGIT}{{2}}[十拾百佰千仟万亿]|[十拾百佰千仟万亿]零?{_DIGIT}{{2}}"
    rf"|亿{_DIGIT}[百佰千仟][^万]*$"
)
_FRACTION = re.compile(rf"点(?:{_DIGIT}|[零〇])+")

DECIMAL = re.compile(r"-?\d{1,15}(?:\.\d{1,8})?")
SCALE_EXPONENTS = {
    "hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12,
    "百": 2, "千": 3, "万": 4, "百万": 6, "千万": 7, "亿": 8,
}  # fmt: skip


def convert_numerals_to_digits(text: str) -> str:
    """Replaces each numeral in prose, including its scale words, with its value in digits.

    The result is only for comparing numbers: other words may change too.
    """
    text = _ENGLISH_NUMERAL.sub(lambda match: _parse_english_numeral(match[0]), text)
    canonical_text = text.translate(_AMOUNT_VARIANTS).translate(_CANONICAL_CHARS)
    return _CHINESE_NUMERAL.sub(_convert_chinese_numeral, canonical_text)


def parse_chinese_numeral(numeral: str) -> str:
    """Returns the literal value of `numeral` in digits. Parts that have no value are kept."""
    for scale in "亿万":
        if scale in numeral:
            head, _, tail = numeral.partition(scale)
            high, low = parse_chinese_numeral(head), parse_chinese_numeral(tail.lstrip("零") or "0")
            is_number = DECIMAL.fullmatch(high) and DECIMAL.fullmatch(low)
            return apply_scale(high, scale, low) if is_number else numeral
    return _GROUP_IN_NUMERAL.sub(
        lambda match: _parse_group(match[0]), numeral.translate(_CANONICAL_CHARS)
    )


def parse_chinese_amount(amount: str) -> str:
    """Parses a numeral with the conventions for amounts, which do not apply to clause numbers.

    一百五 is 150 here, but 105 in 第一百五条. An ambiguous `amount` is not converted.
    """
    amount = amount.translate(_AMOUNT_VARIANTS)
    if _AMBIGUOUS_AMOUNT.search(_FRACTION.sub("点", amount)):
        return amount
    return parse_chinese_numeral(
        _ELIDED_MAGNITUDE.sub(lambda match: match[0] + _LOWER_MAGNITUDES[match[0][0]], amount)
    )


def apply_scale(number: str, scale: str, remainder: str = "") -> str:
    """Returns `number` times `scale`, a key of `SCALE_EXPONENTS`, plus `remainder`."""
    value = Decimal(number).scaleb(SCALE_EXPONENTS[scale])
    return _format_decimal(value + Decimal(remainder) if remainder else value)


def _format_decimal(value: Decimal) -> str:
    return f"{value.normalize():f}"


def _sum_scaled_terms(terms: Iterable[tuple[Decimal, list[int]]]) -> list[Decimal]:
    """Evaluates (coefficient, scale exponents) terms. A repeated scale starts another number."""
    values: list[Decimal] = []
    # The (value, exponent) of each group so far, in descending order of exponent.
    groups: list[tuple[Decimal, int]] = []
    for value, exponents in terms:
        largest_exponent = 0
        for exponent in exponents:
            # A scale also multiplies the smaller groups before it: two hundred five thousand.
            while groups and groups[-1][1] < exponent:
                value += groups.pop()[0]
            if len(groups) == 1 and groups[0][1] == exponent == exponents[-1]:
                values.append(groups.pop()[0])
            value, largest_exponent = value.scaleb(exponent), exponent
        groups.append((value, largest_exponent))
    return [*values, sum((value for value, _ in groups), Decimal())]


def _parse_english_numeral(numeral: str) -> str:
    terms: list[tuple[Decimal, list[int]]] = []
    value, decimal_place = Decimal(), 0
    for word in re.findall(r"[a-z]+|\d[\d,.]*", numeral.lower()):
        if word in SCALE_EXPONENTS:
            if value or not terms:
                terms.append((value or Decimal(not numeral[0].isdigit()), []))
            terms[-1][1].append(SCALE_EXPONENTS[word])
            value, decimal_place = Decimal(), 0
        elif word[0].isdigit():
            value = Decimal(word.replace(",", ""))
        elif word == "point" or (decimal_place and word != "and"):
            value += Decimal(_WORD_VALUES.get(word, 0)).scaleb(decimal_place)
            decimal_place -= 1
        else:
            value += _WORD_VALUES.get(word, 0) + _FRACTION_WORDS.get(word, Decimal())
    return " ".join(map(_format_decimal, _sum_scaled_terms([*terms, (value, [])])))


def _parse_mixed_numeral(numeral: str) -> str:
    terms = [
        (Decimal(digits.replace(",", "")), [SCALE_EXPONENTS[scale] for scale in scales])
        for digits, scales in _MIXED_TERM.findall(numeral)
    ]
    if len(terms) > 1 and not terms[-1][1] and numeral[-2] in SCALE_EXPONENTS:
        # A single final digit has the next lower magnitude: 2万5 is 25,000.
        terms[-1] = (terms[-1][0].scaleb(terms[-2][1][-1] - 1), [])
    return " ".join(map(_format_decimal, _sum_scaled_terms(terms)))


def _convert_chinese_numeral(match: re.Match[str]) -> str:
    if match["mixed"]:
        return f"{_parse_mixed_numeral(match['mixed'])} "
    if tenths := match["tenths"]:
        return f" {_parse_group(tenths[0] + (tenths[2:].replace('半', '五') or '零'))}%"
    numeral, ratio = match["spelled"], match["ratio"] or match["spelled_ratio"]
    if not ratio and len(numeral) == 1 and not _CHINESE_UNIT.match(match.string, match.end()):
        return numeral
    value = parse_chinese_amount(numeral) if numeral else match["ratio_digits"].replace(",", "")
    if ratio and DECIMAL.fullmatch(value):
        return f" {_format_decimal(Decimal(value).scaleb(_RATIO_EXPONENTS[ratio]))}%"
    return f" {value}"


def _parse_group(group: str) -> str:
    """Reads `group` digit by digit (二零二五) unless it contains a place value (二千零二十五)."""
    if _PLACE_VALUES.keys().isdisjoint(group):
        return group.translate(str.maketrans(f"{_DIGITS_BY_VALUE}点", "0123456789."))
    integer_part, point, fraction = group.partition("点")
    value = digit = 0
    for char in integer_part:
        if char in _PLACE_VALUES:
            value, digit = value + (digit or 1) * _PLACE_VALUES[char], 0
        else:
            digit = _DIGITS_BY_VALUE.index(char)
    return f"{value + digit}{_parse_group(point + fraction)}"
