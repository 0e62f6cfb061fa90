"""Stores the URL and API keys of the gateway that `up` runs, in a file with mode 0600."""

import os
from pathlib import Path

import msgspec

from serve_app.cli.terminal import CommandError
from serve_app.common.state_directory import get_state_directory


class LocalCredentials(msgspec.Struct):
    url: str = ""
    # The key that `up` prints and `ask` uses. Empty if the running config defines its own keys.
    api_key: str = ""
    admin_key: str = ""
    app_keys: dict[str, str] = {}


def get_credentials_path() -> Path:
    return get_state_directory() / "keys.json"


def load_credentials() -> LocalCredentials:
    if not get_credentials_path().exists():
        return LocalCredentials()
    try:
        return msgspec.json.decode(get_credentials_path().read_bytes(), type=LocalCredentials)
    except msgspec.DecodeError as error:
        raise CommandError(
            f"{get_credentials_path()} is corrupt ({error}). Delete it to generate new keys."
        ) from None


def save_credentials(credentials: LocalCredentials) -> None:
    temporary_path = get_credentials_path().with_suffix(f".{os.getpid()}")
    temporary_path.touch(mode=0o600)
    temporary_path.write_bytes(msgspec.json.format(msgspec.json.encode(credentials)))
    temporary_path.replace(get_credentials_path())
