"""Finds abbreviations, which lose their meaning if they are lowercased or split into letters."""

import re
from collections.abc import Callable

# "R&D" or "sg&a", but not a parameter of a query string.
_AMPERSAND_ABBREVIATION = re.compile(r"\b[A-Za-z]{1,2}&[A-Za-z]\b(?!=)", re.ASCII)
# A longer upper-case word, or one next to another, is more often a heading or emphasis.
_ACRONYM = r"(?<![A-Z]{2}\s)\b[A-Z]{2,3}\b(?!\s+[A-Z]{2})"
_ABBREVIATION = re.compile(f"({_AMPERSAND_ABBREVIATION.pattern}|{_ACRONYM})", re.ASCII)


def transform_except_abbreviations(text: str, transform: Callable[[str], str]) -> str:
    """Apply `transform` to each part of `text` between abbreviations."""
    parts = _ABBREVIATION.split(text)
    parts[::2] = map(transform, parts[::2])
    return "".join(parts)


def join_ampersand_abbreviations(text: str) -> str:
    """Rewrite "R&D" as "RandD", so that it is one word and does not match a list label "D"."""
    if "&" not in text:
        return text
    return _AMPERSAND_ABBREVIATION.sub(lambda match: match[0].replace("&", "and"), text)
