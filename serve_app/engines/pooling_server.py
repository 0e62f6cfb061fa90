"""Serves one sentence-transformers model on the CPU, in the wire format of vLLM.

The library has no server of its own. The gateway has validated each request's fields.
"""

import argparse
import asyncio
import base64
import secrets
import time
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from serve_app.config.pools import ENDPOINTS_BY_TASK
from serve_app.engines.auth_middleware import ApiKeyMiddleware
from serve_app.engines.pooling_model import ModelInput, PoolingModel

# Padded tokens in one forward pass. This bounds memory, and the wait of a short request.
_MAX_BATCH_TOKENS = 2048


class _EmbeddingsBody(msgspec.Struct):
    input: str | list[str]
    encoding_format: str = "float"
    dimensions: int | None = None


class _RerankBody(msgspec.Struct):
    query: str
    documents: str | list[str]
    top_n: int = 0
    return_documents: bool = True


class PoolingServer:
    def __init__(self, model: PoolingModel) -> None:
        self._model = model
        # Waiters acquire it in order, so concurrent requests alternate batch by batch.
        self._lock = asyncio.Lock()

    def create_app(self) -> Starlette:
        task = self._model.task
        handler = self._handle_embeddings if task == "embed" else self._handle_rerank
        routes = [
            Route(ENDPOINTS_BY_TASK[task], handler, methods=["POST"]),
            Route("/v1/models", self._handle_models),
            Route("/health", Response()),
        ]
        return Starlette(
            routes=routes,
            exception_handlers={HTTPException: _handle_error, ClientDisconnect: _handle_error},
        )

    async def _handle_models(self, request: Request) -> Response:
        model = {"id": self._model.name, "max_model_len": self._model.context_window}
        return _build_json_response({"object": "list", "data": [model]})

    async def _handle_embeddings(self, request: Request) -> Response:
        body = await _read_body(request, _EmbeddingsBody)
        if error := self._model.find_dimensions_error(body.dimensions):
            raise HTTPException(400, error)
        vectors, token_count = await self._run_model(request, "input", _to_list(body.input))
        data = await asyncio.to_thread(
            lambda: [
                {"object": "embedding", "index": index, "embedding": _encode_vector(vector, body)}
                for index, vector in enumerate(vectors)
            ]
        )
        fields = {"object": "list", "created": int(time.time()), "data": data}
        return self._build_result("embd", fields, token_count)

    async def _handle_rerank(self, request: Request) -> Response:
        body = await _read_body(request, _RerankBody)
        documents = _to_list(body.documents)
        pairs = [(body.query, document) for document in documents]
        scores, token_count = await self._run_model(request, "documents", pairs)
        indexes = sorted(range(len(documents)), key=scores.__getitem__, reverse=True)
        results = [
            {"index": index, "relevance_score": float(scores[index])}
            | ({"document": {"text": documents[index]}} if body.return_documents else {})
            for index in indexes[: body.top_n or None]
        ]
        return self._build_result("score", {"results": results}, token_count)

    async def _run_model(
        self, request: Request, field: str, inputs: Sequence[ModelInput]
    ) -> tuple[list[Any], int]:
        """Return the output for each input, and their total tokens."""
        async with self._lock:
            lengths = await asyncio.to_thread(self._model.count_tokens, inputs)
        window = self._model.context_window
        if (max_length := max(lengths, default=0)) > window:
            raise HTTPException(
                400,
                f"{field}[{lengths.index(max_length)}] has {max_length} tokens, and the model "
                f"reads at most {window}. Split it into shorter texts.",
            )
        if 0 in lengths:
            raise HTTPException(400, f"{field}[{lengths.index(0)}] has no tokens. Remove it.")
        outputs: dict[int, Any] = {}
        for batch in split_into_batches(lengths):
            async with self._lock:
                if await request.is_disconnected():
                    raise ClientDisconnect
                batch_outputs = await asyncio.to_thread(
                    self._model.run_batch, [inputs[index] for index in batch]
                )
            outputs.update(zip(batch, batch_outputs, strict=True))
        return [outputs[index] for index in range(len(inputs))], sum(lengths)

    def _build_result(self, id_prefix: str, fields: dict[str, Any], token_count: int) -> Response:
        return _build_json_response(
            {
                "id": f"{id_prefix}-{secrets.token_hex(8)}",
                "model": self._model.name,
                **fields,
                "usage": {"prompt_tokens": token_count, "total_tokens": token_count},
            }
        )


def split_into_batches(lengths: list[int]) -> list[list[int]]:
    """Group the indexes of inputs of similar length, which minimizes padding."""
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not batches or (len(batches[-1]) + 1) * lengths[index] > _MAX_BATCH_TOKENS:
            batches.append([])
        batches[-1].append(index)
    return batches


async def _read_body[T](request: Request, body_type: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.body(), type=body_type)
    except msgspec.DecodeError as error:
        raise HTTPException(400, f"The body is not a valid request: {error}") from None


def _to_list(texts: str | list[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else texts


def _encode_vector(vector: Any, body: _EmbeddingsBody) -> str | msgspec.Raw:
    if body.dimensions and body.dimensions < len(vector):
        vector = vector[: body.dimensions]
        vector = vector / (np.linalg.norm(vector) or 1)
    if body.encoding_format == "base64":
        return base64.b64encode(vector.astype("<f4").tobytes()).decode()
    return msgspec.Raw(msgspec.json.encode(vector.tolist()))


def _build_json_response(body: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body), status, media_type="application/json")


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _build_json_response({"error": {"message": error.detail}}, error.status_code)
    return Response(status_code=499)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--task", choices=["embed", "rerank"], required=True)
    parser.add_argument("--max-model-len", type=int, required=True)
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--revision")
    parser.add_argument("--trust-remote-code", action="store_true")
    parser.add_argument("--matryoshka", action="store_true")
    args = parser.parse_args()
    model = PoolingModel(
        args.model,
        args.task,
        args.max_model_len,
        is_matryoshka=args.matryoshka,
        revision=args.revision,
        trust_remote_code=args.trust_remote_code,
    )
    app = ApiKeyMiddleware(PoolingServer(model).create_app())
    uvicorn.run(app, host=args.host, port=args.port, log_level="warning")


if __name__ == "__main__":
    main()
