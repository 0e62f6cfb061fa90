"""Pools of replicas, and the models that clients request from them."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from serve_app.config.base import (
    NonEmptyStr,
    PoolName,
    PositiveTokenCount,
    StrictModel,
    require_unique,
)

BackendName = Literal["vllm", "transformers", "sentence-transformers"]
# vLLM calls the models of `embed` and `rerank` pooling models.
PoolTask = Literal["generate", "embed", "rerank"]
ENDPOINTS_BY_TASK: dict[PoolTask, str] = {
    "generate": "/v1/chat/completions",
    "embed": "/v1/embeddings",
    "rerank": "/v1/rerank",
}
POOLING_PATHS = (ENDPOINTS_BY_TASK["embed"], ENDPOINTS_BY_TASK["rerank"])


def get_cpu_backend(task: PoolTask) -> BackendName:
    return "transformers" if task == "generate" else "sentence-transformers"


def require_task_support(backend: BackendName, task: PoolTask) -> None:
    if backend not in ("vllm", get_cpu_backend(task)):
        raise ValueError(
            f"backend {backend} does not support task {task}; use vllm or {get_cpu_backend(task)}"
        )


def _normalize_server_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.username or parts.password:
        raise ValueError("a URL must not contain credentials; use api_key_env")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{url!r} is not a URL such as http://10.0.0.5:8001")
    if parts.path.rstrip("/").endswith(("/completions", "/embeddings", "/rerank")) or parts.query:
        raise ValueError(
            f"give the server's address alone, such as {parts.scheme}://{parts.netloc}"
        )
    return url.rstrip("/").removesuffix("/v1")


class PoolConfig(StrictModel):
    """External servers at `urls`, or else the Engine replicas whose heartbeats name this pool."""

    name: PoolName = Field(
        description="Name by which models and engine applications refer to the pool."
    )
    task: PoolTask = Field(
        default="generate",
        description="What the pool's model does. `embed` serves `/v1/embeddings`, and `rerank` "
        "serves `/v1/rerank`.",
    )
    urls: list[Annotated[str, AfterValidator(_normalize_server_url)]] = Field(
        default=[], description="Base URLs of external servers. Empty for a managed pool."
    )
    tokenizer: NonEmptyStr | None = Field(
        default=None,
        description="Hub name or directory of the tokenizer, with the chat template that the "
        "servers use. Required with `urls`.",
    )
    served_model: NonEmptyStr | None = Field(
        default=None,
        description="Model name to send to the servers. Defaults to the first that a server lists.",
    )
    context_window: PositiveTokenCount | None = Field(
        default=None,
        description="Context window. Defaults to the servers' own; if both are known, the lower "
        "applies.",
    )
    api_key_env: NonEmptyStr | None = Field(
        default=None,
        description="Environment variable, on the Router's node, that holds the servers' API key.",
    )
    backend: BackendName = Field(
        default="vllm",
        description="Engine that the external servers run. `transformers` means `transformers "
        "serve`.",
    )
    max_inflight_tokens: PositiveTokenCount | None = Field(
        default=None,
        description="A replica is full at this many in-flight tokens or at its KV cache capacity. "
        "If neither is known, it is never full.",
    )
    image_tokens: PositiveTokenCount = Field(
        default=1024, description="Tokens counted for each image."
    )

    @model_validator(mode="after")
    def _validate_external_fields(self) -> Self:
        require_unique("url", self.urls)
        require_task_support(self.backend, self.task)
        if self.urls and not self.tokenizer:
            raise ValueError("a pool with urls needs a tokenizer: a hub name or a directory")
        external_keys = ("tokenizer", "served_model", "context_window", "api_key_env")
        if not self.urls and (set_keys := [key for key in external_keys if getattr(self, key)]):
            raise ValueError(f"{set_keys[0]} needs urls; a managed pool's engine reports it")
        return self


class FallbackConfig(StrictModel):
    pool: PoolName = Field(description="Pool to fail over to.")
    max_output_tokens: PositiveTokenCount | None = Field(
        default=None, description="Lower output limit for requests that this fallback serves."
    )


class ModelConfig(StrictModel):
    pools: list[PoolName] = Field(
        min_length=1,
        description="Pools that serve the model. An app without `route_to_larger_model` uses only "
        "the first.",
    )
    fallbacks: list[FallbackConfig] = Field(
        default=[], description="Pools to try, in order, during an outage."
    )
    unavailable_message: NonEmptyStr | None = Field(
        default=None,
        description="Message of the 503 response when no pool or fallback is available. Defaults "
        "to a generic one.",
    )
    max_output_tokens: PositiveTokenCount = Field(
        default=16_384, description="Maximum output tokens of a response."
    )
    reserve_output_tokens: PositiveTokenCount = Field(
        default=2048,
        description="Output tokens reserved for a request without an output limit, and the "
        "maximum reserved for any request.",
    )
    min_output_tokens: PositiveTokenCount = Field(
        default=256,
        description="A prompt that leaves fewer output tokens exceeds its limit, unless the "
        "request's `max_tokens` is lower.",
    )

    @model_validator(mode="after")
    def _validate_pools_and_limits(self) -> Self:
        require_unique("pool", self.pools)
        if (
            "min_output_tokens" in self.model_fields_set
            and self.min_output_tokens > self.max_output_tokens
        ):
            raise ValueError(
                f"min_output_tokens is above max_output_tokens ({self.max_output_tokens})"
            )
        return self

    @property
    def all_pool_names(self) -> list[str]:
        return [*self.pools, *(fallback.pool for fallback in self.fallbacks)]
