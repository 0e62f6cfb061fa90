"""Parses and validates form input. Invalid values raise `BadRequestError`."""

from collections.abc import Mapping

import msgspec
from starlette.datastructures import FormData
from starlette.requests import Request

from serve_app.protocol.errors import BadRequestError

# The Ingress already enforces a limit on the whole body.
_MAX_FIELD_BYTES = 8 * 2**20


def reject_nul_characters(fields: Mapping[str, object]) -> None:
    for name, value in fields.items():
        if isinstance(value, str) and "\0" in value:
            raise BadRequestError(f"{name!r:.60} contains a NUL character. Remove it.")


def convert_fields[T](fields: Mapping[str, object], target_type: type[T]) -> T:
    """Converts form fields to `target_type`. A blank value is treated as absent."""
    reject_nul_characters(fields)
    values = {name: value for name, value in fields.items() if value != ""}
    try:
        return msgspec.convert(values, target_type, strict=False)
    except msgspec.ValidationError as error:
        raise BadRequestError(f"Invalid form field: {error!s:.300}.") from None


async def parse_form(request: Request) -> FormData:
    return await request.form(max_files=1, max_part_size=_MAX_FIELD_BYTES)


def get_form_text(form: FormData, name: str) -> str:
    value = form.get(name)
    return value if isinstance(value, str) else ""


def sanitize_line(text: str, field_name: str, max_length: int) -> str:
    """Collapses whitespace and removes unprintable characters, to prevent log spoofing."""
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    if len(line) > max_length:
        raise BadRequestError(
            f"'{field_name}' must have at most {max_length} characters, got {len(line)}.",
            field_name,
        )
    return line
