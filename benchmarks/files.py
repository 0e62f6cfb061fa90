"""Measures what survives when a PDF is sent as a file and shrunk, and how long reading it takes.

    python -m benchmarks.files DATA [--url http://127.0.0.1:8000 --key KEY]

DATA/pdf holds the files that `file_questions.jsonl` names. The questions are model-labelled. A
question passes if a kept table row has its label and value, under a header that names its column.

Without --url, a gateway runs in this process with the default ranking. A given gateway's app must
allow shrinking and must not have read the files yet.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import httpx

from serve_app.config.gateway import DEFAULT_EMBEDDING_MODEL
from serve_app.protocol.files import EncodedFile, encode_data_url
from serve_app.text.files.extraction import extract_files
from tests.support.gateway_harness import PREVIEW_PATH, SHRINK_POLICY, GatewayHarness
from tests.support.in_process_cluster import InProcessCluster
from tests.support.waiting import wait_until

_QUESTIONS_PATH = Path(__file__).with_name("file_questions.jsonl")
_MAX_INPUT_TOKENS = 8000
_REPEAT_COUNT = 9


@contextmanager
def connect_gateway(url: str | None, key: str | None) -> Iterator[httpx.Client]:
    if url:
        headers = {"authorization": f"Bearer {key}"}
        with httpx.Client(base_url=url, headers=headers, timeout=300) as client:
            yield client
        return
    with (
        tempfile.TemporaryDirectory() as directory,
        InProcessCluster(Path(directory)) as cluster,
        GatewayHarness(cluster, cluster.load_example_config()) as harness,
    ):
        pools = {"only": [harness.start_engine(window=32_768)]}
        apps = {"app": SHRINK_POLICY}
        harness.configure_gateway(pools, apps, embedding_model=DEFAULT_EMBEDDING_MODEL)
        loader = cluster.gateway.shrink_service._embedder_loader
        wait_until(lambda: loader.state.embedder is not None, timeout_s=240)
        harness.http.headers.update(harness.get_auth_headers())
        yield harness.http


def encode_request(model: str, part: dict[str, Any], question: str) -> bytes:
    body = {
        "model": model,
        "messages": [{"role": "user", "content": [part, {"type": "text", "text": question}]}],
        "context_budget": {"max_input_tokens": _MAX_INPUT_TOKENS},
    }
    return json.dumps(body, ensure_ascii=False).encode()


def has_row_under_header(text: str, question: dict[str, str]) -> bool:
    header: list[str] = []
    previous_cells: list[str] = []
    for line in text.splitlines():
        cells = line.split("|")[1:-1]
        if line.startswith("|---"):
            header = previous_cells
        elif cells and question["row"] in cells[0] and len(cells) == len(header):
            for name, cell in zip(header, cells, strict=True):
                if question["value"] in cell and question["column"] in name:
                    return True
        previous_cells = cells
    return False


def measure_latency(function: Callable[[], object]) -> str:
    """Return the median wall time, and the median CPU time of this process."""
    wall_ms, cpu_ms = [], []
    for _ in range(_REPEAT_COUNT):
        started_at, cpu_started_at = time.perf_counter(), time.process_time()
        function()
        wall_ms.append((time.perf_counter() - started_at) * 1e3)
        cpu_ms.append((time.process_time() - cpu_started_at) * 1e3)
    return f"{median(wall_ms):.0f} ms ({median(cpu_ms):.0f} ms of CPU)"


def measure_file(client: httpx.Client, model: str, path: Path, questions: list[Any]) -> None:
    def send_preview(body: bytes) -> Any:
        return client.post(PREVIEW_PATH, content=body).raise_for_status().json()

    file = EncodedFile(path.name, encode_data_url(path.read_bytes()), "file")
    times_before = os.times()
    (extracted,) = extract_files("benchmark", [file])
    cpu_s = os.times().children_user + os.times().children_system - sum(times_before[2:4])
    cached_latency = measure_latency(partial(extract_files, "benchmark", [file]))
    print(f"{path.name}: {len(extracted.page_starts)} pages")
    print(f"  first read: {cpu_s:.1f} s of CPU; second read: {cached_latency}")

    file_part = {"type": "file", "file": {"filename": file.name, "file_data": file.data}}
    passed_count = 0
    for question in questions:
        result = send_preview(encode_request(model, file_part, question["question"]))
        assert result["context_report"]["input_tokens"] <= _MAX_INPUT_TOKENS
        if has_row_under_header(result["messages"][0]["content"][0]["text"], question):
            passed_count += 1
        else:
            print(f"  missed: {question['question']}")
    print(f"  row and header kept: {passed_count} of {len(questions)}")

    for label, part in (("file", file_part), ("text", {"type": "text", "text": extracted.text})):
        body = encode_request(model, part, questions[0]["question"])
        latency = measure_latency(partial(send_preview, body))
        print(f"  repeated request with the {label}, including shrinking: {latency}")


def run_benchmark() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--url")
    parser.add_argument("--key")
    parser.add_argument("--model", default="chat")
    args = parser.parse_args()
    questions = [json.loads(line) for line in _QUESTIONS_PATH.read_bytes().splitlines()]
    with connect_gateway(args.url, args.key) as client:
        for name in dict.fromkeys(question["file"] for question in questions):
            file_questions = [question for question in questions if question["file"] == name]
            measure_file(client, args.model, args.data / "pdf" / name, file_questions)


if __name__ == "__main__":
    run_benchmark()
