"""Formats a list counter in one of Word's number formats."""

_ROMAN_VALUES = (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1)
_ROMAN_DIGITS = ("M", "CM", "D", "CD", "C", "XC", "L", "XL", "X", "IX", "V", "IV", "I")
_CHINESE_FORMATS = ("chineseCounting", "japaneseCounting", "taiwaneseCounting")
_CARDINALS = (
    "One Two Three Four Five Six Seven Eight Nine Ten Eleven Twelve Thirteen Fourteen Fifteen "
    "Sixteen Seventeen Eighteen Nineteen Twenty"
)
_ORDINALS = (
    "First Second Third Fourth Fifth Sixth Seventh Eighth Ninth Tenth Eleventh Twelfth Thirteenth "
    "Fourteenth Fifteenth Sixteenth Seventeenth Eighteenth Nineteenth Twentieth"
)
_SEQUENCES = {
    "ideographTraditional": "甲乙丙丁戊己庚辛壬癸",
    "ideographZodiac": "子丑寅卯辰巳午未申酉戌亥",
    "decimalEnclosedCircle": "①②③④⑤⑥⑦⑧⑨⑩⑪⑫⑬⑭⑮⑯⑰⑱⑲⑳",
    "decimalEnclosedCircleChinese": "①②③④⑤⑥⑦⑧⑨⑩",
    "cardinalText": _CARDINALS.split(),
    "ordinalText": _ORDINALS.split(),
}
_MAX_FORMATTED_NUMBER = 3999


def format_number(number: int, number_format: str) -> str:
    """An unknown format, or a number outside its range, is decimal."""
    if number_format == "none":
        return ""
    if number_format == "decimalZero":
        return f"{number:02}"
    if not 1 <= number <= _MAX_FORMATTED_NUMBER:
        return str(number)
    if number_format in ("upperLetter", "lowerLetter", "upperRoman", "lowerRoman"):
        repeat_count, index = divmod(number - 1, 26)
        letters = chr(ord("A") + index) * (repeat_count + 1)
        text = _format_roman(number) if number_format.endswith("Roman") else letters
        return text.lower() if number_format.startswith("lower") else text
    if number_format == "ordinal":
        suffix_index = number % 10 if number % 10 < 4 and number % 100 // 10 != 1 else 0
        return f"{number}{('th', 'st', 'nd', 'rd')[suffix_index]}"
    if number_format.startswith(_CHINESE_FORMATS):
        return _format_chinese(number, "零一二三四五六七八九", "十百千")
    if number_format == "chineseLegalSimplified":
        return _format_chinese(number, "零壹贰叁肆伍陆柒捌玖", "拾佰仟")
    if number_format == "ideographLegalTraditional":
        return _format_chinese(number, "零壹貳參肆伍陸柒捌玖", "拾佰仟")
    sequence = _SEQUENCES.get(number_format, ())
    return sequence[number - 1] if number <= len(sequence) else str(number)


def _format_roman(number: int) -> str:
    text = ""
    for value, digits in zip(_ROMAN_VALUES, _ROMAN_DIGITS, strict=True):
        count, number = divmod(number, value)
        text += digits * count
    return text


def _format_chinese(number: int, digits: str, units: str) -> str:
    text, zero = "", digits[0]
    for exponent, digit in reversed(list(enumerate(reversed(str(number))))):
        if digit != "0":
            text += digits[int(digit)] + (units[exponent - 1] if exponent else "")
        elif not text.endswith(zero):
            text += zero
    text = text.removesuffix(zero)
    return text.removeprefix("一") if 10 <= number < 20 else text
