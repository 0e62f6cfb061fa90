"""The base of adapters that translate another protocol to chat, and chat's responses back."""

import codecs
import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, override

import msgspec
from msgspec import Raw

from serve_app.common.serialization import decode_message, encode_message
from serve_app.protocol.adapters.base import StreamEvent
from serve_app.protocol.adapters.chat import ChatAdapter
from serve_app.protocol.adapters.conversation_builder import ConversationBuilder
from serve_app.protocol.adapters.conversation_key import hash_conversation_prefix
from serve_app.protocol.errors import ApiError, BadRequestError
from serve_app.protocol.internal.translation import Translation
from serve_app.protocol.request import (
    MAX_DEPTH_MESSAGE,
    InferenceRequest,
    RequestOptions,
    decode_json,
)
from serve_app.protocol.source_map import SourceMap, map_removed_range

_CHAT_MESSAGE_PATH = re.compile(r"messages\[(\d+)\](?:\.content\[(\d+)\])?")
_COMMON_FIELDS = ("model", "stream", "context_budget")
_USAGE_ON_EVERY_CHUNK = {"include_usage": True, "continuous_usage_stats": True}


@dataclass(slots=True)
class ChatRequest:
    conversation: ConversationBuilder
    # The other fields of a chat body: `model`, `stream`, `context_budget` and so on. None values
    # are omitted, and any value may be `Raw`.
    fields: dict[str, Any]
    # Small builtin values, which the Ingress's adapter receives as `response_state`.
    response_state: dict[str, Any] = field(default_factory=dict)


class TranslatingAdapter(ChatAdapter):
    """The job that counts a request also translates it, so translation needs no call of its own.

    `parse_request` reads only what resolves the model. `create_translation` then runs wherever the
    count does, and `apply_translation` returns the chat request that the pipeline continues with.
    """

    sends_pings = True
    # The key of this adapter in `TRANSLATING_ADAPTERS`, which is sent to the Estimator.
    protocol_name: ClassVar[str]
    # The client's names for chat's top-level fields, where they differ.
    client_field_names: ClassVar[Mapping[str, str]] = {}
    # The field that has the client's list of items.
    items_field: ClassVar[str] = "messages"
    # The top-level fields to keep in `client_fields`.
    retained_field_names: ClassVar[Collection[str]] = ()

    def __init__(self) -> None:
        self.client_fields: dict[str, bytes] = {}
        self.model_name = ""
        self.response_state: dict[str, Any] = {}
        self._source_map: bytes | None = None

    @classmethod
    @abstractmethod
    def translate_request(cls, body: bytes) -> ChatRequest:
        """Validate and translate the whole body. It may run in another process."""

    @abstractmethod
    def parse_user(self, fields: dict[str, Raw]) -> str | None:
        """Return the end user's ID from the client's top-level fields, or raise a 400."""

    @abstractmethod
    def encode_events(self, events: list[StreamEvent], is_final: bool) -> bytes:
        """Encode chat chunks. Each has `usage`, and any may have `context_report`."""

    @abstractmethod
    def encode_body(self, body: bytes) -> bytes:
        """Translate a non-streaming chat response."""

    @abstractmethod
    def encode_token_count(self, token_count: int) -> bytes:
        """Encode the response of the protocol's token count endpoint."""

    @override
    def parse_request(self, body: bytes) -> InferenceRequest:
        body = body.removeprefix(codecs.BOM_UTF8)
        fields = decode_json(body, dict[str, Raw])
        # Copied, because a `Raw` would keep the whole body in memory beside its translation.
        self.client_fields = {
            name: bytes(fields[name]) for name in self.retained_field_names if name in fields
        }
        options: dict[str, object] = {
            name: fields[name] for name in _COMMON_FIELDS if name in fields
        }
        # `translate_request` reports the error, with its whole path.
        with suppress(BadRequestError):
            options["user"] = self.parse_user(fields)
        request_options = decode_json(msgspec.json.encode(options), RequestOptions)
        self.model_name = request_options.model
        items = {"messages": fields[self.items_field]} if self.items_field in fields else {}
        return InferenceRequest(self, body, items, request_options, self.protocol_name)

    @override
    def compute_conversation_key(self, request: InferenceRequest) -> bytes:
        return hash_conversation_prefix(request.fields.get("messages", Raw(b"[]")))

    @classmethod
    def create_translation(
        cls, body: bytes, supports_inline_system: Callable[[], bool] = lambda: True
    ) -> Translation:
        try:
            request = cls.translate_request(body)
            messages, source_map = request.conversation.build_messages(supports_inline_system)
            fields = {name: value for name, value in request.fields.items() if value is not None}
            if fields.get("stream"):
                fields["stream_options"] = _USAGE_ON_EVERY_CHUNK
            chat_body = msgspec.json.encode(fields | {"messages": messages})
        except RecursionError:
            raise BadRequestError(MAX_DEPTH_MESSAGE) from None
        return Translation(chat_body, encode_message(source_map), request.response_state)

    @override
    def apply_translation(self, translation: Translation) -> InferenceRequest:
        self._source_map, self.response_state = translation.source_map, translation.response_state
        return super().parse_request(translation.chat_body)

    def translate_report(self, report: object) -> dict[str, Any]:
        """Return an event's or a body's `context_report`, with ranges of the client's items."""
        fields: dict[str, Any] = msgspec.to_builtins(report)
        if fields["removed"] and self._source_map:
            source_map = decode_message(self._source_map, SourceMap)
            fields["removed"] = [
                mapped_range
                for removed in fields["removed"]
                for mapped_range in map_removed_range(removed, source_map)
            ]
        return fields

    @override
    def translate_error(self, error: ApiError) -> ApiError:
        # Until the translation is applied, errors already name the client's fields.
        return self.rename_error_fields(error, self._source_map) if self._source_map else error

    @classmethod
    def rename_error_fields(cls, error: ApiError, encoded_source_map: bytes) -> ApiError:
        """Modify an error about the chat body, so that it names the client's field."""
        if not (chat_name := error.param):
            return error
        client_name = cls.client_field_names.get(chat_name)
        if match := _CHAT_MESSAGE_PATH.match(chat_name):
            source_map = decode_message(encoded_source_map, SourceMap)
            if (index := int(match[1])) < len(source_map):
                part_index = int(match[2]) if match[2] else None
                chat_name, client_name = match[0], source_map[index].get_part_path(part_index)
        if client_name is None:
            return error
        error.param = client_name
        error.message = re.sub(
            rf"(?<![\w.]){re.escape(chat_name)}(?!\w)", lambda _: client_name, error.message
        )
        return error


def encode_named_event(event: dict[str, Any]) -> bytes:
    """Encode a server-sent event whose name is its `type`."""
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event))
