"""Loads synonyms for contracts, accounts and reports. Each line of the file is one synset."""

import threading
from collections import defaultdict
from pathlib import Path

from cachetools import cached

from serve_app.text.language.terms import extract_terms

# The file is independent of every labelled data set. Tuning it on one would bias benchmarks.
_THESAURUS_PATH = Path(__file__).with_suffix(".txt")


@cached({}, lock=threading.Lock())
def load_synonyms() -> dict[int, frozenset[int]]:
    """Maps each term ID to the IDs of its synonyms."""
    synonyms_by_term: defaultdict[int, set[int]] = defaultdict(set)
    for line in _THESAURUS_PATH.read_text(encoding="utf-8").splitlines():
        terms = set(extract_terms(line).tolist())
        for term in terms:
            synonyms_by_term[term] |= terms - {term}
    return {term: frozenset(synonym_terms) for term, synonym_terms in synonyms_by_term.items()}
