"""The interface between a client's wire protocol and the request pipeline."""

import codecs
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import msgspec
from msgspec import Raw

from serve_app.config.pools import PoolTask
from serve_app.protocol.errors import ApiError, BadRequestError
from serve_app.protocol.internal.translation import Translation
from serve_app.protocol.request import InferenceRequest, PromptKind, RequestOptions, decode_json

# One decoded chunk of an engine's stream, in OpenAI's format.
StreamEvent = dict[str, Any]

# Each would change the prompt after it was counted, or control the engine's internals.
FORBIDDEN_FIELDS = frozenset({
    "chat_template", "truncate_prompt_tokens", "truncation_side", "kv_transfer_params",
    "ec_transfer_params", "vllm_xargs", "prompt_embeds", "mm_processor_kwargs", "media_io_kwargs",
    "generation_config", "suffix",
})  # fmt: skip
_GATEWAY_FIELDS = ("context_budget", "stream_options", "max_tokens", "max_completion_tokens")
_encode_json = msgspec.json.Encoder().encode


class ProtocolAdapter(ABC):
    """Parses a client's request, builds the engine's, and encodes events and errors.

    The pipeline and the engines use OpenAI's format, which these methods pass through. An adapter
    for another protocol subclasses `TranslatingAdapter`. Each request gets its own
    instance, so an adapter may keep state between events.
    """

    task: ClassVar[PoolTask] = "generate"
    prompt_kind: ClassVar[PromptKind]
    prompt_field: ClassVar[str]
    engine_path: ClassVar[str]
    # The protocol's output limit for a request that sets none.
    default_output_limit: ClassVar[int | None] = None
    # The header in which clients expect the request's ID, if it is not `x-request-id`.
    request_id_header: ClassVar[str | None] = None
    # If an engine's rejection names one of these fields, the request is sent again without it.
    optional_engine_fields: ClassVar[tuple[str, ...]] = ()
    # Whether an idle stream sends `encode_ping`.
    sends_pings: ClassVar[bool] = False

    def parse_request(self, body: bytes) -> InferenceRequest:
        """Validate the top-level fields. `parse_prompt` validates the prompt when it is counted."""
        body = body.removeprefix(codecs.BOM_UTF8)
        fields = decode_json(body, dict[str, Raw])
        for name in sorted(FORBIDDEN_FIELDS & fields.keys()):
            if bytes(fields.pop(name)) != b"null":
                raise BadRequestError(
                    f"'{name}' would bypass the gateway's token count or policy. Omit it.", name
                )
        options = {
            name: fields[name] for name in RequestOptions.__struct_fields__ if name in fields
        }
        return InferenceRequest(
            self, body, fields, decode_json(_encode_json(options), RequestOptions)
        )

    def apply_translation(self, translation: Translation) -> InferenceRequest:
        """Return the chat request that replaces one with a `source_protocol`."""
        return self.parse_request(translation.chat_body)

    @abstractmethod
    def compute_conversation_key(self, request: InferenceRequest) -> bytes:
        """Return a key that is the same for every turn of one conversation."""

    def build_engine_request(self, request: InferenceRequest, prompt: Raw) -> dict[str, object]:
        """Return the client's fields with `prompt`, without those that the gateway sets itself."""
        return {
            **{name: raw for name, raw in request.fields.items() if name not in _GATEWAY_FIELDS},
            self.prompt_field: prompt,
        }

    @abstractmethod
    def build_output_limit_field(
        self,
        request: InferenceRequest,
        limit: int,
        *,
        is_chat_default: bool,
        supports_max_completion_tokens: bool,
    ) -> dict[str, int]:
        """Return the field that limits the engine's output to `limit` tokens.

        `is_chat_default` is true if the engine would stop there in a chat request with no limit.
        """

    def encode_events(self, events: list[StreamEvent], is_final: bool) -> bytes:
        """Encode server-sent events. `is_final` appends the end-of-stream marker."""
        data = b"".join([b"data: %b\n\n" % _encode_json(event) for event in events])
        return data + b"data: [DONE]\n\n" if is_final else data

    def encode_body(self, body: bytes) -> bytes:
        """Encode the engine's non-streaming response for the client."""
        return body

    def encode_ping(self) -> bytes:
        """Encode what an idle stream sends, possibly before its first event."""
        return b": ping\n\n"

    def translate_error(self, error: ApiError) -> ApiError:
        """Return `error` in the client's terms. It is called once, before `error` is encoded."""
        return error

    def encode_error(self, error: ApiError) -> bytes:
        return _encode_json({"error": error.to_dict()})

    def encode_error_event(self, error: ApiError) -> bytes:
        """No end-of-stream marker follows, so clients cannot take the stream as complete."""
        return b"data: %b\n\n" % self.encode_error(error)
