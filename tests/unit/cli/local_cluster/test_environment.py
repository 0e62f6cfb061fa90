"""Socket paths stay valid, whatever TMPDIR is."""

import os
import socket
import tempfile
from pathlib import Path

import pytest

from serve_app.cli.local_cluster import environment
from serve_app.cli.terminal import CommandError


@pytest.mark.parametrize("name", ["d" * 120, "two words", "临时"])
def test_sockets_bind_under_unsuitable_temp_directory(tmp_path, monkeypatch, name):
    (temp_root := tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temp_root))
    monkeypatch.setenv("TMPDIR", str(temp_root))
    monkeypatch.setenv("RAY_TMPDIR", str(temp_root / "missing"))
    with environment.create_socket_directory() as directory:
        assert len(os.fsencode(f"{directory}/{'0' * 56}/exporter.sock")) <= 97
        for alias in environment.alias_temp_directories(Path(directory)).values():
            path = Path(
                alias, "ray/session_2030-01-01_00-00-00_000000_4194304/sockets/plasma_store"
            )
            path.parent.mkdir(parents=True)
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(path))
    assert not Path(directory).exists()
    assert sorted(path.name for path in temp_root.iterdir()) == ["missing", "ray"]


def test_error_names_tmpdir_when_no_directory_is_suitable(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(environment, "_FALLBACK_TEMP_ROOTS", [str(tmp_path / "missing")])
    with pytest.raises(CommandError, match="Set TMPDIR"):
        environment.create_socket_directory()
