"""Generates and hashes API keys. Only the hashes are configured or stored."""

import hashlib
import re
import secrets
from typing import Annotated

from pydantic import AfterValidator, Field


def generate_api_key() -> str:
    return "wb-" + secrets.token_urlsafe(32)


def hash_api_key(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _validate_key_hash(value: str) -> str:
    # Omit `value` from the message: an invalid hash is often the plaintext key.
    if not re.fullmatch(r"[0-9a-fA-F]{64}", value):
        raise ValueError(
            "must be a key's SHA-256 (64 hex digits); run `weighbridge key` to get one"
        )
    return value.lower()


KeyHash = Annotated[str, Field(title="key hash"), AfterValidator(_validate_key_hash)]
