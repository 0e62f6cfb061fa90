"""Reads a model server's health, model and load over HTTP."""

import re
from dataclasses import dataclass
from typing import Annotated

import aiohttp
import msgspec
from prometheus_client.parser import text_string_to_metric_families

from serve_app.common.http_client import build_auth_headers

# vLLM's /metrics response is long, so only these lines are passed to the parser.
_LOAD_METRIC_LINES = re.compile(
    r"\n(vllm:(?:num_requests_(?:running|waiting)|(?:kv|gpu)_cache_usage_perc|cache_config_info)"
    r"[{ ][^\n]*)"
)
_TIMEOUT = aiohttp.ClientTimeout(total=3)


class ProbeError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class EngineLoad:
    running_requests: int = 0
    waiting_requests: int = 0
    kv_used_tokens: int = 0
    kv_capacity_tokens: int | None = None


class ServedModel(msgspec.Struct):
    id: str
    max_model_len: Annotated[int, msgspec.Meta(gt=0, lt=2**32)] | None = None


class _ModelList(msgspec.Struct):
    data: list[ServedModel]


@dataclass(frozen=True, slots=True)
class EngineProbe:
    """Each method raises TimeoutError if the server is slow, and ProbeError on other failures."""

    session: aiohttp.ClientSession
    url: str
    api_key: str | None

    async def check_health(self) -> None:
        status, _ = await self._fetch_path("/health")
        if status not in (200, 404):
            raise ProbeError(f"/health returned status {status}")

    async def fetch_model(self, name: str | None) -> ServedModel:
        status, body = await self._fetch_path("/v1/models")
        if status != 200:
            hint = "; check api_key_env" if status in (401, 403) else ""
            raise ProbeError(f"/v1/models returned status {status}{hint}")
        try:
            models = msgspec.json.decode(body, type=_ModelList).data
        except msgspec.DecodeError as error:
            raise ProbeError(f"/v1/models is not a list of models: {error}") from None
        for model in models:
            if name in (None, model.id):
                return model
        raise ProbeError(f"/v1/models lists {[model.id for model in models]}, not {name!r}")

    async def fetch_load(self) -> EngineLoad:
        status, body = await self._fetch_path("/metrics")
        try:
            return parse_load(body.decode()) if status == 200 else EngineLoad()
        except ValueError, OverflowError:
            return EngineLoad()

    async def _fetch_path(self, path: str) -> tuple[int, bytes]:
        try:
            async with self.session.get(
                self.url + path,
                headers=build_auth_headers(self.api_key),
                timeout=_TIMEOUT,
                allow_redirects=False,
            ) as response:
                return response.status, await response.read()
        except TimeoutError:
            raise
        except aiohttp.ClientError as error:
            raise ProbeError(str(error) or type(error).__name__) from None


def parse_load(metrics_text: str) -> EngineLoad:
    """Parse vLLM's Prometheus metrics, summed over the engines of a data-parallel server."""
    running_count = waiting_count = capacity_tokens = 0
    usage_ratios = []
    for family in text_string_to_metric_families(
        "\n".join(_LOAD_METRIC_LINES.findall("\n" + metrics_text))
    ):
        for sample in family.samples:
            if sample.name.endswith("running"):
                running_count += int(sample.value)
            elif sample.name.endswith("waiting"):
                waiting_count += int(sample.value)
            elif sample.name.endswith("perc"):
                usage_ratios.append(sample.value)
            elif (size := sample.labels.get("kv_cache_size_tokens", "")).isdecimal():
                capacity_tokens += int(size)
    used_tokens = (
        int(capacity_tokens * sum(usage_ratios) / len(usage_ratios)) if usage_ratios else 0
    )
    if not all(
        0 <= value < 2**40 for value in (running_count, waiting_count, used_tokens, capacity_tokens)
    ):
        raise ValueError("a load metric is outside the range 0 to 2**40")
    return EngineLoad(running_count, waiting_count, used_tokens, capacity_tokens or None)
