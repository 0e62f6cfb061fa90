import json
from types import SimpleNamespace

import pytest

from serve_app.gateway.pipeline.routed_request import RoutedRequest
from serve_app.protocol.adapters import ChatAdapter
from serve_app.protocol.context_report import ContextReport
from serve_app.protocol.internal.routing import ReplicaEndpoint

TOOLS = [{"type": "function", "function": {"name": "weather"}}]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"tools": []}, None),
        ({"tools": TOOLS}, True),
        ({"tools": TOOLS, "tool_choice": "none"}, True),
    ],
)
def test_token_ids_are_requested_whenever_the_model_can_write_a_tool_call(fields, expected):
    body = json.dumps({"model": "m", "messages": [], "stream": True} | fields).encode()
    endpoint = ReplicaEndpoint("http://engine", "m", 4096, "vllm")
    app, report = SimpleNamespace(app="app", priority=0), ContextReport("p", True, 10, 100, 0, 10)
    routed = RoutedRequest(
        ChatAdapter().parse_request(body), app, endpoint, report, None, 100, True
    )
    assert json.loads(routed.build_engine_body(endpoint)).get("return_token_ids") is expected
