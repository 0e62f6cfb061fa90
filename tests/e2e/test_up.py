"""`weighbridge up` and `ask`, run as a user runs them."""

import contextlib
import json
import math
import os
import re
import signal
import sqlite3
import stat
import subprocess

import httpx
import openai
import psutil
from huggingface_hub import snapshot_download

from serve_app.cli.local_cluster.watchdog import kill_processes
from serve_app.common.ports import find_free_port
from serve_app.common.state_directory import get_state_directory
from serve_app.text.tokenization.files import ensure_tokenizer_exported
from tests.support.cluster import REPOSITORY_ROOT, SCRIPTS_DIRECTORY
from tests.support.gateway_harness import CHAT_PATH, PREVIEW_PATH, make_user_messages, sum_tokens
from tests.support.simulated_engine import SimulatedEngine
from tests.support.waiting import is_alive, wait_until

WEIGHBRIDGE = SCRIPTS_DIRECTORY / "weighbridge"
EMBEDDING_MODEL = "ibm-granite/granite-embedding-97m-multilingual-r2"


class UpProcess(contextlib.ExitStack):
    """Runs `up` in `directory` and in its own process group, and waits until it is ready."""

    def __init__(self, directory, *arguments, **extra_env):
        super().__init__()
        self._directory, self._arguments = directory, arguments
        self.state_directory = directory / "home"
        self.env = {name: value for name, value in os.environ.items() if "OPENAI" not in name}
        self.env |= {"WEIGHBRIDGE_HOME": str(self.state_directory), **extra_env}

    def start(self, tokenizer):
        # Reuse the session's export of the tokenizer, which takes many seconds.
        ensure_tokenizer_exported(tokenizer)
        self.state_directory.mkdir()
        (self.state_directory / "tokenizers").symlink_to(get_state_directory() / "tokenizers")
        port = find_free_port()
        self.http = self.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=200)
        )
        self.process = psutil.Popen(
            [WEIGHBRIDGE, "up", *self._arguments, "--port", str(port)],
            stdout=self.enter_context((self._directory / "stdout").open("w")),
            stderr=self.enter_context((self._directory / "stderr").open("w")),
            env=self.env,
            cwd=self._directory,
            start_new_session=True,
        )
        self.callback(self._kill_if_running)
        wait_until(lambda: self.read_output("stdout") or self.process.poll() is not None, 400, 0.3)
        expected_line = f"export OPENAI_BASE_URL=http://127.0.0.1:{port}/v1"
        assert expected_line in self.read_output("stdout"), self.read_output("stderr")
        self.descendants = self.process.children(recursive=True)
        self.callback(kill_processes, self.descendants)

    def read_output(self, stream_name):
        return (self._directory / stream_name).read_text()

    def _kill_if_running(self):
        if self.process.poll() is None:
            kill_processes([*self.process.children(recursive=True), self.process])


def check_first_embedding_starts_its_model(up, api_key):
    readiness = up.http.get("/readyz").raise_for_status().json()
    assert (readiness["asleep"], readiness["healthy_replicas"]["embed"]) == (["embed"], 0)
    assert "No healthy replica" not in up.read_output("stderr")
    models = up.http.get("/v1/models").json()["data"]
    assert [model["id"] for model in models] == ["chat", "embed"]
    assert models[1]["max_model_len"] == 8192

    texts = [
        "合同适用哪国法律？",
        "Norwegian law governs this agreement.",
        "Lot 7 is delivered late.",
    ]
    with openai.OpenAI(
        base_url=str(up.http.base_url.join("/v1")), api_key=api_key, max_retries=0
    ) as sdk:
        raw_response = sdk.embeddings.with_raw_response.create(model="embed", input=texts)
    response = raw_response.parse()
    question, answer, distractor = (item.embedding for item in response.data)
    assert math.sumprod(question, answer) > math.sumprod(question, distractor)
    assert response.usage.prompt_tokens == int(raw_response.headers["x-context-input-tokens"])
    wait_until(
        lambda: up.http.get("/readyz").raise_for_status().json()["healthy_replicas"]["embed"]
    )


def test_up_answers_question_about_large_file_and_leaves_no_process_after_sigkill(
    smol_model, tmp_path
):
    if not os.environ.get("HF_HUB_OFFLINE"):
        for model in ("HuggingFaceTB/SmolLM2-360M-Instruct", EMBEDDING_MODEL):
            snapshot_download(model, allow_patterns=["*.json", "model.safetensors"])
    clauses = [f"Clause {i}. The supplier delivers lot {i} on time.\n\n" for i in range(6000)]
    clauses.insert(3000, "This agreement is governed by the law of Norway.\n\n")
    (tmp_path / "contract.txt").write_text("".join(clauses))
    question = "Which law governs this agreement?"

    with UpProcess(tmp_path) as up:
        up.start(smol_model)
        assert stat.S_IMODE((up.state_directory / "keys.json").stat().st_mode) == 0o600
        (api_key,) = wait_until(lambda: re.findall(r"API_KEY=(\S+)\n", up.read_output("stdout")))
        up.http.headers["authorization"] = f"Bearer {api_key}"

        # A full window takes the large model minutes on a CPU, so it gets only a short prompt.
        body = {"model": "chat", "messages": make_user_messages("".join(clauses) + question)}
        report = up.http.post(PREVIEW_PATH, json=body).json()["context_report"]
        assert report["pool"] == "large"
        assert 2048 < report["input_tokens"] <= 4096
        body = {"model": "large", "messages": make_user_messages("Hello"), "max_tokens": 2}
        assert up.http.post(CHAT_PATH, json=body).json()["choices"][0]["message"]["content"]

        command = [WEIGHBRIDGE, "ask", "contract.txt", question, "--model", "small"]
        command += ["--max-tokens", "8", "--report", "report.json"]
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=400, env=up.env, cwd=tmp_path
        )
        assert result.returncode == 0, result.stderr
        assert result.stdout.strip()
        assert "Shrunk from" in result.stderr
        report = json.loads((tmp_path / "report.json").read_text())
        assert report["input_tokens"] <= 2048 < report["original_tokens"]
        wait_until(lambda: f'"prompt_tokens":{report["input_tokens"]}' in up.read_output("stderr"))
        wait_until(lambda: "embedding_model_loaded" in up.read_output("stderr"), 400, 0.3)

        check_first_embedding_starts_its_model(up, api_key)
        up.descendants += up.process.children(recursive=True)
        up.process.kill()
        up.process.wait()
        wait_until(lambda: not any(map(is_alive, up.descendants)))


def test_up_reloads_config_file_and_drains_on_signals_to_its_process_group(smol_model, tmp_path):
    config_path, temp_directory = tmp_path / "gateway.yaml", tmp_path / ("d" * 120)
    temp_directory.mkdir()
    example = (REPOSITORY_ROOT / "configs/external.yaml").read_text(encoding="utf-8")
    example = re.sub(r"(?m)^( +)user_config:.*", r"\g<0>\n\1  embedding_model: null", example)

    def get_models_status(key):
        headers = {"authorization": f"Bearer example-{key}-key"}
        return up.http.get("/v1/models", headers=headers).status_code

    def open_stream(model):
        body = {"model": model, "messages": make_user_messages("Hello"), "stream": True}
        headers = {"authorization": "Bearer example-research-key"}
        response = up.enter_context(up.http.stream("POST", CHAT_PATH, json=body, headers=headers))
        lines = filter(None, response.iter_lines())
        next(line for line in lines if '"content":" ' in line)
        return lines

    with (
        SimulatedEngine(2048) as small,
        SimulatedEngine(8192) as large,
        UpProcess(tmp_path, config_path, "--drain-timeout=600", TMPDIR=str(temp_directory)) as up,
    ):
        text = example.replace(":8001", f":{small.port}").replace(":8002", f":{large.port}")
        config_path.write_text(text, encoding="utf-8")
        up.start(smol_model)
        assert f"Logs are in {temp_directory}" in up.read_output("stderr")
        assert (get_models_status("helpdesk"), get_models_status("research")) == (200, 200)
        invalid_text = re.sub(r"\[c6fd\w+\]", "[]", text).replace("keep_ratio", "keep_ration")
        config_path.write_text(invalid_text, encoding="utf-8")
        wait_until(lambda: get_models_status("helpdesk") == 401)
        assert get_models_status("research") == 200
        assert "keep_ration: unknown key" in up.read_output("stderr")

        small.token_delay, large.stall_after = 0.5, 1
        stalled_lines, slow_lines = open_stream("large"), open_stream("small")
        os.killpg(up.process.pid, signal.SIGTERM)
        wait_until(lambda: get_models_status("research") == 503)
        assert list(slow_lines)[-1] == "data: [DONE]"
        assert up.process.poll() is None
        os.killpg(up.process.pid, signal.SIGINT)
        assert "shutting down" in list(stalled_lines)[-1]
        assert up.process.wait(60) == 0, up.read_output("stderr")
        assert not any(map(is_alive, up.descendants))
        with contextlib.closing(sqlite3.connect(up.state_directory / "ledger.db")) as ledger:
            charges = ledger.execute("SELECT status, charged_tokens FROM requests").fetchall()
        expected_charges = [(200, sum_tokens(small.records)), (504, sum_tokens(large.records))]
        assert sorted(charges) == expected_charges
