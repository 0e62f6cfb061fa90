"""Log event names and keys. The control plane's events are in `test_storage.py`."""

import ast
import re

from tests.snapshots.responses import parse_log_records
from tests.snapshots.snapshot import REPOSITORY_ROOT, assert_snapshot, list_key_paths
from tests.support.report_samples import ENGLISH_TEXT


def find_log_calls(source):
    """Yields the event name and keys of each call like `log("event_name", key=value)`."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=function, args=[ast.Constant(value=str(event))]):
                is_log_call = re.search(r"(\b|_)log(ger)?(\b|_)", ast.unparse(function))
                if is_log_call and re.fullmatch(r"[a-z_]+", event):
                    yield " ".join([event, *sorted(key.arg for key in node.keywords if key.arg)])


def test_log_events_match_snapshot():
    """Reads the source, because most events require an outage."""
    paths = [
        *REPOSITORY_ROOT.glob("serve_app/**/*.py"),
        *REPOSITORY_ROOT.glob("deployments/**/*.py"),
    ]
    lines = [line for path in paths for line in find_log_calls(path.read_text(encoding="utf-8"))]
    assert_snapshot("log_events.txt", lines)


async def test_request_log_record_matches_snapshot(harness, capfd):
    await harness.send_chat("mine", ENGLISH_TEXT, stream=True)
    records = parse_log_records(capfd.readouterr().err)
    (record,) = [record for record in records if record["event"] == "request"]
    assert_snapshot("log_request.txt", list_key_paths("request", record))
