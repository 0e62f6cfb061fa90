import gc
import tracemalloc

import pytest

from serve_app.common.cache import AppScopedCache
from serve_app.text.shrinking import caches
from serve_app.text.shrinking.caches import get_cache_stats
from tests.unit.text.shrinking.prompts import (
    CONTRACT,
    QUESTION,
    generate_english,
    make_user_message,
    run_shrink,
)


def count_cache_misses(messages, app="app"):
    initial_stats = get_cache_stats()
    run_shrink(messages, 300, "paragraph_rank", app=app)
    return {
        stats.misses - initial_stats[name].misses for name, stats in get_cache_stats().items()
    } - {0}


def test_second_question_reuses_cached_document():
    assert count_cache_misses([make_user_message(CONTRACT), make_user_message(QUESTION)]) == {2}
    assert count_cache_misses([make_user_message(f"{CONTRACT}Which lamp is yellow?")]) == {1}


def test_shared_appendix_is_parsed_once():
    appendix = f"Appendix B Prices\n\n{generate_english(100, 7)}"
    assert count_cache_misses(
        [make_user_message(generate_english(100, 1) + appendix), make_user_message(QUESTION)]
    ) == {3}
    assert count_cache_misses(
        [make_user_message(generate_english(200, 2) + appendix), make_user_message(QUESTION)]
    ) == {1}


def test_cache_entries_are_not_shared_between_apps():
    messages = [make_user_message(CONTRACT), make_user_message(QUESTION)]
    assert count_cache_misses(messages, "one") == count_cache_misses(messages, "two") == {2}


SIZE_FUNCTIONS = {
    name: getattr(caches, name).get_size
    for name in ("LAYOUT_CACHE", "INDEX_CACHE", "TOKEN_COUNT_CACHE")
}


@pytest.mark.parametrize("sentence_count", [2, 200])
def test_reported_cache_size_bounds_allocated_memory(monkeypatch, sentence_count):
    for name, get_size in SIZE_FUNCTIONS.items():
        monkeypatch.setattr(caches, name, AppScopedCache(2**24, get_size))
    messages = [
        make_user_message(generate_english(sentence_count, seed))
        for seed in range(600 // sentence_count)
    ]
    # Objects from the interpreter's free lists are not traced. A full collection empties them.
    gc.collect()
    tracemalloc.start()
    try:
        run_shrink([*messages, make_user_message(QUESTION)], 4000, "paragraph_rank")
        reported_bytes = sum(
            getattr(caches, name).get_stats().size_bytes for name in SIZE_FUNCTIONS
        )
        gc.collect()
        total_bytes = tracemalloc.get_traced_memory()[0]
        for name, get_size in SIZE_FUNCTIONS.items():
            setattr(caches, name, AppScopedCache(2**24, get_size))
        gc.collect()
        allocated_bytes = total_bytes - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 0.6 * reported_bytes < allocated_bytes <= reported_bytes
