"""A simulated vLLM pooling server. A vector is the normalized histogram of a text's words."""

import asyncio
import base64
import re
import zlib

import numpy as np
from aiohttp import web

from serve_app.text.tokenization.counter import get_token_counter
from tests.support.simulated_engine import SimulatedEngine, SimulatedRequestRecord


def embed_words(text, dimensions):
    vector = np.full(dimensions, 0.01, np.float32)
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % dimensions] += 1
    return vector / np.linalg.norm(vector)


class SimulatedPoolingEngine(SimulatedEngine):
    """Of the base class's faults, it has `error_status`, `prompt_token_drift` and pausing."""

    # If set, the body of every response.
    raw_response = None

    @web.middleware
    async def _check_key(self, request, handler):
        if request.path in ("/v1/embeddings", "/v1/rerank"):
            handler = self._handle_pooling
        return await super()._check_key(request, handler)

    async def _handle_pooling(self, request):
        body = await request.json()
        self.requests.append(body)
        if self.error_status or self.raw_response:
            return web.Response(status=self.error_status or 200, body=self.raw_response)
        texts = body.get("input", body.get("documents"))
        texts = [texts] if isinstance(texts, str) else texts
        count_texts = get_token_counter(self.tokenizer).count_texts
        query_tokens = count_texts([body.get("query", "")])[0]
        token_count = sum(count_texts(texts)) + len(texts) * query_tokens + self.prompt_token_drift
        self.records.append(SimulatedRequestRecord(token_count, outcome="finished"))
        while self._is_paused:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        usage = {"prompt_tokens": token_count, "total_tokens": token_count}
        response = {"id": "sim", "model": self.served_model}
        if "query" in body:
            return web.json_response(response | {"usage": usage} | _build_ranking(body, texts))
        return web.json_response(response | _build_embeddings(body, texts) | {"usage": usage})


def _build_embeddings(body, texts):
    vectors = [embed_words(text, body.get("dimensions", 256)) for text in texts]
    is_base64 = body.get("encoding_format") == "base64"
    values = [base64.b64encode(v).decode() if is_base64 else v.tolist() for v in vectors]
    data = [{"index": i, "object": "embedding", "embedding": v} for i, v in enumerate(values)]
    return {"object": "list", "data": data}


def _build_ranking(body, texts):
    query_vector = embed_words(body["query"], 256)
    results = [
        {"index": index, "relevance_score": float(query_vector @ embed_words(text, 256))}
        | ({"document": {"text": text}} if body.get("return_documents", True) else {})
        for index, text in enumerate(texts)
    ]
    results.sort(key=lambda result: -result["relevance_score"])
    return {"results": results[: body.get("top_n") or None]}
