"""Finds the documents within a text, each with the title or tag that identifies it."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from serve_app.common.preemption import iter_preemptibly
from serve_app.text.language.sentences import count_utf8_bytes, is_complete_sentence
from serve_app.text.parsing.block_starts import find_unmarked_table_end, match_block_start
from serve_app.text.parsing.headings import HEADING, LIST_ITEM, RUN_IN_LABEL
from serve_app.text.parsing.prose import SPEAKER_TURN
from serve_app.text.parsing.tables import UNIT_CAPTION

_MAX_DOCUMENTS = 1000
MIN_DOCUMENT_CHARS = 200
_MAX_TITLE_LINES = 4
_MAX_TITLE_BYTES = 240
# How far from its title a document's first numbered heading may be.
_MAX_FRONT_MATTER_CHARS = 600

_TAG_NAME = (
    r"(?:\w{1,20}_)?(?:source|doc|document|file|article|passage|chunk|result|attachment|email|page|"
    r"report|contract)(?:_contents?)?"
)
_NAME_ELEMENT = r"<(?:source|title|name|path|file_?name|url|date)>[^<\n]{1,200}+</\w{1,9}>"
_TAG = re.compile(
    rf"<(?=[/\w])(?:/(?P<closing>[\w-]{{1,40}})>[ \t\r]{{0,8}}+\n?|(?!{_NAME_ELEMENT[1:]})"
    rf"(?P<opening>{_TAG_NAME}(?=[\s>])|[\w-]{{4,40}}+(?=[^<>\n]{{0,200}}\s(?:source|path|filename)=))"
    rf"[^<>]{{0,400}}+(?<!/)>(?:\s{{0,40}}+{_NAME_ELEMENT}){{0,4}}+(?:[ \t\r]{{0,8}}+\n)?)",
    re.IGNORECASE,
)
_LINE = re.compile(r"[ \t\f\u3000\ufeff]*+([^\n]{0,240}+)(?:\n\s*\n|\n|\Z)")
# A short line without sentence or table punctuation.
_CANDIDATE_LINE = re.compile(
    r"\n(?=[ \t\f\u3000]{0,200}+([^\s|#][^\n|\t，。；]{3,160}+)(?<![.,;])\n)"
)
_LABEL = re.compile(
    r"\W{0,4}(?:(?:document|source|file(?:name)?|attachment|文[档檔件]|[资資]料|[来來]源) ?"
    r"(?:#?\d{1,3}|[A-Z一二三四五六七八九十])(?:[:：\]】)]|\W*$)"
    r"|(?:file(?:name)?|文件名?)[:：] ?\S)"
    rf"|==> .+ <==$|{_NAME_ELEMENT}$",
    re.IGNORECASE,
)
_DOCUMENT_NOUN = re.compile(
    r"(?:[报報]告|[年季][报報]|合同|合[约約]|[协協][议議]|公告|章程|[办辦]法|[条條]例|"
    r"手[册冊]|[纪紀]要|制度|[说說]明[书書])[书書]?(?:全文|摘要)?$"
    r"|\b(?i:report|agreement|contract|lease|policy|handbook|manual|minutes|prospectus|10-[KQ])\b"
)
_ORGANIZATION = re.compile(
    r"(?:有限|股份|[责責]任)公司|\b(?i:inc|ltd|llc|plc|corp|corporation|gmbh|limited)\b"
)
_NUMBERED_LINE = re.compile(rf"^[ \t\f\u3000]{{0,80}}+(?=(?:{HEADING})\s*\n|{RUN_IN_LABEL})", re.M)
_FIRST_NUMBER = re.compile(r"\W{0,8}(?:第|[A-Za-z]{4,7} )?(?:1(?!\d)|I\b|一)\S?")
_ITEM = re.compile(f"{LIST_ITEM}|{RUN_IN_LABEL}|{SPEAKER_TURN.pattern}(?=.* [a-z]+ [a-z])")
_SEPARATOR = re.compile(r"\n[ \t]*(?:(?P<rule>[-=*]{3,})\r?\n\s*|\r?\n\r?\n)\Z")
# The start of a line up to a label's colon or its second word, and its end.
_PREFIX = re.compile(r"[^:：]{2,12}[:：]|[A-Za-z]+ [A-Za-z]+")
_SUFFIX = re.compile(r"(?:[\u3400-\u9fff]{4}|[A-Za-z]{4,20})(?=[\W\d]{0,12}$)")
_TITLE_LABELS = {"title:", "subject:", "标题：", "標題：", "主题：", "主題："}
_LOWERCASE_WORD = re.compile(r"\b[a-z]{2,}")


class DocumentRange(NamedTuple):
    """Character offsets of a title, the body after it, and the closing tag, which may be empty."""

    start: int
    body_start: int
    body_end: int
    end: int


def find_tagged_documents(text: str) -> list[DocumentRange]:
    """Find elements such as `<source id="1">`, in order of their start. They may be nested."""
    documents: list[DocumentRange] = []
    open_tags: dict[str, re.Match[str]] = {}
    for match in iter_preemptibly(_TAG.finditer(text)):
        if match["opening"]:
            open_tags[match["opening"]] = match
        elif opening := open_tags.pop(match["closing"], None):
            # Tags that opened within this element and did not close are text.
            open_tags = {
                name: tag for name, tag in open_tags.items() if tag.end() <= opening.start()
            }
            documents.append(DocumentRange(*opening.span(), *match.span()))
        if len(documents) > _MAX_DOCUMENTS or len(open_tags) > _MAX_DOCUMENTS:
            # The elements are records of one data file.
            return []
    return sorted(document for document in documents if document.body_start < document.body_end)


def find_titled_documents(text: str) -> list[DocumentRange]:
    """Find the title at the start of `text`, and those of further documents appended to it."""
    titles = list(islice(_iter_titles(text), _MAX_DOCUMENTS))
    return [
        DocumentRange(start, body_start, end, end)
        for (start, body_start), (end, _) in pairwise([*titles, (len(text), 0)])
        if body_start < end
    ]


def is_document_title(text: str) -> bool:
    """Whether `text` is one line that names a document, such as "Acme Annual Report"."""
    line = text.strip("\ufeff \t\r\n")
    if "\n" in line or is_complete_sentence(line) or not _DOCUMENT_NOUN.search(line):
        return False
    return _ORGANIZATION.search(line) is not None or line.istitle()


def _iter_titles(text: str) -> Iterator[tuple[int, int]]:
    start = len(text) - len(text.lstrip())
    if (end := _find_title_end(text, start)) > start:
        yield 0, end
    title = _strip_whitespace(text[:end])
    affixes = {affix for line in text[:end].splitlines() for affix in _list_affixes(line.strip())}
    restart_offsets = _find_numbering_restarts(text, end)
    seen_lines = set()
    for match in iter_preemptibly(_CANDIDATE_LINE.finditer(text, max(end - 1, 0))):
        start, line = match.end(), match[1].rstrip()
        # Only the first occurrence of a running header can start a document.
        if start < end or line in seen_lines:
            continue
        seen_lines.add(line)
        is_title = _LABEL.match(line) or (
            start - end >= MIN_DOCUMENT_CHARS
            and _has_title_evidence(text, start, line, affixes, end, restart_offsets)
            and _strip_whitespace(line) not in title
        )
        if is_title and (title_end := _find_title_end(text, start)) > start:
            end, title = title_end, _strip_whitespace(text[start:title_end])
            yield start, end


def _has_title_evidence(
    text: str, start: int, line: str, affixes: set[str], body_start: int, restart_offsets: list[int]
) -> bool:
    """Whether `line` has two signs of a title. One alone is common within a document.

    `affixes` are those of the first title, and `body_start` is the end of the previous title.
    """
    has_noun = _DOCUMENT_NOUN.search(line) is not None
    shared_affixes = affixes.intersection(_list_affixes(line)) if affixes else set()
    if not (has_noun or shared_affixes) or _is_sentence_fragment(line):
        return False
    if has_noun and (shared_affixes or _ORGANIZATION.search(line)):
        return True
    separator = _SEPARATOR.search(text, max(0, start - 100), start)
    if (separator and (separator["rule"] or shared_affixes)) or shared_affixes & _TITLE_LABELS:
        return True
    # The outermost numbering restarts only once in each document.
    index = bisect_left(restart_offsets, start)
    return (
        index == bisect_left(restart_offsets, body_start) + 1 < len(restart_offsets)
        and restart_offsets[index] - start <= _MAX_FRONT_MATTER_CHARS
    )


def _is_sentence_fragment(line: str) -> bool:
    return line[0].islower() or line.endswith(":") or len(_LOWERCASE_WORD.findall(line)) > 4


def _list_affixes(line: str) -> list[str]:
    matches = (_PREFIX.match(line), _SUFFIX.search(line, max(0, len(line) - 32)))
    return [match[0].lower() for match in matches if match]


def _find_numbering_restarts(text: str, start: int) -> list[int]:
    """Return the offsets of the lines that have the label of the first heading, such as "一、"."""
    line = _NUMBERED_LINE.search(text, start, start + 8 * _MAX_FRONT_MATTER_CHARS)
    if not (line and (label := _FIRST_NUMBER.match(text, line.end()))):
        return []
    pattern = re.compile(rf"\n[ \t\f\u3000]{{0,80}}+{re.escape(label[0])}(?!\d)")
    return [match.start() for match in pattern.finditer(f"\n{text}", line.start())]


def _find_title_end(text: str, start: int) -> int:
    """Return the end of the title lines at `start`, or `start` if there are none."""
    end, byte_count = start, 0
    for _ in range(_MAX_TITLE_LINES):
        if not (match := _LINE.match(text, end)) or not _is_title_line(text, match):
            break
        line = " ".join(match[1].split())
        byte_count += count_utf8_bytes(line)
        if byte_count > _MAX_TITLE_BYTES or (end > start and line.endswith((":", "："))):
            break
        end = match.end()
        if _LABEL.match(line) or (_DOCUMENT_NOUN.search(line) and _ORGANIZATION.search(line)):
            break
    return end


def _is_title_line(text: str, match: re.Match[str]) -> bool:
    line = match[1].rstrip()
    if _LABEL.match(line):
        return True
    if (
        not re.match(r"[\[【《*]{0,2}\w", line)
        or re.search(r"[，。；|\t{}=]|[.!?] [A-Z]\w* [a-z]|[,(]$", line)
        or (is_complete_sentence(line) and not _ORGANIZATION.search(line, max(0, len(line) - 6)))
        or _ITEM.match(line)
        or UNIT_CAPTION.search(line)
    ):
        return False
    # A hard-wrapped sentence continues on the next line.
    if match[0].count("\n") == 1 and (
        text[match.end() : match.end() + 1].islower() or len(line.split()) > 10
    ):
        return False
    block = match_block_start(text, text.rfind("\n", 0, match.start(1)) + 1)
    return block is None or (
        block.lastgroup == "columns"
        and find_unmarked_table_end(text, block.start()) == block.start()
    )


def _strip_whitespace(text: str) -> str:
    return "".join(text.split())
