"""Tokenizes a passage into words, numbers, citations and punctuation."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import filterfalse, takewhile

from serve_app.common.preemption import check_preemption
from serve_app.text.diff.antonyms import CHINESE_SYNSET_WORDS
from serve_app.text.diff.layout import HORIZONTAL_RULE
from serve_app.text.diff.numbering import Citation, find_citations
from serve_app.text.diff.quantities import (
    DATE,
    DIGITS,
    SPELLED_NUMBER,
    combine_number_keys,
    normalize_date,
    normalize_number,
)
from serve_app.text.diff.vocabulary import (
    KIND_BY_WORD,
    NEGATED_WORD,
    OBLIGATION_VERBS,
    SURNAMES,
    TokenKind,
)
from serve_app.text.language.numerals import CHINESE_AMOUNT, CHINESE_AMOUNT_CHARS

# One-to-one, so offsets are preserved. "，" is excluded: it is never a thousands separator.
_HALF_WIDTH_TABLE = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F) if chr(code) != "，"}
_HALF_WIDTH_TABLE |= str.maketrans("−–—’￥圆圓", "---'¥元元")
_CHINESE_WORDS = sorted(
    (
        word
        for word in (*KIND_BY_WORD, *CHINESE_SYNSET_WORDS)
        if len(word) > 1 and not word.isascii()
    ),
    key=len,
    reverse=True,
)
_LETTER = r"[^\W\d_\u3040-\u9fff]"
_WORD_INITIALS = "".join(sorted({word[0] for word in _CHINESE_WORDS}))
_TOKEN = re.compile(
    # The first two alternatives are a fast path: most tokens skip the word lists.
    rf"(?=\S)(?:(?![{_WORD_INITIALS}{CHINESE_AMOUNT_CHARS}])[\u3400-\u9fff]|(?!per)[a-z]++(?![\w'-])"
    rf"|(?P<rule>{HORIZONTAL_RULE.pattern})|(?P<date>{DATE})"
    rf"|(?P<number>{DIGITS}|{SPELLED_NUMBER}|\[[xX ]?\])"
    rf"|{_LETTER}++(?:'t\b)?|{'|'.join(_CHINESE_WORDS)}|(?P<numeral>{CHINESE_AMOUNT})|\S)"
)
_PERSON = rf"[{SURNAMES}][\u3400-\u9fff]{{1,2}}?"
_QUOTED_NAME = re.compile(
    r"\((?:(?:the|hereinafter) )?[\"“*]{1,3}([A-Z]\w{1,30})[\"”*]{1,3}\)"
    r"|\b([A-Z]\w{1,30}),? (?:Inc|Ltd|LLC|Corp|GmbH|Limited|Corporation)\b"
    r"|简称[:：]?[“\"]?([\u3400-\u9fff]{2,8})[”\"]?[）)]"
)
_NAME = re.compile(
    r"\bParty [A-Z]\b|\bMay(?= \d)|(?<=\d )May\b"
    r"|\b(?:[A-Z][\w&]{0,30},? ){1,4}(?:Inc|Ltd|LLC|LLP|Corp|GmbH|Limited|Corporation)\b"
    r"|[\u3400-\u9fff]{2,10}(?:(?<!股份)|股份)有限(?:责任)?公司"
    r"|(?:(?<=[方人]:)|(?<=[方人]\):))[\u3400-\u9fff]{2,20}"
    rf"|{_PERSON}(?=先生|女士)"
    r"|[\u3400-\u9fff]{2,3}(?=仲裁委|人民法院|(?<![本该各城上地园社])[省市县区](?![场别分]))"
    r"|(?<=[“\"])[^“”\"]{1,40}(?=[”\"] ?(?:[是系]?指|(?:shall )?mean))"
    r"|(?a:(?<![\w.-])[\w.-]++@[\w.-]+)"
    rf"|(?:(?<=[由向给与和为是])|(?<![\u3400-\u9fff])){_PERSON}"
    r"(?=承担|负责|支付|赔偿|签|担任|所有|应|须|同意|[向与和]|[，。；、]|$)"
)
# The maximum distance in tokens from a unit to its number, as in "30 full business days".
_MAX_UNIT_DISTANCE = 3
_MAX_AMOUNT_TOKENS = 4


@dataclass(slots=True)
class DiffToken:
    start: int
    end: int
    # The normalized form. Tokens with equal keys are equivalent.
    key: str
    kind: TokenKind
    citation: Citation | None = None

    @property
    def is_quantity(self) -> bool:
        return self.kind in (TokenKind.NUMBER, TokenKind.UNIT)


def find_party_names(text: str) -> set[str]:
    """Returns the short names that `text` defines, and its company names."""
    return {match[match.lastindex or 0] for match in _QUOTED_NAME.finditer(text)}


class Lexicon:
    """Party names and a token cache. It holds contract text, so it lasts for one comparison."""

    def __init__(self, names: set[str]) -> None:
        self.names = names
        # Chinese names span several tokens. They are not compiled into a regex, because the cache
        # of `re` would retain contract text.
        self._name_lengths: dict[str, set[int]] = {}
        for name in filterfalse(str.isascii, names):
            self._name_lengths.setdefault(name[0], set()).add(len(name))
        self._classify_lexeme = cache(_classify_lexeme)

    def find_name_offsets(self, text: str) -> Iterator[int]:
        """Yields the offset of each character that is part of a name."""
        for match in _NAME.finditer(text):
            yield from range(*match.span())
        for offset, character in enumerate(text if self._name_lengths else ""):
            for length in self._name_lengths.get(character, ()):
                if (name := text[offset : offset + length]) in self.names:
                    yield from range(offset, offset + len(name))

    def scan_tokens(self, text: str, start: int, end: int) -> Iterator[DiffToken]:
        for match in _TOKEN.finditer(text, start, end):
            yield DiffToken(*match.span(), *self._classify_lexeme(match[0], match.lastgroup))


def tokenize_passage(text: str, lexicon: Lexicon) -> list[DiffToken]:
    check_preemption()
    text = text.translate(_HALF_WIDTH_TABLE)
    tokens: list[DiffToken] = []
    offset = 0
    for citation in find_citations(text):
        tokens += lexicon.scan_tokens(text, offset, citation.start)
        key = "§" + "/".join((*citation.address, citation.subaddress))
        tokens.append(DiffToken(citation.start, citation.end, key, TokenKind.CITATION, citation))
        offset = citation.end
    tokens += lexicon.scan_tokens(text, offset, len(text))
    tokens = _merge_amount_tokens(text, tokens)
    name_offsets = set(lexicon.find_name_offsets(text))
    for index, token in enumerate(tokens):
        if token.kind is TokenKind.UNIT:
            neighbours = tokens[max(0, index - _MAX_UNIT_DISTANCE) : index + _MAX_UNIT_DISTANCE + 1]
            if all(neighbour.kind is not TokenKind.NUMBER for neighbour in neighbours):
                token.kind = TokenKind.WORD
        if token.kind is TokenKind.WORD and (
            token.start in name_offsets or text[token.start : token.end] in lexicon.names
        ):
            token.kind = TokenKind.PARTY
        elif token.key in OBLIGATION_VERBS and text.startswith(" to ", token.end):
            token.kind = TokenKind.OBLIGATION
    return tokens


def _merge_amount_tokens(text: str, tokens: list[DiffToken]) -> list[DiffToken]:
    """Merges the tokens of each amount, such as "5 million", into one token."""
    merged_tokens: list[DiffToken] = []
    for token in tokens:
        if token.key == ")":
            # In accounting, parentheses mark a negative amount, so they are part of it.
            preceding_tokens = reversed(merged_tokens[-_MAX_AMOUNT_TOKENS:])
            enclosed = list(takewhile(lambda part: part.is_quantity, preceding_tokens))[::-1]
            open_index = len(merged_tokens) - len(enclosed) - 1
            if (
                open_index >= 0
                and merged_tokens[open_index].key == "("
                and any(part.kind is TokenKind.NUMBER for part in enclosed)
            ):
                key = f"({' '.join(part.key for part in enclosed)})"
                token = DiffToken(merged_tokens[open_index].start, token.end, key, TokenKind.NUMBER)
                del merged_tokens[open_index:]
        if (
            token.kind is TokenKind.NUMBER
            and merged_tokens
            and (previous := merged_tokens[-1]).kind is TokenKind.NUMBER
        ):
            # As in "thirty (30)".
            is_repetition = token.key == f"({previous.key})" and text[previous.start].isalpha()
            key = previous.key if is_repetition else combine_number_keys(previous.key, token.key)
            if key:
                token = DiffToken(merged_tokens.pop().start, token.end, key, TokenKind.NUMBER)
        merged_tokens.append(token)
    return merged_tokens


def _classify_lexeme(lexeme: str, group_name: str | None) -> tuple[str, TokenKind]:
    word = lexeme.casefold()
    if group_name == "rule":
        return word, TokenKind.PUNCTUATION
    if group_name == "date":
        return normalize_date(lexeme), TokenKind.NUMBER
    kind = TokenKind.NUMBER if group_name else _classify_word(word)
    is_number = group_name or (kind is TokenKind.NUMBER and word.isascii())
    return normalize_number(word) if is_number else word, kind


def _classify_word(word: str) -> TokenKind:
    singular = word.removesuffix("s") if len(word) > 3 else ""
    if kind := KIND_BY_WORD.get(word) or KIND_BY_WORD.get(singular):
        return kind
    if NEGATED_WORD.fullmatch(word):
        return TokenKind.NEGATION
    if len(word) > 1 or word.isalpha() or word == "&":
        return TokenKind.WORD
    if word == "|":
        return TokenKind.CELL
    # Mathematical and currency symbols, fractions and checkboxes.
    is_symbol = unicodedata.category(word)[0] in "SN" and word != "`"
    return TokenKind.NUMBER if is_symbol or word in "%‰‱" else TokenKind.PUNCTUATION
