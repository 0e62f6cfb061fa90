"""HTTP features that every endpoint shares."""

import gzip
import json

import openai
import pytest

from tests.support.gateway_harness import CHAT_PATH, make_prompt

ORIGIN = "https://app.example.com"


def test_model_is_retrieved_by_name_or_pool(harness):
    pools = {"small": [harness.start_engine(2048)], "large": [harness.start_engine(4096)]}
    config = harness.build_config(pools)
    config["models"]["team/chat"] = config["models"]["chat"]
    harness.apply_config(config)
    models = harness.create_openai_client().models
    assert [models.retrieve(model.id) for model in models.list()] == models.list().data
    assert models.retrieve("small").max_model_len < 2048 < models.retrieve("chat").max_model_len
    with pytest.raises(openai.NotFoundError, match="does not exist"):
        models.retrieve("other")
    assert harness.http.get("/v1/models/chat").status_code == 401


def test_health_paths_answer_head(harness):
    harness.configure_gateway({"pool": [harness.start_engine()]})
    for path in ("/healthz", "/readyz"):
        response = harness.http.head(path)
        assert (response.status_code, response.content) == (200, b"")
    assert harness.http.head(CHAT_PATH).status_code == 405


def test_key_is_accepted_in_either_header(harness):
    harness.configure_gateway({"pool": [harness.start_engine()]})

    def get_status(headers):
        return harness.http.get("/v1/usage", headers=headers).status_code

    key = harness.get_api_key()
    assert get_status({"x-api-key": key}) == 200
    assert get_status({"x-api-key": key, "authorization": "Basic eDp5"}) == 200
    assert get_status({"x-api-key": "other"} | harness.get_auth_headers()) == 200
    assert get_status({"x-api-key": "other"}) == get_status({}) == 401


def test_gzip_body_is_limited_by_its_decompressed_size(harness):
    harness.configure_gateway({"pool": [harness.start_engine()]}, max_body_bytes=2**20)

    def post_gzip(padding_bytes):
        body = json.dumps({"model": "chat", "messages": make_prompt(100), "max_tokens": 1})
        return harness.http.post(
            CHAT_PATH,
            content=gzip.compress(body.encode() + b" " * padding_bytes),
            headers=harness.get_auth_headers() | {"content-encoding": "gzip"},
        )

    for padding_bytes in (0, 900_000):
        assert post_gzip(padding_bytes).json()["usage"]["prompt_tokens"] == 100
    assert post_gzip(2**20).json()["error"]["code"] == "request_too_large"


def test_only_listed_origins_may_read_responses(harness):
    pools = {"pool": [harness.start_engine()]}

    def get_allowed_origin(method, path, origin=ORIGIN, **headers):
        response = harness.http.request(method, path, headers={"origin": origin} | headers)
        return response.headers.get("access-control-allow-origin")

    preflight = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization, x-stainless-lang",
    }
    harness.configure_gateway(pools)
    assert get_allowed_origin("OPTIONS", CHAT_PATH, **preflight) is None

    harness.configure_gateway(pools, allowed_origins=[ORIGIN])
    assert get_allowed_origin("OPTIONS", CHAT_PATH, **preflight) == ORIGIN
    # An error must be readable too.
    assert get_allowed_origin("POST", CHAT_PATH) == ORIGIN
    assert get_allowed_origin("OPTIONS", CHAT_PATH, "https://example.org", **preflight) is None
    assert get_allowed_origin("GET", "/console/api/apps") is None
