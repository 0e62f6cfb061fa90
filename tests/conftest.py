"""The environment of every test process: loopback only, no telemetry, and temporary state."""

import os
import runpy
import shutil
import tempfile
from pathlib import Path

import pytest

_TESTS_DIRECTORY = Path(__file__).parent
_STARTUP_DIRECTORY = _TESTS_DIRECTORY / "support" / "startup"
_STATE_DIRECTORY = tempfile.mkdtemp(prefix="weighbridge-test-")

# Ray and huggingface_hub read these at import time.
os.environ.update(
    WEIGHBRIDGE_HOME=_STATE_DIRECTORY,
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    VLLM_NO_USAGE_STATS="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    PYTHONPATH=f"{_TESTS_DIRECTORY.parent}{os.pathsep}{_STARTUP_DIRECTORY}",
)
# At Ray's defaults, the timers and telemetry of several idle nodes use most of two cores.
os.environ.update(
    RAY_SERVE_CONTROL_LOOP_INTERVAL_S="0.3",
    RAY_SERVE_METRICS_EXPORT_INTERVAL_MS="60000",
    RAY_enable_metrics_collection="0",
    RAY_task_events_report_interval_ms="0",
    RAY_raylet_report_resources_period_milliseconds="500",
    RAY_memory_monitor_refresh_ms="0",
    # Otherwise each node starts a worker process for each of its logical CPUs.
    RAY_enable_worker_prestart="0",
    RAY_prestart_worker_first_driver="0",
)
runpy.run_path(_STARTUP_DIRECTORY / "sitecustomize.py")

pytest.register_assert_rewrite("tests.support")


def pytest_unconfigure():
    shutil.rmtree(_STATE_DIRECTORY, ignore_errors=True)


@pytest.fixture(scope="session")
def smol_model():
    """The name of a small model whose weights and tokenizer are downloaded."""
    from tests.support.tokenizers import SMOL, download_smol

    download_smol()
    return SMOL


@pytest.fixture(scope="session")
def qwen_tokenizer(tmp_path_factory):
    """The path of a tokenizer with Qwen's vocabulary and a template that renders tools."""
    from tests.support.tokenizers import write_qwen_tokenizer

    return write_qwen_tokenizer(tmp_path_factory.mktemp("qwen"))


@pytest.fixture(scope="session")
def parts_tokenizer(tmp_path_factory):
    """The path of a tokenizer whose template iterates over content parts and renders all fields."""
    from tests.support.tokenizers import write_content_parts_tokenizer

    return write_content_parts_tokenizer(tmp_path_factory.mktemp("parts"))


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import PostgresServer

    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def embedding_model(tmp_path_factory):
    """The path of a tiny static embedding model."""
    from tests.support.embedding_model import write_embedding_model

    return write_embedding_model(tmp_path_factory.mktemp("embedding"))


@pytest.fixture(scope="session")
def embedder(embedding_model):
    from serve_app.text.embedding.loader import load_embedder

    return load_embedder(embedding_model)
