"""Parses and checks a KubeRay RayService, which embeds a Serve file and a cluster spec."""

import jsonschema

from serve_app.cli.checks.nodes import ClusterSpec, build_cluster_spec
from serve_app.cli.terminal import CommandError
from serve_app.cli.yaml_file import parse_mapping
from serve_app.config.serve_file import RawConfig
from serve_app.ray_internals import derive_autoscaling_config

_INSTANCE_LABEL = "node.kubernetes.io/instance-type"


def parse_ray_service(service: RawConfig, source: str) -> tuple[RawConfig, ClusterSpec, list[str]]:
    """Returns the Serve file, the cluster, and any errors in the other fields of `spec`."""
    try:
        spec = service["spec"]
        document = parse_mapping(spec["serveConfigV2"], f"serveConfigV2 in {source}")
        return document, _parse_ray_cluster(spec["rayClusterConfig"]), _check_service_spec(spec)
    except KeyError as error:
        raise CommandError(f"{source} is not valid: its RayService lacks {error}") from None
    except jsonschema.ValidationError as error:
        raise CommandError(f"{source} is not valid: {error.message}") from None
    except Exception as error:
        # Ray's parser assumes that Kubernetes has already validated the schema.
        raise CommandError(f"{source} is not valid: its RayService is malformed: {error}") from None


def _parse_ray_cluster(spec: RawConfig) -> ClusterSpec:
    """Uses the parser of Ray's autoscaler, so that resources match those of a real cluster."""
    worker_groups = spec.get("workerGroupSpecs", [])
    if not spec.get("enableInTreeAutoscaling"):
        replica_counts = [group.get("replicas", 0) for group in worker_groups]
        worker_groups = [
            group | {"minReplicas": count, "maxReplicas": count}
            for group, count in zip(worker_groups, replica_counts, strict=True)
        ]
    config = derive_autoscaling_config(spec | {"workerGroupSpecs": worker_groups})
    for group in worker_groups:
        node_type = config["available_node_types"][group["groupName"]]
        selector = group["template"]["spec"].get("nodeSelector", {})
        node_type["node_config"]["InstanceType"] = selector.get(_INSTANCE_LABEL, "")
        node_type["resources"].setdefault("GPU", 0)
    return build_cluster_spec(config)


def _check_service_spec(spec: RawConfig) -> list[str]:
    errors = []
    if spec.get("upgradeStrategy", {}).get("type") != "None":
        errors.append(
            'spec.upgradeStrategy.type: must be "None". Other types start a second cluster, and '
            "the two Routers would compete for leadership of the ledger"
        )
    if spec["rayClusterConfig"].get("authOptions", {}).get("mode") == "disabled":
        errors.append("authOptions.mode: disabled lets any client of Ray's ports run code")
    return errors
