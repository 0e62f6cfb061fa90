"""A fake tokenizer, a fake summarizer and synthetic prompts."""

import json
import random
import re
from dataclasses import replace

from serve_app.config.policy import TruncatePolicy
from serve_app.protocol.prompt import is_image, iter_message_texts
from serve_app.text.shrinking.omission_notice import CHINESE_NOTICE, ENGLISH_NOTICE
from serve_app.text.shrinking.plan import ShrinkPlan
from serve_app.text.shrinking.shrinker import shrink_messages

TOKEN_PATTERN = re.compile(r"[A-Za-z]{1,8}|\s{2,16}|\S")
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
WORDS = ["river", "stone", "garden", "window", "yellow", "travels", "market", "winter", "lamp"]
CHINESE_CHARACTERS = "山水花鸟风云春秋江河草木天地日月"


class FakePromptCounter:
    tokenizer_name = "fake"

    def __init__(self, tool_tokens=0):
        self.tool_tokens = tool_tokens

    def count_texts(self, texts):
        return [len(TOKEN_PATTERN.findall(text)) for text in texts]

    def count_prompt(self, messages):
        token_count = 3 + self.tool_tokens
        for message in messages:
            tool_calls = json.dumps(message["tool_calls"]) if "tool_calls" in message else ""
            token_count += 4 + sum(self.count_texts([*iter_message_texts(message), tool_calls]))
            if isinstance(message.get("content"), list):
                token_count += 50 * sum(map(is_image, message["content"]))
        return token_count


class FakeSummarizer:
    name = "fake"

    def __init__(
        self,
        generate_summary=lambda text, max_tokens: "The gist.",
        context_tokens=4000,
        token_multiplier=1,
    ):
        self.generate_summary = generate_summary
        self.context_tokens = context_tokens
        self.token_multiplier = token_multiplier
        self.chunks = []

    def count_texts(self, texts):
        return [
            self.token_multiplier * token_count
            for token_count in FakePromptCounter().count_texts(texts)
        ]

    def summarize_chunks(self, chunks, concurrency, timeout_s):
        self.chunks += chunks
        return [self.generate_summary(*chunk) for chunk in chunks]


def run_shrink(
    messages, target_tokens, *strategies, counter=None, app="app", keep_notice=False, **options
):
    """Shrink `messages` and assert that they fit. `options` are policy keys and plan fields.

    The omission notice is removed from the result, unless `keep_notice` is set.
    """
    counter = counter or FakePromptCounter()
    policy = {key: options.pop(key) for key in TruncatePolicy.model_fields if key in options}
    policy = TruncatePolicy.model_validate(policy)
    plan = ShrinkPlan(
        app, policy, strategies, counter.count_prompt(messages), target_tokens, **options
    )
    result = shrink_messages(messages, counter, plan)
    assert result.token_count == counter.count_prompt(result.messages) <= target_tokens
    if keep_notice:
        return result
    return replace(result, messages=list(map(remove_notice, result.messages)))


def remove_notice(value):
    match value:
        case str():
            return value.replace(ENGLISH_NOTICE, "").replace(CHINESE_NOTICE, "")
        case list():
            return list(map(remove_notice, value))
        case dict():
            return {key: remove_notice(item) for key, item in value.items()}
    return value


def join_texts(*messages):
    return "".join(text for message in messages for text in iter_message_texts(message))


def make_system_message(content):
    return {"role": "system", "content": content}


def make_user_message(content):
    return {"role": "user", "content": content}


def make_assistant_message(content):
    return {"role": "assistant", "content": content}


def make_tool_round(name, *results):
    call_ids = [f"{name}-{index}" for index in range(len(results))]
    calls = [
        {"id": call_id, "function": {"name": "look", "arguments": "{}"}} for call_id in call_ids
    ]
    return [
        {"role": "assistant", "content": None, "tool_calls": calls},
        *(
            {"role": "tool", "tool_call_id": call_id, "content": result}
            for call_id, result in zip(call_ids, results, strict=True)
        ),
    ]


def generate_english(sentence_count, seed=0):
    rng = random.Random(seed)
    return "".join(
        " ".join(rng.choices(WORDS, k=9)).capitalize() + (".\n\n" if index % 4 == 3 else ". ")
        for index in range(sentence_count)
    )


def generate_chinese(sentence_count, seed=0):
    rng = random.Random(seed)
    return "".join(
        "".join(rng.choices(CHINESE_CHARACTERS, k=20)) + "。" for _ in range(sentence_count)
    )


def generate_chat(turn_count):
    """Generate a chat that ends with a user message. Every shorter chat is a prefix of it."""
    messages = [make_system_message("Be brief.")]
    for turn in range(turn_count):
        messages += [
            make_user_message(f"Turn {turn}. {generate_english(1, turn)}"),
            make_assistant_message(generate_english(2, turn)),
        ]
    return messages[:-1]


TRUNCATING_STRATEGIES = ["head_tail", "paragraph_rank", "summarize_first"]
FACT = "The termination fee is 4,200 euros."
QUESTION = "What is the fee for terminating?"
CONTRACT = f"{generate_english(200, 1)}{FACT}\n\n{generate_english(200, 2)}"
