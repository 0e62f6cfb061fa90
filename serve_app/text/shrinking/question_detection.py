"""Locates the user's question in a prompt and derives the ranking query from it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise

from serve_app.common.preemption import check_preemption
from serve_app.text.language.sentences import (
    LINE_END,
    PARAGRAPH_END,
    SENTENCE_END,
    count_utf8_bytes,
)
from serve_app.text.parsing import delimited
from serve_app.text.parsing.prose import SPEAKER_TURN
from serve_app.text.shrinking.message_texts import MessageSpan, MessageText
from serve_app.text.shrinking.plan import PromptCounter, ShrinkPlan
from serve_app.text.shrinking.request_classification import (
    has_task_instruction,
    is_document_content,
    is_explicit_request,
    is_generic_request,
    is_request,
    is_summary_request,
)

# A message up to this size is protected whole as the question. A longer one is a document that may
# have a question at its start or end.
MAX_SHORT_MESSAGE_TOKENS = 1000
_MAX_CHARS_PER_TOKEN = 16
# Limits on the scan for a question at each edge of a document, in bytes and in segments.
_MIN_SCAN_BYTES, _MAX_SCAN_BYTES = 600, 2000
_MAX_SEGMENTS = 4
_MAX_LABEL_BYTES = 200
# The prefix length that is passed to table detection.
_TABLE_SCAN_CHARS = 20_000
# More consecutive words than a column name has, or a trailing question mark.
_SENTENCE = re.compile(r"(?:\w[\w'’]*+ ){3}\w|[\u3400-\u9fff]\w{5}|\w{5}[\u3400-\u9fff]|[?？]\s*\Z")
# A single-line paragraph that ends with a question mark.
_STANDALONE_QUESTION = re.compile(
    r"(?:\A|\n\r?\n)([^\n]{4,300}[?？])(?=[ \r]{0,8}(?:\n\r?\n|\n?\Z))"
)
# The opening tag of a prompt template's slot for the question or, less specifically, for the task.
_QUERY_TAG = re.compile(
    r"<((?:[a-z]{1,12}[_-]?)??(?:query|question)|user[_-]?(?:input|message|prompt|request)"
    r"|(?:用户)?(?:问题|提问|查询)|(task|request|instructions?|任务))(?: [^<>\n]{0,200})?>",
    re.IGNORECASE,
)


@dataclass(slots=True)
class DetectedQuestion:
    spans: list[MessageSpan] = field(default_factory=list)
    # Short segments at a document's edges: a title, or a request that `is_request` does not
    # recognize.
    candidate_spans: list[MessageSpan] = field(default_factory=list)
    # A question between two documents.
    inline_spans: list[MessageSpan] = field(default_factory=list)
    # The ranking query. Empty if the request is generic or missing.
    query: str = ""
    # The queries of the earlier questions that `query` may continue, newest first.
    earlier_questions: tuple[str, ...] = ()
    # Whether `query` was built from `candidate_spans` because no request was recognized.
    is_inferred: bool = False


class QuestionDetector:
    """Detects the question of the last input of `user_texts`, which must have LF line endings."""

    def __init__(
        self,
        user_texts: list[MessageText],
        system_text: str,
        counter: PromptCounter,
        plan: ShrinkPlan,
    ):
        self._texts = user_texts
        self._system_text = system_text
        self._counter = counter
        self._target_tokens = plan.target_tokens
        self._scan_bytes = min(_MAX_SCAN_BYTES, max(_MIN_SCAN_BYTES, plan.target_tokens))
        self._question = DetectedQuestion()
        self._requests: list[str] = []
        # Long edge paragraphs that contain a request phrase. These are often document content.
        self._ambiguous_requests: list[str] = []
        self._edge_texts: list[MessageText] = []

    def detect_question(self) -> DetectedQuestion:
        if not self._texts:
            return self._question
        last_texts = [
            text for text in self._texts if text.message_index == self._texts[-1].message_index
        ]
        last_message = MessageText(
            last_texts[0].message_index, 0, "".join(text.text for text in last_texts)
        )
        input_texts = get_latest_input(self._texts)
        is_short = self._is_short(last_message)
        if is_short:
            self._question.spans.append(last_message.make_span())
        if is_short and is_request(last_message.text):
            self._requests.append(last_message.text)
        else:
            self._scan_texts(input_texts)
            self._scan_query_tags(input_texts)
        if not self._requests:
            self._add_fallback_request(
                [last_message] if is_short else input_texts[-1:] + input_texts[:1]
            )
        if not self._requests and not self._is_within_token_limit(
            last_message, self._target_tokens
        ):
            # The question may be in the previous input: "What is the fee? I will paste the
            # contract."
            self._scan_texts(self._texts[: -len(input_texts)][-1:])
        if all(
            is_generic_request(request) and not is_summary_request(request)
            for request in self._get_unambiguous_requests()
        ):
            self._scan_inline_questions(input_texts)

        self._question.candidate_spans = [
            edge.make_span()
            for edge in self._edge_texts
            if not self._requests or count_utf8_bytes(edge.text) <= _MAX_LABEL_BYTES
        ]
        self._question.query = self._build_query()
        return self._question

    def _get_unambiguous_requests(self) -> list[str]:
        return [request for request in self._requests if request not in self._ambiguous_requests]

    def _build_query(self) -> str:
        # Given a generic summary request, any other question is document content, as in a
        # transcript.
        if any(map(is_summary_request, self._requests)):
            return ""
        requests = [
            request
            for request in self._get_unambiguous_requests()
            if not is_generic_request(request)
        ]
        if not self._get_unambiguous_requests() and self._system_text.endswith(("?", "？")):
            requests = [self._system_text.rpartition("\n")[2]]
        requests = requests or self._requests
        if not requests and not has_task_instruction(self._system_text):
            # There is no other instruction, so assume that an edge of the document contains it.
            edges = [edge.text for edge in self._edge_texts]
            requests = [edge for edge in edges if not is_document_content(edge)]
            requests = requests or ([] if self._system_text else edges)
            self._question.is_inferred = True
        return "\n".join(request for request in requests if not is_generic_request(request))

    def _is_within_token_limit(self, text: MessageText, max_tokens: int) -> bool:
        if len(text.text) > max_tokens * _MAX_CHARS_PER_TOKEN:
            return False
        return self._counter.count_texts([text.text])[0] <= max_tokens

    def _is_short(self, text: MessageText) -> bool:
        return self._is_within_token_limit(
            text, min(MAX_SHORT_MESSAGE_TOKENS, self._target_tokens // 2)
        )

    def _add_request(self, text: MessageText) -> None:
        self._question.spans.append(text.make_span())
        self._requests.append(text.text)

    def _add_fallback_request(self, texts: list[MessageText]) -> None:
        """Treat the first short text as the request, regardless of its wording."""
        if text := next(filter(self._is_short, texts), None):
            self._add_request(text)

    def _scan_texts(self, texts: list[MessageText]) -> None:
        edges: list[tuple[MessageText, list[tuple[int, int]]]] = []
        # Only the first two and last two texts of an input can contain the request.
        for text in texts if len(texts) <= 4 else texts[:2] + texts[-2:]:
            if not self._is_short(text):
                edges += [
                    (text, get_segments(text.text, self._scan_bytes))
                    for get_segments in (_get_leading_segments, _get_trailing_segments)
                ]
            elif is_request(text.text):
                self._add_request(text)
        # A speaker turn at an edge is transcript content, unless no other request is found.
        for text, segments in sorted(edges, key=lambda edge: _is_speaker_turn(*edge)):
            if not (self._requests and _is_speaker_turn(text, segments)):
                self._scan_edge(text, segments)

    def _scan_query_tags(self, texts: list[MessageText]) -> None:
        """Treat the content of a tag such as `<user_query>` as a request, however it is worded."""
        elements = defaultdict(list)
        for text in texts:
            for tag in _QUERY_TAG.finditer(text.text):
                check_preemption()
                closing_tag = f"</{tag[1]}>"
                end = text.text.find(closing_tag, tag.end(), tag.end() + self._scan_bytes)
                # An instruction may mention the tag before the element itself opens.
                if end >= 0 and tag[0] not in (content := text.text[tag.end() : end]):
                    span = text.make_span(tag.start(), end + len(closing_tag))
                    elements[tag[1], bool(tag[2])].append((span, content.strip()))
        queries: list[str] = []
        tasks: list[str] = []
        for (name, is_task), matches in elements.items():
            span, content = matches[-1]
            # A repeated tag is document content, as in a list of questions and answers.
            if content and (len(matches) == 1 or name.lower().startswith(("user", "用户"))):
                self._question.spans.append(span)
                (tasks if is_task else queries).append(content)
        if queries:
            # The template's own instructions would only dilute the query.
            self._requests = queries + [
                request
                for request in self._get_unambiguous_requests()
                if request.rstrip().endswith(("?", "？")) and queries[0] not in request
            ]
        else:
            self._requests += tasks

    def _scan_inline_questions(self, texts: list[MessageText]) -> None:
        """Treat a single inline question as the user's. Several are document content."""
        matches = (
            (text, match) for text in texts for match in _STANDALONE_QUESTION.finditer(text.text)
        )
        if len(first_matches := list(islice(matches, 2))) == 1:
            text, question = first_matches[0]
            # Not added to `spans`, which would split the text there: it may be document content.
            self._question.inline_spans.append(text.make_span(*question.span(1)))
            if not has_task_instruction(self._system_text):
                self._requests.append(question[1])

    def _scan_edge(self, text: MessageText, segments: list[tuple[int, int]]) -> None:
        """Protect the text from the edge to the innermost request, including answer options."""
        scanned_bytes, requests = 0, []
        for depth, (start, end) in enumerate(segments[:_MAX_SEGMENTS]):
            segment = text.text[start:end]
            scanned_bytes += count_utf8_bytes(segment)
            if depth and scanned_bytes > self._scan_bytes // 2:
                break
            if is_request(segment):
                requests.append(segment)
                if count_utf8_bytes(segment) > _MAX_LABEL_BYTES and not is_explicit_request(
                    segment
                ):
                    self._ambiguous_requests.append(segment)
                outer_start, outer_end = segments[0]
                self._question.spans.append(
                    text.make_span(min(start, outer_start), max(end, outer_end))
                )
            elif not depth and scanned_bytes <= self._scan_bytes // 2:
                self._edge_texts.append(
                    MessageText(text.message_index, text.offset + start, segment)
                )
        self._requests += requests


def get_latest_input(user_texts: list[MessageText]) -> list[MessageText]:
    """Return the texts of the last run of consecutive messages."""
    start = len(user_texts) - 1
    while start > 0 and user_texts[start].message_index - user_texts[start - 1].message_index <= 1:
        start -= 1
    return user_texts[start:]


def _is_speaker_turn(text: MessageText, segments: list[tuple[int, int]]) -> bool:
    """Whether the outermost segment starts with a speaker label that recurs in `text`."""
    speaker = SPEAKER_TURN.match(text.text, segments[0][0]) if segments else None
    return speaker is not None and text.text.count(f"\n{speaker[0]}") > 2


def _get_leading_segments(text: str, scan_bytes: int) -> list[tuple[int, int]]:
    """Return the leading paragraphs, or lines or sentences if the first exceeds `scan_bytes`."""
    start = len(text) - len(text.lstrip())
    prefix = text[: start + _TABLE_SCAN_CHARS]
    for pattern in (PARAGRAPH_END, LINE_END, SENTENCE_END):
        ends = [match.end() for match in pattern.finditer(text, start, start + scan_bytes)]
        if start + scan_bytes >= len(text) and len(text) not in ends:
            ends.append(len(text))
        if ends and count_utf8_bytes(text[start : ends[0]]) <= scan_bytes:
            return list(_skip_table_segments(prefix, pairwise([start, *ends[:_MAX_SEGMENTS]])))
    return []


def _skip_table_segments(
    text: str, segments: Iterable[tuple[int, int]]
) -> Iterator[tuple[int, int]]:
    """Filter out the segments of a CSV table, whose header and cells can resemble a request."""
    skip_until = 0
    for start, end in segments:
        if start < skip_until:
            continue
        segment = text[start:end]
        if (table_end := delimited.find_table_end(text, start)) == start:
            if not skip_until or is_request(segment):
                yield start, end
            continue
        # A request with as many commas as the following rows is detected as their header.
        skip_until, first_line = table_end, segment.partition("\n")[0]
        is_separate_paragraph = PARAGRAPH_END.search(segment) and segment.strip().count("\n") < 3
        if is_separate_paragraph and is_request(segment):
            yield start, end
        elif is_request(first_line) and _SENTENCE.search(first_line):
            yield start, min(end, start + len(first_line) + 1)


def _get_trailing_segments(text: str, scan_bytes: int) -> list[tuple[int, int]]:
    """Like `_get_leading_segments`, for the end of `text`. The last segment comes first."""
    end = len(text.rstrip())
    for pattern in (PARAGRAPH_END, LINE_END, SENTENCE_END):
        matches = pattern.finditer(text, max(0, end - scan_bytes), end)
        starts = [match.end() for match in matches if match.end() < end]
        if starts and count_utf8_bytes(text[starts[-1] : end]) <= scan_bytes:
            return list(pairwise([*starts, end]))[::-1]
    # There is no separator between the document and the question.
    start = max(0, end - _MAX_LABEL_BYTES)
    return [(start, end)] if text.endswith(("?", "？"), 0, end) else []
