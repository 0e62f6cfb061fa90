"""Derives a model's context window and memory use from its config.json, as vLLM does."""

from serve_app.config.serve_file import RawConfig

_MAX_LENGTH_KEYS = (
    "max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_target_positions",
    "max_sequence_length", "max_seq_length", "seq_len",
)  # fmt: skip
# For these RoPE types, the configured length already includes the scaling factor.
_PRESCALED_ROPE_TYPES = {
    "su", "longrope", "llama3", "yarn", "deepseek_yarn", "deepseek_llama_scaling", "proportional",
}  # fmt: skip


def resolve_text_config(config: RawConfig, overrides: RawConfig) -> RawConfig:
    """Returns the language model's settings, with `--hf-overrides` applied."""
    if isinstance(nested_config := config.get("text_config"), dict):
        config, overrides = config | nested_config, overrides.get("text_config", {})
    return _normalize_rope_parameters(config) | _normalize_rope_parameters(overrides)


def _normalize_rope_parameters(config: RawConfig) -> RawConfig:
    rope_scaling = config.get("rope_scaling")
    return config | {"rope_parameters": rope_scaling} if rope_scaling else config


def compute_max_context_window(config: RawConfig) -> int | None:
    model_max_length = config.get("model_max_length")
    base_length = model_max_length or min(
        (config[key] for key in _MAX_LENGTH_KEYS if config.get(key)), default=0
    )
    rope, factor = config.get("rope_parameters") or {}, 1.0
    if "gemma3" not in config.get("model_type", ""):
        # There is either one set of parameters, or one for each type of layer.
        for layer_rope in [value for value in rope.values() if isinstance(value, dict)] or [rope]:
            if layer_rope.get("rope_type", layer_rope.get("type")) not in _PRESCALED_ROPE_TYPES:
                factor = layer_rope.get("factor") or factor
    return int(max(base_length * factor, model_max_length or 0)) or None


def compute_kv_bytes_per_token(config: RawConfig, gpu_count: int, value_bytes: int) -> int:
    """Per GPU. Returns 0 unless every layer uses full attention; other types need less memory."""
    has_sliding_window = config.get("sliding_window") and config.get("use_sliding_window", True)
    other_layer_types = set(config.get("layer_types") or ()) - {"full_attention"}
    unsupported_prefixes = (
        "kv_lora_rank",
        "mamba",
        "hybrid",
        "linear_",
        "attention_chunk",
        "multi_query",
    )
    head_count, layer_count = config.get("num_attention_heads"), config.get("num_hidden_layers")
    if (
        has_sliding_window
        or other_layer_types
        or not (head_count and layer_count)
        or any(key.startswith(unsupported_prefixes) for key in config)
    ):
        return 0
    head_dim = config.get("head_dim") or config.get("hidden_size", 0) // head_count
    kv_head_count = max((config.get("num_key_value_heads") or head_count) // gpu_count, 1)
    return int(2 * layer_count * kv_head_count * head_dim * value_bytes)


def get_loaded_weight_ratio(config: RawConfig) -> float:
    """Loaded size over size on disk: on a GPU, float32 weights are loaded in half precision."""
    return 0.5 if (config.get("dtype") or config.get("torch_dtype")) == "float32" else 1
