"""Converts between a `truncate_policy` and the editor's form fields.

An unedited field keeps its exact value, so a round trip through the form is lossless.
"""

import contextlib
import copy
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from starlette.datastructures import FormData

from serve_app.console.services.policies import flatten_policy

STEPS = {
    "route_to_larger_model": "Move it to a larger model",
    "deduplicate": "Send repeated text only once",
    "compact_history": "Compact the history of a chat or agent run",
    "drop_oldest_turns": "Drop the oldest turns of a chat",
    "summarize_first": "Summarise it",
    "paragraph_rank": "Keep the most relevant passages",
    "head_tail": "Keep the start and the end",
    "reject": "Refuse it",
}
LABELS = {
    "order": "Steps",
    "downgrade_after": "Maximum wait for a larger model",
    "sanitize": "Remove control characters",
    "on_full_text_task": "Tasks that need every line",
    "shrinkable_system_tags": "Shrinkable tags in system text",
    "paragraph_rank.keep_ratio": "Keep at most",
    "paragraph_rank.preserve_order": "Keep passages in their order",
    "paragraph_rank.always_keep": "Never cut",
    "paragraph_rank.weights": "Passage weights",
    "paragraph_rank.reranker": "Reranker",
    "paragraph_rank.rerank_deadline": "Reranker timeout",
    "summarize_first.summary_model": "Summary model",
    "summarize_first.target_ratio": "Summary at most",
    "summarize_first.chunk_tokens": "Chunk size",
    "summarize_first.parallel": "Chunks at once",
    "summarize_first.deadline": "Time for summaries",
}
FULL_TEXT_TASK_ACTIONS = {"reject": "Refuse them", "shrink": "Shrink them"}
WEIGHTS = "paragraph_rank.weights"
# Each weight rule is three inputs with the same name: type, pattern and weight.
_INPUTS_PER_WEIGHT = 3
# RE2 escapes for the characters that a single-line input cannot contain.
_ESCAPES = str.maketrans({"\n": r"\n", "\r": r"\r", "\0": r"\x00"})

FormFields = dict[str, list[str]]


@dataclass(frozen=True, slots=True)
class _FieldCodec:
    encode: Callable[[Any], list[str]]
    decode: Callable[[list[str]], Any]


def _format_decimal(number: float, scale: int = 1) -> str:
    return f"{(Decimal(str(number)) * scale).normalize():f}"


def _parse_number(text: str, scale: int = 1) -> object:
    """Returns non-numeric `text` unchanged, so that policy validation reports it."""
    with contextlib.suppress(ArithmeticError, ValueError):
        value = float(Decimal(text) / scale)
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    return text


def _build_number_codec(scale: int = 1) -> _FieldCodec:
    return _FieldCodec(
        lambda value: ["" if value is None else _format_decimal(value, scale)],
        lambda texts: _parse_number(texts[0], scale) if texts and texts[0].strip() else None,
    )


def _encode_weights(weights: list[dict[str, Any]]) -> list[str]:
    return [
        text
        for rule in weights
        for text in (
            rule["type"] or "",
            (rule["pattern"] or "").translate(_ESCAPES),
            _format_decimal(rule["weight"]),
        )
    ]


def split_weight_rows(texts: list[str]) -> list[tuple[str, ...]]:
    columns = (texts[start::_INPUTS_PER_WEIGHT] for start in range(_INPUTS_PER_WEIGHT))
    return [row for row in zip(*columns, strict=False) if any(row)]


def _decode_weights(texts: list[str]) -> list[dict[str, Any]]:
    return [
        {"weight": _parse_number(weight)}
        | ({"type": span_type} if span_type else {"pattern": pattern})
        for span_type, pattern, weight in split_weight_rows(texts)
        if span_type or pattern
    ]


def _decode_lines(texts: list[str]) -> list[str]:
    return [line for line in "".join(texts).replace("\r", "").split("\n") if line]


_FLAG_CODEC = _FieldCodec(lambda value: ["on"] if value else [], bool)
_NAME_CODEC = _FieldCodec(lambda value: [value or ""], lambda texts: "".join(texts) or None)
_FIELD_CODECS = dict.fromkeys(LABELS, _build_number_codec()) | {
    "order": _FieldCodec(list, lambda texts: [step for step in texts if step]),
    "sanitize": _FLAG_CODEC,
    "on_full_text_task": _NAME_CODEC,
    "shrinkable_system_tags": _FieldCodec(
        lambda names: [", ".join(names)], lambda texts: "".join(texts).replace(",", " ").split()
    ),
    "paragraph_rank.keep_ratio": _build_number_codec(100),
    "paragraph_rank.preserve_order": _FLAG_CODEC,
    "paragraph_rank.always_keep": _FieldCodec(
        lambda patterns: ["\n".join(pattern.translate(_ESCAPES) for pattern in patterns)],
        _decode_lines,
    ),
    WEIGHTS: _FieldCodec(_encode_weights, _decode_weights),
    "paragraph_rank.reranker": _NAME_CODEC,
    "summarize_first.summary_model": _NAME_CODEC,
    "summarize_first.target_ratio": _build_number_codec(100),
}


def encode_policy(policy: dict[str, Any]) -> FormFields:
    return {key: _FIELD_CODECS[key].encode(value) for key, value in flatten_policy(policy).items()}


def extract_policy_fields(form: FormData) -> FormFields:
    return {
        key: [value for value in form.getlist(key) if isinstance(value, str)]
        for key in _FIELD_CODECS
    }


def decode_policy(fields: FormFields, current_policy: dict[str, Any]) -> dict[str, Any]:
    policy, current_fields = copy.deepcopy(current_policy), encode_policy(current_policy)
    for key, codec in _FIELD_CODECS.items():
        value = codec.decode(fields[key])
        if value == codec.decode(current_fields[key]):
            continue
        section, _, name = key.rpartition(".")
        target_section = policy.setdefault(section, {}) if section else policy
        if value is None:
            target_section.pop(name, None)
        else:
            target_section[name] = value
    return policy


def format_setting(key: str, value: Any) -> str:
    if key == "order":
        return " → ".join(STEPS[step] for step in value) or STEPS["reject"]
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value in (None, []):
        return "not set"
    if key == WEIGHTS:
        return ", ".join(
            f"{rule['type'] or rule['pattern']} × {rule['weight']:g}" for rule in value
        )
    if isinstance(value, list):
        return ", ".join(value)
    unit = "%" if key.endswith("ratio") else " s" if key.endswith(("deadline", "after")) else ""
    return _FIELD_CODECS[key].encode(value)[0] + unit


def replace_keys_with_labels(message: str) -> str:
    """Replaces the policy keys in a validation error with the form's labels."""
    for key, label in LABELS.items():
        for delimiter in ":[":
            message = message.replace(f" {key}{delimiter}", f" “{label}”{delimiter}")
    return message
