"""Converts a model's files in a child process, and caches one copy for all processes on a node."""

import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from serve_app.common.state_directory import (
    expand_user_path,
    get_state_directory,
    is_permission_denied,
)

# For the export, and for the lock of a process that is downloading or exporting.
_TIMEOUT_S = 600


@dataclass(frozen=True, slots=True)
class ModelExporter:
    # The kind of model, for error messages and for the name of the cache directory.
    label: str
    error_type: type[Exception]
    # Its arguments are the source directory and the output directory.
    script: Path
    # An export is reused until these source files or the versions of these packages change.
    file_globs: Sequence[str]
    packages: Sequence[str]
    # Returns the source directory of a hub name.
    download_model: Callable[[str], Path]

    def ensure_exported(self, name: str) -> Path:
        """Return the output directory for a hub name or a path, or raise `error_type`."""
        try:
            return self._export_if_missing(name)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise self.error_type(f"{self.label} {name!r} failed to load: {error}") from error

    def _export_if_missing(self, name: str) -> Path:
        cache_directory = get_state_directory() / f"{self.label.replace(' ', '_')}s"
        cache_directory.mkdir(exist_ok=True)
        # Lock per name, so that no process reads another's partial download.
        with FileLock(cache_directory / f"{_compute_digest(name)}.lock", timeout=_TIMEOUT_S):
            source_directory = self._resolve_source_directory(name)
            files = sorted(
                {path for glob in self.file_globs for path in source_directory.glob(glob)}
            )
            file_stats = [(path, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
            tool_versions = [self.script.read_bytes(), *map(version, self.packages)]
            export_directory = cache_directory / _compute_digest([name, file_stats, tool_versions])
            if not export_directory.exists():
                self._run_script(name, source_directory, export_directory)
            return export_directory

    def _resolve_source_directory(self, name: str) -> Path:
        if (directory := expand_user_path(name)).is_dir():
            return directory
        if directory.is_absolute() and is_permission_denied(directory):
            raise self.error_type(f"{self.label} {name!r} could not be read: permission denied")
        try:
            return self.download_model(name)
        except Exception as error:
            raise self.error_type(
                f"{self.label} {name!r} is not a directory, and its download failed: {error}"
            ) from error

    def _run_script(self, name: str, source_directory: Path, output_directory: Path) -> None:
        with tempfile.TemporaryDirectory(dir=output_directory.parent) as temp_directory:
            staging_directory = Path(temp_directory) / "staging"
            staging_directory.mkdir()
            # Run by path and with -P, to be independent of the working directory and of sys.path.
            result = subprocess.run(
                (sys.executable, "-P", self.script, source_directory, staging_directory),
                capture_output=True,
                text=True,
                errors="replace",
                stdin=subprocess.DEVNULL,
                timeout=_TIMEOUT_S,
            )
            if result.returncode:
                cause = result.stderr[-400:].strip() or f"exit status {result.returncode}"
                raise self.error_type(f"{self.label} {name!r} failed to load: {cause}")
            staging_directory.rename(output_directory)


def _compute_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]
