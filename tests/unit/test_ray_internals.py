import pytest
from ray.serve._private import haproxy, replica

from serve_app.ray_internals import verify_private_symbols


def test_installed_ray_has_every_private_symbol():
    assert verify_private_symbols() is None


def test_missing_module_constant_is_reported(monkeypatch):
    monkeypatch.delattr(replica, "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S")
    with pytest.raises(ImportError, match="MIN_DRAINING_PERIOD_S"):
        verify_private_symbols()


def test_missing_instance_attribute_is_reported(monkeypatch):
    monkeypatch.setattr(haproxy.HAProxyApi, "__static_attributes__", ())
    with pytest.raises(ImportError, match=r"\['cfg'\] in ray.serve._private.haproxy:HAProxyApi"):
        verify_private_symbols()
