"""The `anthropic` SDK, pointed at a `GatewayHarness`."""

import anthropic


def create_anthropic_client(harness, app="app"):
    client = anthropic.Anthropic(
        base_url=harness.cluster.url, api_key=harness.get_api_key(app), max_retries=0, timeout=300
    )
    return harness.enter_context(client)


def fetch_message(client, is_streaming, **fields):
    """Returns the message. A stream goes through the SDK's accumulator."""
    fields = {"model": "chat", "max_tokens": 200} | fields
    if not is_streaming:
        return client.beta.messages.create(**fields)
    with client.beta.messages.stream(**fields) as stream:
        return stream.get_final_message()


def count_input_tokens(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
