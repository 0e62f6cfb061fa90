"""The built-in contract clause types, merged from the English and Chinese patterns."""

from typing import Any

from serve_app.config.clause_types import chinese, english
from serve_app.config.clause_types.patterns import ClausePatterns

# Alternatives per merged pattern. With many more, RE2's DFA overflows its cache and is slow.
_MAX_ALTERNATIVES = 7
_TOC_PATTERNS = (
    english.TABLE_OF_CONTENTS,
    chinese.add_traditional_variants(chinese.TABLE_OF_CONTENTS),
)


def _merge_patterns(en: tuple[str, ...], zh: tuple[str, ...]) -> list[str]:
    alternatives = [*en, *map(chinese.add_traditional_variants, zh)]
    return [
        "(?i)" + "|".join(alternatives[start : start + _MAX_ALTERNATIVES])
        for start in range(0, len(alternatives), _MAX_ALTERNATIVES)
    ]


def _build_clause_type(
    weight: float,
    en: ClausePatterns,
    zh: ClausePatterns,
    toc_patterns: tuple[str, ...] = _TOC_PATTERNS,
) -> dict[str, Any]:
    """Return the fields of a `SpanTypeConfig` that matches both languages."""
    zh_keywords = zh.keywords.split(", ")
    return {
        "weight": weight,
        "patterns": _merge_patterns(en.patterns, zh.patterns),
        "weak_patterns": _merge_patterns(en.weak_patterns, zh.weak_patterns),
        "headings": _merge_patterns((en.heading_pattern,), (zh.heading_pattern,)),
        "keywords": sorted(
            {
                *en.keywords.split(", "),
                *zh_keywords,
                *map(chinese.convert_to_traditional, zh_keywords),
            }
        ),
        "unless": _merge_patterns(toc_patterns + en.exclusions, zh.exclusions),
    }


CLAUSE_TYPES = {
    # Not excluded here: a table of contents may share a sentence with the parties' names.
    "parties": _build_clause_type(0.8, english.PARTIES, chinese.PARTIES, toc_patterns=()),
    "payment": _build_clause_type(0.9, english.PAYMENT, chinese.PAYMENT),
    "liability": _build_clause_type(1.0, english.LIABILITY, chinese.LIABILITY),
    "jurisdiction": _build_clause_type(0.8, english.JURISDICTION, chinese.JURISDICTION),
    "termination": _build_clause_type(0.9, english.TERMINATION, chinese.TERMINATION),
    "confidentiality": _build_clause_type(0.8, english.CONFIDENTIALITY, chinese.CONFIDENTIALITY),
    "notices": _build_clause_type(0.7, english.NOTICES, chinese.NOTICES),
}
