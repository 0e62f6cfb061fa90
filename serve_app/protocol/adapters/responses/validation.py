"""Validates one value of a request, with errors that name its path."""

from collections.abc import Mapping
from typing import Any

import msgspec

from serve_app.protocol.errors import BadRequestError

STATELESS_ADVICE = "The gateway stores no prompts or responses, so send the whole input."


def convert_value[T](value: object, target_type: type[T], path: str) -> T:
    """`path` is empty for the body itself."""
    try:
        return msgspec.convert(value, target_type)
    except msgspec.ValidationError as error:
        cause, _, location = str(error).partition(" - at `$")
        path = (path + location.removesuffix("`")).removeprefix(".")[:200]
        raise BadRequestError(f"'{path}' is not valid: {cause:.200}.", path) from None


def convert_tagged_value[T](
    value: dict[str, Any], types: Mapping[str, type[T]], path: str, default_tag: str | None = None
) -> T:
    """Convert `value` to the member of `types` that its `type` field names."""
    tag = value.get("type") or default_tag
    if not isinstance(tag, str):
        raise BadRequestError(f"'{path}' needs a 'type' that is a string.", f"{path}.type")
    if tag not in types:
        raise BadRequestError(
            f"'{path}' has type {tag!r:.60}, which is not supported. "
            f"Use one of {', '.join(types)}.",
            f"{path}.type",
        )
    return convert_value(value, types[tag], path)


def build_unsupported_error(path: str, advice: str) -> BadRequestError:
    return BadRequestError(f"'{path}' is not supported. {advice}", path)


def encode_json_text(value: object) -> str:
    return msgspec.json.encode(value).decode()
