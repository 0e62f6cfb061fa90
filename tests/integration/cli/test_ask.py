"""`weighbridge ask` and the CLI's HTTP client, against an in-process gateway on a loopback port."""

import asyncio
import json
import re
import socket

import pytest
import uvicorn
from typer.testing import CliRunner

from serve_app.cli.main import app
from tests.support.contract_samples import CONTRACT, REVISED_CONTRACT
from tests.support.in_process import RANK_POLICY, InProcessGateway, build_config
from tests.support.sample_files import build_text_docx, draw_depot_report, draw_pdf
from tests.support.simulated_engine import SimulatedEngine

QUESTION = "Which law governs this agreement?"
GOVERNING_LAW_CLAUSE = "This agreement is governed by the law of Norway.\n\n"


@pytest.fixture
def engine(smol_model):
    with SimulatedEngine(window=4096) as engine:
        yield engine


@pytest.fixture
async def gateway_url(tmp_path, engine):
    config = build_config(engine.url)
    config["apps"][0]["truncate_policy"] = RANK_POLICY
    gateway = await InProcessGateway().start(tmp_path, config)
    server = uvicorn.Server(uvicorn.Config(gateway.app, lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server_task = asyncio.create_task(server.serve([listener]))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        server.should_exit = True
        await server_task
    await gateway.close()


@pytest.fixture
def invoke_ask(tmp_path, monkeypatch):
    monkeypatch.setenv("WEIGHBRIDGE_HOME", str(tmp_path))

    async def invoke_command(url, *options, text=GOVERNING_LAW_CLAUSE, api_key="mine"):
        file = tmp_path / "contract.txt"
        file.write_text(text, encoding="utf-8")
        arguments = ["ask", str(file), QUESTION, "--url", url, *map(str, options)]
        env = {"OPENAI_API_KEY": api_key}
        return await asyncio.to_thread(
            CliRunner().invoke, app, arguments, env=env, catch_exceptions=False
        )

    return invoke_command


async def test_answer_from_default_model_is_printed_without_control_characters(
    invoke_ask, gateway_url, engine
):
    engine.answer_text = "挪威\u2028Norway\x1b[2J"
    result = await invoke_ask(gateway_url)
    assert (result.exit_code, result.stdout) == (0, "挪威\u2028Norway[2J\n"), result.stderr
    assert "Not shrunk" in result.stderr and "pool only" in result.stderr


async def test_report_is_printed_and_saved_when_prompt_is_shrunk(
    invoke_ask, gateway_url, engine, tmp_path
):
    clauses = [f"Clause {i}. The supplier delivers lot {i} on time.\n\n" for i in range(300)]
    clauses.insert(150, GOVERNING_LAW_CLAUSE)
    report_file = tmp_path / "report.json"
    options = ("--max-tokens", 2, "--report", report_file)
    result = await invoke_ask(gateway_url, *options, text="".join(clauses))
    assert result.exit_code == 0, result.stderr
    assert "Shrunk from" in result.stderr and "output token limit" in result.stderr
    report = json.loads(report_file.read_bytes())
    assert report["input_tokens"] <= 600 < report["original_tokens"]
    assert "Norway" in str(engine.requests[-1]["messages"])


async def test_gateway_errors_are_reported(invoke_ask, gateway_url, engine):
    engine.error_after_tokens = 2
    for result, expected_message in [
        (await invoke_ask(gateway_url, "--model", "none"), "'none' does not exist"),
        (await invoke_ask(gateway_url, api_key="wrong"), "key"),
        (await invoke_ask(gateway_url), "error: "),
    ]:
        assert (result.exit_code, expected_message in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize(
    ("raw_response", "expected_message"),
    [
        (b"HTTP/1.1 404 Not Found\r\ncontent-length: 6\r\n\r\n<html>", "ends in /v1"),
        (
            b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: 99\r\n\r\n",
            "before the response was complete",
        ),
        (
            b"HTTP/1.1 200 OK\r\ncontent-type: text/html\r\ncontent-length: 6\r\n\r\n<html>",
            "ends in /v1",
        ),
    ],
)
async def test_malformed_response_is_reported(invoke_ask, raw_response, expected_message):
    async def send_response(reader, writer):
        await reader.readuntil(b"}}")
        writer.write(raw_response)
        writer.close()

    async with await asyncio.start_server(send_response, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        result = await invoke_ask(url, "--model", "chat")
    assert (result.exit_code, expected_message in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize(
    ("scheme", "api_key", "expected_message"),
    [
        ("http://", "mine", "cannot connect"),
        ("", "mine", "--url must be"),
        ("http://", "", "no API key"),
        ("http://", "“mine”", "printable ASCII"),
    ],
)
async def test_unusable_url_or_api_key_is_reported(invoke_ask, scheme, api_key, expected_message):
    # Bound but not listening, so connections are refused.
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        url = f"{scheme}127.0.0.1:{reserved_socket.getsockname()[1]}/v1"
        result = await invoke_ask(url, api_key=api_key)
    assert (result.exit_code, expected_message in result.stderr) == (1, True), result.stderr


async def test_redirect_from_proxy_is_followed(invoke_ask):
    chunk = b'data: {"choices": [{"delta": {"content": "Norway"}}]}\n\n'

    async def send_response(reader, writer):
        if (await reader.readuntil(b"}}")).startswith(b"POST /old/"):
            writer.write(b"HTTP/1.1 308 Moved\r\nlocation: /v1/chat/completions\r\n\r\n")
        else:
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n" + chunk)
        writer.close()

    async with await asyncio.start_server(send_response, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/old"
        result = await invoke_ask(url, "--model", "chat")
    assert (result.exit_code, result.stdout) == (0, "Norway\n"), result.stderr


async def test_commands_send_pdf_and_docx_files_and_print_pages(tmp_path, monkeypatch, gateway_url):
    monkeypatch.setenv("WEIGHBRIDGE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "depots.pdf").write_bytes(draw_depot_report())
    (tmp_path / "old.pdf").write_bytes(draw_pdf("Cover.", CONTRACT))
    (tmp_path / "new.docx").write_bytes(build_text_docx(REVISED_CONTRACT))
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\r\n")

    async def invoke_command(*arguments):
        arguments, env = [*arguments, "--url", gateway_url], {"OPENAI_API_KEY": "mine"}
        return (await asyncio.to_thread(CliRunner().invoke, app, arguments, env=env)).output

    output = await invoke_command("ask", "depots.pdf", "What does depot 9 store?")
    assert re.search(r"tokens dropped +pages \d+-\d+", output)
    assert re.search(r"page 2 .*shall pay each invoice", await invoke_command("spans", "old.pdf"))
    assert "shall pay each invoice" in await invoke_command("analyze", "new.docx", "Explain.")
    output = await invoke_command("diff", "old.pdf", "new.docx", "--budget-tokens", "0")
    assert re.search(r"substantive \(page 2 → offset \d+; by rules\)", output)
    assert "photo.png is an image" in await invoke_command("spans", "photo.png")
