"""Requests within one token of the 2,048 and 8,192 token windows, and their expected pools."""

from tests.support.gateway_harness import make_prompt

# prompt tokens, max_tokens, pool (None: rejected), max_tokens_lowered_to
BOUNDARY_CASES = [
    (2037, 10, "small", None),
    (2038, 10, "small", None),
    (2039, 10, "large", None),
    (2047, 1, "small", None),
    (2048, 1, "large", None),
    (2049, 1, "large", None),
    (8181, 10, "large", None),
    (8182, 10, "large", None),
    (8183, 10, None, None),
    (8191, 1, "large", None),
    (8192, 1, None, None),
    (8193, 1, None, None),
    (7892, 300, "large", None),
    (7893, 300, "large", 299),
    (7936, 300, "large", 256),
    (7937, 300, None, None),
    (7936, None, "large", None),
    (7937, None, None, None),
]


def check_window_boundaries(post_chat):
    """Returns the messages that each pool should have been sent."""
    messages_by_pool = {"small": [], "large": []}
    for token_count, max_tokens, pool, lowered_max_tokens in BOUNDARY_CASES:
        messages = make_prompt(token_count)
        response = post_chat(messages, max_tokens=max_tokens, stop=[" the"])
        body, case = response.json(), (token_count, max_tokens)
        if pool is None:
            assert body["error"]["context_report"]["original_tokens"] == token_count, case
            assert body["error"]["context_report"]["exact"], case
            continue
        assert response.headers["x-context-pool"] == pool, case
        assert body["usage"]["prompt_tokens"] == token_count, case
        report = body.get("context_report", {})
        assert report.get("max_tokens_lowered_to") == lowered_max_tokens, case
        messages_by_pool[pool].append(messages)
    return messages_by_pool
