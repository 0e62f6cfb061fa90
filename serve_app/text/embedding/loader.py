"""Loads the configured embedding model in the background, and retries until it succeeds."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from serve_app.common.logging import log_error, log_info
from serve_app.protocol.internal.embedding import EmbedderStatus
from serve_app.text.embedding.files import ensure_embedding_model_exported
from serve_app.text.embedding.model import StaticEmbedder

_FIRST_RETRY_DELAY_S, _MAX_RETRY_DELAY_S = 30, 900


class EmbedderState(NamedTuple):
    status: EmbedderStatus = "disabled"
    embedder: StaticEmbedder | None = None


def load_embedder(name: str) -> StaticEmbedder:
    """Load a hub name or a directory. The first call on a node downloads and converts it."""
    return StaticEmbedder(ensure_embedding_model_exported(name))


class EmbedderLoader:
    """No call blocks. `state` has the model once it is loaded."""

    def __init__(self, load_model: Callable[[str], StaticEmbedder] = load_embedder) -> None:
        self.state = EmbedderState()
        self._load_model = load_model
        self._name: str | None = None
        self._cancelled = threading.Event()
        self._lock = threading.Lock()

    def set_model(self, name: str | None) -> None:
        """Release the current model and load `name`, unless they are the same."""
        with self._lock:
            if name == self._name:
                return
            self._cancelled.set()
            self._name, self._cancelled = name, threading.Event()
            self.state = EmbedderState("loading" if name else "disabled")
            if name:
                # A daemon thread, so that a download does not delay the process's exit.
                threading.Thread(
                    target=self._load_with_retries, args=(name, self._cancelled), daemon=True
                ).start()

    def _load_with_retries(self, name: str, cancelled: threading.Event) -> None:
        delay_s = _FIRST_RETRY_DELAY_S
        while True:
            try:
                state = EmbedderState("ready", self._load_model(name))
                log_info("embedding_model_loaded", model=name)
            except Exception as error:
                state = EmbedderState("failed")
                log_error("embedding_model_failed", model=name, why=str(error))
            with self._lock:
                if not cancelled.is_set():
                    self.state = state
            if state.embedder or cancelled.wait(delay_s):
                return
            delay_s = min(2 * delay_s, _MAX_RETRY_DELAY_S)
