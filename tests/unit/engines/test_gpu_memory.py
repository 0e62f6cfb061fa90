import pytest

from serve_app.config.applications import EngineArgs
from serve_app.engines.gpu_memory import build_memory_flags


@pytest.mark.parametrize(
    ("extra_args", "num_gpus", "expected_flags"),
    [
        ([], 0.5, ["--gpu-memory-utilization", "0.45"]),
        (["--gpu-memory-utilization", "0.3"], 0.5, []),
        ([], 1, []),
        ([], 0, []),
    ],
)
def test_memory_is_capped_only_for_fractional_gpu(extra_args, num_gpus, expected_flags):
    assert build_memory_flags(extra_args, num_gpus) == expected_flags


@pytest.mark.parametrize(
    "extra_args",
    [
        ["--gpu-memory-utilization", "0.9"],
        ["--gpu_memory_utilization=0.9"],
        ["--gpu-mem", "0.9"],
        ["--gpu-memory-utilization", "most"],
        ["--kv-cache-memory-bytes", "60G"],
    ],
)
def test_flags_that_exceed_gpu_fraction_are_rejected(extra_args):
    with pytest.raises(ValueError, match="extra_args"):
        build_memory_flags(extra_args, 0.5)


def test_percentage_utilization_is_rejected_on_whole_gpu():
    with pytest.raises(ValueError, match="is a fraction"):
        build_memory_flags(["--gpu-memory-utilization", "90"], 1)


@pytest.mark.parametrize("extra_args", [["-tp", "2"], ["--gpu-memory-utilization 0.9"]])
def test_reserved_or_unsplit_flags_are_rejected(extra_args):
    with pytest.raises(ValueError, match="extra_args"):
        EngineArgs(pool="p", model="m", context_window=8, extra_args=extra_args)
