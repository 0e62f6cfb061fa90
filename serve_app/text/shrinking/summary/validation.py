"""Removes reasoning from a model's summary, and validates its numbers against the source text."""

import re
import unicodedata
from itertools import pairwise

from serve_app.text.language.numerals import convert_numerals_to_digits
from serve_app.text.language.sentences import LINE_END, SENTENCE_END, is_complete_sentence

_ABBREVIATED_SCALES = {
    "k": "thousand", "m": "million", "mn": "million", "b": "billion", "bn": "billion",
}  # fmt: skip
_ABBREVIATED_SCALE = re.compile(r"(?<=\d)(?:\s?[bm]n|[kmb])\b", re.IGNORECASE | re.ASCII)
_FIGURE = re.compile(
    r"((?:(?<![\w.)%])-(?=\d)|(?<![\w.)])\.)?\d++(?:[.,]\d++)*+)(\s{0,2}(?:%|per ?cent\b))?",
    re.IGNORECASE | re.ASCII,
)
_TRAILING_ZEROS = re.compile(r"^(-?\d+)(?:\.0+|(\.\d*[1-9])0+)$")
_THOUSANDS_SEPARATOR = re.compile(r",(?=\d{3}(?!\d))")
_REASONING_TAG = r"(?:\w{1,8}:)?(?:think|thinking|thought|reasoning)"
_REASONING_START = re.compile(rf"[<\[◁]{_REASONING_TAG}[>\]▷]", re.IGNORECASE)
_REASONING_END = re.compile(rf"[<\[◁]/{_REASONING_TAG}[>\]▷]", re.IGNORECASE)
_LIST_NUMBER = re.compile(r"^ {0,8}\d{1,2}(?:[.)] |、)", re.MULTILINE)
_SENTENCE_OR_LINE_END = re.compile(f"{SENTENCE_END.pattern}|{LINE_END.pattern}")


def remove_reasoning(reply: str) -> str:
    """Remove the reasoning that precedes the summary if the engine has no reasoning parser.

    The opening tag is absent if the chat template supplied it, and the closing tag if the output
    limit ended the reply.
    """
    return _REASONING_START.split(_REASONING_END.split(reply)[-1])[0]


def drop_unsupported_sentences(summary: str, chunk: str) -> str:
    """Remove the sentences of `summary` that contain a number that is not in `chunk`."""
    source_figures = _extract_figures(chunk)
    # Accept a number without its sign ("fell by 5" for -5) or without its scale.
    source_figures |= _match_figures(_normalize_characters(chunk))
    source_figures |= {
        (number.lstrip("-"), is_percentage) for number, is_percentage in source_figures
    }
    source_figures |= {(number, False) for number, _ in source_figures}
    summary = _LIST_NUMBER.sub("", summary).strip()
    boundaries = sorted(
        {0, len(summary), *(match.end() for match in _SENTENCE_OR_LINE_END.finditer(summary))}
    )
    sentences = [summary[start:end] for start, end in pairwise(boundaries)]
    # The output limit may have truncated the last sentence.
    if (
        len(sentences) > 1
        and is_complete_sentence(sentences[-2])
        and not is_complete_sentence(sentences[-1])
    ):
        sentences.pop()
    return "".join(
        sentence for sentence in sentences if _extract_figures(sentence) <= source_figures
    ).strip()


def _extract_figures(text: str) -> set[tuple[str, bool]]:
    """Return each number's value, so that 5 million equals 5,000,000 and 五百万."""
    expanded_text = _ABBREVIATED_SCALE.sub(
        lambda match: f" {_ABBREVIATED_SCALES[match[0].strip().lower()]}",
        _normalize_characters(text),
    )
    return _match_figures(convert_numerals_to_digits(expanded_text))


def _normalize_characters(text: str) -> str:
    # A fullwidth comma separates two numbers. NFKC would turn it into a thousands separator.
    return unicodedata.normalize("NFKC", text.replace("，", "、")).replace("−", "-")


def _match_figures(text: str) -> set[tuple[str, bool]]:
    """Return a (number, is_percentage) pair for each number in digits."""
    return {
        (_TRAILING_ZEROS.sub(r"\1\2", _THOUSANDS_SEPARATOR.sub("", number)), bool(percent_sign))
        for number, percent_sign in _FIGURE.findall(text)
    }
