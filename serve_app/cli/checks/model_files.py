"""Reads a model's metadata from its directory, the hub cache or, if `online`, the hub."""

import json
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import RemoteEntryNotFoundError

from serve_app.common.state_directory import expand_user_path, is_permission_denied
from serve_app.config.serve_file import RawConfig


class ModelFileUnavailableError(Exception):
    """The message is the reason that a check is skipped."""


@dataclass(frozen=True)
class ModelFiles:
    name: str
    online: bool
    revision: str | None = None

    def read_json(self, filename: str) -> RawConfig:
        try:
            content = json.loads(self._resolve_path(filename).read_bytes())
        except (OSError, ValueError) as error:
            raise ModelFileUnavailableError(
                f"{filename} of {self.name} cannot be read: {error}"
            ) from None
        if not isinstance(content, dict):
            raise ModelFileUnavailableError(f"{filename} of {self.name} is not a JSON object")
        return content

    def get_weight_bytes(self) -> int:
        try:
            return int(self.read_json("model.safetensors.index.json")["metadata"]["total_size"])
        except ModelFileUnavailableError, KeyError:
            pass
        if self.online and not self._is_local_directory:
            try:
                url = huggingface_hub.hf_hub_url(
                    self.name, "model.safetensors", revision=self.revision
                )
                return huggingface_hub.get_hf_file_metadata(url).size or 0
            except Exception as error:
                raise self._build_download_error("model.safetensors", error) from None
        return self._resolve_path("model.safetensors").stat().st_size

    @property
    def _is_local_directory(self) -> bool:
        return self.name.startswith(("/", "~", ".")) or expand_user_path(self.name).is_dir()

    def _resolve_path(self, filename: str) -> Path:
        if self._is_local_directory:
            if (path := expand_user_path(self.name) / filename).is_file():
                return path
            reason = "could not be read: permission denied" if is_permission_denied(path) else None
            raise ModelFileUnavailableError(f"{path} {reason or 'is not on this machine'}")
        try:
            cached_path = huggingface_hub.try_to_load_from_cache(
                self.name, filename, revision=self.revision
            )
            if not isinstance(cached_path, str) and self.online:
                cached_path = huggingface_hub.hf_hub_download(
                    self.name, filename, revision=self.revision
                )
        except Exception as error:
            raise self._build_download_error(filename, error) from None
        if not isinstance(cached_path, str):
            raise ModelFileUnavailableError(f"{self.name} is not in the hub cache; try --online")
        return Path(cached_path)

    def _build_download_error(self, filename: str, error: Exception) -> ModelFileUnavailableError:
        if isinstance(error, RemoteEntryNotFoundError):
            return ModelFileUnavailableError(f"{self.name} has no {filename}")
        return ModelFileUnavailableError(
            f"{filename} of {self.name} failed to download ({type(error).__name__})"
        )
