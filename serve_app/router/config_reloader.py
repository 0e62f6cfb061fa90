"""Validates config updates. An invalid update is not applied, but it still revokes keys."""

import asyncio
import json
import re
from collections.abc import Callable

from pydantic import ValidationError

from serve_app.common.logging import log_error, log_exception, log_info
from serve_app.common.tasks import start_background_task
from serve_app.config.base import format_validation_errors
from serve_app.config.gateway import GatewayConfig, serialize_config
from serve_app.text.tokenization.files import TokenizerError, ensure_tokenizer_exported


class ConfigReloader:
    def __init__(
        self, last_valid_json: str | None, on_change: Callable[[GatewayConfig, list[str]], None]
    ) -> None:
        self._on_change = on_change
        self._config = self.restored_config = (
            _parse_config(json.loads(last_valid_json))[0] if last_valid_json else None
        )
        self._errors: list[str] = []
        self._has_loaded = False
        self._validation_task: asyncio.Task[None] | None = None

    async def reload_config(self, raw_config: object) -> None:
        """Raises ValueError only if `raw_config` is invalid and no earlier config was valid."""
        if self._validation_task:
            self._validation_task.cancel()
        is_first_load, self._has_loaded = not self._has_loaded, True
        new_config, errors = _parse_config(raw_config)
        if new_config is None:
            self._reject_config(raw_config, errors)
        elif is_first_load or self._config is None:
            await self._validate_and_apply(raw_config, new_config)
        else:
            # Validate in the background: Serve sends the Router no calls until this returns, and
            # validation may download tokenizers.
            self._set_config(_revoke_removed_keys(raw_config, self._config), self._errors)
            self._validation_task = start_background_task(
                "config", self._validate_and_apply(raw_config, new_config)
            )

    async def _validate_and_apply(self, raw_config: object, new_config: GatewayConfig) -> None:
        try:
            errors = await asyncio.to_thread(_validate_tokenizers, new_config, self._config)
            if not errors:
                self._set_config(new_config, [])
        except Exception as error:
            log_exception("config", error)
            errors = [f"user_config: could not be applied: {error!r:.300}"]
        if errors:
            self._reject_config(raw_config, errors)
        else:
            log_info("config_applied")

    def _reject_config(self, raw_config: object, errors: list[str]) -> None:
        log_error(
            "config_rejected",
            problems=errors,
            serving="the last valid config" if self._config else None,
        )
        if self._config is None:
            raise ValueError(f"The Router's user_config is not valid: {'; '.join(errors)}")
        self._set_config(_revoke_removed_keys(raw_config, self._config), errors)

    def _set_config(self, config: GatewayConfig, errors: list[str]) -> None:
        # If this raises, `_config` is still the last valid config.
        self._on_change(config, errors)
        self._config, self._errors = config, errors


def _parse_config(raw_config: object) -> tuple[GatewayConfig | None, list[str]]:
    try:
        return GatewayConfig.model_validate(raw_config), []
    except ValidationError as error:
        return None, format_validation_errors(error, "user_config")


def _validate_tokenizers(config: GatewayConfig, previous_config: GatewayConfig | None) -> list[str]:
    """Blocking, and may download. A misspelt tokenizer would otherwise disable a working pool."""
    validated = {pool.tokenizer for pool in previous_config.pools} if previous_config else set()
    errors = []
    for index, pool in enumerate(config.pools):
        if pool.tokenizer and pool.tokenizer not in validated:
            try:
                ensure_tokenizer_exported(pool.tokenizer)
            except TokenizerError as error:
                errors.append(f"user_config.pools[{index}].tokenizer: {error}")
    return errors


def _revoke_removed_keys(raw_config: object, config: GatewayConfig) -> GatewayConfig:
    # Match hashes anywhere in `raw_config`, so that an indentation error revokes no key.
    present_hashes = set(re.findall(r"[0-9a-f]{64}", repr(raw_config).lower()))
    config_dict = json.loads(serialize_config(config))
    for section in (config_dict, *config_dict["apps"]):
        for name in section:
            if name.endswith("key_sha256"):
                section[name] = [key for key in section[name] if key in present_hashes]
    return GatewayConfig.model_validate(config_dict)
