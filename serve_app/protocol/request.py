"""The top-level fields of a request body.

Values stay as raw JSON, so the Ingress neither parses a large prompt nor re-encodes it for the
engine.
"""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from serve_app.protocol.errors import BadRequestError

if TYPE_CHECKING:
    from serve_app.protocol.adapters.base import ProtocolAdapter

# The prompt formats that engines accept.
PromptKind = Literal["chat", "completion", "embed", "rerank"]
PositiveInt64 = Annotated[int, Meta(ge=1, le=2**63 - 1)]

MAX_DEPTH = 64
MAX_DEPTH_MESSAGE = f"The body is nested more than {MAX_DEPTH} levels deep. Flatten it."
_FIELD_ERROR = re.compile(r"Object (?:missing required|contains unknown) field `(\w+)`")
_LONE_SURROGATE = re.compile(
    rb"\\ud[89ab]..(?!\\ud[c-f])|\\ud[c-f](?<!\\ud[89ab]..\\ud.)", re.IGNORECASE
)


class RequestBudget(Struct, forbid_unknown_fields=True, frozen=True):
    max_input_tokens: PositiveInt64 | None = None
    query: Annotated[str, Meta(max_length=10_000)] | None = None
    shrink: bool | None = None


class StreamOptions(Struct, frozen=True):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class RequestOptions(Struct, frozen=True):
    """The small fields that the gateway acts on."""

    model: Annotated[str, Meta(max_length=256)]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    # Zero, with `echo`, scores a completion's prompt.
    max_tokens: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    max_completion_tokens: PositiveInt64 | None = None
    n: Annotated[int, Meta(ge=1, le=128)] | None = None
    best_of: Annotated[int, Meta(ge=1, le=1)] | None = None
    user: str | None = None
    cache_salt: str | None = None
    context_budget: RequestBudget | None = None
    # These determine how the engine's output can be metered.
    stream_interval: PositiveInt64 | None = None
    include_reasoning: bool | None = None
    return_token_ids: bool | None = None
    use_beam_search: bool | None = None
    echo: bool | None = None
    logprobs: bool | int | None = None
    prompt_logprobs: int | None = None
    routed_experts_prompt_start: int | None = None
    tool_choice: str | dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class InferenceRequest:
    """A request in the engine's format, and the adapter that parsed it."""

    adapter: ProtocolAdapter
    body: bytes
    fields: dict[str, Raw]
    options: RequestOptions
    # Set while `body` is still in this protocol. The first count translates it to chat.
    source_protocol: str | None = None

    @property
    def output_limit(self) -> int | None:
        # An engine runs one decode step even if `max_tokens` is 0.
        limit = self.options.max_completion_tokens or self.options.max_tokens
        return 1 if limit == 0 else limit

    @property
    def has_tools(self) -> bool:
        tools = self.fields.get("tools")
        return tools is not None and len(tools) > len(b"null")

    @property
    def can_call_tools(self) -> bool:
        return self.has_tools and self.options.tool_choice != "none"

    @property
    def hides_reasoning(self) -> bool:
        return self.options.include_reasoning is False

    @property
    def is_meterable(self) -> bool:
        """Whether a stream from the engine would show progress, and contain the whole response."""
        options = self.options
        if options.use_beam_search:
            return False
        has_token_details = options.logprobs or options.return_token_ids
        return bool(options.stream) or not (
            options.echo
            or options.prompt_logprobs is not None
            or options.routed_experts_prompt_start is not None
            or (self.hides_reasoning and has_token_details)
        )

    @property
    def user(self) -> str | None:
        return sanitize_user_id(self.options.user)

    @property
    def budget(self) -> RequestBudget:
        return self.options.context_budget or RequestBudget()

    def remove_optional_field(self, rejection_message: str) -> bool:
        """Remove the optional field that an engine's rejection names. False if there is none."""
        return any(
            name in rejection_message and self.fields.pop(name, None) is not None
            for name in self.adapter.optional_engine_fields
        )


def sanitize_user_id(user: str | None) -> str | None:
    """Truncate the client's `user` value and remove NULs, so it can be logged and stored."""
    return user and user[:256].replace("\0", "")


def decode_json[T](data: bytes, target_type: type[T]) -> T:
    """Decode a client's JSON, or raise a `BadRequestError` that names the cause."""
    try:
        return msgspec.json.decode(data, type=target_type, strict=False)
    except msgspec.ValidationError as error:
        message = f"The body is not a valid request: {error!s:.300}."
        raise BadRequestError(message, _find_error_path(str(error))) from None
    except RecursionError:
        raise BadRequestError(MAX_DEPTH_MESSAGE) from None
    except UnicodeDecodeError:
        raise BadRequestError("The body is not UTF-8, or contains a lone surrogate.") from None
    except msgspec.DecodeError as error:
        if _LONE_SURROGATE.search(data):
            raise BadRequestError(
                "The body contains a lone surrogate, often from a truncated emoji. Remove it."
            ) from None
        raise BadRequestError(f"The body is not valid JSON: {error}.") from None


def _find_error_path(validation_message: str) -> str | None:
    """Return the path of the field that msgspec's message is about."""
    reason, _, location = validation_message.rpartition(" - at `$")
    field_match = _FIELD_ERROR.fullmatch(reason or validation_message)
    path = location.removesuffix("`") if reason else ""
    return (f"{path}.{field_match[1]}" if field_match else path).lstrip(".")[:200] or None
