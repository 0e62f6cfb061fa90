"""The deployment files are valid for Ray and consistent with one another."""

import re
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from serve_app.config.serve_file import find_gateway_application, find_router_deployment
from serve_app.ray_internals import derive_autoscaling_config

REPOSITORY_ROOT = Path(__file__).parents[3]


def read_repository_file(name):
    return (REPOSITORY_ROOT / name).read_text(encoding="utf-8")


CLUSTER_CONFIG = yaml.safe_load(read_repository_file("cluster.yaml"))
PRODUCTION_CONFIG = yaml.safe_load(read_repository_file("configs/production.yaml"))
RAY_SERVICE, NETWORK_POLICY = yaml.safe_load_all(read_repository_file("configs/kuberay.yaml"))
RAY_CLUSTER = RAY_SERVICE["spec"]["rayClusterConfig"]
POD_GROUPS = [RAY_CLUSTER["headGroupSpec"], *RAY_CLUSTER["workerGroupSpecs"]]


def read_pinned_versions(name):
    return dict(re.findall(r"^([\w-]+)==(\S+)", read_repository_file(name), re.MULTILINE))


def test_cluster_file_passes_ray_schema_validation():
    validate_config(prepare_config(CLUSTER_CONFIG))


def test_kuberay_serve_config_equals_production_config():
    assert yaml.safe_load(RAY_SERVICE["spec"]["serveConfigV2"]) == PRODUCTION_CONFIG


def test_kuberay_node_types_match_cluster_file():
    def summarize_node_type(node_type):
        resources = {name: n for name, n in node_type["resources"].items() if name != "memory"}
        return resources, node_type.get("min_workers", 0), node_type.get("max_workers", 0)

    node_types = CLUSTER_CONFIG["available_node_types"]
    kuberay_types = derive_autoscaling_config(RAY_CLUSTER)["available_node_types"]
    expected = list(map(summarize_node_type, node_types.values()))
    assert list(map(summarize_node_type, kuberay_types.values())) == expected
    for group in RAY_CLUSTER["workerGroupSpecs"]:
        node_type, pod = node_types[group["groupName"]], group["template"]["spec"]
        assert list(pod["nodeSelector"].values()) == [node_type["node_config"]["InstanceType"]]
        limits = pod["containers"][0]["resources"]["limits"]
        assert limits["nvidia.com/gpu"] == node_type["resources"]["GPU"]


def test_every_pod_uses_current_image_and_matches_network_policy():
    assert RAY_CLUSTER["rayVersion"] == read_pinned_versions("constraints-vllm.txt")["ray"]
    for group in POD_GROUPS:
        pod = group["template"]
        assert pod["metadata"]["labels"] == NETWORK_POLICY["spec"]["podSelector"]["matchLabels"]
        assert pod["spec"]["containers"][0]["image"] == f"weighbridge:{version('weighbridge')}"


def test_deployment_files_contain_no_key_hash_or_secret():
    gateway = find_gateway_application(PRODUCTION_CONFIG)
    assert not re.search("[0-9a-f]{64}", str(find_router_deployment(gateway)))
    variables = [group["template"]["spec"]["containers"][0]["env"] for group in POD_GROUPS]
    assert all("secretKeyRef" in variable["valueFrom"] for env in variables for variable in env)
    assert gateway["args"]["database_env"] in [variable["name"] for variable in variables[0]]


def test_file_mounts_match_docker_build_context():
    mounted_paths = {
        path for path in CLUSTER_CONFIG["file_mounts"].values() if not path.startswith("~")
    }
    assert mounted_paths == set(
        re.findall(r"^!(.+)", read_repository_file(".dockerignore"), re.MULTILINE)
    )
    assert all((REPOSITORY_ROOT / path).exists() for path in mounted_paths)
    links = [path for path in REPOSITORY_ROOT.glob("serve_app/**/*") if path.is_symlink()]
    assert {
        str(link.resolve().relative_to(REPOSITORY_ROOT.resolve())) for link in links
    } <= mounted_paths


@pytest.mark.parametrize("name", ["ray", "transformers", "tokenizers", "fastokens", "pydantic"])
def test_cluster_constraints_pin_tested_version(name):
    assert (
        read_pinned_versions("constraints-vllm.txt")[name]
        == read_pinned_versions("constraints.txt")[name]
    )


def test_cluster_constraints_pin_tested_vllm_version():
    assert (
        read_pinned_versions("tests/vllm/requirements.txt").items()
        <= read_pinned_versions("constraints-vllm.txt").items()
    )
