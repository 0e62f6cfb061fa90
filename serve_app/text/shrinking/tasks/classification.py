"""Classifies an English or Chinese instruction as a task that needs every line of its text.

`grammar` excludes the clauses that cannot state such a task, and `ExampleModel` scores the rest.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from serve_app.text.embedding.model import StaticEmbedder
from serve_app.text.shrinking.tasks import grammar
from serve_app.text.shrinking.tasks.example_model import TaskName, get_example_model

_MIN_LOG_ODDS, _MIN_STRICT_LOG_ODDS = 1.0, 2.5
_MAX_CLAUSES = 32
# An imperative with one of these verbs needs no model, however long or unusual its object is.
_TASK_VERBS: dict[TaskName, tuple[str, str]] = {
    "translation": ("translat(?:e|ing)", "翻[译譯]|[译譯翻][成为為]"),
    "proofreading": (
        "proof-?read(?:ing)?|copy-?edit|spell-?check"
        "|(?:fix|correct) (?:the |any |all |my )*(?:typos|spelling|grammar)",
        "校[对對]",
    ),
    # A program can be rewritten too, so the object must be the text.
    "rewriting": (
        "paraphrase|reword|re(?:write|phrase) (?:it|this|my|the (?:following|above|text))",
        "[润潤]色|改[写寫]",
    ),
}
# A Chinese verb is also a noun. It is a verb before its object, or after it with a complement.
_IMPERATIVE = (
    r"(?:{0})\b|(?:逐.|直接|完整)?(?:{1})(?![费費员員人者的]|服[务務]|公司)"
    r"|[把将將对對给給用][^，]+?(?:{1})(?:(?<=[成为為])|[成为為出]|一[下遍]|$)"
)
_TASK_IMPERATIVES = {
    name: re.compile(_IMPERATIVE.format(*verbs), re.IGNORECASE)
    for name, verbs in _TASK_VERBS.items()
}
_RESTRICTION = re.compile(r"(?:but )?(?:only|just) |但?[只仅僅]", re.IGNORECASE)
# Matches a request for an answer. In a later clause, "it" is that answer.
_LOOKUP_REQUEST = re.compile(
    r"^(?:list|extract|identify|compare|calculate|explain|find|tell)\b|^(?:列出|提取|找出|解[释釋])",
    re.IGNORECASE,
)
_ROLE = re.compile(
    r"\byou(?: are|['’]re| act as| will act as) an? (?:[\w-]+ ){0,4}"
    r"(?:(?P<translation>translator|translation \w+)|proofreader|copy[- ]?editor)"
    r"|你是[^，。]{0,16}(?:(?P<translation_zh>翻[译譯]|[译譯][员員者])|校[对對])",
    re.IGNORECASE,
)


class StatedTask(NamedTuple):
    name: TaskName
    clause: str


def classify_instruction(
    instruction: str, embedder: StaticEmbedder | None = None, *, is_strict: bool = False
) -> StatedTask | None:
    """`is_strict` is for a text that may not be the user's request, and needs more confidence."""
    candidates = dict(islice(_iter_candidates(instruction, is_strict), _MAX_CLAUSES))
    for clause, may_refer_to_answer in candidates.items():
        name = _match_task_verb(clause)
        if not name:
            log_odds, nearest_name = get_example_model(embedder).predict_task(clause)
            is_doubtful = is_strict or grammar.is_declarative(clause)
            min_log_odds = _MIN_STRICT_LOG_ODDS if is_doubtful else _MIN_LOG_ODDS
            name = nearest_name if log_odds > min_log_odds else None
        if name and not (
            may_refer_to_answer and (name == "rewriting" or grammar.ANAPHOR.search(clause))
        ):
            return StatedTask(name, clause)
    return None


def classify_role(system_text: str) -> TaskName | None:
    """Return the task of a role such as "You are a translator"."""
    if not (match := _ROLE.search(system_text)):
        return None
    return "translation" if match["translation"] or match["translation_zh"] else "proofreading"


def _match_task_verb(clause: str) -> TaskName | None:
    if grammar.QUESTION.search(clause):
        return None
    return next((name for name, verb in _TASK_IMPERATIVES.items() if verb.match(clause)), None)


def _iter_candidates(instruction: str, is_strict: bool) -> Iterator[tuple[str, bool]]:
    """Yield sentences and clauses, each with whether its object may be the answer to a lookup."""
    follows_summary = follows_lookup = False
    for sentence in grammar.split_sentences(instruction):
        clauses = grammar.split_clauses(sentence)
        # "Translate it, but only section 2."
        if any(
            _RESTRICTION.match(text) and grammar.PARTIAL_OBJECT.search(text) for text in clauses
        ):
            continue
        # Without its sentence, a clause of a statement or a question may resemble an imperative.
        is_imperative = not (grammar.is_declarative(sentence) or grammar.QUESTION.search(sentence))
        scores_clauses = is_imperative and not is_strict
        if is_strict and not is_imperative:
            clauses = []
        elif not scores_clauses:
            clauses = list(filter(_match_task_verb, clauses))
        for text in dict.fromkeys([sentence, *clauses]):
            if (
                grammar.may_apply_to_whole_text(text)
                and not (is_strict and grammar.is_declarative(text))
                and not (follows_summary and not grammar.WHOLE_TEXT.search(text))
            ):
                yield text, follows_lookup and not grammar.mentions_document(text)
            if text in clauses or not scores_clauses:
                follows_summary |= bool(grammar.SUMMARY.search(text))
                follows_lookup |= bool(grammar.QUESTION.search(text) or _LOOKUP_REQUEST.match(text))
