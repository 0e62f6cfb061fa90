"""Checks of real embedding and reranking servers, whichever engine runs them."""

import random

from tests.support.tokenizers import download_small_embedder

WINDOW = 128
_FRAGMENTS = [
    "The Supplier shall deliver", " lot 7", "。营业收入（元）１２３", " Zoë's cafe\u0301", "\r\n\t",
    " 🧑‍🚀", "[SEP]", "[MASK] ", "\x00", "İ", " https://example.com/a.png", "  ",
    "x" * 101, "مرحبا",
]  # fmt: skip


def generate_texts(text_count, seed=0):
    """Some are empty."""
    rng = random.Random(seed)
    return ["".join(rng.choices(_FRAGMENTS, k=rng.randrange(5))) for _ in range(text_count)]


def configure_pooling_gateway(harness, embedder, reranker, **pool_settings):
    """Serves the models "embed" and "rerank", each from a server with a `url`."""
    pool = {"tokenizer": download_small_embedder()} | pool_settings
    config = harness.build_config({"embed": [embedder], "rerank": [reranker]}, pool=pool)
    config["pools"] = [pool | {"task": pool["name"]} for pool in config["pools"]]
    config["models"] = {name: {"pools": [name]} for name in ("embed", "rerank")}
    config["apps"][0]["priority"] = 5
    harness.apply_config(config)


def check_counts_equal_usage(harness, request_count):
    for seed in range(request_count):
        query, *texts = generate_texts(4, seed)
        for path, body in [
            ("/v1/embeddings", {"model": "embed", "input": texts}),
            ("/v1/rerank", {"model": "rerank", "query": f"{query}?", "documents": texts}),
        ]:
            response = harness.post_json(path, body)
            assert response.status_code == 200, response.text
            usage = response.json()["usage"]
            assert usage["prompt_tokens"] == int(response.headers["x-context-input-tokens"]), body


def check_window_boundary(harness):
    """An input of exactly `WINDOW` tokens is read whole, and one more token is refused."""
    for path, body, field, overhead_tokens in [
        ("/v1/embeddings", {"model": "embed"}, "input", 2),
        ("/v1/rerank", {"model": "rerank", "query": "a"}, "documents", 4),
    ]:
        text = "a " * (WINDOW - overhead_tokens)
        response = harness.post_json(path, body | {field: [text]})
        assert response.raise_for_status().json()["usage"]["prompt_tokens"] == WINDOW
        error = harness.post_json(path, body | {field: ["a", f"{text}a"]}).json()["error"]
        assert (error["code"], error["param"]) == ("context_length_exceeded", f"{field}[1]")
        assert f"has {WINDOW + 1} tokens" in error["message"]
