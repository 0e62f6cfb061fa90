"""The Codex CLI against the gateway. `make codex` installs it."""

import json
import os
import select
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.gateway_harness import sum_tokens
from tests.support.simulated_protocol import ScriptedReply

CODEX_PATH = Path(__file__).parents[3] / ".venv-codex/node_modules/.bin/codex"
CONFIG_TEMPLATE = """
model = "{model}"
model_provider = "weighbridge"
model_context_window = 32768
approval_policy = "never"
# The sandbox needs user namespaces, which many containers lack. Every command is scripted below.
sandbox_mode = "danger-full-access"
allow_login_shell = false
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ apps = false, plugins = false, shell_snapshot = false }}

[model_providers.weighbridge]
name = "Weighbridge"
base_url = "{url}/v1"
env_key = "WEIGHBRIDGE_API_KEY"
"""
# For this name Codex declares a custom `apply_patch` tool, and defers namespaces to `tool_search`.
KNOWN_MODEL = "gpt-5.5"
PATCH = '*** Begin Patch\n*** Add File: note.txt\n+北京 "quoted"\n*** End Patch\n'


@pytest.fixture
def run_codex(harness, tmp_path):
    """Returns a function that runs one turn on `engine`, and returns Codex's events."""
    assert CODEX_PATH.exists(), f"No Codex executable at {CODEX_PATH}. Run `make codex`."
    home_directory, work_directory = tmp_path / "codex-home", tmp_path / "work"
    home_directory.mkdir()
    work_directory.mkdir()

    def run_turn(engine, model="chat"):
        config = harness.build_config({"only": [engine]})
        config["models"] = {model: config["models"]["chat"]}
        harness.apply_config(config)
        settings = CONFIG_TEMPLATE.format(model=model, url=harness.cluster.url)
        (home_directory / "config.toml").write_text(settings)
        # A request to any other host would go to this proxy, which forwards nothing.
        with socket.create_server(("127.0.0.1", 0)) as proxy:
            proxy_url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
            environment = {
                **dict.fromkeys(("HOME", "CODEX_HOME"), str(home_directory)),
                **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), proxy_url),
                "NO_PROXY": "127.0.0.1",
                "PATH": os.environ["PATH"],
                "WEIGHBRIDGE_API_KEY": harness.get_api_key(),
            }
            result = subprocess.run(
                [CODEX_PATH, "exec", "--json", "--skip-git-repo-check", "-"],
                input="Write a note.",
                cwd=work_directory,
                env=environment,
                capture_output=True,
                text=True,
                timeout=120,
            )
            assert not select.select([proxy], [], [], 0)[0], "Codex contacted another host."
        assert result.stdout, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    return run_turn


def list_tool_results(chat_body):
    return [message["content"] for message in chat_body["messages"] if message["role"] == "tool"]


def test_codex_finishes_a_run_of_function_and_namespace_calls(harness, run_codex):
    engine = harness.start_engine(window=32768)
    commands = [("exec_command", {"cmd": f"echo {word}-$((6 * 7))"}) for word in ("one", "two")]
    engine.scripted_replies = [
        ScriptedReply("Running both.", "Two commands.", commands),
        ScriptedReply(tool_calls=[("goals__get_goal", {})]),
        ScriptedReply("Done."),
    ]
    *_, answer, turn = run_codex(engine)
    assert (answer["item"]["text"], turn["type"]) == ("Done.", "turn.completed")
    usage = turn["usage"]
    assert usage["input_tokens"] + usage["output_tokens"] == sum_tokens(engine.records)
    assert sum(row.charged_tokens for row in harness.wait_for_closed_rows(3)) == sum_tokens(
        engine.records
    )
    last_body = engine.requests[-1]
    first_output, second_output, goal = list_tool_results(last_body)
    assert "one-42" in first_output
    assert "two-42" in second_output
    assert json.loads(goal)["goal"] is None
    assert "Two commands." in [message.get("reasoning") for message in last_body["messages"]]
    for body in engine.requests:
        assert body["messages"] == last_body["messages"][: len(body["messages"])]
        assert body["tools"] == last_body["tools"]


def test_codex_applies_a_custom_call_and_loads_a_searched_tool(harness, run_codex, tmp_path):
    engine = harness.start_engine(window=32768)
    engine.scripted_replies = [
        ScriptedReply(tool_calls=[("apply_patch", {"input": PATCH})]),
        ScriptedReply(tool_calls=[("tool_search", {"query": "get current goal"})]),
        ScriptedReply(tool_calls=[("goals__get_goal", {})]),
        ScriptedReply("Done."),
    ]
    assert run_codex(engine, KNOWN_MODEL)[-1]["type"] == "turn.completed"
    _, search_result, goal = list_tool_results(engine.requests[-1])
    assert (tmp_path / "work/note.txt").read_text() == '北京 "quoted"\n'
    assert "goals__get_goal" in search_result
    assert json.loads(goal)["goal"] is None


def test_codex_recognizes_overflow_as_a_full_context_window(harness, run_codex):
    turn = run_codex(harness.start_engine(window=2048))[-1]
    assert turn["type"] == "turn.failed"
    assert "ran out of room in the model's context window" in turn["error"]["message"]
