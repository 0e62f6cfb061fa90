import queue
import threading

import numpy as np
import pytest
from safetensors.numpy import save_file

from serve_app.text.embedding import loader
from serve_app.text.embedding.files import EmbeddingModelError
from serve_app.text.embedding.loader import EmbedderLoader, load_embedder
from serve_app.text.shrinking.ranking.semantic import compute_similarities
from tests.support.embedding_model import write_embedding_model
from tests.support.waiting import wait_until

TEXTS = ["| Mariners | 1,200.50 |", "水手", "sailors and lamp", "river", "", "\ud800"]
EXPECTED_COSINES = [1, 1, 1 / np.hypot(1, 1.1), 0, 0, 0]


def test_unigram_model_gives_cosine_of_summed_token_vectors(embedder):
    cosines = compute_similarities(embedder, "app", "SAILORS?", TEXTS)
    assert cosines == pytest.approx(EXPECTED_COSINES, abs=1e-3)


def test_wordpiece_model_gives_the_same_cosines(tmp_path):
    embedder = load_embedder(write_embedding_model(tmp_path, "WordPiece"))
    cosines = compute_similarities(embedder, "app", "SAILORS?", TEXTS)
    assert cosines == pytest.approx(EXPECTED_COSINES, abs=1e-3)


def test_empty_inputs_have_zero_similarity(embedder):
    assert compute_similarities(embedder, "app", "?", ["river"]).tolist() == [0]
    assert compute_similarities(embedder, "app", "river", []).tolist() == []


def test_transformer_checkpoint_is_rejected_with_the_cause(tmp_path):
    write_embedding_model(tmp_path)
    save_file({"encoder.weight": np.zeros((2, 2), np.float32)}, tmp_path / "model.safetensors")
    with pytest.raises(EmbeddingModelError, match="must have only the tensor 'embeddings'"):
        load_embedder(str(tmp_path))


def test_loader_reports_failure_and_retries(monkeypatch):
    def load_model(name):
        if isinstance(result := results.get(), Exception):
            raise result
        return result

    monkeypatch.setattr(loader, "_FIRST_RETRY_DELAY_S", 0)
    results, model_loader = queue.SimpleQueue(), EmbedderLoader(load_model)
    model_loader.set_model("name")
    assert model_loader.state == ("loading", None)
    results.put(OSError("disk is full"))
    wait_until(lambda: model_loader.state == ("failed", None))
    results.put("model")
    wait_until(lambda: model_loader.state == ("ready", "model"))
    model_loader.set_model("name")
    assert model_loader.state == ("ready", "model")


def test_loader_discards_model_that_was_replaced_while_loading():
    def load_model(name):
        threads.put(threading.current_thread())
        release.wait()
        return name

    threads, release = queue.SimpleQueue(), threading.Event()
    model_loader = EmbedderLoader(load_model)
    model_loader.set_model("name")
    model_loader.set_model(None)
    release.set()
    threads.get().join()
    assert model_loader.state == ("disabled", None)
