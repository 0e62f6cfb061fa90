"""The encoding of messages between deployments, which run two releases during an upgrade.

Pickle would tie a message to its module path and Python names. Instead, each field of a message
has an explicit wire name, and each member of a union has an explicit tag. A receiver ignores
unknown fields, so a release may add one that has a default.
"""

from functools import lru_cache
from typing import Any

from msgspec import msgpack
from pydantic import BaseModel


def encode_message(message: object) -> bytes:
    return msgpack.encode(message, enc_hook=_encode_config)


def decode_message(data: bytes, message_type: Any) -> Any:
    return msgpack.decode(data, type=message_type, dec_hook=_decode_config)  # type: ignore[arg-type]


def _encode_config(config: BaseModel) -> str:
    """A config's keys are public names, so its JSON is stable across releases."""
    return config.model_dump_json(exclude_unset=True)


# Every job of an app repeats the same policy and span types.
@lru_cache(maxsize=256)
def _decode_config(config_type: Any, config_json: str) -> Any:
    return config_type.model_validate_json(config_json)
