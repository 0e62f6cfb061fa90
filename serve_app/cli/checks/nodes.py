"""A cluster's node types, with their resources and scaling limits."""

from dataclasses import dataclass

from serve_app.config.serve_file import HEAD_NODE_RESOURCE, RawConfig

# Maximum reported GPU memory, by Ray accelerator type and by AWS instance family.
_GPU_MEMORY_GIB = {
    "T4": 16, "A10G": 22.5, "L4": 22.5, "L40S": 45, "A100-40G": 40, "A100-80G": 80, "H100": 80,
    "H200": 141, "g4dn": 16, "g5": 22.5, "g6": 22.5, "g6e": 45, "p4d": 40, "p4de": 80, "p5": 80,
    "p5e": 141, "p5en": 141,
}  # fmt: skip
_G_FAMILY_GPU_COUNTS = {
    "xlarge": 1, "2xlarge": 1, "4xlarge": 1, "8xlarge": 1, "16xlarge": 1, "12xlarge": 4,
    "24xlarge": 4, "48xlarge": 8,
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class NodeType:
    name: str
    resources: dict[str, float]
    is_head: bool
    # The head node is a separate type, with both bounds 1.
    min_nodes: int
    max_nodes: int
    instance_type: str

    @property
    def gpu_count(self) -> int:
        return int(self.resources.get("GPU", 0))

    @property
    def physical_gpu_count(self) -> int | None:
        """The GPU count of the AWS `instance_type`, or None if it is unknown."""
        family, _, size = self.instance_type.partition(".")
        return _G_FAMILY_GPU_COUNTS.get(size) if family in ("g4dn", "g5", "g6", "g6e") else None

    @property
    def gpu_memory_gib(self) -> float | None:
        names = [name.removeprefix("accelerator_type:") for name in self.resources]
        names.append(self.instance_type.partition(".")[0])
        return next((_GPU_MEMORY_GIB[name] for name in names if name in _GPU_MEMORY_GIB), None)

    @property
    def has_declared_resources(self) -> bool:
        """Ray queries the cloud provider for omitted resources, which is impossible offline."""
        may_have_gpus = self.instance_type.startswith(("g", "p"))
        return "CPU" in self.resources and ("GPU" in self.resources or not may_have_gpus)


@dataclass(frozen=True)
class ClusterSpec:
    node_types: list[NodeType]
    max_workers: int

    @property
    def has_declared_resources(self) -> bool:
        return bool(self.node_types) and all(
            node_type.has_declared_resources for node_type in self.node_types
        )

    @property
    def has_gpu(self) -> bool:
        return any(node_type.gpu_count for node_type in self.node_types)


def build_cluster_spec(config: RawConfig) -> ClusterSpec:
    """`config` must have passed the schema validation of Ray's autoscaler."""
    max_workers, node_types = config.get("max_workers", 0), []
    for name, type_config in config.get("available_node_types", {}).items():
        resources, is_head = type_config["resources"], name == config["head_node_type"]
        instance_type = str(type_config["node_config"].get("InstanceType", ""))
        if is_head:
            node_types.append(
                NodeType(name, resources | {HEAD_NODE_RESOURCE: 1}, True, 1, 1, instance_type)
            )
        if max_nodes := type_config.get("max_workers", 0 if is_head else max_workers):
            min_nodes = type_config.get("min_workers", 0)
            node_types.append(NodeType(name, resources, False, min_nodes, max_nodes, instance_type))
    return ClusterSpec(node_types, max_workers)
