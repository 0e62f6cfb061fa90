"""A tiny Model2Vec model, in which the words of a concept have the same vector."""

import string

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

CONCEPTS = [
    ["sailors", "mariners", "水手"],
    ["lamp", "beacon", "灯塔"],
    ["revenue", "turnover", "收入"],
    ["company", "firm"],
    ["river"],
    ["stone"],
    ["garden"],
    ["IT", "信息技术"],
]
_DIMENSION = 16


def write_embedding_model(directory, tokenizer_type="Unigram"):
    """Return the path to load it from. Tokens outside `CONCEPTS` have the zero vector."""
    concept_by_word = {word: index for index, words in enumerate(CONCEPTS) for word in words}
    if tokenizer_type == "Unigram":
        tokens = ["[UNK]", "▁", *string.ascii_lowercase, *concept_by_word]
        tokenizer = Tokenizer(models.Unigram([(token, -1.0) for token in tokens], unk_id=0))
    else:
        tokens = ["[UNK]", *concept_by_word]
        vocabulary = {token: index for index, token in enumerate(tokens)}
        tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    vectors = np.zeros((len(tokens), _DIMENSION), np.float32)
    for word, concept in concept_by_word.items():
        vectors[tokens.index(word), concept] = 1 + concept / 10
    directory.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(directory / "tokenizer.json"))
    save_file({"embeddings": vectors}, directory / "model.safetensors")
    return str(directory)
