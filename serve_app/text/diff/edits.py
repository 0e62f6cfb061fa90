"""Computes the token-level edits between two passages, and marks the substantive ones."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from serve_app.text.diff.antonyms import is_meaning_reversed
from serve_app.text.diff.lexer import DiffToken, Lexicon, tokenize_passage
from serve_app.text.diff.operators import has_operator_changed, is_formula
from serve_app.text.diff.renumbering import RenumberingMap
from serve_app.text.diff.sequences import MatchingRun, find_matching_runs
from serve_app.text.diff.vocabulary import TokenKind
from serve_app.text.language.sentences import HAN

# Token indices: (old_start, old_end, new_start, new_end).
_Hunk = tuple[int, int, int, int]
_Tokens = Sequence[DiffToken]

# Hunks at most this many tokens apart are merged, for a more readable summary.
_MAX_HUNK_GAP_TOKENS = 1
_MAX_FRAGMENT_TOKENS = 3
_CONTEXT_CHARS = 12
_SENTENCE_DELIMITERS = frozenset('.;:,!?"“(')


class TextEdit(NamedTuple):
    old: str
    new: str
    # The edit changes a number, date, party, negation or obligation, so it is substantive.
    is_substantive: bool


class EditScript(NamedTuple):
    edits: list[TextEdit]
    # Citations that were updated to their target clause's new number.
    renumbered_citations: list[TextEdit]
    # Unchanged citations whose target number now names another clause.
    stale_citations: list[str]
    # The fraction of words that changed.
    change_ratio: float


def compute_edits(old: str, new: str, lexicon: Lexicon, renumbering: RenumberingMap) -> EditScript:
    def build_edit(removed: _Tokens, added: _Tokens, is_substantive: bool) -> TextEdit:
        return TextEdit(_get_excerpt(old, removed), _get_excerpt(new, added), is_substantive)

    old_tokens, new_tokens = _tokenize_words(old, new, lexicon), _tokenize_words(new, old, lexicon)
    renumbered_citations = [
        build_edit([old_token], [new_token], False)
        for old_token, new_token in _remap_citation_keys(old_tokens, new_tokens, renumbering)
    ]
    matches = list(
        find_matching_runs([token.key for token in old_tokens], [token.key for token in new_tokens])
    )
    edits = [
        build_edit(*_get_hunk_tokens(old_tokens, new_tokens, hunk), is_substantive)
        for hunk, is_substantive in _build_hunks(old, old_tokens, new, new_tokens, matches)
    ]
    stale_citations, in_formula = [], is_formula(old) and is_formula(new)
    for match in matches:
        for i, j in zip(range(match.a, match.a + match.size), count(match.b)):
            old_token, new_token = old_tokens[i], new_tokens[j]
            if _is_respelled(old, old_token, new, new_token):
                edits.append(
                    build_edit([old_token], [new_token], _is_case_sensitive_unit(old_token))
                )
            old_pair, new_pair = (old_tokens[i - 1], old_token), (new_tokens[j - 1], new_token)
            if i > match.a and has_operator_changed(old, old_pair, new, new_pair, in_formula):
                edits.append(build_edit(old_pair, new_pair, True))
            is_same_address = (
                old_token.citation
                and new_token.citation
                and old_token.citation.address == new_token.citation.address
            )
            if is_same_address and renumbering.is_stale(new_token.citation):
                stale_citations.append(_get_excerpt(new, [new_token]))
    # The two sentinel tokens of each side are excluded.
    change_ratio = 1 - (2 * sum(match.size for match in matches) - 4) / (
        len(old_tokens) + len(new_tokens) - 4 or 1
    )
    return EditScript(edits, renumbered_citations, stale_citations, min(change_ratio, 1.0))


def _tokenize_words(text: str, other_text: str, lexicon: Lexicon) -> list[DiffToken]:
    """Drops punctuation, and adds a sentinel at each end so that operators lie between tokens."""
    words = [
        token
        for token in tokenize_passage(text, lexicon)
        if token.kind is not TokenKind.PUNCTUATION
    ]
    if "|" not in other_text:
        # The other text may format the same table without "|", so it is not substantive.
        words = [replace(word, kind=TokenKind.WORD) if word.key == "|" else word for word in words]
    return [
        DiffToken(0, 0, "", TokenKind.WORD),
        *words,
        DiffToken(len(text), len(text), "$$", TokenKind.WORD),
    ]


def _remap_citation_keys(
    old_tokens: list[DiffToken], new_tokens: list[DiffToken], renumbering: RenumberingMap
) -> Iterator[tuple[DiffToken, DiffToken]]:
    """Copies the new key to each correctly renumbered old citation, and yields the token pair."""
    old_citations, new_citations = (
        [token for token in side if token.citation] for side in (old_tokens, new_tokens)
    )
    search_radius = min(abs(len(old_citations) - len(new_citations)), 8)
    for index, old_token in enumerate(old_citations):
        for new_token in new_citations[max(0, index - search_radius) : index + search_radius + 1]:
            if old_token.key != new_token.key and renumbering.is_renumbered_citation(
                old_token.citation, new_token.citation
            ):
                old_token.key = new_token.key
                yield old_token, new_token
                break


def _build_hunks(
    old: str,
    old_tokens: list[DiffToken],
    new: str,
    new_tokens: list[DiffToken],
    matches: list[MatchingRun],
) -> list[tuple[_Hunk, bool]]:
    hunks: list[tuple[_Hunk, bool]] = []
    i = j = 0
    for match in (*matches, MatchingRun(len(old_tokens), len(new_tokens), 0)):
        if (i, j) != (match.a, match.b):
            removed, added = old_tokens[i : match.a], new_tokens[j : match.b]
            is_substantive = any(token.kind is not TokenKind.WORD for token in (*removed, *added))
            if removed and added and not is_substantive:
                previous = old_tokens[i - 1]
                follows_number = (
                    previous.kind is TokenKind.NUMBER
                    and _get_excerpt(old, [previous]).rstrip(")")[-1].isdigit()
                )
                is_unit_change = follows_number and len(removed) == len(added) == 1
                precedes_modal = match.size > 0 and old_tokens[match.a].kind is TokenKind.OBLIGATION
                is_substantive = is_unit_change or all(
                    any(_is_name(text, word, precedes_modal) for word in words)
                    for text, words in ((old, removed), (new, added))
                )
            is_substantive = is_substantive or is_meaning_reversed(
                [token.key for token in removed], [token.key for token in added]
            )
            if (
                hunks
                and i - hunks[-1][0][1] <= _MAX_HUNK_GAP_TOKENS
                and not (is_substantive and hunks[-1][1])
            ):
                (i, _, j, _), was_substantive = hunks.pop()
                is_substantive |= was_substantive
            hunks.append(((i, match.a, j, match.b), is_substantive))
        i, j = match.a + match.size, match.b + match.size
    return hunks


def _is_name(text: str, word: DiffToken, precedes_modal: bool) -> bool:
    """Title case marks a name or defined term in mid-sentence, or before a modal verb."""
    lexeme = text[word.start : word.end]
    if lexeme.istitle():
        return precedes_modal or text[max(0, word.start - 2) : word.start][:1].islower()
    # Other capitals ("IBM", "eBay") mark a name unless the context is all upper case.
    context = text[max(0, word.start - _CONTEXT_CHARS) : word.end + _CONTEXT_CHARS]
    return lexeme != lexeme.lower() and (not context.isupper() or bool(HAN.search(context)))


def _is_respelled(old: str, old_token: DiffToken, new: str, new_token: DiffToken) -> bool:
    """Detects equal keys with different spellings, such as "ten" and "10".

    Case is significant except at the start of a sentence: "Services" may be a defined term.
    """
    old_lexeme, new_lexeme = (
        old[old_token.start : old_token.end],
        new[new_token.start : new_token.end],
    )
    if (
        old_lexeme == new_lexeme
        or old_token.citation
        or _normalize_spelling(old_lexeme) == _normalize_spelling(new_lexeme)
    ):
        return False
    is_sentence_start = any(
        not (before := text[max(0, token.start - 2) : token.start].strip())
        or before[-1] in _SENTENCE_DELIMITERS
        for text, token in ((old, old_token), (new, new_token))
    )
    return not (
        is_sentence_start
        and old_lexeme[0].lower() + old_lexeme[1:] == new_lexeme[0].lower() + new_lexeme[1:]
    )


def _normalize_spelling(lexeme: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", lexeme)))


def _get_hunk_tokens(
    old_tokens: _Tokens, new_tokens: _Tokens, hunk: _Hunk
) -> tuple[_Tokens, _Tokens]:
    """Returns the removed and added tokens of `hunk`, with enough context for a summary."""
    i, k, j, m = hunk
    changed_keys = [token.key for token in (*old_tokens[i:k], *new_tokens[j:m])]
    if len(changed_keys) <= _MAX_FRAGMENT_TOKENS and all(map(HAN.fullmatch, changed_keys)):
        # One or two Chinese characters are seldom a whole word, so include context.
        left_context, right_context = min(2, i, j), min(2, len(old_tokens) - k, len(new_tokens) - m)
    else:
        is_number_replaced = i < k and j < m and old_tokens[k - 1].kind is TokenKind.NUMBER
        left_context, right_context = (
            0,
            int(is_number_replaced and k < len(old_tokens) and old_tokens[k].is_quantity),
        )
    return (
        old_tokens[i - left_context : k + right_context],
        new_tokens[j - left_context : m + right_context],
    )


def _is_case_sensitive_unit(token: DiffToken) -> bool:
    """Whether letter case changes the unit, as in "mW" and "MW"."""
    return token.kind is TokenKind.UNIT and len(token.key) == 2 and token.key.endswith(("w", "b"))


def _get_excerpt(text: str, words: _Tokens) -> str:
    words = [word for word in words if word.end > word.start]
    return text[words[0].start : words[-1].end].replace("\t", " ") if words else ""
