"""The adapter for OpenAI's Completions API."""

from typing import override

from serve_app.protocol.adapters.base import ProtocolAdapter
from serve_app.protocol.request import InferenceRequest

_PROMPT_PREFIX_BYTES = 2048


class CompletionsAdapter(ProtocolAdapter):
    prompt_kind = "completion"
    prompt_field = "prompt"
    engine_path = "/v1/completions"
    default_output_limit = 16

    @override
    def compute_conversation_key(self, request: InferenceRequest) -> bytes:
        return bytes(memoryview(request.fields.get("prompt", b""))[:_PROMPT_PREFIX_BYTES])

    @override
    def build_output_limit_field(
        self, request: InferenceRequest, limit: int, **_chat_options: bool
    ) -> dict[str, int]:
        return {"max_tokens": 0 if request.options.max_tokens == 0 else limit}
