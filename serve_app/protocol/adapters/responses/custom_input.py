"""Extracts a custom tool's free text from the arguments of its chat function."""

import json
import re
from contextlib import suppress

from serve_app.protocol.adapters.responses.tools import CUSTOM_INPUT_KEY

_VALUE_START = re.compile(rf'\s*\{{\s*"{CUSTOM_INPUT_KEY}"\s*:\s*"')
_MAX_VALUE_START_CHARS = 256
# Stops at the closing quote, and before an incomplete escape or surrogate pair.
_COMPLETE_CHARACTERS = re.compile(
    r'(?:[^"\\]+|\\["\\/bfnrt]|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}'
    r"|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})*+"
)
_MAX_ESCAPE_CHARS = len(r"\ud83d\ude00")


def decode_custom_input(arguments: str) -> str:
    """Return malformed `arguments` unchanged, so that a truncated command is never a valid one."""
    with suppress(ValueError, RecursionError):
        fields = json.loads(arguments, strict=False)
        if isinstance(fields, dict) and isinstance(text := fields.get(CUSTOM_INPUT_KEY), str):
            return text.encode(errors="replace").decode()
    return arguments


class CustomInputDecoder:
    """Decodes the text while its arguments stream, in linear time."""

    def __init__(self) -> None:
        self._buffer = ""
        self._is_in_value = self._is_finished = False

    def decode_fragment(self, fragment: str) -> str:
        if self._is_finished:
            return ""
        buffer = self._buffer + fragment
        if not self._is_in_value:
            if not (match := _VALUE_START.match(buffer)):
                self._buffer, self._is_finished = buffer, len(buffer) > _MAX_VALUE_START_CHARS
                return ""
            self._is_in_value, buffer = True, buffer[match.end() :]
        match = _COMPLETE_CHARACTERS.match(buffer)
        assert match
        self._buffer = buffer[match.end() :]
        self._is_finished = len(self._buffer) >= _MAX_ESCAPE_CHARS
        return str(json.loads(f'"{match[0]}"', strict=False))
