"""Reduces HTTP responses and log output to their public names."""

import json

from tests.snapshots.snapshot import list_key_paths


def describe_response(label, response):
    """Returns the status, media type, error code and key paths of `response`."""
    media_type = response.headers.get("content-type", "none").partition(";")[0]
    lines = [f"{label} status {response.status_code} {media_type}"]
    if media_type == "text/csv":
        header = response.content.decode("utf-8-sig").splitlines()[0]
        return [*lines, f"{label} columns {header}"]
    for text in response.text.splitlines():
        body = json.loads(text)
        lines += list_key_paths(label, body)
        if response.is_error:
            error = body["error"]
            lines.append(f"{label} error {error['code']} {error['type']} param={error['param']}")
    return lines


def parse_log_records(stderr):
    return [json.loads(line) for line in stderr.splitlines() if line.startswith("{")]
