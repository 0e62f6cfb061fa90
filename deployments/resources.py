"""The resources and node that Ray has assigned to this replica."""

import ray

from serve_app.config.serve_file import HEAD_NODE_RESOURCE


def get_gpu_fraction() -> float:
    resources = ray.get_runtime_context().get_assigned_resources()  # type: ignore[no-untyped-call]
    return float(resources.get("GPU", 0))


def get_node_address() -> str:
    return str(ray.util.get_node_ip_address())  # type: ignore[no-untyped-call]


def has_cluster_gpu() -> bool:
    return "GPU" in ray.cluster_resources()


def is_on_head_node() -> bool:
    node_id = ray.get_runtime_context().get_node_id()
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return any(n["NodeID"] == node_id and HEAD_NODE_RESOURCE in n["Resources"] for n in nodes)
