"""Runs a model in batches within a deadline and a GPU memory cap, and caches the results."""

import threading
from collections.abc import Callable
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from serve_app.common.cache import AppScopedCache
from serve_app.engines.gpu_memory import compute_memory_fraction

# One text's result: an embedding, a score in a one-element array, or one row per entity.
Vector = NDArray[np.float32]

_CACHE_BYTES = 256 * 2**20
# The first batch is small, because the model's throughput is not known until it has run.
_FIRST_BATCH_SIZE = 4
# Each batch is sized to take this fraction of the remaining time.
_BATCH_TIME_FRACTION = 0.6


class DeadlineBatchedModel:
    """Thread-safe: a thread holds the model's lock for one batch at a time."""

    def __init__(self, batch_size: int, clock: Callable[[], float]) -> None:
        self.cache = AppScopedCache[Vector](_CACHE_BYTES, lambda vector: vector.nbytes)
        self._batch_size, self._clock = batch_size, clock
        self._model_lock = threading.Lock()

    def _run_batches_until_deadline(
        self,
        app: str,
        keys: list[Any],
        texts: list[str],
        deadline: float,
        run_batch: Callable[[list[str], int], Any],
    ) -> list[Vector]:
        """Return the results for the longest prefix of `texts` available by `deadline`."""
        vectors = {key: vector for key in keys if (vector := self.cache.get(app, key)) is not None}
        pending = [
            (key, text)
            for key, text in dict(zip(keys, texts, strict=True)).items()
            if key not in vectors
        ]
        batch_size, max_batch_size = min(_FIRST_BATCH_SIZE, self._batch_size), self._batch_size
        while pending and (remaining_s := deadline - self._clock()) > 0:
            if not self._model_lock.acquire(timeout=remaining_s):
                break
            batch, pending = pending[:batch_size], pending[batch_size:]
            try:
                started_at = self._clock()
                rows, max_batch_size = _run_with_oom_backoff(
                    run_batch, [text for _, text in batch], max_batch_size
                )
            finally:
                self._model_lock.release()
            for (key, _), row in zip(batch, rows, strict=True):
                vectors[key] = self.cache.put(app, key, np.array(row, np.float32, ndmin=1))
            now = self._clock()
            # Every text is padded to the longest of its batch.
            padding_factor = max(
                _get_max_text_length(pending[: self._batch_size]) / _get_max_text_length(batch), 1
            )
            per_text_s = max(now - started_at, 1e-9) / len(batch)
            if (max_text_count := _BATCH_TIME_FRACTION * (deadline - now) / per_text_s) < 1:
                break
            batch_size = int(min(self._batch_size, max(max_text_count / padding_factor, 1)))

        return [vectors[key] for key in takewhile(vectors.__contains__, keys)]


def _get_max_text_length(batch: list[tuple[Any, str]]) -> int:
    return max((len(text) for _, text in batch), default=0) or 1


def configure_device(device: str | None, num_gpus: float) -> tuple[str, Any]:
    """Return the device and the dtype to load in. float32 weights might exceed the memory cap."""
    import torch

    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    if not device.startswith("cuda"):
        return device, torch.float32
    if 0 < num_gpus < 1:
        torch.cuda.set_per_process_memory_fraction(compute_memory_fraction(num_gpus))
    return device, torch.float16


def _run_with_oom_backoff[T](
    run_batch: Callable[[list[str], int], T], texts: list[str], batch_size: int
) -> tuple[T, int]:
    """Halve `batch_size` on each out-of-memory error. Return the result and the size that fit."""
    import torch

    while batch_size > 1:
        try:
            return run_batch(texts, batch_size), batch_size
        except torch.OutOfMemoryError:
            batch_size //= 2
    return run_batch(texts, 1), 1
