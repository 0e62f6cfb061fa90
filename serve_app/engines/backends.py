"""The differences between inference engines: request fields, load reporting and launch command.

The Router imports this module, so it must not import `transformers` or `fastokens`.
"""

import os
import secrets
import shutil
import subprocess
import sys
import sysconfig
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, override

from serve_app.common.ports import find_free_port
from serve_app.common.state_directory import expand_user_path
from serve_app.config.applications import EngineArgs, ServerArgs
from serve_app.config.default_resources import ApplicationArgs
from serve_app.config.pools import BackendName
from serve_app.engines import auth_middleware
from serve_app.engines.gpu_memory import build_memory_flags
from serve_app.engines.probe import EngineLoad, EngineProbe
from serve_app.protocol.internal.routing import ReplicaEndpoint
from serve_app.protocol.pooling import MAX_INPUTS

_MIDDLEWARE_MODULE = "weighbridge_guard"
_TELEMETRY_OPT_OUT_ENV = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_TRANSFORMERS_REQUEST_FIELDS = frozenset({
    "model", "messages", "prompt", "stream", "stream_options", "max_tokens", "temperature",
    "top_p", "seed", "stop", "frequency_penalty", "logit_bias", "tools", "chat_template_kwargs",
})  # fmt: skip


@dataclass(frozen=True, slots=True)
class LaunchCommand:
    argv: list[str]
    env: dict[str, str]
    endpoint: ReplicaEndpoint
    stdout: int | None = None


class EngineBackend(ABC):
    """One kind of OpenAI-compatible server. Look an instance up in `ENGINE_BACKENDS`."""

    uses_gpu: ClassVar[bool] = False
    # Whether a chat request may name its output limit `max_completion_tokens`.
    supports_max_completion_tokens: ClassVar[bool] = False
    # Whether a chat request without an output limit may generate to the end of the context window.
    defaults_to_remaining_window: ClassVar[bool] = False
    # The `stream_options` of a streaming request, which make the engine report token usage.
    stream_options: ClassVar[Mapping[str, bool]] = {"include_usage": True}
    # The path that counts a chat request's prompt tokens, including those of its images.
    tokenize_path: ClassVar[str | None] = None

    def filter_request_fields(self, body: dict[str, object]) -> dict[str, object]:
        """Return `body` without the fields that the engine would reject."""
        return body

    async def fetch_load(self, probe: EngineProbe) -> EngineLoad | None:
        """Return the engine's own load figures, or None if it does not report any."""
        return None

    @abstractmethod
    def build_launch_command(
        self, args: EngineArgs, host: str, num_gpus: float, temp_directory: Path
    ) -> LaunchCommand:
        """Build a managed server's command. `temp_directory` must outlive the process."""


class VllmBackend(EngineBackend):
    uses_gpu = supports_max_completion_tokens = defaults_to_remaining_window = True
    # Usage on every chunk gives the cost of a stream whose client disconnects early.
    stream_options: ClassVar = {"include_usage": True, "continuous_usage_stats": True}
    tokenize_path = "/tokenize"

    @override
    async def fetch_load(self, probe: EngineProbe) -> EngineLoad:
        return await probe.fetch_load()

    @override
    def build_launch_command(
        self, args: EngineArgs, host: str, num_gpus: float, temp_directory: Path
    ) -> LaunchCommand:
        port, api_key = find_free_port(host), secrets.token_urlsafe(32)
        is_pooling = args.task != "generate"
        # Copy the module: our site-packages on vLLM's PYTHONPATH would shadow its own libraries.
        shutil.copy(auth_middleware.__file__, temp_directory / f"{_MIDDLEWARE_MODULE}.py")
        python_paths = filter(None, (str(temp_directory), os.environ.get("PYTHONPATH")))
        argv = [
            *(_find_executable(args.executable or "vllm"), "serve", args.model),
            *("--host", host, "--port", str(port)),
            *("--served-model-name", args.pool, "--max-model-len", str(args.context_window)),
            *("--tokenizer", args.tokenizer or args.model),
            *("--tensor-parallel-size", str(args.tensor_parallel_size)),
            *("--middleware", f"{_MIDDLEWARE_MODULE}.ApiKeyMiddleware"),
            "--disable-uvicorn-access-log",
            *(("--runner", "pooling") if is_pooling else ()),
            *build_memory_flags(args.extra_args, num_gpus),
            *args.extra_args,
        ]
        # Pass the API key in the environment: every user of the node can read a command line.
        env = {
            **_TELEMETRY_OPT_OUT_ENV,
            **({"VLLM_MAX_COMPLETION_PROMPTS": str(MAX_INPUTS)} if is_pooling else {}),
            **os.environ,
            "PYTHONPATH": os.pathsep.join(python_paths),
            auth_middleware.API_KEY_ENV_VAR: api_key,
        }
        url = f"http://{host}:{port}"
        return LaunchCommand(
            argv, env, ReplicaEndpoint(url, args.pool, args.context_window, "vllm", api_key)
        )


class TransformersBackend(EngineBackend):
    """`transformers serve` on the CPU."""

    @override
    def filter_request_fields(self, body: dict[str, object]) -> dict[str, object]:
        # The server rejects any unknown field.
        return {name: value for name, value in body.items() if name in _TRANSFORMERS_REQUEST_FIELDS}

    @override
    def build_launch_command(
        self, args: EngineArgs, host: str, num_gpus: float, temp_directory: Path
    ) -> LaunchCommand:
        # The server has no authentication, so it binds to loopback whatever `host` is.
        host, port = "127.0.0.1", find_free_port()
        argv = [
            *(_find_executable(args.executable or "transformers"), "serve", args.model),
            *("--device", "cpu", "--host", host, "--port", str(port)),
            *("--max-model-len", str(args.context_window)),
            *args.extra_args,
        ]
        endpoint = ReplicaEndpoint(
            f"http://{host}:{port}", args.model, args.context_window, "transformers"
        )
        # Discard stdout: it is an access log, which health checks would flood.
        return LaunchCommand(argv, _build_cpu_env(), endpoint, subprocess.DEVNULL)


class SentenceTransformersBackend(EngineBackend):
    """`pooling_server`, which embeds or reranks on the CPU."""

    @override
    def build_launch_command(
        self, args: EngineArgs, host: str, num_gpus: float, temp_directory: Path
    ) -> LaunchCommand:
        port, api_key = find_free_port(host), secrets.token_urlsafe(32)
        argv = [
            *(sys.executable, "-P", "-m", "serve_app.engines.pooling_server", args.model),
            *("--task", args.task, "--max-model-len", str(args.context_window)),
            *("--host", host, "--port", str(port)),
            *args.extra_args,
        ]
        # Ray may have imported this package from a `working_dir`.
        python_paths = filter(None, (str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")))
        env = {
            **_build_cpu_env(),
            "PYTHONPATH": os.pathsep.join(python_paths),
            auth_middleware.API_KEY_ENV_VAR: api_key,
        }
        endpoint = ReplicaEndpoint(
            f"http://{host}:{port}",
            args.model,
            args.context_window,
            "sentence-transformers",
            api_key,
        )
        return LaunchCommand(argv, env, endpoint)


ENGINE_BACKENDS: Mapping[BackendName, EngineBackend] = {
    "vllm": VllmBackend(),
    "transformers": TransformersBackend(),
    "sentence-transformers": SentenceTransformersBackend(),
}


def has_gpu_backend(args: ApplicationArgs, has_gpu: bool) -> bool:
    """Whether `args` describe a model server that uses GPUs. `has_gpu` resolves `backend: auto`."""
    return isinstance(args, ServerArgs) and ENGINE_BACKENDS[args.resolve_backend(has_gpu)].uses_gpu


def build_launch_command(
    args: EngineArgs, host: str, num_gpus: float, temp_directory: Path
) -> LaunchCommand:
    """Expand `~` in the paths of `args`, and build the command of the backend that they select."""
    expanded_paths = {
        name: str(expand_user_path(path))
        for name in ("model", "tokenizer", "executable")
        if (path := getattr(args, name)) and path.startswith("~")
    }
    return ENGINE_BACKENDS[args.resolve_backend(num_gpus > 0)].build_launch_command(
        args.model_copy(update=expanded_paths), host, num_gpus, temp_directory
    )


def _build_cpu_env() -> dict[str, str]:
    return {
        **_TELEMETRY_OPT_OUT_ENV,
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        # Spin-waiting OpenMP threads would starve the gateway on a small machine.
        "OMP_WAIT_POLICY": "PASSIVE",
        # Ray sets OMP_NUM_THREADS=1 in its workers, which would leave the other cores idle.
        **{name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"},
    }


def _find_executable(name: str) -> str:
    if path := shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name):
        return path
    raise FileNotFoundError(
        f"{name!r} is not installed on this node: install the project's vllm extra, "
        "or set the application's `executable`"
    )
