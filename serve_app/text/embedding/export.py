"""Converts a Model2Vec model to compact files: `python export.py SOURCE OUTPUT`.

It runs in a child process, because parsing the source files takes more memory than the result.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from sentencepiece import sentencepiece_model_pb2

_BATCH_ROWS = 16_384


def export_vectors(source_path: Path, output_directory: Path) -> int:
    """Write each row as int8 values, a scale and a norm. Return the row count."""
    with safe_open(source_path, "numpy") as tensors:
        if (names := tensors.keys()) != ["embeddings"]:
            sys.exit(f"{source_path.name} must have only the tensor 'embeddings', got {names[:3]}")
        source = tensors.get_slice("embeddings")
        row_count, dimension = source.get_shape()
        vectors = np.empty((row_count, dimension), np.int8)
        scales = np.empty(row_count, np.float32)
        norms = np.empty(row_count, np.float32)
        for start in range(0, row_count, _BATCH_ROWS):
            rows = slice(start, min(start + _BATCH_ROWS, row_count))
            batch = source[rows].astype(np.float32)
            scales[rows] = np.abs(batch).max(1).clip(1e-12) / 127
            vectors[rows] = np.rint(batch / scales[rows, None])
            norms[rows] = np.linalg.norm(batch, axis=1)
    np.save(output_directory / "vectors.npy", vectors)
    np.save(output_directory / "scales.npy", scales)
    np.save(output_directory / "norms.npy", norms)
    return int(row_count)


def build_sentencepiece_model(unigram: dict[str, Any]) -> bytes:
    """For 500,000 Unigram pieces, SentencePiece takes a fifth of the memory of `tokenizers`."""
    model = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    model.normalizer_spec.name = "identity"
    for piece, score in unigram["vocab"]:
        model.pieces.add(piece=piece, score=score)
    model.pieces[unigram["unk_id"]].type = model.SentencePiece.UNKNOWN
    return bytes(model.SerializeToString())


def export_model(source_directory: Path, output_directory: Path) -> None:
    row_count = export_vectors(source_directory / "model.safetensors", output_directory)
    tokenizer_path = source_directory / "tokenizer.json"
    tokenizer_model = json.loads(tokenizer_path.read_bytes())["model"]
    if (token_count := len(tokenizer_model["vocab"])) > row_count:
        sys.exit(f"tokenizer.json has {token_count} tokens, but 'embeddings' has {row_count} rows")
    if tokenizer_model["type"] == "Unigram":
        (output_directory / "unigram.model").write_bytes(build_sentencepiece_model(tokenizer_model))
    else:
        shutil.copyfile(tokenizer_path, output_directory / "tokenizer.json")


if __name__ == "__main__":
    export_model(Path(sys.argv[1]), Path(sys.argv[2]))
