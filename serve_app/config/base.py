"""The strict base model, the shared field types, and formatting of validation errors."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any

import re2
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)

SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


def _parse_duration(value: object) -> object:
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)", value):
        return float(match[1]) * SECONDS_PER_UNIT[match[2]]
    raise ValueError(f"{value!r} is not a duration such as 500ms, 20s, 5m, 1h or 7d")


def compile_pattern(pattern: str) -> Any:
    """Compile a user-supplied pattern in multiline mode. RE2 matches in linear time."""
    options = re2.Options()
    options.log_errors = False
    return re2.compile(f"(?m){pattern}", options)


# Cached because each replica revalidates the whole config on every change.
@lru_cache(maxsize=50_000)
def get_program_size(pattern: str) -> int:
    """Return the number of RE2 instructions that `pattern` compiles to."""
    try:
        return int(compile_pattern(pattern).programsize)
    except re2.error as error:
        raise ValueError(f"{pattern!r} is not an RE2 pattern: {error}") from None


def _validate_pattern(pattern: str) -> str:
    get_program_size(pattern)
    return pattern


# A `title` is the name of the type in the generated config reference.
Duration = Annotated[
    float, BeforeValidator(_parse_duration), Field(title="duration", gt=0, le=3650 * 86400)
]
Pattern = Annotated[str, Field(title="pattern", min_length=1), AfterValidator(_validate_pattern)]
Ratio = Annotated[float, Field(gt=0, le=1)]
PositiveTokenCount = Annotated[int, Field(title="token count", gt=0, le=10**15)]
NonEmptyStr = Annotated[str, Field(min_length=1)]
# ASCII only, because pool names are sent in a response header.
PoolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:/-]*$", max_length=128)]
Name = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$", max_length=128)]


def require_unique(label: str, values: Iterable[str]) -> None:
    if duplicates := [value for value, count in Counter(values).items() if count > 1]:
        raise ValueError(f"{label} {duplicates[0]!r} appears more than once")


def _is_safe_to_log(path: str, value: object) -> bool:
    """An invalid key hash or URL often contains a secret."""
    return isinstance(value, str | int | float) and not re.search("key_sha|urls|database", path)


def format_validation_errors(error: ValidationError, path_prefix: str = "") -> list[str]:
    """Return one line for each invalid key or value, prefixed with its path."""
    lines = []
    for detail in error.errors():
        segments = (
            f"[{segment}]" if isinstance(segment, int) else f".{segment}"
            for segment in detail["loc"]
        )
        path = (path_prefix + "".join(segments)).lstrip(".")
        message = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "extra_forbidden":
            message = "unknown key"
        elif detail["type"] != "value_error" and _is_safe_to_log(path, detail["input"]):
            message += f", not {detail['input']!r:.80}"
        lines.append(f"{path}: {message}" if path else message)
    return lines
