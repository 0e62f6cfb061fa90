"""The patterns that detect one clause type in one language."""

from typing import NamedTuple


class ClausePatterns(NamedTuple):
    """Case-insensitive RE2 patterns, matched against one sentence with whitespace collapsed."""

    # `patterns` match the main provision, and `weak_patterns` its supporting details.
    patterns: tuple[str, ...]
    weak_patterns: tuple[str, ...]
    heading_pattern: str
    # Comma-separated literals. A heading match counts only for a sentence that contains one.
    keywords: str
    exclusions: tuple[str, ...] = ()
