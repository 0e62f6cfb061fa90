"""Detects changes to punctuation that acts as an arithmetic operator or a unit."""

import re

from serve_app.text.diff.lexer import DiffToken
from serve_app.text.diff.vocabulary import TokenKind

_ASCII_PUNCTUATION = str.maketrans("＊／－−–：（）’”′″", "*/---:()'\"'\"")
# An asterisk with a space on only one side marks emphasis or a footnote.
_OPERATOR = re.compile(r"\)*(?:([*/])| ([*/-]) | ?(/) ?)\(*")
_FORMULA = re.compile(r"[+＋×÷]|[\w)] [*/] [\w(]|[\d)][*][\w(]|\w[*]\(")
_OPEN_QUOTE = re.compile(r"""(?<![A-Za-z\d])["'“‘][^"'”’]*$""")
_MAX_QUOTE_CHARS = 80


def is_formula(text: str) -> bool:
    return _FORMULA.search(text) is not None


def has_operator_changed(
    old_text: str,
    old_pair: tuple[DiffToken, DiffToken],
    new_text: str,
    new_pair: tuple[DiffToken, DiffToken],
    in_formula: bool,
) -> bool:
    """Whether the separators within `old_pair` and `new_pair` denote different operators."""
    separators = (
        old_text[old_pair[0].end : old_pair[1].start],
        new_text[new_pair[0].end : new_pair[1].start],
    )
    if separators[0] == separators[1]:
        return False
    old_separator, new_separator = (text.translate(_ASCII_PUNCTUATION) for text in separators)
    if old_separator.replace(" ", "") == new_separator.replace(" ", ""):
        return False
    if in_formula and re.findall("[()]", old_separator) != re.findall("[()]", new_separator):
        return True
    operators = {
        _parse_operator(old_text, old_separator, *old_pair),
        _parse_operator(new_text, new_separator, *new_pair),
    }
    if operators == {"-", ""} and not in_formula:
        # Replacing a dash with a comma is formal, but deleting a minus sign is substantive.
        return not old_separator.strip() or not new_separator.strip()
    return len(operators) > 1


def _parse_operator(
    text: str, separator: str, left_token: DiffToken, right_token: DiffToken
) -> str:
    is_infix = left_token.end > 0 and right_token.start < len(text)
    if is_infix and (match := _OPERATOR.fullmatch(separator)):
        return match[match.lastindex or 0]
    if is_infix and separator == "-" and text[left_token.end - 1] >= "\u3400":
        return separator
    if left_token.key in ("no", "不") and separator.startswith((",", "，")):
        # In "No, refunds are given", the comma ends the scope of the negation.
        return ","
    if left_token.kind is not TokenKind.NUMBER:
        return ""
    if separator.strip() == ":" and right_token.kind is TokenKind.NUMBER:
        return ":"
    # Feet or inches, unless the character closes a quotation.
    has_prime = text[left_token.end - 1].isdigit() and separator.startswith(("'", '"'))
    if has_prime and not _OPEN_QUOTE.search(
        text, max(0, left_token.end - _MAX_QUOTE_CHARS), left_token.end
    ):
        return '"' if separator.startswith("''") else separator[0]
    return ""
