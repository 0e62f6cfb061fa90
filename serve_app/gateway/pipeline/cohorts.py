"""Assigns requests to rollout cohorts, deterministically for each user or conversation."""

import hashlib

from serve_app.protocol.request import InferenceRequest


def compute_sticky_key(request: InferenceRequest) -> bytes:
    if request.user:
        return request.user.encode(errors="replace")
    return request.adapter.compute_conversation_key(request)


def hash_to_unit_interval(namespace: str, app: str, key: bytes) -> float:
    """Hash `key` uniformly into [0, 1), independently for each `namespace` and `app`."""
    digest = hashlib.sha256(f"{namespace}\0{app}\0".encode() + key).digest()
    return int.from_bytes(digest[:6]) / 2**48


def is_in_cohort(rollout: str, app: str, key: bytes, traffic_share: float) -> bool:
    """A key that is in the cohort at one `traffic_share` is in it at every larger one."""
    return hash_to_unit_interval(rollout, app, key) < traffic_share
