"""The Responses API, through the `openai` SDK and `openai-agents`."""

import base64
import json

import agents
import openai
import pytest
from pydantic import BaseModel

from tests.support.gateway_harness import SHRINK_POLICY, sum_tokens
from tests.support.simulated_protocol import ScriptedReply
from tests.support.waiting import wait_until

RESPONSES_PATH = "/v1/responses"
TOOLS = [
    {"type": "function", "name": "get_weather", "parameters": {"type": "object"}, "strict": False},
    {"type": "custom", "name": "run"},
]
LONG_TEXT = "".join(f"{i}. The Supplier shall deliver lot {i}.\n\n" for i in range(900))


class Forecast(BaseModel):
    city: str
    degrees: int


def script_weather_run(engine, last_call):
    engine.scripted_replies = [
        ScriptedReply(
            reasoning="Two cities.",
            tool_calls=[("get_weather", {"city": "Oslo"}), ("get_weather", {"city": "北京"})],
        ),
        ScriptedReply(tool_calls=[last_call]),
        ScriptedReply('{"city": "Oslo", "degrees": 4}'),
    ]


def assert_prefix_is_stable(chat_bodies):
    last_body = chat_bodies[-1]
    for body in chat_bodies:
        assert body["messages"] == last_body["messages"][: len(body["messages"])]
        assert body["tools"] == last_body["tools"]


def list_tool_results(chat_body):
    return [message["content"] for message in chat_body["messages"] if message["role"] == "tool"]


@pytest.mark.parametrize("is_streaming", [False, True])
def test_sdk_finishes_a_run_of_tool_calls(harness, engine, is_streaming):
    script_weather_run(engine, ("run", {"input": "date -u"}))
    engine.cached_tokens = 16
    client, items = harness.create_openai_client(), [{"role": "user", "content": "Weather?"}]
    options = {"model": "chat", "instructions": "Be brief.", "tools": TOOLS}
    for _ in range(3):
        token_count = client.responses.input_tokens.count(input=items, **options).input_tokens
        if is_streaming:
            with client.responses.stream(input=items, text_format=Forecast, **options) as stream:
                stream.until_done()
                response = stream.get_final_response()
        else:
            response = client.responses.parse(input=items, text_format=Forecast, **options)
        assert token_count == response.usage.input_tokens == engine.records[-1].prompt_tokens
        assert response.usage.input_tokens_details.cached_tokens == 16
        items += response.output
        items += [
            {"type": f"{call.type}_output", "call_id": call.call_id}
            | {"output": call.input if call.name == "run" else json.loads(call.arguments)["city"]}
            for call in response.output
            if call.type.endswith("_call")
        ]
    assert response.output_parsed == Forecast(city="Oslo", degrees=4)
    chat_body = engine.requests[-1]
    assert list_tool_results(chat_body) == ["Oslo", "北京", "date -u"]
    assert chat_body["messages"][2]["reasoning"] == "Two cities."
    assert chat_body["response_format"]["json_schema"]["name"] == "Forecast"
    assert_prefix_is_stable(engine.requests)


@pytest.mark.parametrize("is_streaming", [False, True])
async def test_agents_finish_a_run_and_recognize_overflow(harness, engine, is_streaming):
    @agents.function_tool
    def get_weather(city: str) -> str:
        return f"Rain in {city}"

    async def run_agent(prompt):
        if not is_streaming:
            return await agents.Runner.run(agent, prompt, run_config=config)
        result = agents.Runner.run_streamed(agent, prompt, run_config=config)
        async for _ in result.stream_events():
            pass
        return result

    agents.set_tracing_disabled(True)
    script_weather_run(engine, ("get_weather", {"city": "Lima"}))
    agent = agents.Agent(
        "Forecaster", instructions="Help.", model="chat", tools=[get_weather], output_type=Forecast
    )
    async with openai.AsyncOpenAI(
        base_url=f"{harness.cluster.url}/v1", api_key=harness.get_api_key()
    ) as client:
        config = agents.RunConfig(model_provider=agents.OpenAIProvider(openai_client=client))
        result = await run_agent("Weather?")
        with pytest.raises(openai.BadRequestError) as caught:
            await run_agent(LONG_TEXT)
    assert caught.value.code == "context_length_exceeded"
    assert result.final_output == Forecast(city="Oslo", degrees=4)
    assert result.context_wrapper.usage.total_tokens == sum_tokens(engine.records)
    expected_results = ["Rain in Oslo", "Rain in 北京", "Rain in Lima"]
    assert list_tool_results(engine.requests[-1]) == expected_results
    assert_prefix_is_stable(engine.requests)


def test_policy_shrinks_unless_truncation_is_disabled_and_report_names_the_item(harness):
    engine = harness.start_engine(window=2048)
    harness.configure_gateway({"only": [engine]}, {"app": SHRINK_POLICY})
    items = [
        {"role": "developer", "content": "Cite the clause."},
        {"role": "user", "content": "Here is the contract."},
        {"role": "user", "content": LONG_TEXT},
        {"role": "user", "content": "Who delivers lot 77?"},
    ]
    client = harness.create_openai_client()
    options = {"model": "chat", "instructions": "Help.", "input": items}
    with client.responses.stream(truncation="auto", **options) as stream:
        streamed_response = stream.get_final_response()
    for response in (streamed_response, client.responses.create(**options)):
        report = response.context_report
        assert report["input_tokens"] == response.usage.input_tokens < 2048
        assert (2, "input[2]") in {(r["message"], r["path"]) for r in report["removed"]}
    sent_text = json.dumps(engine.requests[-1]["messages"])
    assert "lot 77." in sent_text
    for removed in report["removed"]:
        lines = items[removed["message"]]["content"][removed["start"] : removed["end"]].split("\n")
        assert not any(line in sent_text for line in lines if line)

    with pytest.raises(openai.BadRequestError) as caught:
        client.responses.create(truncation="disabled", stream=True, **options)
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", "input")
    assert client.responses.input_tokens.count(**options).input_tokens == report["original_tokens"]


def test_file_in_a_tool_output_is_extracted_and_counted(harness, engine):
    data = base64.b64encode(b"The notice period is 90 days.").decode()
    file = {
        "type": "input_file",
        "filename": "a.txt",
        "file_data": f"data:text/plain;base64,{data}",
    }
    items = [
        {"role": "user", "content": "Read it."},
        {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": [file]},
    ]
    responses = harness.create_openai_client().responses
    usage = responses.create(model="chat", input=items).usage
    assert "90 days" in json.dumps(list_tool_results(engine.requests[-1]))
    assert (
        responses.input_tokens.count(model="chat", input=items).input_tokens == usage.input_tokens
    )


def test_large_body_keeps_custom_tools_and_refusals(harness, engine):
    engine.scripted_replies = [ScriptedReply(tool_calls=[("run", {"input": "ls"})])]
    body = {"input": "internationalization " * 1500, "tools": TOOLS}
    [call] = harness.post_json(RESPONSES_PATH, body).json()["output"]
    assert (call["type"], call["input"]) == ("custom_tool_call", "ls")
    response = harness.post_json(RESPONSES_PATH, body | {"previous_response_id": "resp_1"})
    assert (response.status_code, response.json()["error"]["param"]) == (
        400,
        "previous_response_id",
    )


def test_sdk_raises_when_the_engine_fails_during_a_stream(harness, engine):
    engine.error_after_tokens, engine.token_delay = 4, 0.05
    with pytest.raises(openai.APIError) as caught:
        list(harness.create_openai_client().responses.create(model="chat", input="Hi", stream=True))
    assert caught.value.code == "stream_interrupted"


def test_dropped_stream_is_charged_exactly(harness, engine):
    engine.answer_tokens, engine.stall_after = 100, 7
    client, text = harness.create_openai_client(), ""
    with client.responses.create(model="chat", input="Hi", stream=True) as stream:
        for event in stream:
            text += getattr(event, "delta", "")
            if len(text.split()) == 7:
                break
    [row] = harness.wait_for_closed_rows(1)
    wait_until(lambda: engine.records[0].outcome == "aborted")
    assert (row.endpoint, row.output_tokens) == (RESPONSES_PATH, 7)
    assert row.charged_tokens == sum_tokens(engine.records)
