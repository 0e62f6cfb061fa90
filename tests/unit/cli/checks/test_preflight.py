"""`weighbridge check` on cluster files, model files, and settings that fail only once deployed."""

import json
from pathlib import Path

import huggingface_hub.constants
import pytest
from typer.testing import CliRunner

from serve_app.cli.checks.architecture import compute_max_context_window, resolve_text_config
from serve_app.cli.checks.flags import parse_flags, parse_hf_overrides
from serve_app.cli.commands.check import load_serve_file
from serve_app.cli.main import app

REPOSITORY_ROOT = Path(__file__).parents[4]
SERVE_FILE, CLUSTER_FILE, KUBERAY_FILE = (
    "configs/production.yaml",
    "cluster.yaml",
    "configs/kuberay.yaml",
)
MODEL = "Qwen/Qwen3-30B-A3B-Instruct-2507-FP8"
# The dimensions of `MODEL`.
MODEL_CONFIG = {
    "max_position_embeddings": 262144, "num_hidden_layers": 48, "num_attention_heads": 32,
    "num_key_value_heads": 4, "head_dim": 128, "vocab_size": 3, "torch_dtype": "bfloat16",
}  # fmt: skip


@pytest.fixture(autouse=True)
def empty_hub_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


@pytest.fixture
def invoke_check(tmp_path):
    def run_command(*edits, files=(SERVE_FILE, CLUSTER_FILE), options=()):
        texts = {name: (REPOSITORY_ROOT / name).read_text(encoding="utf-8") for name in files}
        for original, replacement in edits:
            name = next(name for name in files if original in texts[name])
            texts[name] = texts[name].replace(original, replacement, -1 if original == MODEL else 1)
        paths = [tmp_path / Path(name).name for name in files]
        for path, text in zip(paths, texts.values(), strict=True):
            path.write_text(text, encoding="utf-8")
        return CliRunner().invoke(
            app, ["check", *map(str, paths), *options], catch_exceptions=False
        )

    return run_command


def create_model_directory(directory, vocabulary="abc", weight_gib=29.1, **config):
    directory.mkdir(parents=True)
    for name, content in {
        "config.json": MODEL_CONFIG | config,
        "tokenizer.json": {
            "model": {"vocab": {token: index for index, token in enumerate(vocabulary)}}
        },
        "model.safetensors.index.json": {"metadata": {"total_size": int(weight_gib * 2**30)}},
    }.items():
        (directory / name).write_text(json.dumps(content))
    return str(directory)


@pytest.mark.parametrize(
    "files", [[SERVE_FILE], [CLUSTER_FILE], [CLUSTER_FILE, SERVE_FILE], [KUBERAY_FILE]], ids=str
)
def test_shipped_files_are_valid(invoke_check, files):
    result = invoke_check(files=files)
    assert result.exit_code == 0, result.output


def test_skipped_checks_are_reported_without_failing(invoke_check):
    output = invoke_check(files=[SERVE_FILE]).output
    assert f"not checked: the model of chat-32k's Engine: {MODEL} is not in the hub cache" in output
    assert "not checked: placement" in output
    result = invoke_check(("{CPU: 48, GPU: 4, engine_node: 1}", "{}"))
    assert (result.exit_code, "not checked: placement" in result.output) == (0, True)


@pytest.mark.parametrize(
    "name", ["RAY_SERVE_HAPROXY_RETRIES", "RAY_SERVE_HAPROXY_OBSERVE_ERROR_LIMIT"]
)
def test_missing_haproxy_variable_is_a_warning_only_when_haproxy_is_enabled(invoke_check, name):
    assert "warning" not in invoke_check().output
    result = invoke_check((name, "OTHER"))
    assert (result.exit_code, result.output.count("warning: ")) == (0, 1)
    assert f"add {name}" in result.stderr
    assert "warning" not in invoke_check((name, "OTHER"), ('HA_PROXY: "1"', 'HA_PROXY: "0"')).output


def test_low_max_ongoing_requests_on_a_worker_is_a_warning(invoke_check):
    result = invoke_check(("name: Estimator", "name: Estimator\n        max_ongoing_requests: 4"))
    assert result.exit_code == 0
    assert "Estimator: remove max_ongoing_requests" in result.stderr


SECOND_GATEWAY = """applications:
  - name: other
    route_prefix: /other
    import_path: deployments.graph:gateway
    args: {database_env: WEIGHBRIDGE_DATABASE_URL}
    deployments:
      - name: Router
        user_config:
          pools: [{name: p, urls: ["http://127.0.0.1:1"], tokenizer: t}]
          models: {m: {pools: [p]}}
          departments: {d: {}}
          apps: [{app: a, department: d, key_sha256: []}]
"""
SQLITE_EDIT = ("database_env: WEIGHBRIDGE_DATABASE_URL", "database: sqlite:///ledger.db")
PRIORITY_ARGS = "[--scheduling-policy, priority]"
PREFLIGHT_ERROR_CASES = [
    ('RAY_SERVE_ENABLE_HA_PROXY: "1"', 'OTHER: "1"', "add RAY_SERVE_ENABLE_HA_PROXY"),
    ('OPTIMIZED: "1"', 'OPTIMIZED: "0"', "add RAY_SERVE_THROUGHPUT_OPTIMIZED"),
    ("applications:\n", SECOND_GATEWAY, "other and gateway share a database"),
    (*SQLITE_EDIT, "a SQLite ledger is lost if its node is replaced"),
    ("backend: vllm", "backend: auto", "the GPU nodes start at zero"),
    ("backend: vllm", "backend: transformers", "is CPU-only, but num_gpus is 1"),
    (", target_ongoing_requests: 16", "", "set autoscaling_config.target_ongoing_requests"),
    ("min_replicas: 1, max_replicas: 4", "min_replicas: 5, max_replicas: 4", "min_replicas (5)"),
    ("min_replicas: 1, max_replicas: 3", "min_replicas: 0, max_replicas: 3", "1 or more"),
    ("num_gpus: 2", "num_gpus: 1", "num_gpus is 1, but tensor_parallel_size is 2"),
    ("num_gpus: 2", "num_gpus: 1.5", "must be an integer"),
    ("          num_gpus: 2\n", "", "must set num_gpus: 2"),
    (PRIORITY_ARGS, "[--gpu-memory-utilization=0.9]", "more than its num_gpus of 0.7"),
    (PRIORITY_ARGS, "[--hf-overrides, '[1]']", "--hf-overrides must be a JSON object"),
    ("{engine_node: 0.001}", "{engine_nod: 0.001}", "no node type fits a replica"),
    ("{engine_node: 0.001}", "{engine_node: some}", "must be a number"),
    ("GPU: 4,", "GPU: 1,", "chat-128k's Engine: no node type fits a replica"),
    ("max_replicas: 4,", "max_replicas: 13,", "at max_replicas, no capacity for 1 of its 13"),
    ("num_replicas: 2", "num_replicas: 40", "at min_replicas, no capacity"),
    ("max_workers: 7", "max_workers: 3", "(max_workers: 3)"),
    # These sum to less than three GPUs, but no two of them fit on one GPU.
    ("num_gpus: 0.15", "num_gpus: 0.6", "Reranker: with all deployments at max_replicas"),
    (
        "    max_workers: 3",
        "    max_workers: 2",
        "summarizer: at max_replicas, an upgrade has no capacity",
    ),
]
INVALID_CLUSTER_CASES = [
    ("idle_timeout_minutes", "idle_timeout_minute", "did you mean idle_timeout_minutes?"),
    ("min_workers: 0", "min_worker: 0", "available_node_types.engines.min_worker: unknown key"),
    ("security_group:", "security_groups:", "did you mean security_group?"),
    ("GPU: 4,", "GPU: four,", "resources.GPU: must be of type integer"),
    ("head_node_type: head", "head_node_type: hed", "must be one of"),
    ("type: aws", "type: awz", "Unsupported node provider"),
    ("min_workers: 0", "min_workers: 5", "min_workers is above max_workers"),
    ("region: us-west-2", "region: 2027-01-01", "not JSON-serializable"),
    ("auth_mode: token", "auth_mode: disabled", "any client of Ray's ports run code"),
    ("10.0.0.0/8", "0.0.0.0/0", "opens ports 8000 to 8000 to 0.0.0.0/0"),
    ("IpRanges: [", "Ipv6Ranges: [{CidrIpv6: '::/0'}, ", "to ::/0"),
    ("10.0.0.0/8", "10.0.0/8", "is not a valid CIDR range"),
]


@pytest.mark.parametrize(
    "case", PREFLIGHT_ERROR_CASES + INVALID_CLUSTER_CASES, ids=lambda case: case[2]
)
def test_preflight_error_fails_check_but_file_still_loads(invoke_check, tmp_path, case):
    result = invoke_check(case[:2])
    assert result.exit_code == 1
    assert case[2] in result.output
    load_serve_file(tmp_path / "production.yaml")


@pytest.mark.parametrize(
    "edits",
    [
        [("backend: vllm", "backend: auto"), ("min_workers: 0", "min_workers: 1")],
        [(PRIORITY_ARGS, "[--gpu_memory_utilization, '0.5']")],
        [("tensor_parallel_size: 2", "tensor_parallel_size: 1"),
         ("500,000 tokens\n      extra_args: [", "\n      extra_args: [-pp, '2', ")],
        [("    max_workers: 3", "    max_workers: 2"),
         ("- name: Summarizer", "- name: Summarizer\n        max_surge_percent: 0")],
        [("FromPort: 8000", "FromPort: 443"), ("ToPort: 8000", "ToPort: 443"),
         ("10.0.0.0/8", "0.0.0.0/0")],
    ],
)  # fmt: skip
def test_check_passes_when_edits_are_consistent(invoke_check, edits):
    result = invoke_check(*edits)
    assert result.exit_code == 0, result.output


def test_sqlite_router_outside_head_node_is_reported_without_cluster_file(invoke_check):
    assert "a SQLite ledger is on the head" in invoke_check(SQLITE_EDIT, files=[SERVE_FILE]).output


@pytest.mark.parametrize(
    ("original", "replacement", "expected_message"),
    [
        ("type: None", "type: NewCluster", 'must be "None"'),
        ("maxReplicas: 4", "maxReplicas: 1", "no capacity"),
        ("enableInTreeAutoscaling: true", "", "no node type fits"),
        ("num_replicas: 2", "num_replica: 2", "did you mean num_replicas?"),
        ("serveConfigV2:", "serveConfig:", "lacks 'serveConfigV2'"),
        ('GPU: "4"', 'GPU: "four"', "is not valid"),
        ("kind: RayService", "kind: RayJob", "none is a RayService"),
    ],
)
def test_ray_service_errors_are_reported_for_serve_file_and_cluster(
    invoke_check, original, replacement, expected_message
):
    result = invoke_check((original, replacement), files=[KUBERAY_FILE])
    assert (result.exit_code, expected_message in result.output) == (1, True), result.output


def test_model_files_are_read_from_hub_cache(invoke_check, tmp_path):
    cache_directory = tmp_path / "hub" / f"models--{MODEL.replace('/', '--')}"
    create_model_directory(cache_directory / "snapshots" / "abc")
    (cache_directory / "refs").mkdir()
    (cache_directory / "refs" / "main").write_text("abc")
    result = invoke_check()
    assert (result.exit_code, "chat-" in result.output) == (0, False), result.output


def test_model_files_are_downloaded_only_with_online_flag(invoke_check, tmp_path, monkeypatch):
    model_directory = Path(
        create_model_directory(tmp_path / "model", max_position_embeddings=40960)
    )
    downloaded_files = []

    def download_file(name, file, revision):
        downloaded_files.append(file)
        return str(model_directory / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    assert (invoke_check().exit_code, downloaded_files) == (0, [])
    assert "131072 is above the 40960" in invoke_check(options=["--online"]).output


@pytest.mark.parametrize(
    ("model_options", "expected_message"),
    [
        ({"max_position_embeddings": 40960}, "context_window 131072 is above the 40960"),
        ({"num_attention_heads": 9}, "does not divide the 9 attention heads"),
        (
            {"weight_gib": 38},
            "context_window require 41.0 GiB per GPU, but the limit is 40.5 GiB on engines",
        ),
    ],
)
def test_check_fails_when_settings_conflict_with_model_config(
    invoke_check, tmp_path, model_options, expected_message
):
    result = invoke_check((MODEL, create_model_directory(tmp_path / "model", **model_options)))
    assert (result.exit_code, expected_message in result.output) == (1, True), result.output


def test_check_fails_when_weights_exceed_gpu_fraction(invoke_check, tmp_path):
    result = invoke_check(
        ("BAAI/bge-reranker-v2-m3", create_model_directory(tmp_path / "model", weight_gib=8))
    )
    assert "Reranker: weights require 8.0 GiB per GPU, but the limit is 6.1 GiB" in result.output


@pytest.mark.parametrize(
    ("vocabulary", "expected_message"),
    [("abc", "yaml: valid\n"), ("cba", "different token IDs"), ("abcd", "has 4 tokens")],
)
def test_tokenizer_vocabulary_must_match_model_vocabulary(
    invoke_check, tmp_path, vocabulary, expected_message
):
    tokenizer = create_model_directory(tmp_path / "tokenizer", vocabulary)
    result = invoke_check(
        (MODEL, create_model_directory(tmp_path / "model")),
        ("pool: chat-32k", f"pool: chat-32k\n      tokenizer: {tokenizer}"),
        files=[SERVE_FILE],
    )
    assert expected_message in result.output


YARN_OVERRIDES_PREFIX = '{"rope_parameters": {"rope_type": "yarn", "factor": 4}'


@pytest.mark.parametrize(
    ("config", "extra_args", "expected_window"),
    [
        ({}, [], 1000),
        ({"seq_length": 500}, [], 500),
        ({"model_max_length": 3000}, [], 3000),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, [], 2000),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, [], 1000),
        ({"rope_parameters": {"full": {"rope_type": "dynamic", "factor": 3}}}, [], 3000),
        ({"model_type": "gemma3", "rope_scaling": {"type": "linear", "factor": 8}}, [], 1000),
        ({"text_config": {"max_position_embeddings": 700}}, [], 700),
        ({}, ["--hf-overrides", YARN_OVERRIDES_PREFIX + "}"], 1000),
        (
            {},
            ["--hf_overrides=" + YARN_OVERRIDES_PREFIX + ', "max_position_embeddings": 4000}'],
            4000,
        ),
        ({}, ["--hf-overrides.max_position_embeddings", "5000"], 5000),
    ],
)
def test_max_context_window_matches_vllm_derivation(config, extra_args, expected_window):
    overrides = parse_hf_overrides(parse_flags(extra_args))
    config = resolve_text_config({"max_position_embeddings": 1000} | config, overrides)
    assert compute_max_context_window(config) == expected_window


def test_check_fails_when_declared_gpus_exceed_instance_type(invoke_check):
    result = invoke_check(("InstanceType: g6e.12xlarge", "InstanceType: g6e.2xlarge"))
    assert "declares 4 GPUs, but a g6e.2xlarge has 1" in result.output
