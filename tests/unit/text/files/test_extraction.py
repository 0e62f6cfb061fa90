import base64
import contextvars
import subprocess
import sys
import uuid

import msgspec
import pytest

from serve_app.common.preemption import JobCancelledError, JobControl, current_job_control
from serve_app.protocol.context_report import RemovedRange
from serve_app.protocol.errors import BadRequestError, ServiceUnavailableError
from serve_app.protocol.files import EncodedFile, UnreadableFileError, encode_data_url, parse_file
from serve_app.text.files import child_process, extraction
from serve_app.text.files.chat_parts import FileLocation, locate_removed_ranges, replace_file_parts
from serve_app.text.files.extraction import FILE_CACHE, extract_files
from serve_app.text.files.model import ExtractionError
from serve_app.text.parsing.documents import find_tagged_documents
from tests.support.sample_files import build_file_part, draw_pdf

TEXT = "甲方应当在收到发票后三十日内支付全部货款。"


def extract_text(data, name="notes.txt", app=None):
    return extract_files(app or uuid.uuid4().hex, [EncodedFile(name, data, "file")])[0].text


def replace_child(monkeypatch, script):
    monkeypatch.setattr(child_process, "_COMMAND", (sys.executable, "-S", "-c", script))


@pytest.mark.parametrize(
    "data",
    [
        encode_data_url(TEXT.encode("utf-8-sig")),
        encode_data_url(TEXT.encode("gb18030")),
        encode_data_url(TEXT.encode("utf-16-be"), "UTF-16BE"),
        base64.encodebytes(TEXT.encode()).decode(),
        base64.urlsafe_b64encode(TEXT.encode()).decode().rstrip("="),
        f"data:text/plain,{TEXT}",
    ],
    ids=["BOM", "detected", "charset", "wrapped base64", "URL-safe base64", "not base64"],
)
def test_text_file_is_decoded(data):
    assert extract_text(data) == TEXT


@pytest.mark.parametrize(
    ("data", "name", "expected_message"),
    [
        ("not base64!", "a", "not valid base64"),
        ("", "a.pdf", "is empty"),
        (encode_data_url(b"<html>Not found</html>"), "a.PDF", "is damaged: it has no PDF header"),
        (encode_data_url(b"\x89PNG\r\n"), "a", "is an image, which is not supported"),
        (encode_data_url(b"\xd0\xcf\x11\xe0"), "a.doc", "is a binary Office file"),
        (
            encode_data_url(b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le")),
            "a.docx",
            "is encrypted",
        ),
        (encode_data_url(b"%PDF-1.7"), "a.txt", "is damaged or truncated"),
    ],
)
def test_unreadable_file_is_rejected_with_its_name_and_cause(data, name, expected_message):
    with pytest.raises(UnreadableFileError, match=f"The file '{name}' .*{expected_message}"):
        extract_text(data, name)


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        ({"file_id": "file-1"}, "stores no files"),
        ({"file_data": "https://files.test/a.pdf"}, "fetches no URLs"),
        ({"file_url": "https://files.test/a.pdf"}, "fetches no URLs"),
        ({"file_data": "YQ==", "filename": 1}, "'filename' that is not a string"),
        (None, "no 'file_data'"),
    ],
)
def test_invalid_file_object_is_rejected(value, expected_message):
    with pytest.raises(BadRequestError, match=expected_message):
        parse_file(value, "file")


def test_limits_apply_to_all_files_of_request_together(monkeypatch):
    file = EncodedFile("a", encode_data_url(b"12345678"), "file")
    with pytest.raises(BadRequestError, match="at most 200 files in a request, got 201"):
        extract_files("app", [file] * 201)
    monkeypatch.setattr(extraction, "MAX_TEXT_BYTES", 20)
    with pytest.raises(UnreadableFileError, match="MiB of text"):
        extract_files("app", [file] * 3)


def test_cache_is_keyed_by_content_and_separate_for_each_app():
    data, hits = encode_data_url(uuid.uuid4().hex.encode()), [FILE_CACHE.get_stats().hits]
    for app, name in (("first", "a"), ("first", "renamed"), ("second", "a")):
        extract_text(data, name, app)
        hits.append(FILE_CACHE.get_stats().hits)
    assert [count - hits[0] for count in hits[1:]] == [0, 1, 1]


@pytest.mark.parametrize(
    ("script", "expected_error", "expected_message"),
    [
        ("import os; os.kill(os.getpid(), 14)", ExtractionError, "parser crashed with signal 14"),
        ("import sys; sys.exit(1)", ServiceUnavailableError, "exited with status 1"),
    ],
)
def test_failure_of_child_process_is_reported(
    monkeypatch, script, expected_error, expected_message
):
    replace_child(monkeypatch, script)
    with pytest.raises(expected_error, match=expected_message):
        child_process.extract_in_child_process("pdf", bytes(2**20))


def test_child_process_is_stopped_at_cpu_limit(monkeypatch):
    script = (
        "from serve_app.text.files import child_main; import sys, itertools;"
        "child_main._extract_text = lambda *_: sum(itertools.repeat(0));"
        "child_main.run_child(sys.argv[1], *map(int, sys.argv[2:]))"
    )
    monkeypatch.setattr(child_process, "_COMMAND", (sys.executable, "-c", script))
    monkeypatch.setattr(child_process, "_CPU_LIMIT_S", 1)
    with pytest.raises(ExtractionError, match="needs more than 1 s of CPU"):
        child_process.extract_in_child_process("pdf", b"")


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_blocked_child_process_is_killed_at_timeout_or_cancellation(monkeypatch, is_cancelled):
    processes, start_process = [], subprocess.Popen

    def record_process(*args, **kwargs):
        processes.append(start_process(*args, **kwargs))
        return processes[-1]

    replace_child(monkeypatch, "import time; time.sleep(600)")
    monkeypatch.setattr(child_process, "_TIMEOUT_S", 0.1)
    monkeypatch.setattr(subprocess, "Popen", record_process)
    control, context = JobControl(), contextvars.Context()
    control.can_run.set()
    control.is_cancelled = is_cancelled
    context.run(current_job_control.set, control)
    with pytest.raises(JobCancelledError if is_cancelled else ExtractionError):
        context.run(child_process.extract_in_child_process, "pdf", b"")
    assert [process.returncode for process in processes] == [-9]


def test_file_part_becomes_titled_document_with_page_markers():
    parts = ["Read: ", build_file_part(draw_pdf("One.", "", "Three."), 'a "b".pdf')]
    body = msgspec.json.encode({"messages": [{"role": "tool", "content": parts}]})
    result = replace_file_parts("app", body, ())
    text = msgspec.json.decode(result.messages)[0]["content"][1]["text"]
    title = '<attachment filename="a _b_.pdf">\n'
    assert text == f"{title}[Page 1]\n\nOne.\n\n[Page 3]\n\nThree.\n</attachment>\n"
    assert [text[: document.body_start] for document in find_tagged_documents(text)] == [title]
    third_page = text.index("[Page 3]")
    page_starts = [len(title), third_page, third_page]
    assert result.files == [FileLocation('a "b".pdf', 0, 6, 6 + len(text), page_starts)]


def test_removed_range_is_split_at_files_and_indexes_its_own_source():
    files = [FileLocation("a.pdf", 1, 10, 110, [5, 50]), FileLocation("b.txt", 1, 120, 150, [])]
    other_message = RemovedRange(0, 0, 200, None, 7, "dropped")
    removed = [other_message, RemovedRange(1, 5, 155, "Title", 300, "dropped")]
    assert locate_removed_ranges(removed, files) == [
        other_message,
        RemovedRange(1, 5, 10, "Title", 10, "dropped"),
        RemovedRange(1, 0, 100, None, 200, "dropped", "a.pdf", 0, (1, 2)),
        RemovedRange(1, 10, 20, None, 20, "dropped"),
        RemovedRange(1, 0, 30, None, 60, "dropped", "b.txt", 1),
        RemovedRange(1, 20, 25, None, 10, "dropped"),
    ]
