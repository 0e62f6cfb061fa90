"""A request that has been assigned a replica, and the body that is sent to its engine."""

import hashlib
from dataclasses import dataclass

import msgspec

from serve_app.config.gateway import AppConfig
from serve_app.engines.backends import ENGINE_BACKENDS
from serve_app.protocol.context_report import ContextReport
from serve_app.protocol.internal.routing import ReplicaEndpoint
from serve_app.protocol.request import InferenceRequest

# vLLM reports usage only with a chunk, so an aborted sequence has up to `stream_interval - 1`
# uncharged tokens. These keep that under 1% of the charge.
_PROMPT_TOKENS_PER_INTERVAL_STEP = 100
_MAX_STREAM_INTERVAL = 8


@dataclass(frozen=True, slots=True)
class RoutedRequest:
    request: InferenceRequest
    app: AppConfig
    # None for a preview.
    endpoint: ReplicaEndpoint | None
    report: ContextReport
    # The shrunk or sanitized prompt as JSON, or None if the client's prompt is unchanged.
    prompt: bytes | None
    output_limit: int
    # Whether the engine's `prompt_tokens` is expected to equal the gateway's count.
    is_count_exact: bool
    # The number of prompts in a batch, and the output tokens reserved at a time for each choice.
    prompt_count: int = 1
    reserve_output_tokens: int = 0
    # The engine's own count of a prompt with images, if it was requested.
    measured_prompt_tokens: int | None = None
    # If True, the engine streams, whatever the client asked for. If False, its progress is unknown,
    # so the whole output limit is reserved.
    is_metered: bool = True

    @property
    def sequence_count(self) -> int:
        return self.prompt_count * (self.request.options.n or 1)

    @property
    def prompt_tokens(self) -> int:
        return self.measured_prompt_tokens or self.report.input_tokens

    @property
    def max_output_tokens(self) -> int:
        return self.sequence_count * self.output_limit

    @property
    def output_step_tokens(self) -> int:
        return self.sequence_count * min(self.output_limit, self.reserve_output_tokens)

    @property
    def adds_token_ids(self) -> bool:
        """Token IDs force a chunk for each step while vLLM buffers or discards a tool call."""
        request = self.request
        return self.is_metered and request.has_tools and not request.options.return_token_ids

    @property
    def prompt_json(self) -> msgspec.Raw:
        return msgspec.Raw(self.prompt or self.request.fields[self.request.adapter.prompt_field])

    def build_engine_body(self, endpoint: ReplicaEndpoint) -> bytes:
        request, backend = self.request, ENGINE_BACKENDS[endpoint.backend]
        fills_window = self.report.input_tokens + self.output_limit >= endpoint.window
        salt = msgspec.json.encode([self.app.app, request.options.cache_salt])
        body = request.adapter.build_engine_request(request, self.prompt_json)
        body |= request.adapter.build_output_limit_field(
            request,
            self.output_limit,
            is_chat_default=backend.defaults_to_remaining_window and fills_window,
            supports_max_completion_tokens=backend.supports_max_completion_tokens,
        )
        body |= {
            "model": endpoint.served_model,
            "priority": self.app.priority,
            "cache_salt": hashlib.sha256(salt).hexdigest(),
        }
        if self.is_metered:
            body |= self._build_metering_fields()
        if self.is_metered or request.options.stream:
            body["stream_options"] = backend.stream_options
        return msgspec.json.encode(backend.filter_request_fields(body))

    def build_tokenize_body(self, endpoint: ReplicaEndpoint) -> bytes:
        body = self.request.adapter.build_engine_request(self.request, self.prompt_json)
        return msgspec.json.encode(body | {"model": endpoint.served_model})

    def _build_metering_fields(self) -> dict[str, object]:
        """Return the fields that make the engine report progress. `ResponseParser` undoes them."""
        request, options = self.request, self.request.options
        fields: dict[str, object] = {"stream": True}
        if request.hides_reasoning:
            fields["include_reasoning"] = True
        if self.adds_token_ids:
            fields["return_token_ids"] = True
        # Fewer chunks cost less CPU, but some tool parsers expect one token in each.
        is_batched = not (options.stream or request.can_call_tools)
        interval = options.stream_interval or (_MAX_STREAM_INTERVAL if is_batched else 1)
        if interval > 1:
            steps = self.prompt_tokens // (self.sequence_count * _PROMPT_TOKENS_PER_INTERVAL_STEP)
            fields["stream_interval"] = min(interval, 1 + steps, _MAX_STREAM_INTERVAL)
        return fields
