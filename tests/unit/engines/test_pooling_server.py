from types import SimpleNamespace

import httpx

from serve_app.engines.pooling_server import PoolingServer


async def test_input_with_no_tokens_is_refused_by_index():
    # A tokenizer without special tokens, which gives an empty text no token.
    model = SimpleNamespace(
        task="embed",
        context_window=8,
        find_dimensions_error=lambda dimensions: None,
        count_tokens=lambda texts: [len(text) for text in texts],
    )
    transport = httpx.ASGITransport(PoolingServer(model).create_app())
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        response = await client.post("/v1/embeddings", json={"input": ["a", ""]})
    assert response.status_code == 400
    assert "input[1] has no tokens" in response.json()["error"]["message"]
