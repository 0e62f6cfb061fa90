"""Finds entities with a token-classification model, using overlapping windows for long texts."""

import re
import time
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import NamedTuple

from serve_app.common.cache import hash_text
from serve_app.engines.reranker.batching import DeadlineBatchedModel, configure_device
from serve_app.protocol.internal.reranker import EntityQuery, EntitySpan, RerankerQuery

_MAX_WINDOW_TOKENS = 512
_TAG_PREFIX = re.compile(r"^[BIESLU]-")
# Two consecutive letters or digits, in a script that separates words with spaces.
_MID_WORD = re.compile(r"[^\W_\u3040-\u9fff]{2}")


class TaggedToken(NamedTuple):
    start: int
    end: int
    tag: str
    score: float


class TaggingModel(DeadlineBatchedModel):
    def __init__(
        self,
        model: str,
        batch_size: int = 32,
        device: str | None = None,
        num_gpus: float = 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        from transformers import AutoModelForTokenClassification, AutoTokenizer

        super().__init__(batch_size, clock)
        device, dtype = configure_device(device, num_gpus)
        self._model = (
            AutoModelForTokenClassification.from_pretrained(model, dtype=dtype).to(device).eval()
        )
        self._tokenizer = AutoTokenizer.from_pretrained(model)
        config = self._model.config
        self._tags: dict[int, str] = config.id2label
        self._labels = sorted({_strip_tag_prefix(tag) for tag in self._tags.values()})
        max_positions = getattr(config, "max_position_embeddings", _MAX_WINDOW_TOKENS)
        self._window_tokens = min(
            _MAX_WINDOW_TOKENS, self._tokenizer.model_max_length, max_positions
        )

    def handle_query(
        self, app: str, query: RerankerQuery, passages: list[str], timeout_s: float
    ) -> list[list[EntitySpan]]:
        """Return the entities of each passage processed within `timeout_s`.

        Return an empty list if the model lacks one of `query.labels`.
        """
        if not isinstance(query, EntityQuery) or not set(query.labels) <= set(self._labels):
            return []
        label_ids = {self._labels.index(label) for label in query.labels}
        keys, deadline = [*map(hash_text, passages)], self._clock() + timeout_s
        return [
            [
                (int(start), int(end), score)
                for start, end, label, score in rows.tolist()
                if label in label_ids
            ]
            for rows in self._run_batches_until_deadline(
                app, keys, passages, deadline, self._extract_entities
            )
        ]

    def _extract_entities(
        self, texts: list[str], batch_size: int
    ) -> list[list[tuple[int, int, int, float]]]:
        # For each token of each text, keep the prediction from the window with the most context.
        best_tokens: list[dict[int, tuple[int, TaggedToken]]] = [{} for _ in texts]
        for text_index, tokens in self._tag_windows(texts, batch_size):
            for index, token in enumerate(tokens):
                context_size = min(index, len(tokens) - 1 - index)
                if context_size > best_tokens[text_index].get(token.start, (-1,))[0]:
                    best_tokens[text_index][token.start] = context_size, token
        return [
            [
                (entity.start, entity.end, self._labels.index(entity.tag), entity.score)
                for entity in merge_entity_tokens(
                    text, sorted(token for _, token in tokens_by_start.values())
                )
            ]
            for text, tokens_by_start in zip(texts, best_tokens, strict=True)
        ]

    def _tag_windows(
        self, texts: list[str], batch_size: int
    ) -> Iterator[tuple[int, list[TaggedToken]]]:
        import torch

        inputs = self._tokenizer(
            texts,
            max_length=self._window_tokens,
            stride=self._window_tokens // 4,
            truncation=True,
            padding=True,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            return_tensors="pt",
        )
        text_indices = inputs.pop("overflow_to_sample_mapping").tolist()
        offsets = inputs.pop("offset_mapping").tolist()
        for batch_start in range(0, len(text_indices), batch_size):
            rows = slice(batch_start, batch_start + batch_size)
            batch = {name: value[rows].to(self._model.device) for name, value in inputs.items()}
            with torch.inference_mode():
                scores, tags = self._model(**batch).logits.float().softmax(-1).max(-1)
            windows = zip(
                text_indices[rows], offsets[rows], tags.tolist(), scores.tolist(), strict=True
            )
            for text_index, *columns in windows:
                tokens = zip(*columns, strict=True)
                yield (
                    text_index,
                    [
                        TaggedToken(start, end, self._tags[tag_id], score)
                        for (start, end), tag_id, score in tokens
                        if start < end
                    ],
                )


def merge_entity_tokens(text: str, tokens: list[TaggedToken]) -> list[TaggedToken]:
    """Merge consecutive tokens with the same label. A word takes its first token's label."""
    runs: list[tuple[TaggedToken, list[float]]] = []
    previous_tag = "O"
    for token in tokens:
        label = _strip_tag_prefix(token.tag)
        is_mid_word = token.start and _MID_WORD.match(text, token.start - 1)
        is_continuation = (
            label == _strip_tag_prefix(previous_tag)
            and not token.tag.startswith(("B-", "S-", "U-"))
            and not previous_tag.startswith(("E-", "L-", "S-", "U-"))
        )
        if runs and (is_mid_word or is_continuation):
            runs[-1] = runs[-1][0]._replace(end=token.end), runs[-1][1]
        else:
            runs.append((token._replace(tag=label), []))
        if not is_mid_word or not runs[-1][1]:
            runs[-1][1].append(token.score)
            previous_tag = token.tag
    return [run._replace(score=fmean(scores)) for run, scores in runs if run.tag != "O"]


def _strip_tag_prefix(tag: str) -> str:
    return _TAG_PREFIX.sub("", tag)
