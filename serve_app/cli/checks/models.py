"""Checks an application's settings against its model's config, tokenizer and weight size."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from serve_app.cli.checks import architecture
from serve_app.cli.checks.deployment import ResolvedDeployment
from serve_app.cli.checks.findings import SkippedCheck
from serve_app.cli.checks.flags import parse_flags, parse_hf_overrides
from serve_app.cli.checks.model_files import ModelFiles, ModelFileUnavailableError
from serve_app.cli.checks.nodes import NodeType
from serve_app.config.applications import RerankerArgs, ServerArgs
from serve_app.config.serve_file import RawConfig
from serve_app.engines.gpu_memory import compute_memory_fraction

# With any of these, weight memory per GPU cannot be derived from the size on disk.
_WEIGHT_RESIZING_FLAGS = (
    "--quantization", "-q", "--cpu-offload-gb", "--pipeline-parallel-size", "-pp",
    "--enable-expert-parallel", "--language-model-only",
)  # fmt: skip


def check_model_compatibility(
    deployment: ResolvedDeployment, node_types: list[NodeType], online: bool
) -> Iterator[str]:
    """`node_types` are those on which `deployment` can be scheduled."""
    args = deployment.args
    if isinstance(args, ServerArgs):
        flags = parse_flags(args.extra_args)
        files = ModelFiles(args.model, online, flags.get("--revision"))
    elif isinstance(args, RerankerArgs) and args.model and deployment.gpu_count and node_types:
        flags, files = {}, ModelFiles(args.model, online)
    else:
        return
    try:
        overrides = parse_hf_overrides(flags)
    except ValueError as error:
        yield f"{deployment}: --hf-overrides must be a JSON object: {error}"
        return

    def run_check(check_name: str, check: Callable[[], Iterator[str]]) -> Iterator[str]:
        try:
            yield from check()
        except ModelFileUnavailableError as unavailable_error:
            yield SkippedCheck(f"the {check_name} of {deployment}: {unavailable_error}")
        except TypeError, ValueError, AttributeError, KeyError:
            yield SkippedCheck(f"the {check_name} of {deployment}: unrecognized model file format")

    def run_all_checks() -> Iterator[str]:
        config = architecture.resolve_text_config(files.read_json("config.json"), overrides)
        if isinstance(args, ServerArgs):
            yield from run_check(
                "window", lambda: _check_model_dimensions(deployment, args, config)
            )
            yield from run_check(
                "tokenizer", lambda: _check_tokenizer(deployment, args, config, files)
            )
        if isinstance(args, ServerArgs) and args.get_task() != "generate":
            yield from _check_max_seq_length(deployment, args, files)
        if deployment.gpu_count and node_types:
            yield from run_check(
                "memory", lambda: _check_gpu_memory(deployment, flags, config, files, node_types)
            )

    yield from run_check("model", run_all_checks)


def _check_model_dimensions(
    deployment: ResolvedDeployment, args: ServerArgs, config: RawConfig
) -> Iterator[str]:
    head_count = config.get("num_attention_heads", 0)
    if deployment.uses_gpu and head_count % args.tensor_parallel_size:
        yield (
            f"{deployment}: tensor_parallel_size {args.tensor_parallel_size} does not divide the "
            f"{head_count} attention heads of {args.model}"
        )
    if (max_window := architecture.compute_max_context_window(config)) is None:
        raise ModelFileUnavailableError(f"the config of {args.model} has no maximum length")
    if args.context_window > max_window:
        yield (
            f"{deployment}: context_window {args.context_window} is above the {max_window} of "
            f"{args.model}. To extend it with YaRN, --hf-overrides must raise "
            "max_position_embeddings as well as set rope_parameters"
        )


def _check_max_seq_length(
    deployment: ResolvedDeployment, args: ServerArgs, files: ModelFiles
) -> Iterator[str]:
    """Both backends enforce this limit, which is often below the number of positions."""
    with suppress(ModelFileUnavailableError):
        max_length = files.read_json("sentence_bert_config.json").get("max_seq_length")
        if max_length and args.context_window > max_length:
            yield (
                f"{deployment}: context_window {args.context_window} is above the max_seq_length "
                f"of {args.model}, {max_length}"
            )


def _check_tokenizer(
    deployment: ResolvedDeployment, args: ServerArgs, config: RawConfig, files: ModelFiles
) -> Iterator[str]:
    if args.tokenizer in (None, args.model):
        return
    vocabulary = _load_vocabulary(ModelFiles(str(args.tokenizer), files.online))
    message_prefix = f"{deployment}: tokenizer {args.tokenizer}"
    if (vocab_size := config.get("vocab_size")) and len(vocabulary) > vocab_size:
        yield f"{message_prefix} has {len(vocabulary)} tokens, and {args.model} only {vocab_size}"
    elif vocabulary != _load_vocabulary(files):
        yield f"{message_prefix} assigns different token IDs than {args.model}"


def _load_vocabulary(files: ModelFiles) -> dict[str, int]:
    vocabulary = files.read_json("tokenizer.json")["model"]["vocab"]
    if isinstance(vocabulary, dict):
        return vocabulary
    return {token: index for index, (token, _) in enumerate(vocabulary)}


def _check_gpu_memory(
    deployment: ResolvedDeployment,
    flags: dict[str, str],
    config: RawConfig,
    files: ModelFiles,
    node_types: list[NodeType],
) -> Iterator[str]:
    """Ignores activation memory, so a reported deployment is certain to fail at startup."""
    if resizing_flags := [flag for flag in _WEIGHT_RESIZING_FLAGS if flag in flags]:
        raise ModelFileUnavailableError(f"{resizing_flags[0]} changes the weight memory per GPU")
    required_bytes = files.get_weight_bytes() * architecture.get_loaded_weight_ratio(config)
    kv_bytes = 0
    if isinstance(args := deployment.args, ServerArgs):
        gpu_count = args.tensor_parallel_size
        value_bytes = 2 if flags.get("--kv-cache-dtype", "auto") == "auto" else 1
        kv_bytes = (
            architecture.compute_kv_bytes_per_token(config, gpu_count, value_bytes)
            * args.context_window
            # An encoder, as most pooling models are, has no KV cache.
            * (args.get_task() == "generate")
        )
        required_bytes = required_bytes / gpu_count + kv_bytes
    description = "weights and the KV cache of one context_window" if kv_bytes else "weights"
    gpu_fraction = float(
        flags.get("--gpu-memory-utilization")
        or compute_memory_fraction(min(deployment.gpu_count, 1))
    )
    for node_type in node_types:
        if node_type.gpu_memory_gib is None:
            yield SkippedCheck(
                f"the memory of {deployment}: the GPU of {node_type.name} is unknown"
            )
        elif required_bytes / 2**30 > gpu_fraction * node_type.gpu_memory_gib:
            yield (
                f"{deployment}: {description} require {required_bytes / 2**30:.1f} GiB per GPU, "
                f"but the limit is {gpu_fraction * node_type.gpu_memory_gib:.1f} GiB on "
                f"{node_type.name}; allocate more GPU memory"
            )
