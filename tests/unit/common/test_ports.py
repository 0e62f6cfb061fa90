import itertools
import socket

import pytest

from serve_app.common import ports
from serve_app.common.ports import find_free_port


def test_ports_are_unique_and_outside_ephemeral_and_ray_ranges():
    allocated_ports = [find_free_port() for _ in range(500)]
    assert len(set(allocated_ports)) == len(allocated_ports)
    assert min(allocated_ports) > 19999
    assert max(allocated_ports) < 30000


def test_port_in_use_is_skipped(monkeypatch):
    used_port = find_free_port()
    monkeypatch.setattr(ports, "_port_cycle", itertools.count(used_port))
    with socket.create_server(("127.0.0.1", used_port)):
        assert find_free_port() > used_port


def test_error_names_the_cause_when_all_ports_are_in_use(monkeypatch):
    used_port = find_free_port()
    monkeypatch.setattr(ports, "_port_cycle", itertools.repeat(used_port))
    with (
        socket.create_server(("127.0.0.1", used_port)),
        pytest.raises(OSError, match="already in use"),
    ):
        find_free_port()
