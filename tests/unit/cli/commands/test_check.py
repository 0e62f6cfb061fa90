"""`weighbridge check` and `weighbridge key`."""

import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from serve_app.cli.main import app
from serve_app.config.api_keys import hash_api_key

CONFIGS_DIRECTORY = Path(__file__).parents[4] / "configs"


def invoke_check(tmp_path, text, encoding="utf-8"):
    file = tmp_path / "config.yaml"
    file.write_bytes(text.encode(encoding))
    return CliRunner().invoke(app, ["check", str(file)])


def read_example_config(name):
    return (CONFIGS_DIRECTORY / f"{name}.yaml").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["external", "local"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shipped_configs_are_valid_with_crlf_in_each_encoding(tmp_path, name, encoding):
    result = invoke_check(tmp_path, read_example_config(name).replace("\n", "\r\n"), encoding)
    assert result.exit_code == 0, result.output


INVALID_CONFIG_CASES = [
    ("external", "num_replicas: 1", "num_replica: 1", "did you mean num_replicas?"),
    (
        "local",
        "      task: embed\n      model",
        "      task: rerank\n      model",
        "is rerank, but pool 'embed' has task embed",
    ),
    ("local", "pools: [embed]", "pools: [embed, small]", "pool 'small' has task generate"),
    ("external", "keep_ratio:", "keep_ration:", "paragraph_rank.keep_ration: unknown key"),
    ("external", "keep_ratio: 0.55", "keep_ratio: 55", "less than or equal to 1, not 55"),
    ("external", "window: 1h", "window: 1 hour", "'1 hour' is not a duration"),
    ("external", "96000", '"96000"', "single_request_max_tokens: Input should be a valid integer"),
    ("external", "summarize_first, p", "summarise_first, p", "not 'summarise_first'"),
    ("external", "pools: [small, large]", "pools: [small, big]", "no pool is named 'big'"),
    ("external", "department: research", "department: sales", "no department is named 'sales'"),
    ("external", '"重大风险"', '"(?=a)"', "is not an RE2 pattern"),
    ("external", "name: Ingress", "name: Ingres", "'Ingres' is not one of"),
    ("external", "name: Router", "name: Router\n        num_replicas: 2", "exactly one Router"),
    ("external", "graph:gateway", "graph:gatway", "import_path"),
    ("external", "database:", "data_base:", "args.data_base: unknown key"),
    ("external", "port: 8000", "port: 8000\n  port: 8001", "duplicate key 'port'"),
    ("external", '"134217728"', '"1000"', "must be above max_body_bytes"),
    ("external", "applications:", "applications: 3\nother:", "applications"),
    ("external", "http://127.0.0.1:8001", "127.0.0.1:8001", "is not a URL"),
    ("external", "route_prefix: /", "route_prefix: null", "required for a gateway"),
    ("external", "name: Ingress", "name: Router", "appears more than once"),
    ("external", ":8001]", ":8001/v1/chat/completions]", "the server's address alone"),
    ("external", "sqlite:///ledger.db", "ledger.db", "must be sqlite:///FILE"),
    (
        "external",
        "summary_model: small",
        "summary_model: smal",
        "'smal' is not a pool or a Summarizer",
    ),
    (
        "external",
        "preserve_order: true",
        "reranker: ranks",
        "'ranks' is not a Reranker application",
    ),
    (
        "production",
        "model: BAAI/",
        "kind: token-classification\n      model: BAAI/",
        "must be of kind cross-encoder or embedding",
    ),
    ("production", "max_replicas: 4", "max_replica: 4", "did you mean max_replicas?"),
    ("local", "pool: large", "pool: big", "no engine application serves it"),
    ("local", "[--dtype, float32]", "[--port=1]", "must not contain --port"),
]


@pytest.mark.parametrize(
    ("name", "original", "replacement", "expected_message"),
    INVALID_CONFIG_CASES,
    ids=[case[2] for case in INVALID_CONFIG_CASES],
)
def test_invalid_config_is_reported_with_its_cause(
    tmp_path, name, original, replacement, expected_message
):
    result = invoke_check(tmp_path, read_example_config(name).replace(original, replacement, 1))
    assert result.exit_code == 1
    assert expected_message in result.output


@pytest.mark.parametrize("plaintext_key", ["[wb-secret]", "wb-secret"])
def test_plaintext_key_in_key_sha256_is_not_echoed(tmp_path, plaintext_key):
    result = invoke_check(
        tmp_path, re.sub(r"\[c6fd\w+\]", plaintext_key, read_example_config("external"))
    )
    assert "apps[0].key_sha256" in result.output
    assert "wb-secret" not in result.output


@pytest.mark.parametrize("text", ["", "a: [", "- 1"])
def test_error_is_reported_when_file_is_not_a_yaml_mapping(tmp_path, text):
    assert invoke_check(tmp_path, text).output.startswith("error: ")


def test_key_command_prints_key_and_matching_hash():
    key, line = CliRunner().invoke(app, ["key"]).stdout.splitlines()
    assert line == f"key_sha256: [{hash_api_key(key.removeprefix('key: '))}]"


def test_engines_of_one_embedding_model_must_run_the_same_weights(tmp_path):
    text = read_example_config("local")
    second_engine = text[text.index("\n  - name: embed") :].replace("name: embed", "name: second")
    assert invoke_check(tmp_path, text + second_engine).exit_code == 0
    result = invoke_check(tmp_path, text + second_engine.replace("97m", "311m"))
    assert result.exit_code == 1
    assert "whose vectors are not comparable" in result.output


def test_context_window_above_max_seq_length_is_an_error(tmp_path):
    (tmp_path / "config.json").write_text('{"max_position_embeddings": 8192}')
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 256}')
    result = invoke_check(
        tmp_path, re.sub(r"ibm-granite/\S+", str(tmp_path), read_example_config("local"))
    )
    assert result.exit_code == 1
    assert "context_window 8192 is above the max_seq_length" in result.output
