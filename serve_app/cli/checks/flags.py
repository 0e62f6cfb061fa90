"""Parses the flags in `extra_args` as vLLM does."""

import json
from itertools import pairwise

from serve_app.config.serve_file import RawConfig


def parse_flags(extra_args: list[str]) -> dict[str, str]:
    """Returns each flag's last value, or "" for a flag with no value."""
    flags = {}
    for argument, next_argument in pairwise([*extra_args, "-"]):
        if argument.startswith("-"):
            name, value_separator, value = argument.partition("=")
            # Underscores are equivalent to hyphens, except in the key of `--flag.key`.
            flag, key_separator, key = name.partition(".")
            if not value_separator and not next_argument.startswith("-"):
                value = next_argument
            flags[flag.replace("_", "-") + key_separator + key] = value
    return flags


def parse_hf_overrides(flags: dict[str, str]) -> RawConfig:
    """Raises ValueError unless `--hf-overrides` is a JSON object."""
    overrides: RawConfig = {}
    for name, text in flags.items():
        flag, *keys = name.split(".")
        if flag == "--hf-overrides" and keys:
            nested_mapping = overrides
            for key in keys[:-1]:
                if not isinstance(nested_mapping := nested_mapping.setdefault(key, {}), dict):
                    raise ValueError(f"{key} is set both as a value and as an object")
            try:
                nested_mapping[keys[-1]] = json.loads(text)
            except ValueError:
                nested_mapping[keys[-1]] = text
    # Dotted flags replace the JSON form; they are not merged.
    if not isinstance(result := overrides or json.loads(flags.get("--hf-overrides", "{}")), dict):
        raise ValueError(f"got {type(result).__name__}")
    return result
