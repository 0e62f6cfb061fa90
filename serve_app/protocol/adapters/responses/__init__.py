"""The adapter for OpenAI's Responses API."""

from serve_app.protocol.adapters.responses.adapter import ResponsesAdapter

__all__ = ["ResponsesAdapter"]
