"""Resolves a tokenizer's files, and exports them once per node."""

from pathlib import Path

import huggingface_hub

from serve_app.text.model_export import ModelExporter

_FILE_GLOBS = ["*.json", "*.jinja", "*.model", "*.tiktoken", "merges.txt", "vocab.txt"]


class TokenizerError(Exception):
    pass


def ensure_tokenizer_exported(name: str) -> Path:
    """Return the directory with `tokenizer.json` and `settings.json` for a hub name or a path.

    Raises `TokenizerError` if it cannot be downloaded, read or exported.
    """
    return _EXPORTER.ensure_exported(name)


def _download_tokenizer(name: str) -> Path:
    return _find_cached_snapshot(name) or Path(
        huggingface_hub.snapshot_download(name, allow_patterns=_FILE_GLOBS)
    )


def _find_cached_snapshot(name: str) -> Path | None:
    """Return the hub cache's snapshot, unless another program downloaded only part of it."""
    config_path = huggingface_hub.try_to_load_from_cache(name, "tokenizer_config.json")
    if not isinstance(config_path, str):
        return None
    directory = Path(config_path).parent
    has_inline_template = b'"chat_template"' in Path(config_path).read_bytes()
    has_template = has_inline_template or (directory / "chat_template.jinja").exists()
    return directory if has_template and (directory / "tokenizer.json").exists() else None


_EXPORTER = ModelExporter(
    label="tokenizer",
    error_type=TokenizerError,
    script=Path(__file__).with_name("export.py"),
    file_globs=_FILE_GLOBS,
    packages=("transformers", "fastokens"),
    download_model=_download_tokenizer,
)
