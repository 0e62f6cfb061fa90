"""Tells the model that text was omitted from its prompt."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from serve_app.protocol.prompt import Message, get_part_text
from serve_app.text.language.sentences import HAN, count_utf8_bytes
from serve_app.text.shrinking.message_texts import join_message_text, replace_part_text
from serve_app.text.shrinking.plan import PromptCounter
from serve_app.text.shrinking.request_classification import is_request
from serve_app.text.shrinking.user_inputs import extract_input_edges, list_user_inputs

ENGLISH_NOTICE = "[Some text was omitted. If the answer may be in it, say so.]\n"
CHINESE_NOTICE = "[部分内容已省略。若答案可能在其中，请说明。]\n"

# A shorter input, such as a greeting, does not determine the language.
_MIN_SAMPLE_BYTES = 16
_WORD = re.compile(r"\b[A-Za-z]{2,}\b(?![\w./(])|[\u3040-\u30ff\uac00-\ud7af]")
_FIRST_MARKER = re.compile(r"\[(?:…\]\n|Summary: |摘要：)")


class OmissionNotice:
    """The notice for one prompt. Its text and position do not change as a conversation grows."""

    def __init__(self, messages: list[Message], is_continuation: bool) -> None:
        self._is_continuation = is_continuation
        sample = _sample_user_language(messages)
        is_chinese = len(HAN.findall(sample)) > len(_WORD.findall(sample))
        self.text = CHINESE_NOTICE if is_chinese else ENGLISH_NOTICE

    def add_notice(self, messages: list[Message]) -> list[Message]:
        """Return a copy of `messages` with the notice at the start of the first user message.

        An additional message would break templates that restrict the order of roles, and a changed
        system message would lose the prefix cache that an app's conversations share.
        """
        roles = [message["role"] for message in messages]
        index = roles.index("user") if "user" in roles else 0
        if not messages or self.text in join_message_text(messages[index]):
            return messages
        content = self._insert_notice(messages[index].get("content") or "")
        return [*messages[:index], messages[index] | {"content": content}, *messages[index + 1 :]]

    def _insert_notice(self, content: str | list[Any]) -> str | list[Any]:
        if isinstance(content, str):
            # A raw prompt may start with control tokens, so the notice precedes the first gap.
            marker = _FIRST_MARKER.search(content) if self._is_continuation else None
            offset = marker.start() if marker else 0
            return content[:offset] + self.text + content[offset:]
        for index, part in enumerate(content):
            if (text := get_part_text(part)) is not None:
                new_part = replace_part_text(part, self.text + text)
                return [*content[:index], new_part, *content[index + 1 :]]
        return [*content, {"type": "text", "text": self.text}]


@dataclass(frozen=True, slots=True)
class NoticeCounter:
    """A `PromptCounter` that counts each prompt as it will be sent: with `notice`."""

    counter: PromptCounter
    notice: OmissionNotice

    @property
    def tokenizer_name(self) -> str:
        return self.counter.tokenizer_name

    def count_prompt(self, messages: list[Message]) -> int:
        return self.counter.count_prompt(self.notice.add_notice(messages))

    def count_texts(self, texts: Sequence[str]) -> list[int]:
        return self.counter.count_texts(texts)


def _sample_user_language(messages: list[Message]) -> str:
    """Return the user's first request. Its document may be in another language."""
    sample = ""
    for indices in list_user_inputs(messages):
        lines = "\n".join(extract_input_edges(messages, indices)).splitlines()
        sample += "\n".join([line for line in lines if is_request(line)] or lines)
        if count_utf8_bytes(sample) >= _MIN_SAMPLE_BYTES:
            break
    return sample
