"""Environment variables that restrict a Ray cluster to the local host and the current user."""

import contextlib
import os
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import constants as hub

from serve_app.cli.terminal import CommandError
from serve_app.common.ports import find_free_port
from serve_app.common.state_directory import (
    USER_HOME_ENV_VAR,
    expand_user_path,
    get_state_directory,
)

# HAProxy's socket paths may have 97 bytes, and Serve appends 71 to this directory.
_MAX_TEMP_PATH_BYTES = 26
_TEMP_PREFIX = "wb-"
_FALLBACK_TEMP_ROOTS = ("/tmp", "/var/tmp", "/dev/shm")


def build_isolated_environment(state_directory: Path, temp_directory: Path) -> dict[str, str]:
    # Without this file in $HOME, a Ray head queries cloud metadata endpoints for its provider.
    ray_home = state_directory / "ray"
    ray_home.mkdir(exist_ok=True)
    (ray_home / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    return {
        "HOME": str(ray_home),
        USER_HOME_ENV_VAR: str(expand_user_path("~")),
        "HF_HOME": hub.HF_HOME,
        "WEIGHBRIDGE_HOME": str(state_directory),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        # At Ray's default of 15, Serve exceeds its 60 s startup timeout on two loaded cores.
        "RAY_worker_niceness": "0",
        "RAY_SERVE_HAPROXY_METRICS_PORT": str(find_free_port()),
        "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        # HAProxy's admin socket is protected only by the permissions of its directory.
        "RAY_SERVE_HAPROXY_CONFIG_FILE_LOC": str(temp_directory / "haproxy.cfg"),
        "RAY_SERVE_HAPROXY_SOCKET_PATH": str(temp_directory / "admin.sock"),
        "RAY_SERVE_HAPROXY_EXPORTER_SOCKET_PATH": str(temp_directory / "exporter.sock"),
        "RAY_SERVE_HAPROXY_METRICS_SOCKET_PATH": str(temp_directory / "metrics.sock"),
        "RAY_SERVE_HAPROXY_SERVER_STATE_BASE": str(temp_directory),
        "RAY_SERVE_HAPROXY_SERVER_STATE_FILE": str(temp_directory / "server-state"),
        "RAY_SERVE_HAPROXY_LOG_TARGET": str(temp_directory / "log.sock"),
    }


def create_socket_directory() -> tempfile.TemporaryDirectory[str]:
    """Creates a private directory whose path suits Unix sockets and HAProxy's config syntax."""
    roots = dict.fromkeys([tempfile.gettempdir(), *_FALLBACK_TEMP_ROOTS])
    for root in roots:
        with contextlib.suppress(OSError):
            directory = tempfile.TemporaryDirectory(prefix=_TEMP_PREFIX, dir=root)
            if _is_valid_socket_directory(directory.name):
                return directory
            directory.cleanup()
    raise CommandError(
        f"none of {', '.join(roots)} can hold Ray's sockets. Set TMPDIR to a writable directory "
        "whose path has at most 14 characters, and no spaces."
    )


def alias_temp_directories(socket_directory: Path) -> dict[str, str]:
    """Returns short symlinks to the temporary directories, where Ray and vLLM create sockets."""
    aliases = {}
    for name in ("TMPDIR", "RAY_TMPDIR"):
        if (path := os.environ.get(name)) and not _is_valid_socket_directory(path):
            Path(path).mkdir(parents=True, exist_ok=True)
            (alias := socket_directory / name.lower()).symlink_to(Path(path).resolve())
            aliases[name] = str(alias)
    return aliases


def _is_valid_socket_directory(path: str) -> bool:
    return len(path) <= _MAX_TEMP_PATH_BYTES and bool(re.fullmatch(r"/[\w./-]+", path, re.ASCII))


@contextlib.contextmanager
def enter_isolated_environment() -> Iterator[None]:
    with create_socket_directory() as temp_directory:
        os.environ.update(alias_temp_directories(Path(temp_directory)))
        os.environ.update(build_isolated_environment(get_state_directory(), Path(temp_directory)))
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        # Without cached bytecode, each of a dozen processes would recompile Ray.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [sys.executable, "-m", "serve_app.cli.local_cluster.watchdog", temp_directory]
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
            yield
