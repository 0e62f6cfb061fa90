"""Serves one peer's prompt compression over standard input and output, in the peer's environment.

Each input line is [messages, limit, fraction], where `fraction` is the share of the prompt to keep.
Each output line is the compressed messages.
"""

import contextlib
import json
import os
import sys

# The tokenizer of this model ships with LiteLLM, so neither peer downloads one.
_MODEL = "gpt-4"
_MIN_CRUSHED_CHARS = 1000


def compress_with_litellm(messages, limit, fraction):
    import litellm

    target_tokens = int(fraction * litellm.token_counter(model=_MODEL, messages=messages))
    result = litellm.compress(
        messages, _MODEL, compression_trigger=target_tokens, compression_target=target_tokens
    )
    return result["messages"]


def compress_with_headroom(messages, limit, fraction):
    """Runs Headroom's pipeline, which has no model for prose offline, and then `TextCrusher`."""
    import headroom
    import litellm.litellm_core_utils.default_encoding  # noqa: F401 (a bundled tiktoken vocabulary)

    result = headroom.compress(
        messages,
        _MODEL,
        limit,
        compress_user_messages=True,
        compress_system_messages=False,
        protect_recent=0,
        target_ratio=fraction,
        kompress_model="disabled",
    )
    fraction *= sum(_list_lengths(messages)) / sum(_list_lengths(result.messages))
    return compress_with_text_crusher(result.messages, limit, fraction)


def compress_with_text_crusher(messages, limit, fraction):
    """Runs only Headroom's extractive compressor, on each long message, with the last question."""
    from headroom.transforms.text_crusher import TextCrusher

    query = next(message["content"] for message in messages[::-1] if message["role"] == "user")
    lengths = _list_lengths(messages)
    long_indices = [
        index
        for index, length in enumerate(lengths)
        if length >= _MIN_CRUSHED_CHARS and messages[index]["role"] != "system"
    ]
    for index in long_indices if fraction < 1 else ():
        ratio = 1 - (1 - fraction) * sum(lengths) / sum(lengths[index] for index in long_indices)
        text = messages[index]["content"]
        # `TextCrusher` keeps at least 5% of a text, so a smaller ratio takes two passes.
        for pass_ratio in (ratio,) if ratio >= 0.05 else (0.1, 10 * ratio):
            text = TextCrusher().compress(text, query[-1000:], max(0.05, pass_ratio)).compressed
        messages[index] = messages[index] | {"content": text}
    return messages


def _list_lengths(messages):
    return [len(message.get("content") or "") for message in messages]


def main():
    os.environ.update(
        HEADROOM_OFFLINE="1",
        HEADROOM_TELEMETRY="off",
        HF_HUB_OFFLINE="1",
        LITELLM_LOCAL_MODEL_COST_MAP="True",
    )
    compress = {
        "headroom": compress_with_headroom,
        "headroom-text": compress_with_text_crusher,
        "litellm": compress_with_litellm,
    }[sys.argv[1]]
    for line in sys.stdin:
        with contextlib.redirect_stdout(sys.stderr):
            messages = compress(*json.loads(line))
        print(json.dumps(messages), flush=True)


if __name__ == "__main__":
    main()
