"""Translates a Messages request to chat."""

from typing import Any

from msgspec import Raw

from serve_app.protocol.adapters.messages.conversation import ConversationTranslator
from serve_app.protocol.adapters.messages.schema import MessagesBody, OutputConfig
from serve_app.protocol.adapters.messages.tools import ToolSet
from serve_app.protocol.adapters.translating import ChatRequest
from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.request import decode_json

THINKING_BUDGET_FIELD = "thinking_token_budget"

# These have the same name and meaning in chat.
_COPIED_FIELDS = (
    "model", "stream", "temperature", "top_p", "top_k", "cache_salt", "context_budget",
)  # fmt: skip
# The app's policy meets `context_management`, and the prefix cache needs no `cache_control`. The
# others select billing, speed, or a retry after a refusal by Anthropic's classifiers.
_IGNORED_FIELDS = (
    "context_management", "cache_control", "service_tier", "speed", "billing_policy", "diagnostics",
    "fallbacks", "fallback_credit_token", "server_timeout_minutes", "anthropic_version",
    "anthropic_beta",
)  # fmt: skip
_KNOWN_FIELDS = frozenset((*MessagesBody.__struct_fields__, *_COPIED_FIELDS, *_IGNORED_FIELDS))
_REFUSAL_REASONS = {
    "container": "the gateway executes no code",
    "mcp_servers": "the gateway connects to no MCP server",
    "thread": "the gateway stores no conversations, so send the whole of 'messages'",
    "resumption": "the gateway stores no responses",
    "compaction": "the app's policy shrinks a conversation that is over its limit",
}


def translate_messages_request(body: bytes, needs_output_limit: bool) -> ChatRequest:
    raw_fields = decode_json(body, dict[str, Raw])
    for name in sorted(raw_fields.keys() - _KNOWN_FIELDS):
        if bytes(raw_fields[name]) not in (b"null", b"[]"):
            reason = f": {_REFUSAL_REASONS[name]}" if name in _REFUSAL_REASONS else ""
            raise BadRequestError(f"{name!r:.80} is not supported{reason}. Omit it.", name[:80])
    request = decode_json(body, MessagesBody)
    if needs_output_limit and request.max_tokens is None:
        raise BadRequestError("'max_tokens' is required.", "max_tokens")

    tools = ToolSet(request.tools or [])
    conversation = ConversationTranslator(tools)
    conversation.add_system(request.system or "", "system", None)
    conversation.add_messages(request.messages)

    fields: dict[str, Any] = {name: raw_fields.get(name) for name in _COPIED_FIELDS}
    fields |= {
        "max_tokens": request.max_tokens,
        "stop": request.stop_sequences or None,
        "user": request.metadata and request.metadata.user_id,
        **tools.build_chat_fields(request.tool_choice),
        **_build_reasoning_fields(request),
    }
    if conversation.has_prefill:
        fields |= {"continue_final_message": True, "add_generation_prompt": False}
    if output_format := (request.output_config or OutputConfig()).format or request.output_format:
        json_schema = {"name": "output", "schema": output_format.schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": json_schema}
    omits_thinking = request.thinking is not None and request.thinking.display == "omitted"
    return ChatRequest(conversation.builder, fields, {"omits_thinking": omits_thinking})


def _build_reasoning_fields(request: MessagesBody) -> dict[str, Any]:
    """A client that does not enable thinking gets no thinking block, whatever the model does."""
    configs = (request.output_config, *(message.output_config for message in request.messages))
    effort = next((config.effort for config in reversed(configs) if config and config.effort), None)
    thinking = request.thinking
    is_enabled = thinking is not None and thinking.type in ("enabled", "adaptive")
    template_variables = {"enable_thinking": is_enabled if thinking else effort is not None}
    return {
        "reasoning_effort": effort,
        "chat_template_kwargs": template_variables | (request.chat_template_kwargs or {}),
        "include_reasoning": None if is_enabled else False,
        THINKING_BUDGET_FIELD: thinking.budget_tokens if thinking and is_enabled else None,
    }
