"""The adapter for OpenAI's Chat Completions API."""

import hashlib
from contextlib import suppress
from typing import override

import msgspec

from serve_app.protocol.adapters.base import ProtocolAdapter
from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.request import InferenceRequest

MAX_PREFIX_MESSAGES = 8


class _MessageRole(msgspec.Struct):
    role: str


class ChatAdapter(ProtocolAdapter):
    prompt_kind = "chat"
    prompt_field = "messages"
    engine_path = "/v1/chat/completions"

    @override
    def parse_request(self, body: bytes) -> InferenceRequest:
        request = super().parse_request(body)
        if request.options.max_tokens == 0:
            raise BadRequestError("'max_tokens' must be at least 1.", "max_tokens")
        return request

    @override
    def compute_conversation_key(self, request: InferenceRequest) -> bytes:
        # Every later turn repeats the messages up to the first user message.
        prefix_hash, raw_messages = hashlib.sha256(), request.fields.get("messages", b"")
        with suppress(msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            messages = msgspec.json.decode(raw_messages, type=list[msgspec.Raw])
            for message in messages[:MAX_PREFIX_MESSAGES]:
                prefix_hash.update(message)
                if msgspec.json.decode(message, type=_MessageRole).role == "user":
                    break
        return prefix_hash.digest()

    @override
    def build_output_limit_field(
        self,
        request: InferenceRequest,
        limit: int,
        *,
        is_chat_default: bool,
        supports_max_completion_tokens: bool,
    ) -> dict[str, int]:
        if request.output_limit is None and is_chat_default:
            return {}
        if supports_max_completion_tokens and request.options.max_completion_tokens:
            return {"max_completion_tokens": limit}
        return {"max_tokens": limit}
