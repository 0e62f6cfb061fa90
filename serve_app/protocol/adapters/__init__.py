"""One `ProtocolAdapter` for each wire protocol that clients use."""

from serve_app.common.api_paths import MESSAGES_COUNT_PATH, RESPONSES_COUNT_PATH
from serve_app.protocol.adapters.base import ProtocolAdapter
from serve_app.protocol.adapters.chat import ChatAdapter
from serve_app.protocol.adapters.completions import CompletionsAdapter
from serve_app.protocol.adapters.messages.adapter import MessagesAdapter, MessagesCountAdapter
from serve_app.protocol.adapters.pooling import EmbeddingsAdapter, RerankAdapter
from serve_app.protocol.adapters.responses import ResponsesAdapter
from serve_app.protocol.adapters.translating import TranslatingAdapter

__all__ = [
    "ADAPTERS_BY_ENDPOINT",
    "COUNT_ADAPTERS_BY_ENDPOINT",
    "TRANSLATING_ADAPTERS",
    "ChatAdapter",
    "CompletionsAdapter",
]

ADAPTERS_BY_ENDPOINT: dict[str, type[ProtocolAdapter]] = {
    "/v1/chat/completions": ChatAdapter,
    "/v1/completions": CompletionsAdapter,
    "/v1/messages": MessagesAdapter,
    "/v1/responses": ResponsesAdapter,
    "/v1/embeddings": EmbeddingsAdapter,
    "/v1/rerank": RerankAdapter,
}
# These endpoints count a request's prompt, and do not run it.
COUNT_ADAPTERS_BY_ENDPOINT: dict[str, type[TranslatingAdapter]] = {
    MESSAGES_COUNT_PATH: MessagesCountAdapter,
    RESPONSES_COUNT_PATH: ResponsesAdapter,
}
TRANSLATING_ADAPTERS = {
    adapter.protocol_name: adapter
    for adapter in (*ADAPTERS_BY_ENDPOINT.values(), *COUNT_ADAPTERS_BY_ENDPOINT.values())
    if issubclass(adapter, TranslatingAdapter)
}
