import sys
from typing import get_args

import pytest

from serve_app.config.applications import EngineArgs, GatewayArgs
from serve_app.config.pools import BackendName
from serve_app.engines.auth_middleware import API_KEY_ENV_VAR
from serve_app.engines.backends import ENGINE_BACKENDS, build_launch_command, has_gpu_backend
from serve_app.text.tokenization.conversation import TEMPLATE_INPUT_FORMATS


def make_engine_args(**fields):
    defaults = {"pool": "small", "model": "org/model", "executable": sys.executable}
    return EngineArgs(context_window=4096, **defaults | fields)


def get_flag_value(command, flag):
    return command.argv[command.argv.index(flag) + 1]


def test_every_backend_name_has_an_implementation_and_a_template_input_format():
    assert ENGINE_BACKENDS.keys() == set(get_args(BackendName))
    assert TEMPLATE_INPUT_FORMATS.keys() == ENGINE_BACKENDS.keys() - {"sentence-transformers"}


def test_only_transformers_drops_unknown_request_fields():
    body = {"model": "small", "priority": 1, "cache_salt": "salt"}
    assert ENGINE_BACKENDS["vllm"].filter_request_fields(body) == body
    assert ENGINE_BACKENDS["transformers"].filter_request_fields(body) == {"model": "small"}


async def test_transformers_reports_no_load_and_sends_no_probe():
    assert await ENGINE_BACKENDS["transformers"].fetch_load(probe=None) is None


@pytest.mark.parametrize(
    ("args", "has_gpu", "expected"),
    [
        (make_engine_args(), True, True),
        (make_engine_args(), False, False),
        (make_engine_args(backend="vllm"), False, True),
        (make_engine_args(backend="transformers"), True, False),
        (GatewayArgs(), True, False),
    ],
)
def test_gpu_use_follows_the_resolved_backend(args, has_gpu, expected):
    assert has_gpu_backend(args, has_gpu) is expected


def test_vllm_command_caps_memory_and_passes_api_key_only_in_environment(tmp_path):
    command = build_launch_command(make_engine_args(), "127.0.0.1", 0.5, tmp_path)
    assert command.endpoint.backend == "vllm"
    assert get_flag_value(command, "--gpu-memory-utilization") == "0.45"
    assert get_flag_value(command, "--served-model-name") == command.endpoint.served_model
    assert command.env[API_KEY_ENV_VAR] not in " ".join(command.argv)


def test_transformers_command_binds_to_loopback_and_lifts_thread_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = build_launch_command(make_engine_args(), "127.0.0.2", 0, tmp_path)
    assert command.endpoint.backend == "transformers"
    assert get_flag_value(command, "--host") == "127.0.0.1"
    assert "OMP_NUM_THREADS" not in command.env


def test_pooling_task_selects_vllm_pooling_runner_or_sentence_transformers(tmp_path):
    args = make_engine_args(task="rerank")
    gpu_command = build_launch_command(args, "127.0.0.1", 1, tmp_path)
    assert get_flag_value(gpu_command, "--runner") == "pooling"
    cpu_command = build_launch_command(args, "127.0.0.1", 0, tmp_path)
    assert cpu_command.endpoint.backend == "sentence-transformers"
    assert get_flag_value(cpu_command, "--task") == "rerank"
    assert cpu_command.env[API_KEY_ENV_VAR] == cpu_command.endpoint.key


def test_launch_command_expands_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("WEIGHBRIDGE_USER_HOME", "/home/user")
    command = build_launch_command(make_engine_args(model="~/model"), "127.0.0.1", 0, tmp_path)
    assert get_flag_value(command, "serve") == "/home/user/model"


def test_missing_executable_is_named_in_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="'no-such-server' is not installed"):
        build_launch_command(
            make_engine_args(executable="no-such-server"), "127.0.0.1", 0, tmp_path
        )
