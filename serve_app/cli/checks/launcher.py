"""Parses and checks a config file for Ray's cluster launcher (`ray up`)."""

import difflib
import ipaddress
import json
from collections.abc import Iterator
from importlib.resources import files

import jsonschema

from serve_app.cli.checks.nodes import ClusterSpec, build_cluster_spec
from serve_app.cli.checks.unknown_keys import format_unknown_key
from serve_app.config.serve_file import RawConfig, filter_dicts
from serve_app.ray_internals import validate_cluster_config

_LAUNCHER_SCHEMA = json.loads(files("ray.autoscaler").joinpath("ray-schema.json").read_bytes())
# Ray does not listen on these ports, so they may be open to any address.
_PUBLIC_PORTS = (22, 80, 443)


def is_launcher_file(document: RawConfig) -> bool:
    launcher_keys = {"cluster_name", "provider", "available_node_types"}
    return "applications" not in document and bool(launcher_keys & document.keys())


def parse_launcher_file(document: RawConfig) -> tuple[ClusterSpec | None, list[str]]:
    """Returns the cluster, or None if `document` fails Ray's validation, and all errors."""
    # Ray sends the config to the head node as JSON, and its schema assumes string keys.
    try:
        document = json.loads(json.dumps(document))
    except (TypeError, ValueError) as error:
        return None, [f"the file is not JSON-serializable, as Ray requires: {error}"]
    # The launcher accepts min_workers for its `local` provider, and drops it before validating.
    if errors := list(_validate_schema({k: v for k, v in document.items() if k != "min_workers"})):
        return None, errors
    try:
        config = validate_cluster_config(document)
    except jsonschema.ValidationError as error:
        return None, [error.message]
    except (ValueError, NotImplementedError) as error:
        return None, [str(error)]
    cluster = build_cluster_spec(config)
    errors = [*_find_misspelled_keys(config["provider"]), *_check_network_exposure(config)]
    errors += [
        f"available_node_types.{node_type.name}: min_workers is above max_workers"
        for node_type in cluster.node_types
        if node_type.min_nodes > node_type.max_nodes
    ]
    errors += [
        f"available_node_types.{node_type.name}: declares {node_type.gpu_count} GPUs, "
        f"but a {node_type.instance_type} has {node_type.physical_gpu_count}"
        for node_type in cluster.node_types
        if node_type.gpu_count > (node_type.physical_gpu_count or node_type.gpu_count)
    ]
    return cluster, errors


def _validate_schema(document: RawConfig) -> Iterator[str]:
    for error in jsonschema.Draft7Validator(_LAUNCHER_SCHEMA).iter_errors(document):
        path = ".".join(map(str, error.absolute_path))
        if error.validator == "additionalProperties":
            known_keys = error.schema.get("properties", {})
            yield from (
                format_unknown_key(path, key, known_keys)
                for key in error.instance
                if key not in known_keys
            )
        elif error.validator == "type":
            # jsonschema's message includes the value, which may be a credential.
            yield f"{path}: must be of type {error.validator_value}"
        else:
            yield f"{path}: {error.message}" if path else error.message


def _find_misspelled_keys(provider: RawConfig) -> Iterator[str]:
    """Providers define extra keys, so only a close match to a known key is reported."""
    known_keys = _LAUNCHER_SCHEMA["properties"]["provider"]["properties"]
    for key in provider:
        if key not in known_keys and difflib.get_close_matches(key, known_keys, cutoff=0.88):
            yield format_unknown_key("provider", key, known_keys)


def _check_network_exposure(config: RawConfig) -> Iterator[str]:
    if config.get("auth_mode") == "disabled":
        yield "auth_mode: disabled lets any client of Ray's ports run code; use token"
    rules = config["provider"].get("security_group", {}).get("IpPermissions")
    for index, rule in enumerate(filter_dicts(rules)):
        path = f"provider.security_group.IpPermissions[{index}]"
        from_port, to_port = rule.get("FromPort"), rule.get("ToPort")
        protocol = str(rule.get("IpProtocol"))
        is_safe = protocol.startswith("icmp") or (
            protocol != "-1" and from_port == to_port and from_port in _PUBLIC_PORTS
        )
        ports = "every port" if protocol == "-1" else f"ports {from_port} to {to_port}"
        for entry in filter_dicts(rule.get("IpRanges")) + filter_dicts(rule.get("Ipv6Ranges")):
            cidr = str(entry.get("CidrIp") or entry.get("CidrIpv6"))
            try:
                network = ipaddress.ip_network(cidr, strict=False)
            except ValueError:
                yield f"{path}: {cidr!r} is not a valid CIDR range"
                continue
            # The widest private ranges are 10.0.0.0/8 and fc00::/7; 0.0.0.0/1, say, is public.
            if not is_safe and network.prefixlen < (8 if network.version == 4 else 7):
                yield f"{path}: opens {ports} to {cidr}; use a private range"
