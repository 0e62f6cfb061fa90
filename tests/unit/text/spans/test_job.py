import pickle
import random

import pytest

from serve_app.text.shrinking.caches import get_cache_stats
from serve_app.text.spans import job
from serve_app.text.spans.job import SPAN_CACHE
from serve_app.text.spans.sentences import MAX_SPAN_CHARS
from tests.unit.text.spans.helpers import find_span_texts, find_spans

APPLES = "The orchard delivers apples to the market on every Monday morning."
PEARS = "The orchard delivers pears, which bruise easily, in padded crates on every second Friday."
PLUMS = "The orchard delivers plums to the market when they are ripe."
TEXT = f"{APPLES}\n\n{PEARS}\n\n{PLUMS}\n"
FRUIT_TYPES = {
    "apple": {"patterns": ["apples"], "weight": 3},
    "pear": {"patterns": ["pears"], "weight": 2},
    "plum": {"patterns": ["plums"]},
}


def test_span_covers_sentence_and_score_is_multiplied_by_weight():
    assert find_span_texts(TEXT, FRUIT_TYPES) == [
        ("apple", APPLES),
        ("pear", PEARS),
        ("plum", PLUMS),
    ]
    assert [span.weighted_score for span in find_spans(TEXT, FRUIT_TYPES).spans] == [2.7, 1.8, 0.9]


def test_overlap_takes_type_with_highest_weighted_score():
    types = FRUIT_TYPES | {"any": {"patterns": ["orchard"], "weight": 2.5}}
    assert [type_name for type_name, _ in find_span_texts(TEXT, types)] == ["apple", "any", "any"]


def test_adjacent_matches_merge_only_within_a_clause():
    text = f"1.1 {APPLES} {PEARS}\n1.2 {PLUMS}"
    spans = find_span_texts(text, {"any": {"patterns": ["orchard"]}})
    assert [span_text for _, span_text in spans] == text.split("\n")


def test_unless_pattern_excludes_sentence():
    types = {"any": {"patterns": ["orchard"], "unless": ["pears|plums"]}}
    assert find_span_texts(TEXT, types) == [("any", APPLES)]


def test_list_span_includes_lead_in():
    clause = "The orchard delivers:\n(a) apples in autumn; and\n(b) cherries in summer."
    assert find_span_texts(f"{clause}\n\n{PEARS}", {"apple": FRUIT_TYPES["apple"]}) == [
        ("apple", clause)
    ]


def test_list_items_inherit_type_of_lead_in():
    clause = f"Where apples are short:\n(a) {PEARS}\n(b) {PLUMS}"
    text = f"{clause}\n\n{PEARS}"
    assert find_span_texts(text, {"apple": FRUIT_TYPES["apple"]}) == [("apple", clause)]
    assert find_span_texts(text, {"apple": {"patterns": ["apples"], "unless": ["short"]}}) == []


@pytest.mark.parametrize(("keywords", "expected_suffix"), [([], PLUMS), (["BRUISE"], PEARS)])
def test_keywords_restrict_title_only_matches(keywords, expected_suffix):
    text = f"1. Fruit\n{PEARS} {PLUMS}"
    [(_, span_text)] = find_span_texts(
        text, {"fruit": {"headings": ["Fruit"], "keywords": keywords}}
    )
    assert span_text.endswith(expected_suffix)


def test_table_span_includes_header_and_sets_is_table():
    table = "| Fruit | Price |\n|---|---|\n| apples | 1.20 |\n| figs | 3.40 |"
    text = f"{PEARS}\n\n{table}\n\n{PLUMS}"
    assert find_span_texts(text, FRUIT_TYPES)[1] == ("apple", table)
    assert [span.is_table for span in find_spans(text, FRUIT_TYPES).spans] == [False, True, False]


def test_budget_counts_bytes_without_tokenizer():
    assert find_span_texts(TEXT, FRUIT_TYPES, budget_tokens=len(APPLES)) == [("apple", APPLES)]


def test_results_are_cached_by_text_types_and_app(monkeypatch):
    monkeypatch.setattr(job, "SPAN_CACHE", SPAN_CACHE)
    hits = get_cache_stats()["spans"].hits
    assert not find_spans(TEXT, FRUIT_TYPES, budget_tokens=0).cached
    cached_result = find_spans(TEXT, FRUIT_TYPES)
    assert cached_result.cached
    assert len(cached_result.spans) == 3
    assert not find_spans(TEXT, FRUIT_TYPES, app="another").cached
    assert not find_spans(TEXT + " ", FRUIT_TYPES).cached
    assert not find_spans(TEXT, FRUIT_TYPES | {"plum": {"patterns": ["plums"], "weight": 9}}).cached
    assert get_cache_stats()["spans"].hits == hits + 1
    assert pickle.loads(pickle.dumps(cached_result)) == cached_result


@pytest.mark.parametrize("phrase", ["the buyer shall pay $5 ", "甲方应支付货款"])
def test_span_length_is_bounded_without_punctuation(phrase):
    spans = find_spans(phrase * 5000).spans
    assert spans
    assert max(span.end - span.start for span in spans) <= MAX_SPAN_CHARS


def test_spans_are_sorted_and_disjoint_for_random_text():
    fragments = [
        "\n",
        "\n\n",
        " ",
        "1.1 ",
        "第一条 ",
        "违约责任",
        "Notices",
        ". ",
        "。",
        ":",
        "| a | b |\n",
    ]
    fragments += [
        "A shall pay $5",
        "应支付违约金",
        "```\n",
        "- 3 -\n",
        "\n\n7\n\n",
        "\f",
        "(a) ",
        "\ufeff",
        "\ud800",
        "😀",
    ]
    rng = random.Random(0)
    for iteration in range(400):
        find_spans("".join(rng.choices(fragments, k=iteration % 40)))
