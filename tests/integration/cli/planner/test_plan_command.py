"""`weighbridge plan`."""

import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from serve_app.cli.main import app
from serve_app.cli.planner.deployed_fleet import parse_deployed_fleet
from serve_app.config.serve_file import find_deployment

CONFIGS_DIRECTORY = Path(__file__).parents[4] / "configs"


@pytest.fixture
def invoke_plan(tmp_path):
    trace = tmp_path / "trace.csv"
    rows = "0,20000,10,helpdesk\n" * 4 + "50,100000,10,research-annual-report\n"
    trace.write_text("arrival_s,input_tokens,output_tokens,app\n" + rows)
    return lambda *options: CliRunner().invoke(app, ["plan", str(trace), *map(str, options)])


def test_plan_lists_assumptions_when_given_only_a_trace(invoke_plan, tmp_path):
    result = invoke_plan("--plot", tmp_path / "plan.svg")
    assert result.exit_code == 0
    assert "Cheapest fleet: " in result.stdout and "(assumed)" in result.stdout
    assert "Replicas of large" in (tmp_path / "plan.svg").read_text()


def test_exit_code_is_3_when_target_is_unreachable(invoke_plan, tmp_path):
    result = invoke_plan(
        "--max-replicas", 1, "--p95-wait", 0, "--json", "--plot", tmp_path / "plan.png"
    )
    assert result.exit_code == 3
    assert json.loads(result.stdout)["cheapest"] is None
    assert "No fleet up to 1 x small + 1 x large" in result.stderr


def test_pools_and_policies_are_loaded_from_config(invoke_plan):
    config = ("--config", CONFIGS_DIRECTORY / "external.yaml")
    assert "--pool small=TOKENS" in invoke_plan(*config).stderr
    result = invoke_plan(*config, "--pool", "small=32768", "--pool", "large=131072", "--json")
    report = json.loads(result.stdout)
    assert report["configured"]["replicas"] == {"small": 1, "large": 1}
    assert report["cheapest"]["shrunk"] == 0.2


def test_ray_service_is_planned_unless_kv_cache_is_below_context_window(invoke_plan):
    config = ("--config", CONFIGS_DIRECTORY / "kuberay.yaml")
    assert "chat-128k" in invoke_plan(*config).stdout
    assert (
        "chat-128k has a KV cache of 95,000 tokens"
        in invoke_plan(*config, "--kv-tokens", 95000).stderr
    )


def test_short_utf8_trace_with_accents_is_decoded_as_utf8(invoke_plan, tmp_path):
    rows = "".join(f"{i},6758,500,Foë Dévä-Saçtünü\n" for i in range(6))
    (tmp_path / "trace.csv").write_bytes(
        f"arrival_s,input_tokens,output_tokens,app\n{rows}".encode()
    )
    assert "Foë Dévä-Saçtünü" in invoke_plan().stdout


def test_managed_pool_cost_and_replica_bounds_come_from_deployment():
    document = yaml.safe_load((CONFIGS_DIRECTORY / "local.yaml").read_text(encoding="utf-8"))
    _, small, large, _ = document["applications"]
    small["deployments"] = [{"name": "Engine", "num_replicas": 3}]
    large["deployments"] = [{"name": "Engine"}]
    large["args"]["tensor_parallel_size"] = 4
    find_deployment(large, "Engine")["autoscaling_config"] = {"min_replicas": 0, "max_replicas": 5}
    small, large, _ = parse_deployed_fleet(document).pools.values()
    assert (small.window, small.cost, small.configured) == (2048, 1, 3)
    assert (large.cost, large.fewest, large.most) == (4, 1, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--prefill", "huge=5"], "no pool is named 'huge'"),
        (["--decode", "0"], "--decode 0"),
        (["--pool", "4096"], "a name and a context window"),
        (["--plot", "plan.gif"], "--plot must be"),
    ],
)
def test_invalid_option_is_reported(invoke_plan, options, message):
    result = invoke_plan(*options)
    assert result.exit_code == 1 and message in result.stderr


def test_embedding_requests_and_pools_are_left_out_of_the_plan(invoke_plan, tmp_path):
    rows = "0,100,10,chat\n1,100,10,\n2,5000,1,embed\n"
    (tmp_path / "trace.csv").write_text(f"arrival_s,input_tokens,output_tokens,model\n{rows}")
    output = invoke_plan("--config", CONFIGS_DIRECTORY / "local.yaml").stdout
    assert "not planned: embed" in output
    assert "2 requests over" in output
