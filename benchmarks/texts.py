"""Generates uncached text for each request: real words in random order."""

import random
import re
from pathlib import Path
from pydoc_data.topics import topics

import msgspec

import serve_app.text.language

_THESAURUS = Path(serve_app.text.language.__file__).with_name("thesaurus.txt")
# Python's manual, which gives realistic word frequencies.
_ENGLISH = re.findall(r"[A-Za-z]+[,.]?", " ".join(topics.values()))
_CHINESE = re.findall(r"[\u4e00-\u9fff]+", _THESAURUS.read_text(encoding="utf-8"))
_CHINESE += ["的", "，", "。", "，"] * (len(_CHINESE) // 16)


def generate_english(size_bytes):
    return " ".join(random.choices(_ENGLISH, k=size_bytes // 4))[:size_bytes]


def generate_chinese(size_bytes):
    return "".join(random.choices(_CHINESE, k=size_bytes // 4))[: size_bytes // 3]


def build_chat_body(text, **fields):
    messages = [{"role": "user", "content": text}]
    return msgspec.json.encode({"model": "chat", "messages": messages, "max_tokens": 256, **fields})
