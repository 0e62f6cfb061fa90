"""Masks page numbers and footers, so that a sentence can be matched across a page break."""

import re
from collections import Counter
from itertools import islice, pairwise

from serve_app.text.language.sentences import count_utf8_bytes
from serve_app.text.parsing.headers_footers import PAGE_NUMBER
from serve_app.text.parsing.headings import HEADING, LIST_ITEM, RUN_IN_LABEL

_BLANK_LINE = r"(?:\n[ \t\r\f\xa0]*+(?=\n))"
_NUMBER_LINE = rf"(?:\n[ \t\f]*+(?:{PAGE_NUMBER})[ \t\r]*+(?=\n))"
_BARE_NUMBER = rf"{_BLANK_LINE}{{1,3}}+\n[ \t]*+\d{{1,3}}[ \t\r]*+{_BLANK_LINE}"
_PAGE_END = re.compile(
    rf"(?=[\n\f])(?:{_BARE_NUMBER}|{_BLANK_LINE}{{0,3}}+{_NUMBER_LINE}|{_BLANK_LINE}{{4}}|\n?\f)"
    rf"(?:{_BARE_NUMBER}|{_BLANK_LINE}|{_NUMBER_LINE})*+\n?"
)
_TRAILING_NUMBER = re.compile(r"\s\s\d{1,3}\Z")
# A match may also be an amount or a ratio.
_PAGE_NUMBER_CANDIDATE = re.compile(
    r"(?=\d)(?:(?<=[\n\f])|(?<=\s\s))(\d{1,4})(?: ?/ ?\d{1,4})?(?=[^\S\n\f]*+[\n\f])"
)
_FOOTER = re.compile(r"\n[ \t\r\xa0]*+\n[ \t]*+(\S[^\n]{0,99})(?<![.;:。；：|])\Z")
_SENTENCE_TERMINATORS = tuple(".;:。；：")
_MAX_PAGES = 20_000
_MIN_PAGE_CHARS = 300
_MIN_FOOTER_REPEATS = 3
# A shorter line with no period is more likely a heading, a name or an address.
_MIN_CONTINUED_LINE_BYTES = 30
_MAX_TITLE_BYTES = 60

_LABEL = re.compile(
    rf"(?:{HEADING})$|{RUN_IN_LABEL}|{LIST_ITEM}|\d{{1,2}}\.|[a-z]\.\s|[a-z]{{1,4}}\)"
)
_LOWER_CASE = re.compile(r"\(?[a-z]+\b")
_SENTENCE_START = re.compile(
    r"(?i:the|this|these|each|either|neither|both|all|any|no|nothing|if|in|unless|except|upon"
    r"|notwithstanding|during|subject|we|you|it)\b"
    r"|[甲乙丙双雙各买買卖賣]方|任何|本合同|本[协協][议議]|[如若因凡除]|[^，。]{1,20}[:：]"
)
# Endings that cannot end a sentence. Lower case only, since "Exhibit A" can.
_INCOMPLETE_ENDING = re.compile(
    r"(?:\b(?:the|an?|this|such|any|its|of|to|in|for|by|with|from|under|and|or|shall|will)"
    r"|[，、向在由与與和及或按将將于於违違仲])\Z"
)


def mask_page_breaks(text: str) -> str:
    """Replaces page breaks with whitespace of equal length, so that offsets are preserved."""
    pages, offset = [], 0
    for match in islice(_PAGE_END.finditer(text), _MAX_PAGES):
        pages.append((text[offset : match.start()].rstrip(), offset, match.end()))
        offset = match.end()
    footer_counts = Counter(_extract_footer(page) for page, _, _ in pages)
    page_number_offsets = _find_page_number_offsets(text)
    parts = []
    for page, start, end in pages:
        footer = _extract_footer(page)
        has_footer = footer and footer_counts[footer] >= _MIN_FOOTER_REPEATS
        body = page.removesuffix(footer).rstrip() if has_footer else page
        body = body[:-5] + _TRAILING_NUMBER.sub("", body[-5:])
        number_offsets = {
            match.start()
            for match in _PAGE_NUMBER_CANDIDATE.finditer(text, start + len(body), end + 1)
        }
        is_maskable = number_offsets <= page_number_offsets
        if is_maskable and _is_sentence_continued(body, text[end : end + 400]):
            parts.append(body.ljust(end - start - 1) + "\n")
        # A repeated line may be a real clause, so it is masked only inside a sentence.
        elif is_maskable and body.endswith(_SENTENCE_TERMINATORS) and not has_footer:
            parts.append(body.ljust(end - start, "\n"))
        else:
            parts.append(text[start:end])
    return "".join(parts) + text[offset:]


def _find_page_number_offsets(text: str) -> set[int]:
    """Returns the offsets of consecutive numbers at least `_MIN_PAGE_CHARS` apart."""
    return {
        match.start()
        for previous, current in pairwise(_PAGE_NUMBER_CANDIDATE.finditer(text))
        if int(current[1]) == int(previous[1]) + 1
        and current.start() - previous.end() >= _MIN_PAGE_CHARS
        for match in (previous, current)
    }


def _extract_footer(page: str) -> str:
    return match[1] if (match := _FOOTER.search(page[-300:])) else ""


def _is_sentence_continued(body: str, next_page: str) -> bool:
    """Requires more than a missing period, because merging two clauses loses one's type."""
    previous_line, line = (raw_line.strip() for raw_line in ["", *body.rsplit("\n", 2)][-2:])
    next_line = next_page.lstrip().partition("\n")[0].rstrip()
    if (
        count_utf8_bytes(line) < _MIN_CONTINUED_LINE_BYTES
        or not (line[-1].isalpha() or line[-1] in ",，、")
        or _LABEL.match(next_line)
    ):
        return False
    if _LOWER_CASE.match(next_line):
        return True
    is_title = count_utf8_bytes(next_line) <= _MAX_TITLE_BYTES and not any(
        map(next_line.count, ".;。；，")
    )
    if is_title or _SENTENCE_START.match(next_line):
        return False
    # Chinese has no letter case, but its wrapped lines have equal lengths.
    is_wrapped = "\u3400" <= line[-1] <= "\u9fff" and abs(len(previous_line) - len(line)) <= 1
    return bool(_INCOMPLETE_ENDING.search(line[-10:])) or (
        is_wrapped and not previous_line.endswith(_SENTENCE_TERMINATORS)
    )
