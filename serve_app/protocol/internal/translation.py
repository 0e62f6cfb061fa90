"""A request in another protocol, translated to chat."""

from typing import Any

from msgspec import Struct, field


class Translation(Struct, frozen=True):
    chat_body: bytes = field(name="chat_body")
    # An encoded `SourceMap`. Few responses need it, so the Ingress decodes it on demand.
    source_map: bytes = field(name="source_map")
    # What the adapter needs from the prompt to encode the response.
    response_state: dict[str, Any] = field(name="response_state", default_factory=dict)
