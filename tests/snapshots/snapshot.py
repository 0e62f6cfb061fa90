"""Compares public names with the files in `expected/`. UPDATE_SNAPSHOTS=1 rewrites the files."""

import difflib
import os
from pathlib import Path

import pytest

EXPECTED_DIRECTORY = Path(__file__).parent / "expected"
REPOSITORY_ROOT = Path(__file__).parents[2]


def assert_snapshot(file_name, lines):
    """Compares `lines`, sorted and deduplicated, with the snapshot `file_name`."""
    assert_text_snapshot(file_name, "".join(f"{line}\n" for line in sorted(set(lines))))


def assert_text_snapshot(file_name, actual):
    path = EXPECTED_DIRECTORY / file_name
    if os.environ.get("UPDATE_SNAPSHOTS") == "1":
        path.write_text(actual, encoding="utf-8")
    expected = path.read_text(encoding="utf-8")
    if actual != expected:
        diff = difflib.unified_diff(
            expected.splitlines(), actual.splitlines(), "expected", "actual", n=0, lineterm=""
        )
        header = f"Snapshot {file_name} differs. If intended, rerun with UPDATE_SNAPSHOTS=1."
        pytest.fail("\n".join([header, *diff]), pytrace=False)


def list_key_paths(label, value, path="$"):
    """Returns `label` and a path, such as `$.data[].id`, for each leaf of the JSON `value`."""
    if isinstance(value, dict) and value:
        children = [(f"{path}.{key}", child) for key, child in value.items()]
    elif isinstance(value, list) and value:
        children = [(f"{path}[]", child) for child in value]
    else:
        return [f"{label} {path}"]
    return [
        line for child_path, child in children for line in list_key_paths(label, child, child_path)
    ]
