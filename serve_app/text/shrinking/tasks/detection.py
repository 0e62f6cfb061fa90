"""Finds a task that needs every line of a text, and the messages that hold that text."""

import re
import sys
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from serve_app.common.cache import AppScopedCache, hash_text
from serve_app.common.preemption import iter_preemptibly
from serve_app.protocol.prompt import Message, iter_message_texts
from serve_app.text.language.sentences import count_utf8_bytes
from serve_app.text.shrinking.message_texts import (
    MessageSpan,
    is_system_message,
    join_message_text,
)
from serve_app.text.shrinking.plan import PromptDoesNotFitError, ShrinkPlan
from serve_app.text.shrinking.protection import ProtectedContent
from serve_app.text.shrinking.request_classification import (
    extract_search_terms,
    is_explicit_request,
    is_request,
)
from serve_app.text.shrinking.tasks import grammar
from serve_app.text.shrinking.tasks.classification import (
    StatedTask,
    classify_instruction,
    classify_role,
)
from serve_app.text.shrinking.tasks.example_model import TaskName
from serve_app.text.shrinking.user_inputs import (
    MAX_INSTRUCTION_CHARS,
    extract_input_edges,
    list_user_inputs,
)

# A shorter message is an instruction or an acknowledgement, and not the text to work on.
_MIN_TEXT_BYTES = 300
_MAX_HEADING_CHARS = 200
# A task stated earlier applies to at most this many later inputs that have no request of their own.
_MAX_FOLLOWING_INPUTS = 32
_CONTINUATION = re.compile(
    r"\W*(?:(?:please|ok|now|and)\W+)*(?:continue|go on|keep going|next|same|do the same)\b"
    r"|\W*[请請]?(?:[继繼][续續]|接[着著]|下一)",
    re.IGNORECASE,
)
_INLINE_TEXT = re.compile(r"[:：]\s*\S")
_FILE_EXTENSION = re.compile(r"\.\w+")
_SENTENCE_PUNCTUATION = re.compile(r"[.!:。！：]$", re.MULTILINE)
# Each request of a conversation repeats its instructions. A cache entry cannot be a bare None.
_TASK_CACHE = AppScopedCache[tuple[StatedTask | None]](
    4 * 2**20, lambda entry: sys.getsizeof(entry[0].clause) if entry[0] else 0
)

# A task's name, and the messages that hold its instruction and its text. Others may be shrunk.
type _TaskMessages = tuple[TaskName, set[int]]


@dataclass(frozen=True, slots=True)
class FullTextTask:
    name: TaskName
    spans: list[MessageSpan]


def find_full_text_task(
    messages: list[Message], protection: ProtectedContent, plan: ShrinkPlan
) -> FullTextTask | None:
    if plan.policy.on_full_text_task == "shrink" or plan.is_continuation:
        return None
    if not (found := _TaskFinder(messages, protection.result_indices, plan).find_task()):
        return None
    name, indices = found
    return FullTextTask(
        name, [text.make_span() for text in protection.texts if text.message_index in indices]
    )


def build_full_text_task_error(task: FullTextTask, plan: ShrinkPlan) -> PromptDoesNotFitError:
    return PromptDoesNotFitError(
        f"The task ({task.name}) needs every line of its text, which does not fit the target of "
        f"{plan.target_tokens} tokens, so the prompt was not shrunk. Send the text in parts, use a "
        "model with a larger window, or set truncate_policy.on_full_text_task to shrink."
    )


class _TaskFinder:
    def __init__(self, messages: list[Message], result_indices: set[int], plan: ShrinkPlan) -> None:
        self._messages, self._result_indices = messages, result_indices
        self._plan = plan
        self._inputs = list_user_inputs(messages, result_indices)
        self._system_texts = list(map(join_message_text, filter(is_system_message, messages)))

    def find_task(self) -> _TaskMessages | None:
        if not self._inputs:
            return None
        is_agent_step = len(self._messages) - 1 in self._result_indices
        for indices in iter_preemptibly(self._inputs[: -_MAX_FOLLOWING_INPUTS - 1 : -1]):
            edges = extract_input_edges(self._messages, indices)
            if task := self._classify_input(indices, edges):
                find_texts = self._find_result_texts if is_agent_step else self._find_chat_texts
                return (task.name, texts) if (texts := find_texts(task, indices)) else None
            # An earlier task applies to a new text, or to a request to continue.
            is_new_text = not _has_request(edges) and (
                is_agent_step or indices is not self._inputs[-1] or self._has_text(indices)
            )
            if not (is_new_text or any(map(_CONTINUATION.match, edges))):
                break
        return None if is_agent_step else self._find_system_task()

    def _classify_input(self, indices: list[int], edges: list[str]) -> StatedTask | None:
        """A document's own text can resemble an instruction, as in "Edit this page"."""
        whole_texts = {
            text.strip() for index in indices for text in iter_message_texts(self._messages[index])
        }
        has_request = _has_request(edges) or any(map(grammar.SUMMARY.search, self._system_texts))
        for edge in edges:
            may_be_content = not (
                edge in whole_texts or edge.endswith((":", "：")) or _has_request([edge])
            )
            if may_be_content and has_request and _is_heading(edge):
                continue
            is_long = edge not in whole_texts and count_utf8_bytes(edge) >= _MIN_TEXT_BYTES
            is_strict = is_long or (may_be_content and has_request)
            if task := self._classify_text(edge, is_strict):
                return task
        return None

    def _classify_text(self, text: str, is_strict: bool) -> StatedTask | None:
        embedder = self._plan.embedder
        return _TASK_CACHE.get_or_compute(
            self._plan.app,
            (hash_text(text), is_strict, embedder and embedder.name),
            lambda: (classify_instruction(text, embedder, is_strict=is_strict),),
        )[0]

    def _find_system_task(self) -> _TaskMessages | None:
        """Find a standing task, which applies to whatever the user sends."""
        has_request = _has_request(extract_input_edges(self._messages, self._inputs[-1]))
        for text in iter_preemptibly(self._system_texts):
            # A long system message describes many behaviours, of which a request selects one.
            if has_request and len(text) > MAX_INSTRUCTION_CHARS:
                continue
            instruction = "\n".join(
                dict.fromkeys((text[:MAX_INSTRUCTION_CHARS], text[-MAX_INSTRUCTION_CHARS:]))
            )
            task = self._classify_text(instruction, is_strict=True)
            is_only_task = not has_request and count_utf8_bytes(text) < _MIN_TEXT_BYTES
            if task and (is_only_task or grammar.mentions_document(task.clause)):
                return task.name, set(self._inputs[-1])
            if not has_request and (name := classify_role(instruction)):
                return name, set(self._inputs[-1])
        return None

    def _find_result_texts(self, task: StatedTask, indices: list[int]) -> set[int]:
        """Return an agent's latest results if they are the text of `task`.

        They are if their call is the first after the instruction, or names the task's object.
        """
        # An agent rewrites files with its tools, one part at a time.
        if task.name == "rewriting":
            return set()
        message_indices = reversed(range(len(self._messages)))
        results = list(takewhile(self._result_indices.__contains__, message_indices))
        call_index = results[-1] - 1
        call = self._messages[call_index]
        arguments = [
            str(item["function"].get("arguments")) for item in call.get("tool_calls") or ()
        ]
        call_terms = extract_search_terms(" ".join(arguments) or join_message_text(call))
        task_terms = extract_search_terms(_FILE_EXTENSION.sub("", task.clause))
        is_text = call_index == indices[-1] + 1 or np.isin(task_terms, call_terms).any()
        return {*indices, *results} if is_text else set()

    def _find_chat_texts(self, task: StatedTask, indices: list[int]) -> set[int]:
        latest_indices = self._inputs[-1]
        if indices is latest_indices or _CONTINUATION.fullmatch(
            self._join_texts(latest_indices).rstrip(" .!。！")
        ):
            return {*indices, *latest_indices, *self._find_referenced_texts(task, indices)}
        return {*latest_indices, *(() if self._has_text(indices) else indices)}

    def _find_referenced_texts(self, task: StatedTask, indices: list[int]) -> list[int]:
        """Return the earlier messages that `task` refers to, if its input has no text itself."""
        text = self._join_texts(indices).strip()
        names_document = grammar.mentions_document(task.clause)
        has_inline_text = _INLINE_TEXT.search(text) or ("\n" in text and not names_document)
        if len(text) > MAX_INSTRUCTION_CHARS or has_inline_text or not indices[0]:
            return []
        earlier_inputs = self._inputs[: self._inputs.index(indices)]
        previous_index = indices[0] - 1
        is_answer = self._messages[previous_index]["role"] == "assistant" and (
            self._has_text([previous_index]) or any(map(self._expects_answer, earlier_inputs[-1:]))
        )
        # "Add up the amounts" needs the document, and "add those up" the answer.
        needs_document = names_document or (
            task.name in ("extraction", "aggregation") and not grammar.ANAPHOR.search(task.clause)
        )
        if is_answer and not needs_document:
            return [previous_index]
        # The document is the latest message of a size comparable to the largest.
        lengths = [len(join_message_text(message)) for message in self._messages[: indices[0]]]
        max_length = max(lengths)
        index = max(index for index, length in enumerate(lengths) if 2 * length >= max_length)
        return next((earlier for earlier in earlier_inputs if index in earlier), [index])

    def _join_texts(self, indices: list[int]) -> str:
        return "\n".join(join_message_text(self._messages[index]) for index in indices)

    def _has_text(self, indices: list[int]) -> bool:
        return count_utf8_bytes(self._join_texts(indices)) >= _MIN_TEXT_BYTES

    def _expects_answer(self, indices: list[int]) -> bool:
        """Whether the input asks something, as opposed to only supplying a text."""
        edges = extract_input_edges(self._messages, indices)
        return not self._has_text(indices) or any(edge.endswith(("?", "？")) for edge in edges)


def _has_request(edges: list[str]) -> bool:
    return any(is_request(edge) and is_explicit_request(edge) for edge in edges)


def _is_heading(text: str) -> bool:
    return len(text) <= _MAX_HEADING_CHARS and not _SENTENCE_PUNCTUATION.search(text)
