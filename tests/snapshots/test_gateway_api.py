"""Error codes, `context_report`, and the key paths and headers of the gateway's responses."""

from serve_app.protocol.errors import ApiError
from tests.snapshots.responses import describe_response
from tests.snapshots.snapshot import assert_snapshot
from tests.support.contract_samples import CONTRACT, REVISED_CONTRACT
from tests.support.report_samples import ENGLISH_TEXT

LONG_CHAT = {"model": "chat", "messages": [{"role": "user", "content": ENGLISH_TEXT}]}
LONG_INPUT = {"model": "chat", "input": ENGLISH_TEXT}
CONTRACT_PAIR = {"contract_a": CONTRACT, "contract_b": REVISED_CONTRACT}
# The case's name, the API key, the method and path, and the JSON body.
REQUESTS = [
    ("chat", "mine", "POST /v1/chat/completions", LONG_CHAT),
    ("preview", "mine", "POST /v1/context/preview", LONG_CHAT),
    ("messages", "mine", "POST /v1/messages", LONG_CHAT | {"max_tokens": 16}),
    ("messages_count", "mine", "POST /v1/messages/count_tokens", LONG_CHAT),
    ("messages_overflow", "strict", "POST /v1/messages", LONG_CHAT | {"max_tokens": 16}),
    ("responses", "mine", "POST /v1/responses", LONG_INPUT),
    ("responses_count", "mine", "POST /v1/responses/input_tokens", LONG_INPUT),
    ("spans", "strict", "POST /v1/spans", {"text": CONTRACT}),
    ("analyze", "strict", "POST /v1/analyze", {"text": CONTRACT, "instruction": "Any risk?"}),
    ("diff", "strict", "POST /v1/diff", CONTRACT_PAIR),
    ("diff_debug", "strict", "POST /v1/diff?debug=true", CONTRACT_PAIR),
    ("models", "mine", "GET /v1/models", None),
    ("usage", "mine", "GET /v1/usage", None),
    ("healthz", None, "GET /healthz", None),
    ("readyz", None, "GET /readyz", None),
    ("overflow", "strict", "POST /v1/chat/completions", LONG_CHAT),
    ("invalid_body", "mine", "POST /v1/chat/completions", {}),
    ("no_auth", None, "POST /v1/chat/completions", LONG_CHAT),
    ("unknown_model", "mine", "POST /v1/chat/completions", LONG_CHAT | {"model": "unknown"}),
    ("unknown_path", "mine", "GET /v1/unknown", None),
    ("wrong_method", "mine", "GET /v1/spans", None),
]


def describe_error_classes(error_class):
    yield f"{error_class.code} {error_class.status} {error_class.type}"
    for subclass in error_class.__subclasses__():
        yield from describe_error_classes(subclass)


def test_error_codes_match_snapshot():
    assert_snapshot("error_codes.txt", describe_error_classes(ApiError))


async def test_gateway_responses_match_snapshot(harness):
    lines = []
    for name, api_key, route, body in REQUESTS:
        method, path = route.split()
        url = f"http://gateway.test{path}"
        response = await harness.create_client(api_key).request(method, url, json=body)
        lines += describe_response(name, response)
        lines.append(f"{name} headers {','.join(sorted(response.headers))}")
    assert_snapshot("gateway_api.txt", lines)
