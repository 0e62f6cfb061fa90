"""Limits memory on a shared GPU. Ray allocates fractional GPUs, but does not enforce them."""

import argparse

# The remainder is for the CUDA context, which allocator limits do not count.
_USABLE_MEMORY_FRACTION = 0.9


def compute_memory_fraction(num_gpus: float) -> float:
    return round(_USABLE_MEMORY_FRACTION * num_gpus, 4)


def build_memory_flags(extra_args: list[str], num_gpus: float) -> list[str]:
    """Return the flags that limit vLLM to a fractional `num_gpus`.

    Raises ValueError if `extra_args` would exceed that limit.
    """
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("--gpu-memory-utilization", type=float)
    parser.add_argument("--kv-cache-memory-bytes")
    parser.add_argument("--num-gpu-blocks-override")
    try:
        parsed_args, _ = parser.parse_known_args([flag.replace("_", "-") for flag in extra_args])
    except argparse.ArgumentError as error:
        raise ValueError(f"extra_args: {error}") from None
    if (parsed_args.gpu_memory_utilization or 0) > 1:
        raise ValueError("extra_args: --gpu-memory-utilization is a fraction, such as 0.9")
    if not 0 < num_gpus < 1:
        return []
    if parsed_args.kv_cache_memory_bytes or parsed_args.num_gpu_blocks_override:
        raise ValueError(
            f"extra_args: with num_gpus {num_gpus:g}, a fixed KV cache size would bypass the "
            "memory cap; use --gpu-memory-utilization"
        )
    if parsed_args.gpu_memory_utilization is None:
        return ["--gpu-memory-utilization", str(compute_memory_fraction(num_gpus))]
    if parsed_args.gpu_memory_utilization > num_gpus:
        raise ValueError(
            f"extra_args: --gpu-memory-utilization {parsed_args.gpu_memory_utilization:g} is more "
            f"than its num_gpus of {num_gpus:g}"
        )
    return []
