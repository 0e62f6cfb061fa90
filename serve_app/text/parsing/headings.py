"""Patterns for headings, clause numbers and list labels."""

import re
from typing import NamedTuple

from serve_app.text.language.numerals import CHINESE_ORDINAL
from serve_app.text.parsing.model import BlockType

_ORDINAL = rf"第 ?(?:{CHINESE_ORDINAL}|\d{{1,4}}) ?"
_LABEL = r"[ \xa0]{1,8}(?:\d{1,3}[A-Z]?|[IVXLC]{1,8}|[A-Z])\b(?:[.-]\d{1,3}){0,3}+"
_HAN = r"[\u3400-\u9fff]"
# Numbered sentences resemble numbered headings, but are longer or contain this punctuation.
_CHINESE_TITLE = r"[^\n。，；|]{0,40}"
_STOP_WORDS = r"(?:of|and|or|the|this|to|for|in|on|by|an?|as|at|with|from|upon|under|not|&)"
_TITLE = (
    r"[A-Z][\w'’/&-]{1,24}+"
    rf"(?:[,;]?[ \xa0]{{1,3}}(?:[A-Z][\w'’/&-]{{0,24}}+|{_STOP_WORDS}\b)){{0,11}}+"
)
_ENGLISH_TITLE = r"(?![^\n]{0,8} [a-z]{2})(?:(?!\. [^\n]{0,60}\.)[^\n,;|]){0,70}"
_BILINGUAL_TITLE = rf"[ \t\xa0]{{0,12}}(?:{_TITLE}[.:]?|{_HAN}{_CHINESE_TITLE})"
# Excludes a citation of a clause that a hard line break has moved to the start of a line.
_NOT_CITATION = r"(?![、，。的之和及至或]|第.{1,4}[款项項]|(?:所|另有)?[规規]定)"
_FUNCTION = r"(?:(?:export|pub|async) ){0,2}(?:def|function|func|fn) [\w(][^\n(]{0,80}\("
_PART = "PART|Part|EXHIBIT|Exhibit|SCHEDULE|Schedule"
_APPENDIX = "APPENDIX|Appendix|ANNEX|Annex|ATTACHMENT|Attachment"


class HeadingStyle(NamedTuple):
    label: str
    # The pattern for the rest of a line that contains only the heading.
    title: str
    block_type: BlockType = BlockType.SECTION
    # The block that the label starts when a sentence follows it on the same line. None if the style
    # has no run-in form.
    run_in_block_type: BlockType | None = None


# Outermost first. The level of a style is its 1-based index.
_STYLES = (
    HeadingStyle(r"(?:={3,80}|-{3,80}|\*{4,80}) ", r"\w[^\n]{0,120} [=*-]{3,80}"),
    # An indented "#" is a source code comment.
    *(HeadingStyle(rf"(?<!    )(?<!\t)#{{{depth}}} ", r"[^\n]{1,160}") for depth in range(1, 7)),
    HeadingStyle(rf"(?:{_APPENDIX})(?:{_LABEL}|\b)", _ENGLISH_TITLE),
    HeadingStyle(r"附[件录錄]", _CHINESE_TITLE),
    HeadingStyle(rf"{_ORDINAL}(?:部分|[编編篇])", _CHINESE_TITLE),
    HeadingStyle(rf"(?:{_PART}){_LABEL}", _ENGLISH_TITLE),
    HeadingStyle(rf"{_ORDINAL}章", _CHINESE_TITLE),
    HeadingStyle(rf"(?:CHAPTER|Chapter|ITEM|Item){_LABEL}", _ENGLISH_TITLE),
    HeadingStyle(rf"{_ORDINAL}[节節]", _CHINESE_TITLE),
    HeadingStyle(
        rf"(?:ARTICLE|Article){_LABEL}", _ENGLISH_TITLE, BlockType.CLAUSE, BlockType.CLAUSE
    ),
    HeadingStyle(
        rf"{_ORDINAL}[条條]{_NOT_CITATION}", _CHINESE_TITLE, BlockType.CLAUSE, BlockType.CLAUSE
    ),
    HeadingStyle(rf"{CHINESE_ORDINAL}、", _CHINESE_TITLE, run_in_block_type=BlockType.SUBCLAUSE),
    HeadingStyle(
        rf"[（(]{CHINESE_ORDINAL}[）)]",
        rf"{_CHINESE_TITLE}(?<![;.])",
        run_in_block_type=BlockType.SUBCLAUSE,
    ),
    HeadingStyle(
        rf"\d{{1,2}}[.、．](?= ?{_HAN})", _BILINGUAL_TITLE, run_in_block_type=BlockType.ITEM
    ),
    HeadingStyle(
        r"(?:(?:SECTION|Section|Clause|§) {0,8}\d{1,3}\b(?!\.\d)|(?:\d{1,2}|[IVX]{1,5})\.(?!\d))",
        rf"[.:]?(?:{_BILINGUAL_TITLE})?(?<![\d.]\.)",
        BlockType.CLAUSE,
        BlockType.CLAUSE,
    ),
    *(
        HeadingStyle(
            rf"(?:(?:SECTION|Section|Clause|§)\s{{0,8}})?\d{{1,2}}{subsection_suffix}(?!\.?\d)",
            rf"\.?{_BILINGUAL_TITLE}",
            BlockType.CLAUSE,
            BlockType.CLAUSE,
        )
        for subsection_suffix in (r"\.\d{1,2}", r"(?:\.\d{1,2}){2,3}")
    ),
    HeadingStyle(
        rf"[（(]\d{{1,2}}[）)](?=\.? ?{_HAN})",
        rf"\.?{_BILINGUAL_TITLE}",
        run_in_block_type=BlockType.ITEM,
    ),
    HeadingStyle(
        r"\((?![ivx]\))[a-z]\)|[a-hA-H][.)](?=\s)", _BILINGUAL_TITLE, *[BlockType.SUBCLAUSE] * 2
    ),
    # In source code, a class or a function is a clause.
    HeadingStyle(
        rf"(?<![ \t])(?:class [A-Z_]\w{{0,80}} ?[(:{{]|{_FUNCTION})",
        r"[^\n]{0,200}",
        BlockType.CLAUSE,
    ),
    HeadingStyle(_FUNCTION, r"[^\n]{0,200}", BlockType.CLAUSE),
)
MAX_HEADING_LEVEL = len(_STYLES)
# The levels of "第五条" and of "（一）".
ARTICLE_LEVEL, ARTICLE_ITEM_LEVEL = 16, 18
# Headings at chapter level and above split a text into parts that are cached separately.
_MAJOR_STYLES = _STYLES[:3] + _STYLES[7:14]

# The index of the one matching group is the heading level. The groups are empty and come last, so
# that `re` can reject a style by its first character.
HEADING = "|".join(f"(?:{style.label}){style.title}()" for style in _STYLES)
MAJOR_HEADING = "|".join(f"(?:{style.label}){style.title}" for style in _MAJOR_STYLES)
LIST_ITEM = (
    r"\((?:[a-z]|[ivx]{1,5}|[A-Z]|\d{1,2})\)|\d{1,2}\)|[•●▪◦·]|[-*+](?= (?!\d{1,4} -))|[①-⑳]"
)
# Excludes references ("Section 4 shall survive") and numbers ("1.5 million").
_TEXT_LOOKAHEAD = (
    r"(?:(?<=[条條])[ \u3000]{1,4}+(?=[万元个年月])"
    rf"|[.:]?[\s\-–—]{{0,20}}+(?=[A-Z“\"(]|{_HAN})(?![万亿元倍个年月的]|所?[规規]定))"
)
_RUN_IN_STYLES = [
    (level, style.run_in_block_type)
    for level, style in enumerate(_STYLES, 1)
    if style.run_in_block_type
]
_RUN_IN_LABELS = "|".join(f"(?:{style.label})()" for style in _STYLES if style.run_in_block_type)
RUN_IN_LABEL = f"(?:{_RUN_IN_LABELS}){_TEXT_LOOKAHEAD}"
_RUN_IN_PATTERN = re.compile(rf"\s{{0,200}}+{RUN_IN_LABEL}")
_RUN_IN_TITLE = re.compile(rf"{_TITLE}[.:]\s{{1,200}}+(?=\S)")
_CLAUSE_LABEL = re.compile(
    "|".join(
        style.label
        for style in _STYLES
        if style.block_type >= BlockType.SUBCLAUSE and style.run_in_block_type
    )
)


class RunInLabel(NamedTuple):
    level: int
    block_type: BlockType
    # The end offset of the title, as in "4.2 Late Fees. The buyer…". None if there is no title.
    title_end: int | None


def get_heading_block_type(level: int, heading: str) -> BlockType:
    if heading.lstrip().startswith("#"):
        sentence = extract_title(heading) + " A"
        label = match_run_in_label(sentence, 0, len(sentence))
        if label and label.block_type is BlockType.CLAUSE:
            return BlockType.CLAUSE
    return _STYLES[level - 1].block_type


def match_run_in_label(text: str, start: int, end: int) -> RunInLabel | None:
    """Match a clause or item label at the start of the sentence at `start`."""
    if not (match := _RUN_IN_PATTERN.match(text, start, end)) or not match.lastindex:
        return None
    title_match = _RUN_IN_TITLE.match(text, match.end(), end)
    return RunInLabel(
        *_RUN_IN_STYLES[match.lastindex - 1], title_match.end() if title_match else None
    )


def extract_title(heading: str) -> str:
    """Return the first line of `heading` without markup or surrounding whitespace."""
    return heading.lstrip("\ufeff").strip().partition("\n")[0].strip("#=* \r")


def extract_clause_number(passage: str) -> str:
    """Return the leading clause label, such as "第五条" or "Section 4.2", or "" if none."""
    match = _CLAUSE_LABEL.match(extract_title(passage))
    return match[0].rstrip(".") if match else ""
