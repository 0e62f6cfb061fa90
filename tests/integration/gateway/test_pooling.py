"""`/v1/embeddings` and `/v1/rerank`, on simulated engines."""

import numpy as np
import openai
import pytest
import tiktoken
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

from tests.support.abandoned_requests import open_unread_request
from tests.support.gateway_harness import sum_tokens
from tests.support.simulated_pooling_engine import SimulatedPoolingEngine, embed_words
from tests.support.simulated_protocol import ScriptedReply
from tests.support.waiting import wait_until

EMBEDDINGS_PATH, RERANK_PATH = "/v1/embeddings", "/v1/rerank"
DOCUMENTS = ["Lot 7 is delivered in May.", "The governing law is Norwegian [sic].", "Pay in euros."]


def make_text(token_count):
    return "a" + " a" * (token_count - 1)


class PoolingFleet:
    """Model "embed" has windows of 64 and 128 tokens, and a fallback."""

    def __init__(self, harness):
        self.harness = harness
        self.chat = harness.start_engine()
        self.small, self.large, self.spare, self.ranker = (
            harness.enter_context(SimulatedPoolingEngine(window)) for window in (64, 128, 64, 64)
        )

    def configure_gateway(self, **app):
        pools = {name: [getattr(self, name)] for name in ("small", "large", "spare", "ranker")}
        policy = {"order": ["route_to_larger_model", "head_tail", "reject"], "sanitize": True}
        config = self.harness.build_config(
            pools | {"generator": [self.chat]},
            {"app": {"truncate_policy": policy} | app},
            pool={"served_model": "sim"},
        )
        for pool, task in zip(config["pools"], ["embed"] * 3 + ["rerank"], strict=False):
            pool["task"] = task
        config["models"] = {
            "embed": {"pools": ["small", "large"], "fallbacks": [{"pool": "spare"}]},
            "rerank": {"pools": ["ranker"]},
            "chat": {"pools": ["generator"]},
        }
        self.harness.apply_config(config)
        return self

    def post_embeddings(self, texts, **fields):
        return self.harness.post_json(EMBEDDINGS_PATH, {"model": "embed", "input": texts} | fields)

    def post_rerank(self, documents, query="Which law governs?", **fields):
        body = {"model": "rerank", "query": query, "documents": documents}
        return self.harness.post_json(RERANK_PATH, body | fields)


@pytest.fixture
def fleet(harness):
    return PoolingFleet(harness).configure_gateway()


def test_responses_have_the_requested_model_name_and_are_charged(harness, fleet):
    client = harness.create_openai_client()
    response = client.embeddings.create(model="embed", input=DOCUMENTS, dimensions=32)
    assert fleet.small.requests[0]["encoding_format"] == "base64"
    assert [item.embedding for item in response.data] == [
        embed_words(text, 32).tolist() for text in DOCUMENTS
    ]
    assert (response.model, response.usage.total_tokens) == (
        "embed",
        sum_tokens(fleet.small.records),
    )

    ranking = fleet.post_rerank(DOCUMENTS, top_n=1, max_tokens_per_doc=None, truncation=False)
    (result,) = ranking.json()["results"]
    assert (ranking.json()["model"], result["document"]["text"]) == ("rerank", DOCUMENTS[1])
    assert int(ranking.headers["x-context-input-tokens"]) == sum_tokens(fleet.ranker.records)
    results = fleet.post_rerank(DOCUMENTS, return_documents=False).json()["results"]
    assert [set(result) for result in results] == [{"index", "relevance_score"}] * 3

    rows = harness.wait_for_closed_rows(3)
    assert [row.endpoint for row in rows] == [EMBEDDINGS_PATH, RERANK_PATH, RERANK_PATH]
    assert [row.charged_tokens for row in rows] == [
        record.prompt_tokens for record in fleet.small.records + fleet.ranker.records
    ]
    # The circuit breaker counts only the responses that have a finish reason.
    assert {(row.output_tokens, row.empty, row.finish_reason) for row in rows} == {(0, False, None)}

    models = harness.http.get("/v1/models", headers=harness.get_auth_headers()).json()["data"]
    assert [(model["id"], model["max_model_len"]) for model in models] == [
        ("chat", 2048 - 256),
        ("embed", 128),
        ("rerank", 64),
    ]


def test_longest_input_selects_the_pool_and_one_over_the_window_is_refused(fleet):
    for token_count, expected_pool in [(64, "small"), (65, "large"), (128, "large")]:
        response = fleet.post_embeddings([make_text(60), make_text(token_count), make_text(60)])
        assert response.raise_for_status().headers["x-context-pool"] == expected_pool

    for response, param, text in [
        (fleet.post_embeddings(["a", "a", make_text(129)]), "input[2]", "input[2] has 129 tokens"),
        (fleet.post_embeddings(make_text(200_000)), "input[0]", "input[0] has 200000 tokens"),
        (
            fleet.post_rerank(["a", make_text(60)], make_text(5)),
            "documents[1]",
            "documents[1], with the query, has 65 tokens",
        ),
    ]:
        error = response.json()["error"]
        assert (response.status_code, error["code"]) == (400, "context_length_exceeded")
        assert error["param"] == param
        assert text in error["message"]
    assert (len(fleet.large.requests), fleet.ranker.requests) == (2, [])


def test_invalid_request_is_refused_by_name_before_any_engine(harness, fleet):
    for response, expected_message in [
        (fleet.post_embeddings([[1, 2]]), "check_embedding_ctx_length=False"),
        (fleet.post_embeddings([1, 2]), "not token ids"),
        (fleet.post_embeddings([]), "at least one string"),
        (fleet.post_embeddings(["a", None]), "input[1] must be a string"),
        (fleet.post_embeddings(["a"] * 2049), "at most 2048"),
        (fleet.post_embeddings("a", encoding_format="bytes"), "encoding_format"),
        (fleet.post_embeddings("a", dimensions=0), "dimensions"),
        (fleet.post_embeddings("a", truncate_prompt_tokens=-1), "'truncate_prompt_tokens'"),
        (fleet.post_embeddings("a", padding="max_length"), "'padding' is not supported"),
        (fleet.post_embeddings("a", stream=True), "'stream' is not supported"),
        (fleet.post_rerank(["a"], max_tokens_per_doc=8), "never truncated"),
        (fleet.post_rerank(["a"], query=""), "'query' must be"),
        (fleet.post_rerank([{"text": "a"}]), "documents[0] must be a string"),
        (fleet.post_embeddings("a", model="chat"), "send it to /v1/chat/completions"),
        (fleet.post_embeddings("a", model="ranker"), "send it to /v1/rerank"),
        (fleet.post_rerank("a", model="embed"), "this key may use: rerank."),
        (harness.post_chat(model="embed"), "send it to /v1/embeddings"),
        (harness.post_json("/v1/spans", {"model": "embed", "text": "a"}), "has task embed"),
    ]:
        assert response.status_code == 400, response.text
        assert expected_message in response.json()["error"]["message"]
    assert not (fleet.small.requests or fleet.ranker.requests or fleet.chat.requests)


def test_engines_own_overflow_error_does_not_report_the_sum_as_one_input(fleet):
    fleet.ranker.error_status = 400
    fleet.ranker.raw_response = b'{"error": {"message": "The maximum context length is 64."}}'
    error = fleet.post_rerank([make_text(50)] * 3).json()["error"]
    assert (error["code"], error["param"]) == ("context_length_exceeded", "documents")
    assert error["message"].startswith("An item of 'documents' exceeds")


def test_failed_or_malformed_response_fails_over_and_is_charged_once(harness, fleet):
    fleet.small.error_status = 500
    # Its last two characters would close the array and the body, but they close an item.
    fleet.large.raw_response = b'{"data": [{"embedding": [0.1, 0.2]}'
    response = fleet.post_embeddings(DOCUMENTS)
    assert response.raise_for_status().headers["x-context-pool"] == "spare"
    assert fleet.small.requests and fleet.large.requests
    assert harness.wait_for_closed_rows(1)[0].charged_tokens == sum_tokens(fleet.spare.records)


def test_large_response_arrives_intact(fleet):
    texts = [f"Clause {index} binds the supplier." for index in range(1000)]
    body = fleet.post_embeddings(texts, dimensions=100).json()
    expected_vectors = [embed_words(text, 100) for text in texts]
    assert np.array_equal([item["embedding"] for item in body["data"]], expected_vectors)
    assert (body["model"], body["usage"]["prompt_tokens"]) == (
        "embed",
        sum_tokens(fleet.small.records),
    )


def test_budget_reserves_only_input_tokens_and_charges_an_abandoned_request(harness):
    budget = {"window_total_tokens": 100, "window": "1h", "on_window_exceed": "reject"}
    fleet = PoolingFleet(harness).configure_gateway(context_budget=budget)
    response = fleet.post_embeddings([make_text(60)] * 2)
    assert response.json()["error"]["code"] == "request_exceeds_budget"

    fleet.small.pause_generation()
    body = {"model": "embed", "input": [make_text(50)] * 2}
    with open_unread_request(harness, EMBEDDINGS_PATH, messages=None, **body):
        wait_until(lambda: fleet.small.records)
    fleet.small.resume_generation()
    assert [row.charged_tokens for row in harness.wait_for_closed_rows(2)] == [0, 100]
    assert fleet.post_embeddings("a").status_code == 429


def test_langchain_retrieval_chain_embeds_and_answers(harness, fleet, monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    settings = {"base_url": f"{harness.cluster.url}/v1", "api_key": harness.get_api_key()}
    embeddings = OpenAIEmbeddings(model="embed", check_embedding_ctx_length=False, **settings)
    retriever = InMemoryVectorStore.from_texts(DOCUMENTS, embeddings).as_retriever(
        search_kwargs={"k": 1}
    )
    chain = (
        {
            "context": retriever | (lambda found: found[0].page_content),
            "question": RunnablePassthrough(),
        }
        | ChatPromptTemplate.from_messages([("system", "{context}"), ("user", "{question}")])
        | ChatOpenAI(model="chat", **settings)
        | StrOutputParser()
    )
    fleet.chat.scripted_replies = [lambda body: ScriptedReply(body["messages"][0]["content"])]
    assert chain.invoke("What is the governing law?") == DOCUMENTS[1]
    rows = harness.wait_for_closed_rows(3)
    assert sum(row.charged_tokens for row in rows) == sum_tokens(
        fleet.small.records + fleet.chat.records
    )

    # By default LangChain sends token ids. A byte vocabulary avoids downloading OpenAI's.
    ranks = {bytes([value]): value for value in range(256)}
    encoding = tiktoken.Encoding("bytes", pat_str=r".", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: encoding)
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        OpenAIEmbeddings(model="embed", **settings).embed_query("Which law?")
