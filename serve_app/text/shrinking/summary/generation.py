"""Map-reduce summarization: summarizes each chunk, then the summaries if they are too long."""

import time
from dataclasses import dataclass, replace

import numpy as np

from serve_app.common.arrays import IntArray
from serve_app.common.cache import hash_text
from serve_app.common.logging import log_exception
from serve_app.text.language.sentences import is_chinese
from serve_app.text.parsing.model import PassageKind
from serve_app.text.shrinking import caches
from serve_app.text.shrinking.passage_table import PassageTable
from serve_app.text.shrinking.plan import ChunkSummarizer, PromptCounter, ShrinkPlan
from serve_app.text.shrinking.ranking.postings import find_run_starts
from serve_app.text.shrinking.rendering import TextInsertion
from serve_app.text.shrinking.summary.chunking import assign_chunks
from serve_app.text.shrinking.summary.request import MAX_SUMMARY_RATIO, MAX_SUMMARY_ROUNDS
from serve_app.text.shrinking.summary.validation import drop_unsupported_sentences, remove_reasoning

# A shorter summary is not useful. `_LABEL_TOKENS` estimates the "[Summary: …]" wrapper.
_MIN_SUMMARY_TOKENS = 32
_LABEL_TOKENS = 10


@dataclass(frozen=True, slots=True)
class _SummaryChunk:
    passage_indices: IntArray
    # The text of the passages, or their summary.
    text: str


def generate_summaries(
    table: PassageTable,
    token_budget: int,
    model: ChunkSummarizer,
    counter: PromptCounter,
    plan: ShrinkPlan,
) -> list[TextInsertion]:
    """Summarize the prose, aiming at its proportional share of `token_budget`.

    Chunks that the model fails on are omitted. Exceptions are logged, and yield no summaries.
    """
    try:
        return _SummaryGenerator(table, model, counter, plan).summarize_prose(token_budget)
    except Exception as error:
        log_exception("summary", error)
        return []


class _SummaryGenerator:
    def __init__(
        self, table: PassageTable, model: ChunkSummarizer, counter: PromptCounter, plan: ShrinkPlan
    ) -> None:
        self._table, self._model, self._counter, self._app = table, model, counter, plan.app
        self._settings = plan.policy.summarize_first
        self._deadline = time.monotonic() + self._settings.deadline
        self._max_chunk_tokens = min(
            self._settings.chunk_tokens, int(model.context_tokens / (1 + MAX_SUMMARY_RATIO))
        )

    def summarize_prose(self, token_budget: int) -> list[TextInsertion]:
        table = self._table
        removable_mask = ~table.question_mask & ~table.duplicate_mask
        # Tables and code are useful only verbatim, so they are never summarized.
        prose_mask = removable_mask & np.isin(table.kinds, (PassageKind.PROSE, PassageKind.HEADING))
        prose_tokens = int(table.token_counts[prose_mask].sum())
        removable_tokens = int(table.token_counts[removable_mask].sum())
        token_budget = token_budget * prose_tokens // max(removable_tokens, 1)
        if token_budget < _MIN_SUMMARY_TOKENS + _LABEL_TOKENS:
            return []
        summaries = self._run_summary_round(
            self._build_chunks(np.flatnonzero(prose_mask)), token_budget
        )
        for _ in range(MAX_SUMMARY_ROUNDS - 1):
            insertions = self._build_insertions(summaries)
            if sum(insertion.token_count for insertion in insertions) > token_budget:
                summaries = self._run_summary_round(
                    self._merge_summaries(summaries), token_budget, keep_on_failure=True
                )
        return self._build_insertions(summaries)

    def _build_chunks(self, prose_indices: IntArray) -> list[_SummaryChunk]:
        passages = self._table.passages
        token_counts = np.zeros(self._table.passage_count, np.int64)
        token_counts[prose_indices] = self._model.count_texts(
            [passages[index] for index in prose_indices.tolist()]
        )
        chunk_ids = assign_chunks(self._table, token_counts, self._max_chunk_tokens)
        groups = np.split(prose_indices, find_run_starts(chunk_ids[prose_indices])[1:])
        return [
            _SummaryChunk(group, "".join(passages[index] for index in group.tolist()).strip())
            for group in groups
        ]

    def _merge_summaries(self, summaries: list[_SummaryChunk]) -> list[_SummaryChunk]:
        """Merge adjacent summaries of one message into chunks of at most `_max_chunk_tokens`."""
        message_indices = self._table.message_indices
        groups: list[list[_SummaryChunk]] = []
        group_tokens, message_index = 0, None
        token_counts = self._model.count_texts([summary.text + "\n" for summary in summaries])
        for summary, token_count in zip(summaries, token_counts, strict=True):
            if (
                group_tokens + token_count > self._max_chunk_tokens
                or message_indices[summary.passage_indices[0]] != message_index
            ):
                groups.append([])
                group_tokens, message_index = 0, message_indices[summary.passage_indices[0]]
            groups[-1].append(summary)
            group_tokens += token_count
        return [
            _SummaryChunk(
                np.concatenate([summary.passage_indices for summary in group]),
                "\n".join(summary.text for summary in group),
            )
            for group in groups
        ]

    def _run_summary_round(
        self, input_chunks: list[_SummaryChunk], token_budget: int, *, keep_on_failure: bool = False
    ) -> list[_SummaryChunk]:
        texts = [chunk.text for chunk in input_chunks]
        compression_ratio = (token_budget - _LABEL_TOKENS * len(texts)) / max(
            sum(self._counter.count_texts(texts)), 1
        )
        max_tokens_by_text = {}
        for text, token_count in zip(texts, self._model.count_texts(texts), strict=True):
            target_tokens = max(compression_ratio * token_count, _MIN_SUMMARY_TOKENS)
            max_tokens = int(
                min(
                    target_tokens,
                    MAX_SUMMARY_RATIO * token_count,
                    self._model.context_tokens - token_count,
                )
            )
            if max_tokens >= _MIN_SUMMARY_TOKENS:
                max_tokens_by_text[text] = max_tokens
        summary_by_text = self._fetch_summaries(max_tokens_by_text)
        return [
            replace(chunk, text=summary_by_text.get(chunk.text) or chunk.text)
            for chunk in input_chunks
            if keep_on_failure or summary_by_text.get(chunk.text)
        ]

    def _fetch_summaries(self, max_tokens_by_text: dict[str, int]) -> dict[str, str]:
        """Return the available summary of each text, from the cache or else from the model."""
        cache_keys = {text: (self._model.name, hash_text(text)) for text in max_tokens_by_text}
        summary_by_text, cache_misses = {}, []
        for text, max_tokens in max_tokens_by_text.items():
            # Reuse a cached summary unless its limit was under a quarter of `max_tokens`, which
            # would waste the budget. One that is too long is reduced in the next round.
            cache_entry = caches.SUMMARY_CACHE.get(self._app, cache_keys[text])
            if cache_entry and 4 * cache_entry.max_tokens >= max_tokens:
                summary_by_text[text] = cache_entry.text
            else:
                cache_misses.append((text, max_tokens))
        if cache_misses and (timeout_s := self._deadline - time.monotonic()) > 0:
            replies = self._model.summarize_chunks(cache_misses, self._settings.parallel, timeout_s)
            for (text, max_tokens), reply in zip(cache_misses, replies, strict=True):
                if reply is not None:
                    summary_by_text[text] = drop_unsupported_sentences(
                        remove_reasoning(reply), text
                    )
                    caches.SUMMARY_CACHE.put(
                        self._app,
                        cache_keys[text],
                        caches.CachedSummary(summary_by_text[text], max_tokens),
                    )
        return summary_by_text

    def _build_insertions(self, summaries: list[_SummaryChunk]) -> list[TextInsertion]:
        texts = [
            f"[摘要：{summary.text}]\n"
            if is_chinese(summary.text)
            else f"[Summary: {summary.text}]\n"
            for summary in summaries
        ]
        token_counts = self._counter.count_texts(texts) if texts else []
        return [
            TextInsertion(
                self._find_insertion_index(summary.passage_indices),
                text,
                token_count,
                summary.passage_indices,
            )
            for summary, text, token_count in zip(summaries, texts, token_counts, strict=True)
        ]

    def _find_insertion_index(self, passage_indices: IntArray) -> int:
        """Return the index of the chunk's first passage that is not a heading."""
        return int(
            passage_indices[np.argmax(self._table.kinds[passage_indices] != PassageKind.HEADING)]
        )
