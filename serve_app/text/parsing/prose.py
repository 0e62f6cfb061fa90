"""Splits prose into sentences and marks paragraph, clause, list item and speaker turn starts."""

import re
from collections.abc import Iterator

from serve_app.common.preemption import check_preemption
from serve_app.text.language.sentences import (
    LINE_END,
    PARAGRAPH_END,
    SENTENCE_END,
    count_utf8_bytes,
    split_long_sentence,
)
from serve_app.text.parsing import levels
from serve_app.text.parsing.headers_footers import PAGE_NUMBER
from serve_app.text.parsing.headings import LIST_ITEM, RUN_IN_LABEL, RunInLabel, match_run_in_label
from serve_app.text.parsing.model import BlockType, PassageKind, PassageLayout

# A shorter sentence has too little context alone, and is merged with the next.
_MIN_SENTENCE_BYTES = 48
_SPEAKER = (
    r"(?:\[[\d:]{4,8}\] )?(?:[A-Z][\w'’.-]{0,20}+(?: [A-Z\d(][\w'’.,()-]{0,20}+){0,7}+: "
    r"|[\u3400-\u9fff]{1,5}+ ?\d{0,2}：)"
)
SPEAKER_TURN = re.compile(_SPEAKER)
# A log line or a JSON Lines record.
_LOG_RECORD = re.compile(
    r"\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2} [ \d]\d )\d\d:\d\d:\d\d"
    r"|\[?(?:DEBUG|INFO|WARN|ERROR)[]: ]|\d{1,3}(?:\.\d{1,3}){3} - "
    r'|\{"[^\n]{1,1600}\}\r?\n'
)
_LIST_ITEM_PATTERN = re.compile(rf"\s{{0,200}}+(?:{LIST_ITEM})")
_BARE_NUMBER = re.compile(r"\s{0,200}+(?:[A-Za-z§]{1,8}\s{1,8})?[\dIVX.]{1,12}\s{0,200}")
# Group 1 is the break. `re` scans quickly only for a leading character class, so the pattern
# consumes one such character and matches the break in a lookbehind.
_PASSAGE_BREAK = re.compile(
    r"[\n.!?;:。！？；؟।}](?<=(?=("
    rf"{SENTENCE_END.pattern}"
    # A page may end in the middle of a sentence.
    rf"|(?>{PARAGRAPH_END.pattern})(?![ \t]{{0,200}}+(?:[a-z]{{2}}|(?:{PAGE_NUMBER})\s+[a-z]))"
    rf"|(?::[ \t]{{1,200}}+|\n)(?=[ \t\u3000]{{0,200}}+(?:{LIST_ITEM}|{RUN_IN_LABEL}))"
    # Between the objects of a JSON array.
    r"|\},(?:\r?\n| ?)(?= {0,80}+\{)"
    rf"|\n(?={_SPEAKER}|{_LOG_RECORD.pattern})"
    r"))(?s:.))"
)


def parse_prose(text: str, start: int, end: int, min_chars: int) -> list[PassageLayout]:
    check_preemption()
    layouts: list[PassageLayout] = []
    is_previous_short = False
    for sentence_start, sentence_end, label, is_title in _iter_sentences(
        text, start, end, min_chars
    ):
        block_type, level = _classify_sentence_start(
            text, sentence_start, end, label, is_first=sentence_start == start
        )
        if label and is_title:
            layouts.append(
                PassageLayout(sentence_end, PassageKind.HEADING, block_type, label.level)
            )
            is_previous_short = False
        elif (
            is_previous_short
            and not block_type
            and sentence_end - sentence_start < 10 * _MIN_SENTENCE_BYTES
        ):
            layouts[-1] = layouts[-1]._replace(end=sentence_end)
            is_previous_short = False
        else:
            for part_end in split_long_sentence(text, sentence_start, sentence_end, min_chars):
                layouts.append(PassageLayout(part_end, PassageKind.PROSE, block_type, level))
                block_type, level = BlockType.NONE, levels.INLINE
            is_previous_short = (
                sentence_end - sentence_start < _MIN_SENTENCE_BYTES
                and count_utf8_bytes(text[sentence_start:sentence_end]) < _MIN_SENTENCE_BYTES
            )
    return layouts


def _iter_sentences(
    text: str, offset: int, end: int, min_chars: int
) -> Iterator[tuple[int, int, RunInLabel | None, bool]]:
    """Yield (start, end, run-in label, whether it is a clause title) for each sentence."""
    while offset < end:
        label, is_title = match_run_in_label(text, offset, end), False
        if label and label.title_end and label.title_end - offset >= min_chars:
            sentence_end, is_title = label.title_end, True
        elif (not offset or text[offset - 1] == "\n") and _LOG_RECORD.match(text, offset, end):
            match = LINE_END.search(text, offset + min_chars, end)
            sentence_end = match.end() if match else end
        else:
            match = _PASSAGE_BREAK.search(text, offset + min_chars, end)
            if match and match[0] == "." and _BARE_NUMBER.fullmatch(text, offset, match.end(1)):
                match = _PASSAGE_BREAK.search(text, match.end(1), end)
            sentence_end = match.end(1) if match else end
        yield offset, sentence_end, label, is_title
        offset = sentence_end


def _classify_sentence_start(
    text: str, offset: int, end: int, label: RunInLabel | None, *, is_first: bool
) -> tuple[BlockType, int]:
    if label:
        is_clause = label.block_type is BlockType.CLAUSE
        return label.block_type, label.level if is_clause else levels.INLINE
    if _LIST_ITEM_PATTERN.match(text, offset, end):
        return BlockType.ITEM, levels.INLINE
    if not is_first and text[offset - 1] != "\n":
        return BlockType.NONE, levels.INLINE
    is_turn = SPEAKER_TURN.match(text, offset, end)
    return BlockType.SPEAKER_TURN if is_turn else BlockType.PARAGRAPH, levels.PARAGRAPH
