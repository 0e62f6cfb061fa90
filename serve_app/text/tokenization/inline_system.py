"""Detects whether a chat template renders a system message in the middle of a conversation."""

from functools import lru_cache

from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.prompt import Prompt
from serve_app.text.tokenization.counter import TokenizationSpec, get_token_counter

_PROBE_ROLES = ("system", "user", "assistant", "user", "system")


@lru_cache(maxsize=64)
def supports_inline_system(spec: TokenizationSpec) -> bool:
    """False if the template rejects such a message, drops it, or moves it to the start."""
    texts = [f"probe-text-{index}" for index in range(len(_PROBE_ROLES))]
    messages = [
        {"role": role, "content": text} for role, text in zip(_PROBE_ROLES, texts, strict=True)
    ]
    try:
        [rendered_text] = get_token_counter(spec.tokenizer).render_prompt(Prompt(messages), spec)
    except BadRequestError:
        return False
    offsets = [rendered_text.find(text) for text in texts]
    return min(offsets) >= 0 and offsets == sorted(offsets)
