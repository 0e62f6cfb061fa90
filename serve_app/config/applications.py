"""The `args` of the Serve applications. Changing them restarts that application."""

import os
import re
from typing import Annotated, Literal, Self, override

from pydantic import AfterValidator, Field, model_validator

from serve_app.config.base import Duration, NonEmptyStr, PoolName, PositiveTokenCount, StrictModel
from serve_app.config.pools import BackendName, PoolTask, get_cpu_backend, require_task_support

# The launch command sets these flags, and the gateway relies on their values.
_RESERVED_FLAGS = (
    "--host", "--port", "--api-key", "--max-model-len", "--served-model-name", "--tokenizer",
    "--chat-template", "--tensor-parallel-size", "-tp", "--task",
)  # fmt: skip


def validate_database_url(url: str) -> str:
    # Omit `url` from the message: it may contain a password.
    if not re.match(r"sqlite:///(?!:memory:).|postgres(ql)?(\+psycopg)?://", url):
        raise ValueError("the database URL must be sqlite:///FILE or postgresql://USER@HOST/NAME")
    return url


class GatewayArgs(StrictModel):
    database: Annotated[str, AfterValidator(validate_database_url)] = Field(
        default="sqlite:///ledger.db",
        description="URL of the ledger: `sqlite:///FILE` or `postgresql://USER@HOST/NAME`. A "
        "relative path is resolved against `WEIGHBRIDGE_HOME`.",
    )
    database_env: NonEmptyStr | None = Field(
        default=None,
        description="Environment variable that holds the URL, to keep a password out of the file. "
        "Excludes `database`.",
    )

    @model_validator(mode="after")
    def _validate_single_database(self) -> Self:
        if self.database_env and "database" in self.model_fields_set:
            raise ValueError("set database or database_env, not both")
        return self

    @property
    def uses_sqlite(self) -> bool:
        return not self.database_env and self.database.startswith("sqlite")

    def resolve_database_url(self) -> str:
        if not self.database_env:
            return self.database
        if url := os.environ.get(self.database_env):
            return validate_database_url(url)
        raise ValueError(f"database_env: the variable {self.database_env} is not set on this node")


class RerankerArgs(StrictModel):
    model: NonEmptyStr | None = Field(
        default=None,
        description="Hub name or directory of a sentence-transformers model. Defaults to a "
        "multilingual MiniLM of that `kind`. `token-classification` requires it, and takes a "
        "transformers model.",
    )
    kind: Literal["cross-encoder", "embedding", "token-classification"] = Field(
        default="cross-encoder",
        description="Model type. A `token-classification` model only supplies the `labels` of "
        "span types.",
    )
    batch_size: int = Field(
        default=32, ge=1, le=1024, description="Maximum number of inputs in one forward pass."
    )
    device: NonEmptyStr | None = Field(
        default=None,
        description="Torch device, such as `cpu` or `cuda`. Defaults to a GPU if the replica has "
        "one.",
    )

    @model_validator(mode="after")
    def _validate_classifier_model(self) -> Self:
        if self.kind == "token-classification" and not self.model:
            raise ValueError("kind token-classification needs a model: a hub name or a directory")
        return self


class ServerArgs(StrictModel):
    """The `args` shared by the applications that run a managed model server."""

    model: NonEmptyStr = Field(description="Hub name or directory of the model.")
    context_window: PositiveTokenCount = Field(
        description="Maximum prompt plus output tokens of one sequence."
    )
    tokenizer: NonEmptyStr | None = Field(
        default=None,
        description="Hub name or directory of the tokenizer. Defaults to `model`. Pools that name "
        "the same tokenizer share one token count.",
    )
    backend: Literal["auto", BackendName] = Field(
        default="auto",
        description="Engine to run. `auto` selects `vllm` if the cluster has a GPU at deploy "
        "time. Otherwise it selects `transformers`, or `sentence-transformers` to embed or rerank.",
    )
    tensor_parallel_size: int = Field(
        default=1,
        ge=1,
        description="Tensor parallel size, which is also the number of GPUs that a replica "
        "reserves.",
    )
    extra_args: list[str] = Field(
        default=[],
        description="Additional command-line arguments for the server. Tool calls need vLLM's "
        "`--enable-auto-tool-choice` and `--tool-call-parser`.",
    )
    executable: NonEmptyStr | None = Field(
        default=None,
        description="Path of the `vllm` or `transformers` program, if it is in another "
        "environment.",
    )
    gateway: NonEmptyStr = Field(default="gateway", description="Name of the gateway application.")
    startup_timeout: Duration = Field(
        default=1800,
        description="Maximum time for the server to become healthy, including the model download.",
    )

    @model_validator(mode="after")
    def _validate_extra_args(self) -> Self:
        for argument in self.extra_args:
            if (flag := argument.partition("=")[0].replace("_", "-")) in _RESERVED_FLAGS:
                raise ValueError(f"extra_args must not contain {flag}, which the Engine sets")
            if re.match(r"--[\w.-]+ ", argument):
                raise ValueError(f"extra_args: split {argument!r} into a flag and its value")
        return self

    @model_validator(mode="after")
    def _validate_backend(self) -> Self:
        require_task_support(self.resolve_backend(has_gpu=True), self.get_task())
        return self

    def get_task(self) -> PoolTask:
        return "generate"

    def resolve_backend(self, has_gpu: bool) -> BackendName:
        if self.backend == "auto":
            return "vllm" if has_gpu else get_cpu_backend(self.get_task())
        return self.backend


class EngineArgs(ServerArgs):
    pool: PoolName = Field(description="Name of a pool without `urls` in the Router's config.")
    task: PoolTask = Field(default="generate", description="The `task` of that pool.")

    @override
    def get_task(self) -> PoolTask:
        return self.task


class SummarizerArgs(ServerArgs):
    def to_engine_args(self, pool_name: str) -> EngineArgs:
        return EngineArgs(pool=pool_name, **self.model_dump())
