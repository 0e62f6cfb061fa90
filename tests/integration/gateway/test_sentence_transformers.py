"""Real sentence-transformers models, in `PoolingServer`, behind the gateway."""

import contextlib
import socket
import threading
from types import SimpleNamespace

import httpx
import numpy as np
import openai
import pytest
import uvicorn

from serve_app.engines.pooling_model import PoolingModel
from serve_app.engines.pooling_server import PoolingServer
from tests.support.pooling_checks import (
    WINDOW,
    check_counts_equal_usage,
    check_window_boundary,
    configure_pooling_gateway,
    generate_texts,
)
from tests.support.tokenizers import download_small_embedder, download_small_reranker


@contextlib.contextmanager
def serve_model(model):
    config = uvicorn.Config(PoolingServer(model).create_app(), log_config=None, ws="none")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield SimpleNamespace(url=url)
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def servers():
    # The default prompt must reach neither the vectors nor the count.
    prompts = {"prompts": {"query": "Represent this: "}, "default_prompt_name": "query"}
    with (
        serve_model(
            PoolingModel(download_small_embedder(), "embed", WINDOW, **prompts)
        ) as embedder,
        serve_model(PoolingModel(download_small_reranker(), "rerank", WINDOW)) as reranker,
    ):
        yield embedder, reranker


def test_counts_vectors_and_scores_equal_the_librarys(harness, servers):
    from sentence_transformers import CrossEncoder, SentenceTransformer

    configure_pooling_gateway(harness, *servers, backend="sentence-transformers")
    check_counts_equal_usage(harness, 15)
    check_window_boundary(harness)

    # Enough inputs for several batches.
    texts, embeddings = generate_texts(120), harness.create_openai_client().embeddings
    expected_vectors = SentenceTransformer(download_small_embedder()).encode(texts)
    for options in ({}, {"encoding_format": "float", "dimensions": 384}):
        data = embeddings.create(model="embed", input=texts, **options).data
        assert np.allclose([item.embedding for item in data], expected_vectors, atol=1e-5)
    with pytest.raises(openai.BadRequestError, match="must be 384 or unset"):
        embeddings.create(model="embed", input="a", dimensions=64)

    query = "Which law governs the agreement?"
    documents = ["Lot 7 arrives in May.", "Norwegian law governs this agreement.", "Pay in euros."]
    scores = CrossEncoder(download_small_reranker()).predict([(query, text) for text in documents])
    body = {"model": "rerank", "query": query, "documents": documents, "top_n": 1}
    assert harness.post_json("/v1/rerank", body).json()["results"] == [
        {
            "index": 1,
            "relevance_score": pytest.approx(scores[1], abs=1e-4),
            "document": {"text": documents[1]},
        }
    ]


def test_server_refuses_an_input_that_the_library_would_truncate(servers):
    body = {"input": ["a", "a " * 1000]}
    response = httpx.post(f"{servers[0].url}/v1/embeddings", json=body)
    assert response.status_code == 400
    assert "input[1] has 1002 tokens" in response.json()["error"]["message"]


def test_matryoshka_vector_is_a_normalized_prefix():
    model = PoolingModel(download_small_embedder(), "embed", WINDOW, is_matryoshka=True)
    with serve_model(model) as server:
        response = httpx.post(f"{server.url}/v1/embeddings", json={"input": "a", "dimensions": 8})
    prefix = model.run_batch(["a"])[0][:8]
    assert np.allclose(response.json()["data"][0]["embedding"], prefix / np.linalg.norm(prefix))


@pytest.mark.parametrize(
    ("task", "window", "message"),
    [("embed", 257, "above the max_seq_length"), ("rerank", WINDOW, "needs a cross-encoder")],
)
def test_model_that_cannot_serve_its_settings_fails_to_load(task, window, message):
    with pytest.raises(ValueError, match=message):
        PoolingModel(download_small_embedder(), task, window)
