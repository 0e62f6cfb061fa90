"""The models and tokenizers that tests use."""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import platformdirs
from filelock import FileLock
from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache
from tokenizers import Tokenizer, normalizers, processors

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SMOL_FILES = [
    "config.json",
    "generation_config.json",
    "merges.txt",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
]
_TEMPLATES_DIRECTORY = Path(__file__).with_name("templates")
_QWEN_PACKAGE = "qwen-agent==0.0.34"
_QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def download_smol():
    """Returns the model's directory. Uses the network only if a file is not cached."""
    paths = [try_to_load_from_cache(SMOL, name) for name in _SMOL_FILES]
    if not all(isinstance(path, str) for path in paths):
        # Download by file name, as transformers does: a mirror may not serve the file listing.
        paths = [hf_hub_download(SMOL, name) for name in _SMOL_FILES]
    return Path(paths[0]).parent


def download_reranker():
    """Caches a small cross-encoder, and returns its name."""
    return _download_model("cross-encoder/mmarco-mMiniLMv2-L12-H384-v1")


def download_embedder():
    return _download_model("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")


def download_small_embedder():
    return _download_model("sentence-transformers/all-MiniLM-L6-v2", "vocab.txt")


def download_small_reranker():
    """Its tokenizer is the same as `download_small_embedder`'s."""
    return _download_model("cross-encoder/ms-marco-MiniLM-L6-v2", "vocab.txt")


def download_tagger():
    return _download_model("dslim/bert-base-NER", "vocab.txt")


def _download_model(name, *extra_patterns):
    if not os.environ.get("HF_HUB_OFFLINE"):
        snapshot_download(
            name, allow_patterns=["*.json", "*.model", "model.safetensors", *extra_patterns]
        )
    return name


def write_qwen_tokenizer(directory):
    """Writes a production-sized vocabulary, with a template that renders tools (unlike SmolLM2)."""
    template = (_TEMPLATES_DIRECTORY / "chatml.jinja").read_text()
    return write_tokenizer(directory, _load_qwen_vocabulary(), template, eos_token="<|im_end|>")


def write_content_parts_tokenizer(directory):
    """Writes SmolLM2's vocabulary with a BOS token, and a template that iterates over parts."""
    tokenizer = Tokenizer.from_file(str(download_smol() / "tokenizer.json"))
    tokenizer.add_tokens(["<think>", "</think>"])
    bos_token = "<|endoftext|>"
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{bos_token} $A", special_tokens=[(bos_token, tokenizer.token_to_id(bos_token))]
    )
    template = (_TEMPLATES_DIRECTORY / "parts.jinja").read_text()
    return write_tokenizer(
        directory, tokenizer, template, bos_token=bos_token, eos_token="<|im_end|>"
    )


def write_tokenizer(directory, tokenizer, template, **special_tokens):
    """Saves `tokenizer` in transformers' format, and returns the path to load it from."""
    directory.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(directory / "tokenizer.json"), pretty=False)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
    (directory / "tokenizer_config.json").write_text(json.dumps(config | special_tokens))
    return str(directory)


def _load_qwen_vocabulary():
    cache_directory = platformdirs.user_cache_path("weighbridge-tests", ensure_exists=True)
    path = cache_directory / f"{_QWEN_PACKAGE.replace('==', '-')}.json"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=cache_directory) as temp_directory:
                _build_qwen_vocabulary(Path(temp_directory)).rename(path)
    return Tokenizer.from_file(str(path))


def _build_qwen_vocabulary(temp_directory):
    """Extracts the vocabulary from Qwen's own wheel, without installing or running it."""
    from transformers.convert_slow_tokenizer import TikTokenConverter

    pip_args = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", temp_directory]
    subprocess.run([sys.executable, "-m", "pip", *pip_args, _QWEN_PACKAGE], check=True)
    with zipfile.ZipFile(next(temp_directory.glob("*.whl"))) as wheel:
        ranks_path = wheel.extract("qwen_agent/utils/qwen.tiktoken", temp_directory)
    tokenizer = TikTokenConverter(vocab_file=ranks_path, pattern=_QWEN_PATTERN).converted()
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(temp_directory / "tokenizer.json"), pretty=False)
    return temp_directory / "tokenizer.json"
