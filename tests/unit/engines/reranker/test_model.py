import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from serve_app.engines.reranker.model import RerankingModel

MODEL_KINDS = ["cross-encoder", "embedding"]
PASSAGES = ["x" * length for length in range(1, 101)]


class FakeTransformer:
    """Scores a text by its length, and advances a fake clock by one second per text."""

    def __init__(self):
        self.now, self.encoded_texts, self.max_batch_size = 0.0, [], 1024
        self.oom_count = 0

    def __call__(self, name, device, model_kwargs):
        self.device_and_dtype = device, model_kwargs["dtype"]
        return self

    def predict(self, pairs, **options):
        return self.encode_document([passage for _, passage in pairs], **options)[:, 0]

    def encode_query(self, texts, **options):
        return np.array([[1.0, 0.0]])

    def encode_document(self, texts, batch_size, **options):
        if min(batch_size, len(texts)) > self.max_batch_size:
            self.oom_count += 1
            raise torch.OutOfMemoryError
        self.now += len(texts)
        self.encoded_texts += texts
        return np.array([[len(text), 1.0] for text in texts])


@pytest.fixture
def fake_model(monkeypatch):
    fake_model = FakeTransformer()
    fake_module = SimpleNamespace(CrossEncoder=fake_model, SentenceTransformer=fake_model)
    monkeypatch.setitem(sys.modules, "sentence_transformers", fake_module)
    return fake_model


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_longest_prefix_within_deadline_is_scored(fake_model, kind):
    model = RerankingModel(kind=kind, batch_size=16, clock=lambda: fake_model.now)
    scores = model.score_passages("app", "why", PASSAGES, 40)
    assert scores == list(range(1, len(scores) + 1))
    assert 35 <= len(scores) == fake_model.now <= 40
    assert model.score_passages("other", "why", PASSAGES, 0) == []


@pytest.mark.parametrize(
    ("kind", "expected_text_count"), [("cross-encoder", 300), ("embedding", 200)]
)
def test_results_are_cached_per_app(fake_model, kind, expected_text_count):
    model = RerankingModel(kind=kind)
    for app, query in [("a", "why"), ("a", "why"), ("a", "how"), ("b", "why")]:
        assert len(model.score_passages(app, query, PASSAGES * 2, 60)) == 200
    assert len(fake_model.encoded_texts) == expected_text_count


@pytest.mark.parametrize(
    ("device", "num_gpus", "expected_device_and_dtype", "expected_caps"),
    [
        (None, 0.2, ("cuda", torch.float16), [0.18]),
        (None, 1, ("cuda", torch.float16), []),
        ("cuda:0", 0, ("cuda:0", torch.float16), []),
        ("cpu", 0.2, ("cpu", torch.float32), []),
    ],
)
def test_gpu_model_loads_in_float16_with_memory_cap(
    fake_model, monkeypatch, device, num_gpus, expected_device_and_dtype, expected_caps
):
    memory_caps = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", memory_caps.append)
    RerankingModel(device=device, num_gpus=num_gpus)
    assert (fake_model.device_and_dtype, memory_caps) == (expected_device_and_dtype, expected_caps)


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_batch_size_is_halved_on_out_of_memory(fake_model, kind):
    model = RerankingModel(kind=kind)
    fake_model.max_batch_size = 3
    assert model.score_passages("app", "why", PASSAGES, 60) == list(range(1, 101))
    assert fake_model.oom_count == 4  # at 32, 16, 8 and 4, and not again for each batch
    fake_model.max_batch_size = 0
    with pytest.raises(torch.OutOfMemoryError):
        model.score_passages("other", "why", PASSAGES, 60)
