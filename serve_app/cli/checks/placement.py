"""Checks by bin packing that all replicas fit on the nodes that a cluster can start."""

import math
from collections import Counter
from collections.abc import Iterator

from serve_app.cli.checks.deployment import ResolvedDeployment
from serve_app.cli.checks.findings import SkippedCheck
from serve_app.cli.checks.nodes import ClusterSpec, NodeType

# Below Ray's resource precision, so that 0.7 + 0.15 + 0.15 fits on one GPU.
_RESOURCE_EPSILON = 1e-6
_MAX_REPLICAS = 2000
_PLACEMENT_CONSTRAINT_KEYS = ("placement_group_bundles", "label_selector", "accelerator_type")


class _SimulatedNode:
    def __init__(self, node_type: NodeType) -> None:
        self.node_type = node_type
        self._free_resources = {"memory": math.inf} | node_type.resources
        # Tracked per GPU, because a fractional allocation cannot span two GPUs.
        self._free_gpu_fractions = [1.0] * min(node_type.gpu_count, _MAX_REPLICAS)
        self._replica_counts = Counter[ResolvedDeployment]()

    def try_allocate(self, deployment: ResolvedDeployment) -> bool:
        resources = deployment.required_resources
        gpu_fraction, gpu_count = min(deployment.gpu_count, 1), math.ceil(deployment.gpu_count)
        eligible_gpus = [
            index
            for index, free_fraction in enumerate(self._free_gpu_fractions)
            if free_fraction + _RESOURCE_EPSILON >= gpu_fraction
        ]
        if (
            len(eligible_gpus) < gpu_count
            or self._replica_counts[deployment] == deployment.overrides.get("max_replicas_per_node")
            or any(
                self._free_resources.get(name, 0) + _RESOURCE_EPSILON < amount
                for name, amount in resources.items()
            )
        ):
            return False
        for index in sorted(eligible_gpus, key=self._free_gpu_fractions.__getitem__)[:gpu_count]:
            self._free_gpu_fractions[index] -= gpu_fraction
        for name, amount in resources.items():
            self._free_resources[name] -= amount
        self._replica_counts[deployment] += 1
        return True


def find_eligible_node_types(
    deployment: ResolvedDeployment, cluster: ClusterSpec
) -> list[NodeType]:
    """Returns the node types that can fit one replica, smallest first."""
    return sorted(
        [
            node_type
            for node_type in cluster.node_types
            if _SimulatedNode(node_type).try_allocate(deployment)
        ],
        key=lambda node_type: (node_type.gpu_count, node_type.resources.get("CPU", 0)),
    )


def check_placement(deployments: list[ResolvedDeployment], cluster: ClusterSpec) -> Iterator[str]:
    if not cluster.has_declared_resources:
        yield SkippedCheck(
            "placement, since not every node type declares CPU and GPU in its resources"
        )
        return
    for deployment in deployments:
        for key in _PLACEMENT_CONSTRAINT_KEYS:
            if deployment.overrides.get(key) or deployment.actor_options.get(key):
                yield SkippedCheck(f"the {key} of {deployment}")
        if not find_eligible_node_types(deployment, cluster):
            yield f"{deployment}: no node type fits a replica ({_format_resources(deployment)})"
    schedulable_deployments = [
        deployment for deployment in deployments if find_eligible_node_types(deployment, cluster)
    ]
    if sum(deployment.replica_bounds[1] for deployment in schedulable_deployments) > _MAX_REPLICAS:
        yield SkippedCheck(f"placement of more than {_MAX_REPLICAS} replicas")
    else:
        yield from _check_cluster_capacity(schedulable_deployments, cluster)


def _check_cluster_capacity(
    deployments: list[ResolvedDeployment], cluster: ClusterSpec
) -> Iterator[str]:
    for bound_index, bound_label in enumerate(("at min_replicas", "at max_replicas")):
        replica_counts = {
            deployment: deployment.replica_bounds[bound_index] for deployment in deployments
        }
        if unplaced_counts := _count_unplaced_replicas(replica_counts, cluster):
            yield from (
                f"{deployment}: with all deployments {bound_label}, no capacity for "
                f"{unplaced_count} of its {replica_counts[deployment]} replicas "
                f"({_format_resources(deployment)} each) on "
                f"{_format_eligible_nodes(deployment, cluster)}"
                for deployment, unplaced_count in unplaced_counts.items()
            )
            return
    for application in dict.fromkeys(deployment.application for deployment in deployments):
        surge_counts = {
            deployment: count + math.ceil(count * deployment.surge_percent / 100)
            for deployment, count in replica_counts.items()
            if deployment.application == application
        }
        if unplaced_counts := _count_unplaced_replicas(replica_counts | surge_counts, cluster):
            eligible_nodes = _format_eligible_nodes(next(iter(unplaced_counts)), cluster)
            yield (
                f"{application}: at max_replicas, an upgrade has no capacity for surge replicas on "
                f"{eligible_nodes}; add a node, or set max_surge_percent: 0 to stop old replicas "
                "first"
            )


def _count_unplaced_replicas(
    replica_counts: dict[ResolvedDeployment, int], cluster: ClusterSpec
) -> Counter[ResolvedDeployment]:
    """First fit, most constrained and largest first. Ray may pack less tightly than this."""
    nodes = [
        _SimulatedNode(node_type)
        for node_type in cluster.node_types
        for _ in range(min(node_type.min_nodes, _MAX_REPLICAS))
    ]
    unplaced_counts = Counter[ResolvedDeployment]()
    eligible_types = {
        deployment: find_eligible_node_types(deployment, cluster) for deployment in replica_counts
    }
    for deployment in sorted(
        replica_counts,
        key=lambda d: (len(eligible_types[d]), -d.gpu_count, -d.required_resources.get("CPU", 0)),
    ):
        for _ in range(replica_counts[deployment]):
            if any(node.try_allocate(deployment) for node in nodes):
                continue
            node_counts = Counter(node.node_type for node in nodes)
            node_type = next(
                (
                    node_type
                    for node_type in eligible_types[deployment]
                    if node_counts[node_type] < node_type.max_nodes
                ),
                None,
            )
            if node_type and len(nodes) <= cluster.max_workers:
                nodes.append(_SimulatedNode(node_type))
                nodes[-1].try_allocate(deployment)
            else:
                unplaced_counts[deployment] += 1
    return unplaced_counts


def _format_resources(deployment: ResolvedDeployment) -> str:
    return ", ".join(f"{amount:g} {name}" for name, amount in deployment.required_resources.items())


def _format_eligible_nodes(deployment: ResolvedDeployment, cluster: ClusterSpec) -> str:
    node_types = find_eligible_node_types(deployment, cluster)
    names = (
        "the head" if node_type.is_head else f"{node_type.max_nodes} nodes of {node_type.name}"
        for node_type in node_types
    )
    is_head_only = all(node_type.is_head for node_type in node_types)
    return " or ".join(names) + ("" if is_head_only else f" (max_workers: {cluster.max_workers})")
