"""A kernel logistic regression over the labelled sentences of `examples.txt`.

The kernel compares word n-grams and, if an embedding model is loaded, static embeddings.
"""

import math
import re
import threading
from collections import defaultdict
from importlib.resources import files
from itertools import pairwise
from typing import Literal, NamedTuple, get_args

import numpy as np
import Stemmer
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from serve_app.common.arrays import BoolArray
from serve_app.text.embedding.model import FloatArray, StaticEmbedder
from serve_app.text.language.terms import TermArray
from serve_app.text.shrinking.tasks import grammar

type TaskName = Literal["translation", "proofreading", "rewriting", "extraction", "aggregation"]

_TOKEN = re.compile(r"[a-z]+|\d+|[\u3400-\u9fff]")
_BIGRAM_WEIGHT, _FIRST_WORD_WEIGHT, _WORD_CLASS_WEIGHT = 0.7, 1.5, 1.5
# The log-odds of a text that resembles no example.
_PRIOR_LOG_ODDS = -3.0
_L2_PENALTY, _NEWTON_STEPS = 1 / 30, 4


class Prediction(NamedTuple):
    # Positive if the text more likely than not states a task that needs every line.
    log_odds: float
    # The label of the most similar example of such a task.
    name: TaskName


class ExampleModel:
    """Thread-safe. `examples` maps each sentence to its task, or to None."""

    def __init__(
        self, examples: dict[str, TaskName | None], embedder: StaticEmbedder | None
    ) -> None:
        texts = list(examples)
        self._names = {index: name for index, name in enumerate(examples.values()) if name}
        self._kernels: list[_NgramKernel | _EmbeddingKernel] = [_NgramKernel(texts)]
        if embedder:
            self._kernels.append(_EmbeddingKernel(texts, embedder))
        labels = np.array(list(map(bool, examples.values())))
        self._coefficients = _fit_coefficients(self._compute_similarities(texts), labels)

    def predict_task(self, text: str) -> Prediction:
        (similarities,) = self._compute_similarities([text])
        nearest_index = max(self._names, key=similarities.__getitem__)
        log_odds = float(similarities @ self._coefficients) + _PRIOR_LOG_ODDS
        return Prediction(log_odds, self._names[nearest_index])

    def _compute_similarities(self, texts: list[str]) -> NDArray[np.float64]:
        return np.mean([kernel.compute_cosines(texts) for kernel in self._kernels], axis=0)


@cached(LRUCache(maxsize=2), condition=threading.Condition())
def get_example_model(embedder: StaticEmbedder | None) -> ExampleModel:
    """The first call for each `embedder` fits the model."""
    return ExampleModel(load_examples(), embedder)


def load_examples() -> dict[str, TaskName | None]:
    examples: dict[str, TaskName | None] = {}
    names = {f"[{name}]": name for name in get_args(TaskName.__value__)} | {"[other]": None}
    text = files(__package__).joinpath("examples.txt").read_text(encoding="utf-8")
    for section in text.strip().split("\n\n")[1:]:
        label, *sentences = section.splitlines()
        examples |= dict.fromkeys(map(grammar.remove_request_prefix, sentences), names[label])
    return examples


class _NgramKernel:
    def __init__(self, examples: list[str]) -> None:
        self._example_count = len(examples)
        postings = defaultdict(list)
        all_features = list(map(_extract_features, examples))
        for index, features in enumerate(all_features):
            for feature in features:
                postings[feature].append(index)
        self._postings = {feature: np.array(indices) for feature, indices in postings.items()}
        self._norms = np.sqrt([sum(self._weigh_features(item).values()) for item in all_features])

    def compute_cosines(self, texts: list[str]) -> NDArray[np.float64]:
        products = np.zeros((len(texts), self._example_count))
        for row, text in zip(products, texts, strict=True):
            squared_weights = self._weigh_features(_extract_features(text))
            for feature, squared_weight in squared_weights.items():
                if feature in self._postings:
                    row[self._postings[feature]] += squared_weight
            row /= sum(squared_weights.values()) ** 0.5
        return products / self._norms

    def _weigh_features(self, features: dict[str, float]) -> dict[str, float]:
        """Return the square of each feature's weight, times its IDF."""
        return {
            feature: weight**2
            * math.log((self._example_count + 1) / (len(self._postings.get(feature, ())) + 1))
            for feature, weight in features.items()
        }


class _EmbeddingKernel:
    def __init__(self, examples: list[str], embedder: StaticEmbedder) -> None:
        self._embedder = embedder
        self._token_ids, self._token_weights = self._weigh_tokens(examples)

    def compute_cosines(self, texts: list[str]) -> FloatArray:
        token_ids, token_weights = self._weigh_tokens(texts)
        products = self._embedder.compute_dot_products(token_ids, self._token_ids)
        cosines: FloatArray = token_weights @ products @ self._token_weights.T
        return cosines

    def _weigh_tokens(self, texts: list[str]) -> tuple[TermArray, FloatArray]:
        """Return the distinct tokens, and their weights in each text's unit vector."""
        embedded = self._embedder.embed_texts(texts)
        token_ids, columns = np.unique(embedded.tokens.terms, return_inverse=True)
        rows = np.repeat(np.arange(len(texts)), embedded.tokens.lengths)
        weights = np.zeros((len(texts), token_ids.size), np.float32)
        np.add.at(weights, (rows, columns), 1 / embedded.norms[rows].clip(1e-6))
        return token_ids, weights


def _extract_features(text: str) -> dict[str, float]:
    """Return the weights of the words, stems, bigrams and word classes of `text`."""
    words = ["0" if word.isdigit() else word for word in _TOKEN.findall(text.lower())]
    stems = Stemmer.Stemmer("english", 0).stemWords(words)
    classes = [
        f"<{name}>" for name, pattern in grammar.WORD_CLASSES.items() if pattern.search(text)
    ]
    return (
        dict.fromkeys([*stems, *(f"={word}" for word in words if word.isascii())], 1.0)
        | dict.fromkeys(map(" ".join, pairwise(["^", *stems, "$"])), _BIGRAM_WEIGHT)
        # In an English imperative, the first word is the verb.
        | {f"^{word}": _FIRST_WORD_WEIGHT for word in words[:1] if word.isascii()}
        | dict.fromkeys(classes, _WORD_CLASS_WEIGHT)
    )


def _fit_coefficients(kernel: NDArray[np.float64], labels: BoolArray) -> NDArray[np.float64]:
    """Run iteratively reweighted least squares, from a probability of 0.5 for each example."""
    log_odds = np.zeros(labels.size)
    for _ in range(_NEWTON_STEPS):
        probabilities = 1 / (1 + np.exp(-log_odds))
        weights = probabilities * (1 - probabilities)
        coefficients = np.linalg.solve(
            weights[:, None] * kernel + _L2_PENALTY * np.eye(labels.size),
            weights * (log_odds - _PRIOR_LOG_ODDS) + labels - probabilities,
        )
        log_odds = kernel @ coefficients + _PRIOR_LOG_ODDS
    return coefficients
