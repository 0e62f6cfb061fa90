"""Resolves the state directory (`WEIGHBRIDGE_HOME`) and user-supplied paths."""

import os
from pathlib import Path

import platformdirs

# `weighbridge up` overrides HOME for Ray, and saves the original value in this variable.
USER_HOME_ENV_VAR = "WEIGHBRIDGE_USER_HOME"


def expand_user_path(path: str) -> Path:
    """Expand `~` to the user's home directory, even when HOME is overridden for Ray."""
    user_home = os.environ.get(USER_HOME_ENV_VAR)
    if user_home and path.partition("/")[0] == "~":
        return Path(user_home + path[1:])
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path.expanduser raises on ~unknown)


def is_permission_denied(path: Path) -> bool:
    """Whether `stat` is denied on `path`, which `Path.is_file` reports as a missing file."""
    try:
        path.stat()
    except (OSError, ValueError) as error:
        return isinstance(error, PermissionError)
    return False


def get_state_directory() -> Path:
    directory = Path(
        os.environ.get("WEIGHBRIDGE_HOME") or platformdirs.user_data_dir("weighbridge")
    )
    directory = directory.expanduser().resolve()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory
