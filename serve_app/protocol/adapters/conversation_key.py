"""The conversation key of a Messages or Responses request, computed before its translation."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec import Raw

from serve_app.protocol.adapters.chat import MAX_PREFIX_MESSAGES

# These differ between two forms of one content block, and clients move the cache markers each turn.
_UNSTABLE_BLOCK_FIELDS = ("type", "cache_control", "prompt_cache_breakpoint")
_MAX_PREFIX_BLOCKS = 16


class _RawItem(msgspec.Struct):
    role: str = ""
    content: Raw = Raw(b"[]")


def hash_conversation_prefix(items: Raw) -> bytes:
    """`items` is not validated yet, so the hash covers what precedes any invalid value."""
    prefix_hash = hashlib.sha256()
    with suppress(msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        for value in _iter_prefix_values(items):
            prefix_hash.update(value)
    return prefix_hash.digest()


def _iter_prefix_values(items: Raw) -> Iterator[Raw]:
    """Yield the content up to the first user message, the same for a string as for a text block."""
    if _is_string(items):
        yield items
        return
    for raw_item in msgspec.json.decode(items, type=list[Raw])[:MAX_PREFIX_MESSAGES]:
        item = msgspec.json.decode(raw_item, type=_RawItem)
        if _is_string(item.content):
            yield item.content
        else:
            for block in msgspec.json.decode(item.content, type=list[Raw])[:_MAX_PREFIX_BLOCKS]:
                fields = msgspec.json.decode(block, type=dict[str, Raw])
                yield from (
                    value for name, value in fields.items() if name not in _UNSTABLE_BLOCK_FIELDS
                )
        if item.role == "user":
            return


def _is_string(value: Raw) -> bool:
    return bytes(memoryview(value)[:1]) == b'"'
