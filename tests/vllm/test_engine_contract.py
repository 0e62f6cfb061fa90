"""Engine behaviour that the gateway depends on, tested on both vLLM and the simulated engine."""

import json

import pytest

from tests.support.simulated_engine import SimulatedEngine
from tests.support.waiting import wait_until
from tests.vllm.client import PATHS, EngineClient

TEMPLATE_TOKENS = 30
parametrize_kind = pytest.mark.parametrize("kind", ["chat", "completion"])


@pytest.fixture(scope="module", params=["real", "simulated"])
def client(request, filler_server, smol_model):
    if request.param == "real":
        yield EngineClient(filler_server, filler_server.api_key)
        return
    with SimulatedEngine(filler_server.window, smol_model, api_key=filler_server.api_key) as engine:
        # Like the CPU worker: one token per step, and no end-of-sequence token.
        engine.answer_tokens = filler_server.window
        engine.token_delay = 0.005
        yield EngineClient(engine, filler_server.api_key)


@pytest.fixture
def window(client):
    return client.engine.window


def build_prompt_fields(kind, token_count=50):
    if kind == "completion":
        return {"prompt": " a" * token_count}
    content = "a" + " a" * (token_count - TEMPLATE_TOKENS - 1)
    return {"messages": [{"role": "user", "content": content}]}


def extract_usage(body):
    usage = body["usage"]
    assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]
    return usage["prompt_tokens"], usage["completion_tokens"]


def extract_text(choice):
    message = choice.get("message") or choice.get("delta")
    return message["content"] if message else choice["text"]


def wait_for_running_count(client, expected):
    # An unlimited response takes over 40 s, so within this timeout only an abort can end it.
    wait_until(lambda: client.fetch_metrics()["vllm:num_requests_running"].value == expected, 15)


def test_model_list_reports_name_and_context_window(client, window):
    _, models = client.send_request("/v1/models")
    [model_card] = models["data"]
    assert (model_card["id"], model_card["max_model_len"]) == (client.engine.served_model, window)
    assert model_card["root"]


def test_api_key_is_required_except_for_health_and_metrics(client):
    unauthorized_client = EngineClient(client.engine, "wrong")
    assert unauthorized_client.send_request("/v1/models") == (401, {"error": "Unauthorized"})
    assert unauthorized_client.send_request(PATHS["chat"], build_prompt_fields("chat"))[0] == 401
    assert unauthorized_client.send_request("/health") == (200, "")
    assert unauthorized_client.send_request("/metrics")[0] == 200


@parametrize_kind
def test_response_has_text_finish_reason_and_usage(client, kind):
    body = client.fetch_response(kind, **build_prompt_fields(kind), max_tokens=3)
    [choice] = body["choices"]
    assert body["object"] == {"chat": "chat.completion", "completion": "text_completion"}[kind]
    assert body["model"] == client.engine.served_model
    assert (extract_text(choice), choice["finish_reason"]) == (" the the the", "length")
    assert extract_usage(body) == (50, 3)


@parametrize_kind
@pytest.mark.parametrize("stream", [False, True])
def test_overflow_returns_400_without_exact_token_count(client, window, kind, stream):
    error = client.fetch_error(
        kind, **build_prompt_fields(kind, window + 500), max_tokens=1, stream=stream
    )
    assert (error["code"], error["param"]) == (400, "input_tokens")
    assert error["message"].startswith(f"This model's maximum context length is {window} tokens.")
    assert f"at least {window + 1} input tokens" in error["message"]


@parametrize_kind
def test_prompt_must_leave_one_output_token(client, window, kind):
    assert extract_usage(
        client.fetch_response(kind, **build_prompt_fields(kind, window - 1), max_tokens=1)
    ) == (window - 1, 1)
    assert (
        client.fetch_error(kind, **build_prompt_fields(kind, window), max_tokens=1)["code"] == 400
    )


@parametrize_kind
def test_output_is_truncated_at_context_window(client, window, kind):
    body = client.fetch_response(kind, **build_prompt_fields(kind, window - 8), max_tokens=100)
    assert extract_usage(body) == (window - 8, 8)
    assert body["choices"][0]["finish_reason"] == "length"


@parametrize_kind
def test_max_tokens_of_zero_or_above_window_is_rejected(client, window, kind):
    for limit in (0, window + 1):
        error = client.fetch_error(kind, **build_prompt_fields(kind), max_tokens=limit)
        assert (error["code"], error["param"]) == (400, "max_tokens")


def test_chat_max_tokens_defaults_to_remaining_window(client, window):
    assert extract_usage(
        client.fetch_response("chat", **build_prompt_fields("chat", window - 40))
    ) == (window - 40, 40)


def test_completion_max_tokens_defaults_to_16(client):
    assert extract_usage(
        client.fetch_response("completion", **build_prompt_fields("completion"))
    ) == (50, 16)


def test_completion_max_tokens_of_null_means_16(client, window):
    body = client.fetch_response(
        "completion", **build_prompt_fields("completion", window - 40), max_tokens=None
    )
    assert extract_usage(body)[1] == 16


def test_max_completion_tokens_overrides_max_tokens_in_chat(client, window):
    body = client.fetch_response(
        "chat", **build_prompt_fields("chat"), max_tokens=window + 1, max_completion_tokens=3
    )
    assert extract_usage(body) == (50, 3)


def test_max_completion_tokens_is_ignored_in_completion(client):
    body = client.fetch_response(
        "completion", **build_prompt_fields("completion"), max_completion_tokens=3
    )
    assert extract_usage(body) == (50, 16)


@parametrize_kind
def test_stream_omits_usage_by_default(client, kind):
    chunks = client.fetch_chunks(kind, **build_prompt_fields(kind), max_tokens=3)
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    assert not any(chunk.get("usage") for chunk in chunks)
    assert "".join(map(extract_text, choices)) == " the the the"
    finish_reasons = [choice["finish_reason"] for choice in choices]
    assert finish_reasons == [None] * (len(choices) - 1) + ["length"]


def test_first_chat_chunk_has_role_and_empty_content(client):
    first = client.fetch_chunks("chat", **build_prompt_fields("chat"), max_tokens=1)[0]
    assert first["object"] == "chat.completion.chunk"
    assert first["choices"][0]["delta"] == {"role": "assistant", "content": ""}


@parametrize_kind
def test_include_usage_adds_final_chunk_without_choices(client, kind):
    options = {"include_usage": True}
    *chunks, last = client.fetch_chunks(
        kind, **build_prompt_fields(kind), max_tokens=3, stream_options=options
    )
    assert not any(chunk.get("usage") for chunk in chunks)
    assert (last["choices"], extract_usage(last)) == ([], (50, 3))


@parametrize_kind
def test_continuous_usage_is_per_choice_until_final_chunk(client, kind):
    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, last = client.fetch_chunks(
        kind, **build_prompt_fields(kind), max_tokens=3, n=2, stream_options=options
    )
    text_by_index = {0: "", 1: ""}
    for chunk in chunks:
        [choice] = chunk["choices"]
        text_by_index[choice["index"]] += extract_text(choice)
        assert extract_usage(chunk) == (50, text_by_index[choice["index"]].count("the"))
    assert extract_usage(last) == (50, 6)


@parametrize_kind
def test_continuous_usage_requires_include_usage(client, kind):
    options = {"continuous_usage_stats": True}
    chunks = client.fetch_chunks(
        kind, **build_prompt_fields(kind), max_tokens=2, stream_options=options
    )
    assert not any(chunk.get("usage") for chunk in chunks)


@parametrize_kind
def test_stream_options_without_stream_are_rejected(client, kind):
    error = client.fetch_error(
        kind, **build_prompt_fields(kind), stream_options={"include_usage": True}
    )
    assert (error["code"], error["param"]) == (400, "stream_options")


@parametrize_kind
def test_prompt_is_counted_once_for_multiple_choices(client, kind):
    body = client.fetch_response(kind, **build_prompt_fields(kind), max_tokens=2, n=3)
    assert [choice["index"] for choice in body["choices"]] == [0, 1, 2]
    assert extract_usage(body) == (50, 6)


def test_multiple_choices_with_greedy_sampling_are_rejected(client):
    assert (
        client.fetch_error("chat", **build_prompt_fields("chat"), max_tokens=1, n=2, temperature=0)[
            "code"
        ]
        == 400
    )


@pytest.mark.parametrize("batch", [[" a" * 5, " a" * 7], [[100] * 5, [100] * 7]])
def test_batch_sums_usage_and_indexes_choices_consecutively(client, batch):
    fields = {"prompt": batch, "max_tokens": 2, "n": 2}
    body = client.fetch_response("completion", **fields)
    *chunks, last = client.fetch_chunks(
        "completion", **fields, stream_options={"include_usage": True}
    )
    assert [choice["index"] for choice in body["choices"]] == [0, 1, 2, 3]
    assert {chunk["choices"][0]["index"] for chunk in chunks} == {0, 1, 2, 3}
    assert extract_usage(body) == extract_usage(last) == (12, 8)


def test_context_window_applies_to_each_prompt_of_batch(client, window):
    long_prompt = [100] * (window - 2)
    body = client.fetch_response("completion", prompt=[long_prompt, [100] * 9], max_tokens=5)
    assert extract_usage(body) == (window + 7, 2 + 5)
    assert (
        client.fetch_error("completion", prompt=[[100], long_prompt * 2], max_tokens=1)["code"]
        == 400
    )


@parametrize_kind
def test_cache_salt_priority_and_unknown_fields_are_accepted(client, kind):
    extra_fields = {"cache_salt": "s" * 128, "priority": 5, "unheard_of": True}
    assert extract_usage(
        client.fetch_response(kind, **build_prompt_fields(kind), max_tokens=1, **extra_fields)
    ) == (50, 1)


@pytest.mark.parametrize("salt", ["", "s" * 129, "app@team", "app/team", "app\\team"])
def test_invalid_cache_salt_is_rejected(client, salt):
    assert (
        client.fetch_error("chat", **build_prompt_fields("chat"), max_tokens=1, cache_salt=salt)[
            "code"
        ]
        == 400
    )


def test_unknown_model_returns_404(client):
    error = client.fetch_error("chat", **build_prompt_fields("chat"), model="other")
    assert (error["code"], error["type"], error["param"]) == (404, "NotFoundError", "model")


def test_malformed_body_returns_400(client):
    assert client.fetch_error("chat", messages="hello")["code"] == 400


def test_metrics_report_load_and_kv_cache_capacity(client, window):
    wait_for_running_count(client, 0)
    assert client.fetch_metrics()["vllm:kv_cache_usage_perc"].value == 0
    with client.open_request(PATHS["chat"], build_prompt_fields("chat")):
        wait_for_running_count(client, 1)
        metrics = client.fetch_metrics()
    assert metrics["vllm:num_requests_waiting"].value == 0
    assert 0 < metrics["vllm:kv_cache_usage_perc"].value < 1
    assert int(metrics["vllm:cache_config_info"].labels["kv_cache_size_tokens"]) >= window


@parametrize_kind
@pytest.mark.parametrize("stream", [False, True])
def test_client_disconnect_aborts_request(client, window, kind, stream):
    wait_for_running_count(client, 0)
    with client.open_request(
        PATHS[kind], build_prompt_fields(kind) | {"max_tokens": window, "stream": stream}
    ) as connection:
        if stream:
            response = connection.getresponse()
            assert json.loads(response.readline().removeprefix(b"data: "))["choices"]
        wait_for_running_count(client, 1)
    wait_for_running_count(client, 0)
