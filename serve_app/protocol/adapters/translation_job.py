"""The translation step of the job that counts a request."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from serve_app.protocol.adapters import TRANSLATING_ADAPTERS
from serve_app.protocol.errors import ApiError
from serve_app.protocol.internal.translation import Translation


@contextmanager
def translate_body(
    protocol: str, body: bytes, supports_inline_system: Callable[[], bool]
) -> Iterator[Translation]:
    """Translate `body` to chat. An error in the block is made to name the client's field."""
    adapter_type = TRANSLATING_ADAPTERS[protocol]
    translation = adapter_type.create_translation(body, supports_inline_system)
    try:
        yield translation
    except ApiError as error:
        adapter_type.rename_error_fields(error, translation.source_map)
        raise
