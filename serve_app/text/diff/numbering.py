"""Parses clause numbers, as labels and as citations.

The patterns match normalized text, so line wrapping cannot turn a citation into a label.
"""

import re
import unicodedata
from enum import IntEnum
from typing import NamedTuple

from serve_app.common.preemption import check_preemption
from serve_app.text.language.numerals import CHINESE_ORDINAL, parse_chinese_numeral
from serve_app.text.parsing.headings import LIST_ITEM

_COUNT = rf"(?:{CHINESE_ORDINAL}|\d{{1,5}})"
_DOTTED_NUMBER = r"\d{1,5}(?:\.\d{1,3}){0,4}(?!\.?\d)"
_CLAUSE_IDENTIFIER = rf"(?:{_DOTTED_NUMBER}[A-Z]?\b|[IVXLC]{{1,8}}\b|[A-Z]\b)"
_DIVISION = "Chapter|Part|Exhibit|Schedule|Appendix|Annex|Attachment"
_CLAUSE = "Section|Article|Clause"
_NOT_A_CITATION = r"(?![、，。；的之]|[和及至或]?第|(?:所|另有|中)?[规規约約]定|所[述称列指])"
_NOT_A_QUANTITY = (
    r"(?![万亿元倍个年月日天吨米克升的]|平方|公[斤里]|小时|[美欧港]元"
    r"|(?i:[mb]illion|per ?cent|per annum|basis points|(?:business )?days|weeks|months|years"
    r"|dollars|euros|pounds|usd|eur|gbp|rmb)\b)"
)
_TEXT_LOOKAHEAD = rf"(?=[ #*_:\-–—]{{0,8}}[A-Z“\"(\[《\u3400-\u9fff])(?: ?{_NOT_A_QUANTITY}(?! ))"
LETTER_LABEL = r"(?:[a-zA-Z]|[ivx]{2,4})[.)](?= )"
_LABEL = re.compile(
    r"(?:#{1,6} ?|\*\*)?(?:"
    rf"(?P<division>第{_COUNT}(?:部分|[编編篇章节節]){_NOT_A_CITATION}"
    rf"|附件{_COUNT}(?![\d、，。的为是与及和所])"
    rf"|(?:{_DIVISION}|{_DIVISION.upper()}) {_CLAUSE_IDENTIFIER}(?=\.?{_TEXT_LOOKAHEAD}))"
    rf"|(?P<clause>第(?:{CHINESE_ORDINAL}|{_DOTTED_NUMBER})[条條](?:之{CHINESE_ORDINAL})?"
    rf"{_NOT_A_CITATION}|{CHINESE_ORDINAL}、"
    rf"|(?:{_CLAUSE}|{_CLAUSE.upper()}|§) ?{_CLAUSE_IDENTIFIER}(?!\()(?=\.?{_TEXT_LOOKAHEAD})"
    rf"|[IVX]{{1,5}}(?=\. [A-Z]))"
    rf"|(?P<bare>\d{{1,5}}(?=[.、．](?!\d))|\d{{1,3}}(?:[.．]\d{{1,3}}){{1,4}}"
    rf"(?![.．]?\d)(?:[A-Z](?= [A-Z]))?)(?=[.、．]?{_TEXT_LOOKAHEAD})"
    # A "-" or "+" before a number may be its sign rather than a bullet.
    rf"|(?P<item>(?![-+] [$€£¥]?\.?\d)(?:[（(](?:{_COUNT}|[a-z])[）)]|\d{{1,2}}）|[⑴-⒛]"
    rf"|{LIST_ITEM}|{LETTER_LABEL})"
    r"(?! (?:of|above|below)\b| ?[-_=*]{3}| -))"
    r")[.、．]? ?"
)
_ITEM = r"\((?:[a-zA-Z]|[ivx]{1,5}|\d{1,2})\)"
_ENGLISH_TARGET = re.compile(rf"({_CLAUSE_IDENTIFIER})((?:{_ITEM}){{0,4}})")
_CITATION = re.compile(
    rf"(?:\b(?i:(?P<noun>{_DIVISION})|(?:sub)?(?:{_CLAUSE}|paragraph))s? |§§? ?)"
    rf"(?P<list>{_CLAUSE_IDENTIFIER}(?:{_ITEM}){{0,4}}"
    rf"(?:(?:,? (?:and|or|through|to) |, | ?[-–] ?){_DOTTED_NUMBER}"
    rf"(?:{_ITEM}){{0,4}}(?!%)){{0,20}})"
    r"(?P<english_source> of the (?!Agreement|Contract|Terms|License)[A-Z])?"
    r"|(?P<chinese_source>[》典]|(?<!本)(?<!本办)法|(?<!本)条例)?"
    rf"(?P<chinese>第(?:{CHINESE_ORDINAL}|{_DOTTED_NUMBER})(?:部分|[条條编編篇章节節])|附件{_COUNT})"
    rf"(?P<paragraph>第{_COUNT}款)?(?P<point>第[（(]?{_COUNT}[）)]?[项項])?"
)
_VALUE = re.compile(rf"{CHINESE_ORDINAL}|\d+(?:\.\d+)*[A-Z]?|\b[A-Za-z]+(?=\W*$)")
_DIVISION_NOUN = re.compile(rf"部分|附件|[编編篇章节節]|{_DIVISION}", re.IGNORECASE)


class LabelLevel(IntEnum):
    DIVISION = 0
    CLAUSE = 1
    ITEM = 2


class ClauseLabel(NamedTuple):
    end: int
    level: LabelLevel
    # `name` is the label as written. `value` is normalized, for comparison with citations.
    name: str
    value: str
    # Such a label might be a quantity instead.
    is_digits_only: bool


class ClauseAddress(NamedTuple):
    clause: str
    item: str = ""


class Citation(NamedTuple):
    start: int
    end: int
    address: ClauseAddress
    # The part that has no label: a paragraph's position, or a nested item.
    subaddress: str
    # The target is in another document, so renumbering this one does not affect it.
    is_external: bool


def parse_label(text: str, offset: int) -> ClauseLabel | None:
    if not (match := _LABEL.match(text, offset)) or not (group_name := match.lastgroup):
        return None
    level = LabelLevel.CLAUSE if group_name == "bare" else LabelLevel[group_name.upper()]
    return ClauseLabel(
        match.end(),
        level,
        match[group_name].rstrip(".、"),
        _normalize_label(match[group_name]),
        group_name == "bare",
    )


def find_citations(text: str) -> list[Citation]:
    check_preemption()
    citations = []
    for match in _CITATION.finditer(text):
        is_external = bool(match["chinese_source"] or match["english_source"])
        if match["chinese"]:
            clause, item, subaddress = (
                _normalize_label(match[group] or "") for group in ("chinese", "point", "paragraph")
            )
            span = match.start("chinese"), match.end()
            citations.append(Citation(*span, ClauseAddress(clause, item), subaddress, is_external))
            continue
        for target in _ENGLISH_TARGET.finditer(text, *match.span("list")):
            item, _, subaddress = target[2].partition(")")
            address = ClauseAddress((match["noun"] or "").lower() + target[1], item[1:])
            citations.append(Citation(*target.span(), address, subaddress, is_external))
    return citations


def _normalize_label(name: str) -> str:
    noun = _DIVISION_NOUN.search(name)
    numbers = _VALUE.findall(unicodedata.normalize("NFKC", name))
    return (noun[0].lower() if noun else "") + "-".join(map(parse_chinese_numeral, numbers))
