"""Contract request bodies. Unknown fields are rejected: one may be a misspelt budget."""

import codecs
from typing import Annotated, Any

from msgspec import Meta, Struct

from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.files import EncodedFile, parse_file
from serve_app.protocol.request import decode_json

BudgetTokens = Annotated[int, Meta(ge=0, le=10**15)]
# The `file` object of a Chat content part. `parse_file` validates it.
FileObject = dict[str, Any]

DEFAULT_BUDGET_TOKENS = 16_000
MAX_CHARACTERS = 4_000_000


class ContractRequestBody(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    # Defaults to the first model that the app may use.
    model: Annotated[str, Meta(max_length=256)] | None = None
    user: str | None = None


class SpansBody(ContractRequestBody, frozen=True):
    text: str | None = None
    file: FileObject | None = None
    budget_tokens: BudgetTokens | None = None


class AnalyzeBody(ContractRequestBody, frozen=True):
    instruction: Annotated[str, Meta(max_length=10_000)]
    text: str | None = None
    file: FileObject | None = None
    budget_tokens: BudgetTokens = DEFAULT_BUDGET_TOKENS


class DiffBody(ContractRequestBody, frozen=True):
    contract_a: str | None = None
    contract_b: str | None = None
    budget_tokens: BudgetTokens = DEFAULT_BUDGET_TOKENS
    file_a: FileObject | None = None
    file_b: FileObject | None = None


def get_source(body: ContractRequestBody, text_field: str, file_field: str) -> str | EncodedFile:
    """Return whichever of the two fields `body` has."""
    text, file = getattr(body, text_field), getattr(body, file_field)
    if (text is None) == (file is None):
        raise BadRequestError(f"Send exactly one of '{text_field}' and '{file_field}'.", text_field)
    return text if file is None else parse_file(file, file_field)


def parse_body[B: ContractRequestBody](data: bytes, body_type: type[B]) -> B:
    return validate_body(decode_json(data.removeprefix(codecs.BOM_UTF8), body_type))


def validate_body[B: ContractRequestBody](body: B) -> B:
    for name in ("text", "contract_a", "contract_b"):
        if len(getattr(body, name, None) or "") > MAX_CHARACTERS:
            raise BadRequestError(
                f"'{name}' has more than {MAX_CHARACTERS:,} characters. Send it in parts.", name
            )
    if isinstance(body, AnalyzeBody) and not body.instruction.strip():
        raise BadRequestError(
            "'instruction' must not be blank: it is the task for each clause.", "instruction"
        )
    return body
