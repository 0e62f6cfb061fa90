"""Finds unknown keys, which Ray's schemas often ignore silently."""

import difflib
from collections.abc import Iterable, Iterator
from typing import get_args

from pydantic import BaseModel


def format_unknown_key(path: str, key: object, known_keys: Iterable[str]) -> str:
    close_matches = difflib.get_close_matches(str(key), known_keys, n=1)
    return f"{path}.{key}: unknown key".lstrip(".") + (
        f"; did you mean {close_matches[0]}?" if close_matches else ""
    )


def find_unknown_keys(model: type[BaseModel], value: object, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from find_unknown_keys(model, item, f"{path}[{index}]")
    elif isinstance(value, dict):
        for key, item in value.items():
            if key not in model.model_fields:
                yield format_unknown_key(path, key, model.model_fields)
            elif nested_model := _find_model_type(model.model_fields[key].annotation):
                yield from find_unknown_keys(nested_model, item, f"{path}.{key}")


def _find_model_type(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_find_model_type, get_args(annotation))), None)
