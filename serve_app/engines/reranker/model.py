"""Scores passages with a sentence-transformers model, in order, until a deadline."""

import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Literal

import numpy as np

from serve_app.common.cache import hash_text
from serve_app.engines.reranker.batching import DeadlineBatchedModel, Vector, configure_device
from serve_app.protocol.internal.reranker import RerankerQuery, SimilarityQuery

ModelKind = Literal["embedding", "cross-encoder"]

DEFAULT_MODELS: dict[ModelKind, str] = {
    "cross-encoder": "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1",
    "embedding": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}


class RerankingModel(DeadlineBatchedModel):
    """A cross-encoder or an embedding model, as served by the Reranker deployment."""

    def __init__(
        self,
        model: str | None = None,
        kind: ModelKind = "cross-encoder",
        batch_size: int = 32,
        device: str | None = None,
        num_gpus: float = 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        # Imported lazily: it takes seconds and loads torch, which only a Reranker process needs.
        from sentence_transformers import CrossEncoder, SentenceTransformer

        super().__init__(batch_size, clock)
        self.name = model or DEFAULT_MODELS[kind]
        self._kind = kind
        device, dtype = configure_device(device, num_gpus)
        model_class = CrossEncoder if kind == "cross-encoder" else SentenceTransformer
        self._model = model_class(self.name, device=device, model_kwargs={"dtype": dtype})

    def handle_query(
        self, app: str, query: RerankerQuery, passages: list[str], timeout_s: float
    ) -> list[float]:
        if isinstance(query, SimilarityQuery):
            return self.score_similarity(app, query.examples, passages, timeout_s)
        return (
            self.score_passages(app, query, passages, timeout_s) if isinstance(query, str) else []
        )

    def score_passages(
        self, app: str, query: str, passages: list[str], timeout_s: float
    ) -> list[float]:
        """Return relevance scores for the prefix of `passages` processed within `timeout_s`."""
        deadline = self._clock() + timeout_s
        if self._kind == "cross-encoder":
            return self._run_cross_encoder(
                app, hash_text(query), passages, deadline, partial(self._score_pairs, query)
            )
        query_vectors = self._embed_texts(app, "query", [query], deadline)
        if not query_vectors:
            return []
        vectors = self._embed_texts(app, "document", passages, deadline)
        return [float(vector @ query_vectors[0]) for vector in vectors]

    def score_similarity(
        self, app: str, examples: list[str], passages: list[str], timeout_s: float
    ) -> list[float]:
        """Like `score_passages`, but return the similarity (0 to 1) to the nearest example."""
        deadline = self._clock() + timeout_s
        if self._kind == "cross-encoder":
            query_key = ("similarity", hash_text(repr(examples)))
            return self._run_cross_encoder(
                app, query_key, passages, deadline, partial(self._score_nearest_example, examples)
            )
        vectors = self._embed_texts(app, "document", [*examples, *passages], deadline)
        example_vectors = np.array(vectors[: len(examples)])
        return [
            float(np.clip((example_vectors @ vector).max(), 0, 1))
            for vector in vectors[len(examples) :]
        ]

    def _run_cross_encoder(
        self,
        app: str,
        query_key: Hashable,
        passages: list[str],
        deadline: float,
        score_batch: Callable[[list[str], int], Any],
    ) -> list[float]:
        keys = [(query_key, hash_text(passage)) for passage in passages]
        scores = self._run_batches_until_deadline(app, keys, passages, deadline, score_batch)
        return [float(score[0]) for score in scores]

    def _score_nearest_example(
        self, examples: list[str], passages: list[str], batch_size: int
    ) -> Any:
        pairs = [(example, passage) for passage in passages for example in examples]
        # Some models output unbounded logits by default, which a threshold cannot be applied to.
        scores = self._model.predict(
            pairs,
            activation_fn=lambda logits: logits.sigmoid(),
            batch_size=batch_size,
            show_progress_bar=False,
        )
        return scores.reshape(len(passages), -1).max(1)

    def _score_pairs(self, query: str, passages: list[str], batch_size: int) -> Any:
        pairs = [(query, passage) for passage in passages]
        return self._model.predict(pairs, batch_size=batch_size, show_progress_bar=False)

    def _embed_texts(
        self, app: str, role: Literal["query", "document"], texts: list[str], deadline: float
    ) -> list[Vector]:
        encode = self._model.encode_query if role == "query" else self._model.encode_document
        return self._run_batches_until_deadline(
            app,
            [(role, hash_text(text)) for text in texts],
            texts,
            deadline,
            lambda batch, batch_size: encode(
                batch, normalize_embeddings=True, batch_size=batch_size, show_progress_bar=False
            ),
        )
