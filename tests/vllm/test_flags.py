"""vLLM's argument parser accepts the command line of every shipped config."""

import json
import os
import subprocess
from pathlib import Path

import yaml

from serve_app.cli.checks.deployment import resolve_deployments
from serve_app.config.applications import SummarizerArgs
from serve_app.engines.backends import build_launch_command
from tests.support.real_vllm import CPU_ENV, find_vllm_executable

CONFIGS_DIRECTORY = Path(__file__).parents[2] / "configs"
INVALID_FLAGS = [
    ["--no-such-flag"],
    ["--scheduling-policy", "fair"],
    ["--tool-call-parser", "hermez"],
]


def iter_shipped_command_lines(temp_directory):
    for path in sorted(CONFIGS_DIRECTORY.glob("*.yaml")):
        document = next(yaml.safe_load_all(path.read_bytes()))
        if document.get("kind") == "RayService":
            document = yaml.safe_load(document["spec"]["serveConfigV2"])
        for deployment in resolve_deployments(document, True) if "applications" in document else ():
            if deployment.uses_gpu:
                args = deployment.args.model_copy(update={"executable": find_vllm_executable()})
                if isinstance(args, SummarizerArgs):
                    args = args.to_engine_args(deployment.application)
                command = build_launch_command(
                    args, "127.0.0.1", deployment.gpu_count, temp_directory
                )
                yield command.argv[1:]


def test_vllm_accepts_every_shipped_flag(tmp_path):
    command_lines = list(iter_shipped_command_lines(tmp_path))
    assert any("--gpu-memory-utilization" in line for line in command_lines)
    python, script = Path(find_vllm_executable()).with_name("python"), "parse_flags.py"
    environment = os.environ | CPU_ENV
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    subprocess.run(
        [python, "-P", Path(__file__).with_name(script), tmp_path / "errors.json"],
        input=json.dumps(
            command_lines + [command_lines[0] + flags for flags in INVALID_FLAGS]
        ).encode(),
        env=environment,
        check=True,
        timeout=300,
    )
    errors = json.loads((tmp_path / "errors.json").read_text())
    assert errors[: len(command_lines)] == [None] * len(command_lines)
    for flags, error in zip(INVALID_FLAGS, errors[len(command_lines) :], strict=True):
        assert flags[-1] in error
