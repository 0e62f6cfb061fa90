"""Resolves an embedding model's files, and exports them once per node."""

from pathlib import Path

import huggingface_hub

from serve_app.text.model_export import ModelExporter

_FILE_NAMES = ("tokenizer.json", "model.safetensors")


class EmbeddingModelError(Exception):
    pass


def ensure_embedding_model_exported(name: str) -> Path:
    """Return the directory that `StaticEmbedder` reads, or raise `EmbeddingModelError`."""
    return _EXPORTER.ensure_exported(name)


def _download_model(name: str) -> Path:
    """Use the network only if a file is not cached."""
    paths = [huggingface_hub.try_to_load_from_cache(name, file_name) for file_name in _FILE_NAMES]
    if not all(isinstance(path, str) for path in paths):
        paths = [huggingface_hub.hf_hub_download(name, file_name) for file_name in _FILE_NAMES]
    return Path(str(paths[0])).parent


_EXPORTER = ModelExporter(
    label="embedding model",
    error_type=EmbeddingModelError,
    script=Path(__file__).with_name("export.py"),
    file_globs=_FILE_NAMES,
    packages=("sentencepiece",),
    download_model=_download_model,
)
