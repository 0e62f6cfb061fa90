"""The adapters for OpenAI's Embeddings API, and for the rerank API of Jina, Cohere and vLLM."""

from typing import Annotated, ClassVar, Literal, override

import msgspec
from msgspec import Meta, Raw, Struct

from serve_app.config.pools import ENDPOINTS_BY_TASK
from serve_app.protocol.adapters.base import ProtocolAdapter
from serve_app.protocol.errors import ApiError, BadRequestError, ContextLengthExceededError
from serve_app.protocol.pooling import SPLIT_ADVICE, InputTooLongError
from serve_app.protocol.request import InferenceRequest, decode_json

_GATEWAY_FIELDS = ("model", "user", "cache_salt", "priority", "context_budget")
# Other servers' options to truncate an input. They are accepted only if they disable truncation.
_TRUNCATION_FIELDS = ("truncate", "truncation", "max_tokens_per_doc", "max_tokens_per_query")
_DISABLED_VALUES = (b"false", b"0", b'"NONE"')
_CONVERSATION_KEY_BYTES = 2048


class _EmbeddingOptions(Struct, omit_defaults=True):
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[int, Meta(ge=1, lt=2**31)] | None = None


class _RerankOptions(Struct, omit_defaults=True):
    # Zero returns every document.
    top_n: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    return_documents: bool | None = None


class PoolingAdapter(ProtocolAdapter):
    """A request with no output tokens.

    Only known fields reach the engine, because several of vLLM's would truncate or extend an input
    after it was counted.
    """

    # The array of the response that has an item for each input.
    results_field: ClassVar[str]
    _text_fields: ClassVar[tuple[str, ...]]
    _options_type: ClassVar[type[Struct]]

    @override
    def parse_request(self, body: bytes) -> InferenceRequest:
        request = super().parse_request(body)
        option_names = self._options_type.__struct_fields__
        options = {name: raw for name, raw in request.fields.items() if name in option_names}
        self._options = decode_json(msgspec.json.encode(options), self._options_type)
        for name, raw in request.fields.items():
            if name not in (*_GATEWAY_FIELDS, *self._text_fields, *option_names):
                self._require_no_effect(name, bytes(memoryview(raw)[:16]))
        return request

    @override
    def compute_conversation_key(self, request: InferenceRequest) -> bytes:
        raw_text = request.fields.get(self._text_fields[0], b"")
        return bytes(memoryview(raw_text)[:_CONVERSATION_KEY_BYTES])

    @override
    def build_engine_request(self, request: InferenceRequest, prompt: Raw) -> dict[str, object]:
        texts = {name: request.fields[name] for name in self._text_fields}
        return {**texts, **msgspec.to_builtins(self._options)}

    @override
    def build_output_limit_field(
        self, request: InferenceRequest, limit: int, **_chat_options: bool
    ) -> dict[str, int]:
        return {}

    @override
    def translate_error(self, error: ApiError) -> ApiError:
        """Reword an engine's overflow error: its token count would be the sum over all inputs."""
        if isinstance(error, ContextLengthExceededError) and not isinstance(
            error, InputTooLongError
        ):
            error.param, error.report.advice = self.prompt_field, [SPLIT_ADVICE]
            error.message = (
                f"An item of '{error.param}' exceeds this model's maximum context length, by the "
                f"model server's count ({error.code}). {SPLIT_ADVICE}"
            )
        return error

    def _require_no_effect(self, name: str, value: bytes) -> None:
        if value == b"null" or (
            name in ("stream", *_TRUNCATION_FIELDS) and value in _DISABLED_VALUES
        ):
            return
        reason = ": inputs are never truncated" if name in _TRUNCATION_FIELDS else ""
        raise BadRequestError(
            f"{name!r:.80} is not supported on {self.engine_path}{reason}. Omit it.", name[:80]
        )


class EmbeddingsAdapter(PoolingAdapter):
    task = prompt_kind = "embed"
    prompt_field = "input"
    engine_path = ENDPOINTS_BY_TASK["embed"]
    results_field = "data"
    _text_fields = ("input",)
    _options_type = _EmbeddingOptions


class RerankAdapter(PoolingAdapter):
    task = prompt_kind = "rerank"
    prompt_field = "documents"
    engine_path = ENDPOINTS_BY_TASK["rerank"]
    results_field = "results"
    _text_fields = ("query", "documents")
    _options_type = _RerankOptions
