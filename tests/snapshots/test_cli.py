"""Commands, parameters, defaults, environment variables and `--json` keys.

`spans`, `analyze` and `diff` print the gateway's responses, which `test_gateway_api.py` covers.
"""

import asyncio
import json
import re

from typer.main import get_command
from typer.testing import CliRunner

from serve_app.cli.credentials import load_credentials, save_credentials
from serve_app.cli.main import app
from tests.snapshots.snapshot import REPOSITORY_ROOT, assert_snapshot, list_key_paths


def describe_parameter(parameter):
    attributes = {
        "type": parameter.type_descriptor.annotation.__name__,
        "required": parameter.required or None,
        "multiple": parameter.multiple or parameter.nargs == -1 or None,
        "default": parameter.default,
        "min": parameter.min,
        "max": parameter.max,
        "envvar": parameter.envvar,
    }
    names = "/".join([*parameter.opts, *parameter.secondary_opts])
    values = [f"{key}={value}" for key, value in attributes.items() if value is not None]
    return " ".join([names, *values])


def run_json_command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"])
    assert result.exit_code == 0, result.output
    return list_key_paths(arguments[0], json.loads(result.stdout))


def test_commands_match_snapshot():
    lines = []
    for name, command in get_command(app).commands.items():
        lines.append(name)
        for index, parameter in enumerate(command.params):
            kind = "option" if parameter.param_type_name == "option" else f"argument {index}"
            lines.append(f"{name} {kind} {describe_parameter(parameter)}")
    assert_snapshot("cli_commands.txt", lines)


def test_environment_variables_match_snapshot():
    paths = [
        *REPOSITORY_ROOT.glob("serve_app/**/*.py"),
        *REPOSITORY_ROOT.glob("deployments/**/*.py"),
    ]
    source = "".join(path.read_text(encoding="utf-8") for path in paths)
    assert_snapshot(
        "environment_variables.txt", re.findall(r'"((?:WEIGHBRIDGE|OPENAI)_\w+)"', source)
    )


def test_plan_json_matches_snapshot(tmp_path):
    trace_path = tmp_path / "trace.csv"
    rows = "0,20000,10,helpdesk\n" * 4 + "50,100000,10,research-annual-report\n"
    trace_path.write_text("arrival_s,input_tokens,output_tokens,app\n" + rows)
    options = ["--config", REPOSITORY_ROOT / "configs/external.yaml"]
    options += ["--pool", "small=32768", "--pool", "large=131072"]
    assert_snapshot("cli_plan_json.txt", run_json_command("plan", trace_path, *options))


async def test_audit_json_matches_snapshot(harness, tmp_path):
    await harness.send_chat("mine", "Hello\x01", user="alice")
    lines = await asyncio.to_thread(run_json_command, "audit", tmp_path / "ledger.db")
    assert_snapshot("cli_audit_json.txt", lines)


def test_keys_file_matches_snapshot(tmp_path, monkeypatch):
    monkeypatch.setenv("WEIGHBRIDGE_HOME", str(tmp_path))
    save_credentials(load_credentials())
    stored_keys = json.loads((tmp_path / "keys.json").read_text())
    assert_snapshot("keys_file.txt", list_key_paths("keys.json", stored_keys))
