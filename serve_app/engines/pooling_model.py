"""A sentence-transformers model that reads each input whole, and exactly as it was sent."""

from collections.abc import Sequence
from typing import Any

from serve_app.config.pools import PoolTask

# A text to embed, or a query and a document to score.
type ModelInput = str | tuple[str, str]

# By default the library truncates at `max_seq_length`, and prepends the model's default prompt.
# vLLM does neither, and the two must agree on counts and vectors.
_PREPROCESS_OPTIONS: dict[str, Any] = {
    "prompt": "",
    "processing_kwargs": {"text": {"truncation": False}},
}


class PoolingModel:
    def __init__(
        self,
        name: str,
        task: PoolTask,
        context_window: int,
        is_matryoshka: bool = False,
        **load_options: object,
    ) -> None:
        """Raises ValueError if the model does not support `task` or `context_window`."""
        # Imported lazily: it takes seconds and loads torch.
        from sentence_transformers import CrossEncoder, SentenceTransformer

        self.name, self.task, self.context_window = name, task, context_window
        model_class = SentenceTransformer if task == "embed" else CrossEncoder
        # Half precision is many times slower on CPUs that lack instructions for it.
        self._model = model_class(
            name, device="cpu", model_kwargs={"dtype": "float32"}, **load_options
        )
        config = getattr(self._model.transformers_model, "config", None)
        self._is_matryoshka = is_matryoshka or any(
            getattr(config, key, None) for key in ("is_matryoshka", "matryoshka_dimensions")
        )
        self._validate_model(getattr(config, "architectures", None) or [])

    def find_dimensions_error(self, dimensions: int | None) -> str | None:
        size = self._model.get_embedding_dimension()
        if dimensions is None or dimensions == size or (self._is_matryoshka and dimensions < size):
            return None
        if dimensions > size:
            return f"'dimensions' must be at most {size}, got {dimensions}."
        return f"This model has no Matryoshka embeddings, so 'dimensions' must be {size} or unset."

    def count_tokens(self, inputs: Sequence[ModelInput]) -> list[int]:
        return [
            self._model.preprocess([model_input], **_PREPROCESS_OPTIONS)["input_ids"].numel()
            for model_input in inputs
        ]

    def run_batch(self, inputs: list[ModelInput]) -> Any:
        """Return an array with a vector or a score for each input."""
        run_model = self._model.encode if self.task == "embed" else self._model.predict
        return run_model(
            inputs, batch_size=len(inputs), show_progress_bar=False, **_PREPROCESS_OPTIONS
        )

    def _validate_model(self, architectures: list[str]) -> None:
        model = self._model
        if model.max_seq_length and self.context_window > model.max_seq_length:
            raise ValueError(
                f"context_window {self.context_window} is above the max_seq_length of "
                f"{self.name}, {model.max_seq_length}"
            )
        if not set(model.modalities) <= {"text", "message"}:
            # Such a model would load a text that looks like a URL or a path as an image.
            raise ValueError(f"{self.name} is multimodal, which needs backend vllm")
        # Given an embedding model, the library would add a classifier with random weights.
        if self.task == "rerank" and (
            model.num_labels != 1 or any(name.endswith("Model") for name in architectures)
        ):
            raise ValueError(
                f"task rerank needs a cross-encoder with one score, unlike {self.name}"
            )
